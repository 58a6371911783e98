package router

import (
	"bytes"
	"encoding/hex"
	"strings"
)

// Verdict is what Normalize made of a path.
type Verdict uint8

// The verdicts.
const (
	Valid Verdict = iota
	// EscapedSlash means that the path had %2F or %5C, which backends read in different ways.
	// The result has them decoded, and the client should be sent there.
	EscapedSlash
	Invalid
)

// Normalize rewrites path in place so that the router and the backend cannot disagree about it:
// it decodes unreserved characters, turns backslashes into slashes, merges slashes and resolves dot segments.
func Normalize(path []byte) ([]byte, Verdict) {
	if len(path) == 0 || path[0] != '/' {
		return path, Invalid
	}
	if isNormal(path) {
		return path, Valid
	}
	path, verdict := decode(path)
	if verdict == Invalid {
		return path, Invalid
	}
	return resolveSegments(path), verdict
}

func isNormal(path []byte) bool {
	var previous byte
	for _, c := range path {
		if c == '%' || c == '\\' || (previous == '/' && (c == '/' || c == '.')) {
			return false
		}
		previous = c
	}
	return true
}

func decode(path []byte) ([]byte, Verdict) {
	out := path[:0]
	verdict := Valid
	for i := 0; i < len(path); i++ {
		c := path[i]
		if c == '%' {
			var value [1]byte
			if i+3 > len(path) {
				return path, Invalid
			}
			if _, err := hex.Decode(value[:], path[i+1:i+3]); err != nil || value[0] == 0 {
				return path, Invalid
			}
			if value[0] == '/' || value[0] == '\\' {
				c = '/'
				i += 2
				verdict = EscapedSlash
			} else if isUnreserved(value[0]) {
				c = value[0]
				i += 2
			}
		}
		if c == '\\' {
			c = '/'
		}
		out = append(out, c)
	}
	return out, verdict
}

func isUnreserved(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-._~", c) >= 0
}

func resolveSegments(path []byte) []byte {
	out := path[:0]
	directory := false
	for segment := range bytes.SplitSeq(path[1:], []byte("/")) {
		directory = true
		switch string(segment) {
		case "", ".":
		case "..":
			out = out[:max(bytes.LastIndexByte(out, '/'), 0)]
		default:
			out = append(append(out, '/'), segment...)
			directory = false
		}
	}
	if directory {
		out = append(out, '/')
	}
	return out
}

// decodeUnreserved spells a configured path as requests for it will be spelt.
func decodeUnreserved(path string) string {
	if !strings.Contains(path, "%") {
		return path
	}
	if decoded, verdict := decode([]byte(path)); verdict == Valid {
		return string(decoded)
	}
	return path
}
