package message

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"net/http"
)

const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

var (
	hostBytes  = byteSet(alphanumeric + "-._~")
	ipv6Bytes  = byteSet("0123456789abcdefABCDEF:.")
	digitBytes = byteSet("0123456789")
)

func byteSet(members string) *[256]bool {
	var set [256]bool
	for _, c := range []byte(members) {
		set[c] = true
	}
	return &set
}

func allIn(set *[256]bool, text []byte) bool {
	for i := range len(text) {
		if !set[text[i]] {
			return false
		}
	}
	return true
}

// Spelling says what a token has among its characters.
type Spelling uint8

// The bits of a Spelling.
const (
	tokenByte Spelling = 1 << iota
	Underscored
	Capitalised
)

var spellings = func() (table [256]Spelling) {
	for _, c := range []byte(alphanumeric + "!#$%&'*+-.^_`|~") {
		table[c] = tokenByte
		if Lower(c) != c {
			table[c] |= Capitalised
		}
	}
	table['_'] |= Underscored
	return table
}()

// ScanToken returns the length of the token that text starts with.
func ScanToken(text []byte) (n int, spelling Spelling) {
	table := &spellings
	for ; n+4 <= len(text); n += 4 {
		four := text[n : n+4]
		a, b, c, d := table[four[0]], table[four[1]], table[four[2]], table[four[3]]
		if a&b&c&d&tokenByte == 0 {
			break
		}
		spelling |= a | b | c | d
	}
	for ; n < len(text) && table[text[n]] != 0; n++ {
		spelling |= table[text[n]]
	}
	return n, spelling
}

// IsToken reports whether text can be a method or a field name.
func IsToken(text []byte) bool {
	n, _ := ScanToken(text)
	return n > 0 && n == len(text)
}

// ScanValue returns the offset of text's first control character other than tab, or its length.
func ScanValue(text []byte) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for n := 0; ; n++ {
		for ; n+8 <= len(text); n += 8 {
			// The high bit is then set in the first byte that is not printable ASCII, and in none before it.
			word := binary.LittleEndian.Uint64(text[n : n+8])
			if odd := ((word - ' '*ones) | (word + ones)) & highs; odd != 0 {
				n += bits.TrailingZeros64(odd) / 8
				break
			}
		}
		if n == len(text) || text[n] < ' ' && text[n] != '\t' || text[n] == 0x7f {
			return n
		}
	}
}

// IsFieldValue reports whether text is free of control characters other than tab.
func IsFieldValue(text []byte) bool { return ScanValue(text) == len(text) }

// TrimSpace removes spaces and tabs from both ends.
func TrimSpace(text []byte) []byte {
	for len(text) > 0 && (text[0] == ' ' || text[0] == '\t') {
		text = text[1:]
	}
	for n := len(text); n > 0 && (text[n-1] == ' ' || text[n-1] == '\t'); n-- {
		text = text[:n-1]
	}
	return text
}

var commonMethods = [...]string{
	http.MethodGet, http.MethodPost, http.MethodPut, http.MethodHead,
	http.MethodDelete, http.MethodPatch, http.MethodOptions, http.MethodConnect,
}

// Method returns text as a string, and allocates none for the common methods.
func Method(text []byte) string {
	for _, common := range commonMethods {
		if string(text) == common {
			return common
		}
	}
	return string(text)
}

// IsTarget reports whether text can be a request target: no space, control character or fragment.
func IsTarget(text []byte) bool {
	for _, c := range text {
		if c <= ' ' || c == 0x7f || c == '#' {
			return false
		}
	}
	return len(text) > 0
}

// IsHost reports whether text is a name or an IP literal, with or without a port.
func IsHost(text []byte) bool {
	if len(text) > len(":65535")+255 {
		return false
	}
	if colon := bytes.LastIndexByte(text, ':'); colon >= 0 && text[len(text)-1] != ']' {
		if !allIn(digitBytes, text[colon+1:]) {
			return false
		}
		text = text[:colon]
	}
	if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		return allIn(ipv6Bytes, text[1:len(text)-1])
	}
	return len(text) > 0 && len(text) <= 255 && allIn(hostBytes, text)
}

// IsHopField reports whether a field describes one connection or one message's framing.
// The proxy writes such fields itself and never copies them.
func IsHopField(name []byte) bool {
	const lengths = 1<<len("upgrade") | 1<<len("connection") | 1<<len("content-length") | 1<<len("proxy-connection") |
		1<<len("transfer-encoding")
	return uint32(lengths)>>len(name)&1 != 0 && isHopField(name)
}

func isHopField(name []byte) bool {
	switch name[0] | 0x20 {
	case 'c':
		return EqualFold(name, "connection") || EqualFold(name, "content-length")
	case 'k':
		return EqualFold(name, "keep-alive")
	case 'p':
		return EqualFold(name, "proxy-connection")
	case 't':
		return EqualFold(name, "transfer-encoding")
	case 'u':
		return EqualFold(name, "upgrade")
	}
	return false
}

// SetTarget splits a request target into Path and Query, without copying it.
func (r *Request) SetTarget(target []byte) {
	r.Path, r.Query = target, nil
	if mark := bytes.IndexByte(target, '?'); mark >= 0 {
		r.Path, r.Query = target[:mark:mark], target[mark+1:]
	}
}

// StatusAllowsBody reports whether a response with this status can have a body.
func StatusAllowsBody(status int) bool { return status >= 200 && status != 204 && status != 304 }
