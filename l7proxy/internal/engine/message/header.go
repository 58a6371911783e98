package message

import (
	"bytes"
	"iter"
	"slices"
	"strconv"
)

// Field is one header line.
type Field struct{ Name, Value []byte }

// Header is an ordered list of fields whose names compare without regard to case.
// Once warm it allocates nothing. The zero Header is empty.
//
// Add and Set copy their arguments and replace control characters with spaces,
// so no value can start a new line on the wire.
type Header struct {
	fields []Field
	arena  []byte
}

// The most that Reset keeps for reuse.
const maxIdleArena, maxIdleFields = 4 << 10, 64

// Reset empties h and invalidates every slice obtained from it.
func (h *Header) Reset() {
	clear(h.fields)
	h.fields = h.fields[:0]
	h.arena = h.arena[:0]
	if cap(h.arena) > maxIdleArena || cap(h.fields) > maxIdleFields {
		*h = Header{}
	}
}

// Size returns the bytes of h's names and values.
func (h *Header) Size() (size int) {
	for _, f := range h.fields {
		size += len(f.Name) + len(f.Value)
	}
	return size
}

// Excess returns about how much more memory h takes, held and written out, than an ordinary header does.
func (h *Header) Excess() int64 {
	const perField = 48
	return int64(3*max(cap(h.arena)-maxIdleArena, 0) + perField*max(cap(h.fields)-maxIdleFields, 0))
}

// Keep returns a copy of text that lasts as long as h's fields.
func (h *Header) Keep(text string) []byte { return keep(h, text) }

// Fields returns the fields in order. The caller must not change them.
func (h *Header) Fields() []Field { return h.fields }

// Lookup returns the first value of name.
func (h *Header) Lookup(name string) ([]byte, bool) {
	for i := range h.fields {
		if EqualFold(h.fields[i].Name, name) {
			return h.fields[i].Value, true
		}
	}
	return nil, false
}

// Get returns the first value of name, or nil.
func (h *Header) Get(name string) []byte {
	value, _ := h.Lookup(name)
	return value
}

// Has reports whether name is present.
func (h *Header) Has(name string) bool {
	_, ok := h.Lookup(name)
	return ok
}

// Values yields every value of name.
func (h *Header) Values(name string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for i := range h.fields {
			if EqualFold(h.fields[i].Name, name) && !yield(h.fields[i].Value) {
				return
			}
		}
	}
}

// Joined returns all values of name, separated by commas. It allocates only if there are several.
func (h *Header) Joined(name string) (joined []byte, ok bool) {
	for value := range h.Values(name) {
		if ok {
			joined = append(append(joined, ','), value...)
		} else {
			joined = slices.Clip(value)
			ok = true
		}
	}
	return joined, ok
}

// HasToken reports whether the comma-separated list in name holds token, in any case.
func (h *Header) HasToken(name, token string) bool {
	for value := range h.Values(name) {
		for item := range bytes.SplitSeq(value, []byte(",")) {
			if EqualFold(bytes.Trim(item, " \t"), token) {
				return true
			}
		}
	}
	return false
}

// Cookie returns the value of the first request cookie called name.
func (h *Header) Cookie(name string) ([]byte, bool) {
	for line := range h.Values("cookie") {
		for pair := range bytes.SplitSeq(line, []byte(";")) {
			key, value, ok := bytes.Cut(bytes.TrimSpace(pair), []byte("="))
			if ok && string(key) == name {
				return bytes.Trim(value, `"`), true
			}
		}
	}
	return nil, false
}

// Add appends a field.
func (h *Header) Add(name, value string) { h.Adopt(keep(h, name), keep(h, value)) }

// AddBytes appends a field.
func (h *Header) AddBytes(name string, value []byte) { h.Adopt(keep(h, name), keep(h, value)) }

// Adopt appends a field without copying or checking it. It is for parsers.
func (h *Header) Adopt(name, value []byte) { h.fields = append(h.fields, Field{name, value}) }

// Set replaces all fields called name with one.
func (h *Header) Set(name, value string) {
	h.Del(name)
	h.Add(name, value)
}

// SetBytes replaces all fields called name with one.
func (h *Header) SetBytes(name string, value []byte) {
	h.Del(name)
	h.AddBytes(name, value)
}

// SetInt replaces all fields called name with one that holds n.
func (h *Header) SetInt(name string, n int64) {
	var digits [20]byte
	h.SetBytes(name, strconv.AppendInt(digits[:0], n, 10))
}

// Del removes all fields called name.
func (h *Header) Del(name string) {
	if h.Has(name) {
		h.DelFunc(func(f Field) bool { return EqualFold(f.Name, name) })
	}
}

// DelFunc removes the fields for which drop is true.
func (h *Header) DelFunc(drop func(Field) bool) {
	kept := 0
	for _, f := range h.fields {
		if !drop(f) {
			h.fields[kept] = f
			kept++
		}
	}
	h.fields = h.fields[:kept]
}

// CopyFrom appends copies of src's fields.
func (h *Header) CopyFrom(src *Header) {
	for _, f := range src.fields {
		h.Adopt(keep(h, f.Name), keep(h, f.Value))
	}
}

// keep copies text into the arena. When the arena grows, earlier slices stay on the old array.
func keep[T string | []byte](h *Header, text T) []byte {
	start := len(h.arena)
	h.arena = append(h.arena, text...)
	kept := slices.Clip(h.arena[start:])
	for i, c := range kept {
		if (c < ' ' && c != '\t') || c == 0x7f {
			kept[i] = ' '
		}
	}
	return kept
}

// EqualFold reports whether a and b are equal, ignoring ASCII case.
func EqualFold[T string | []byte](a []byte, b T) bool {
	if len(a) != len(b) {
		return false
	}
	for i, c := range a {
		if c != b[i] && Lower(c) != Lower(b[i]) {
			return false
		}
	}
	return true
}

// Lower returns c in ASCII lower case.
func Lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}
