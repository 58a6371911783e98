package message

import (
	"maps"
	"net/http"
	"slices"
)

// AddStd appends the end-to-end fields of a net/http header, in name order.
func (h *Header) AddStd(src http.Header) {
	var few [32]string
	names := slices.AppendSeq(few[:0], maps.Keys(src))
	slices.Sort(names)
	for _, name := range names {
		kept := keep(h, name)
		if IsHopField(kept) {
			continue
		}
		for _, value := range src[name] {
			h.Adopt(kept, keep(h, value))
		}
	}
}

// CopyToStd adds h's end-to-end fields to a net/http header, each name after prefix.
func (h *Header) CopyToStd(dst http.Header, prefix string) {
	// One string and one slice hold everything.
	var few [1024]byte
	joined := few[:0]
	for _, f := range h.fields {
		joined = append(appendCanonical(joined, f.Name), f.Value...)
	}
	text := string(joined)
	values := make([]string, len(h.fields))
	for i, f := range h.fields {
		name := prefix + text[:len(f.Name)]
		values[i] = text[len(f.Name):][:len(f.Value)]
		text = text[len(f.Name)+len(f.Value):]
		if IsHopField(f.Name) {
			continue
		}
		if earlier := dst[name]; earlier != nil {
			dst[name] = append(earlier, values[i])
		} else {
			dst[name] = values[i : i+1 : i+1]
		}
	}
}

func appendCanonical(dst, name []byte) []byte {
	startsWord := true
	for _, c := range name {
		c = Lower(c)
		if startsWord && 'a' <= c && c <= 'z' {
			c -= 'a' - 'A'
		}
		dst = append(dst, c)
		startsWord = c == '-'
	}
	return dst
}

// AnnounceTrailers adds a Trailer field for each name that net/http took out of the header.
func (h *Header) AnnounceTrailers(declared http.Header) {
	for name := range declared {
		h.Add("Trailer", name)
	}
}
