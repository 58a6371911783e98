package router

import (
	"bytes"
	"encoding/hex"
	"strings"
)

// Normalize rewrites path in place, in the ways that change nothing for any backend: it decodes unreserved
// characters, turns backslashes into slashes, merges slashes and resolves dot segments.
func Normalize(path []byte) (normal []byte, valid bool) {
	if len(path) == 0 || path[0] != '/' {
		return path, false
	}
	if isNormal(path) {
		return path, true
	}
	for i, c := range path {
		if value, ok := escapeAt(path, i); c == '%' && (!ok || value == 0) {
			return path, false
		}
	}
	return resolveSegments(decode(path[:0], path, isUnreserved)), true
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

func escapeAt(path []byte, i int) (value byte, ok bool) {
	if path[i] != '%' || i+3 > len(path) {
		return 0, false
	}
	var decoded [1]byte
	_, err := hex.Decode(decoded[:], path[i+1:i+3])
	return decoded[0], err == nil
}

// decode appends path to dst, with the escapes of the bytes that are wanted replaced, and with slashes for backslashes.
func decode(dst, path []byte, wanted func(byte) bool) []byte {
	for i := 0; i < len(path); i++ {
		c := path[i]
		if value, ok := escapeAt(path, i); ok && wanted(value) {
			c = value
			i += 2
		}
		if c == '\\' {
			c = '/'
		}
		dst = append(dst, c)
	}
	return dst
}

func isUnreserved(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-._~", c) >= 0
}

// mayBeBare is true for the bytes that a path can also hold unescaped.
func mayBeBare(c byte) bool { return c > ' ' && strings.IndexByte("%?#\x7f", c) < 0 }

// isOrdinary leaves out those that divide a path.
func isOrdinary(c byte) bool { return mayBeBare(c) && strings.IndexByte(`/\;`, c) < 0 }

// canonical returns the one spelling of a path that exact paths and prefixes are compared in.
func canonical(path []byte, wanted func(byte) bool) []byte {
	if bytes.IndexByte(path, '%') < 0 {
		return path
	}
	path = decode(make([]byte, 0, len(path)), path, wanted)
	for i := range path {
		if _, ok := escapeAt(path, i); ok {
			copy(path[i:], bytes.ToUpper(path[i:i+3]))
		}
	}
	return path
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

// Readings returns the paths that backends may take a normal one for: without its ";" parameters, as servlets do, and
// decoded after or before that. The last is the plainest.
// It returns none if all are path itself, and fails if one has a dot segment.
func Readings(path []byte) (readings [][]byte, valid bool) {
	if bytes.IndexByte(path, '%') < 0 && bytes.IndexByte(path, ';') < 0 {
		return nil, true
	}
	stripped := withoutParameters(path)
	decoded := canonical(stripped, mayBeBare)
	for _, reading := range [...][]byte{stripped, decoded, withoutParameters(canonical(path, mayBeBare)), withoutParameters(decoded)} {
		for segment := range bytes.SplitSeq(reading, []byte("/")) {
			if string(segment) == "." || string(segment) == ".." {
				return nil, false
			}
		}
		if bytes.Contains(reading, []byte("//")) {
			reading = resolveSegments(bytes.Clone(reading))
		}
		if len(readings) == 0 || !bytes.Equal(readings[len(readings)-1], reading) {
			readings = append(readings, reading)
		}
	}
	if len(readings) == 1 && bytes.Equal(readings[0], path) {
		return nil, true
	}
	return readings, true
}

func withoutParameters(path []byte) []byte {
	if bytes.IndexByte(path, ';') < 0 {
		return path
	}
	out := make([]byte, 0, len(path))
	for segment := range bytes.SplitSeq(path[1:], []byte("/")) {
		name, _, _ := bytes.Cut(segment, []byte(";"))
		out = append(append(out, '/'), name...)
	}
	return out
}

// CutPrefix returns what follows the segments of a normal path that a Prefix covers, however they are spelt.
func CutPrefix(path []byte, prefix string) (rest []byte, found bool) {
	rest, found = bytes.CutPrefix(path, []byte(prefix))
	if found && (len(rest) == 0 || rest[0] == '/') {
		return rest, true
	}
	rest = path
	for wanted := range strings.SplitSeq(strings.TrimPrefix(prefix, "/"), "/") {
		var name []byte
		for len(name) == 0 {
			var more bool
			_, rest, more = bytes.Cut(rest, []byte("/"))
			if !more {
				return nil, false
			}
			ends := "/;"
			if strings.Contains(wanted, ";") {
				ends = "/"
			}
			end := bytes.IndexAny(rest, ends)
			if end < 0 {
				end = len(rest)
			}
			name, rest = rest[:end], rest[end:]
		}
		if string(canonical(name, isOrdinary)) != wanted {
			return nil, false
		}
	}
	return rest, true
}
