package manifest

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const byteOrderMark = "\ufeff"

// parseFile returns the documents that are not empty.
func parseFile(data []byte) ([]*value, []*Error) {
	if len(data) > MaxFileSize {
		return nil, []*Error{errorAt(0, "the file is larger than %d MiB; split it", MaxFileSize>>20)}
	}
	text, err := toText(data)
	if err != nil {
		return nil, []*Error{err}
	}
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return parseYAML(text)
	}
	documents, jsonErr := parseJSON(text)
	if jsonErr == nil {
		return documents, nil
	}
	// YAML's flow style also starts with a brace.
	if flow, errs := parseYAML(text); len(errs) == 0 || strings.Contains(text, "\n---") {
		return flow, errs
	}
	return documents, []*Error{jsonErr}
}

// toText returns data as UTF-8 with "\n" for every line break.
func toText(data []byte) (string, *Error) {
	text := string(data)
	if order := utf16Order(data); order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	// Files that were joined with cat have a mark at the start of each.
	text = strings.ReplaceAll(strings.TrimLeft(text, byteOrderMark), "\n"+byteOrderMark, "\n")

	number := 1
	for line := range strings.Lines(text) {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", errorAt(number, "this is not UTF-8 or UTF-16 text; save the file as UTF-8")
		}
		number++
	}
	return text, nil
}

// utf16Order recognises UTF-16, which Windows PowerShell's ">" writes, by its
// byte-order mark or by the zero half of a first character that is ASCII.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2 || len(data)%2 != 0:
		return nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	default:
		return nil
	}
}
