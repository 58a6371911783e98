package manifest

import (
	"encoding/json"
	"strconv"
	"strings"
)

type valueKind uint8

const (
	nullKind valueKind = iota
	boolKind
	numberKind
	stringKind
	listKind
	mappingKind
)

func (k valueKind) String() string {
	return [...]string{"empty", "a boolean", "a number", "a string", "a list", "a mapping"}[k]
}

// value is a JSON value that knows its line. Aliases and merges are resolved.
type value struct {
	kind     valueKind
	line     int
	text     string // a string's content, or another scalar's JSON
	items    []*value
	fields   []field
	repeated *[]field // nearly always nil
}

// repeats returns the fields whose key came twice, which loses the first value.
func (v *value) repeats() []field {
	if v.repeated == nil {
		return nil
	}
	return *v.repeated
}

type field struct {
	key   string
	line  int
	value *value
	// merged marks a field that came by "<<", and so is meant to be overridden.
	merged bool
}

// newMapping makes a mapping in which the last field of each key counts.
func newMapping(line int, fields []field) *value {
	mapping := &value{kind: mappingKind, line: line, fields: make([]field, 0, len(fields))}
	index := make(map[string]int, len(fields))
	for _, f := range fields {
		i, repeated := index[f.key]
		if !repeated {
			index[f.key] = len(mapping.fields)
			mapping.fields = append(mapping.fields, f)
			continue
		}
		// Charts often emit one label twice, which is harmless.
		if earlier := mapping.fields[i]; !earlier.merged && !f.merged && !sameScalar(earlier.value, f.value) {
			mapping.repeated = new(append(mapping.repeats(), f))
		}
		mapping.fields[i] = f
	}
	return mapping
}

func sameScalar(a, b *value) bool { return a.kind < listKind && a.kind == b.kind && a.text == b.text }

// get returns a mapping's field, or nil. v may be nil.
func (v *value) get(key string) *value {
	if v == nil {
		return nil
	}
	for _, f := range v.fields {
		if f.key == key {
			return f.value
		}
	}
	return nil
}

// string returns a scalar's text, or "". v may be nil.
func (v *value) string() string {
	if v == nil {
		return ""
	}
	return v.text
}

// locate follows path as far as it leads, and returns the line reached. line
// is that of the key or item that holds v.
func (v *value) locate(path string, line int) int {
	path = strings.TrimLeft(path, `.["]`)
	if v.kind == listKind {
		position, rest, _ := strings.Cut(path, "]")
		if i, err := strconv.Atoi(position); err == nil && i >= 0 && i < len(v.items) {
			return v.items[i].locate(rest, v.items[i].line)
		}
		return line
	}
	// Keys may hold dots, so the longest that fits is the one meant.
	var best *field
	for i, f := range v.fields {
		rest, fits := strings.CutPrefix(path, f.key)
		wholeKey := fits && f.key != "" && (rest == "" || strings.ContainsAny(rest[:1], `.["]`))
		if wholeKey && (best == nil || len(f.key) > len(best.key)) {
			best = &v.fields[i]
		}
	}
	if best == nil {
		return line
	}
	return best.value.locate(path[len(best.key):], best.line)
}

// unstructured returns v in the types that Kubernetes decodes JSON into. A whole number is an int64.
func (v *value) unstructured() any {
	switch v.kind {
	case boolKind:
		return v.text == "true"
	case numberKind:
		if whole, err := strconv.ParseInt(v.text, 10, 64); err == nil {
			return whole
		}
		number, _ := strconv.ParseFloat(v.text, 64) // One that is out of range is an infinity.
		return number
	case stringKind:
		return v.text
	case listKind:
		items := make([]any, len(v.items))
		for i, item := range v.items {
			items[i] = item.unstructured()
		}
		return items
	case mappingKind:
		fields := make(map[string]any, len(v.fields))
		for _, f := range v.fields {
			fields[f.key] = f.value.unstructured()
		}
		return fields
	default:
		return nil
	}
}

func (v *value) appendJSON(out []byte) []byte {
	switch v.kind {
	case nullKind:
		return append(out, "null"...)
	case stringKind:
		return appendString(out, v.text)
	case listKind:
		out = append(out, '[')
		for i, item := range v.items {
			out = item.appendJSON(appendComma(out, i))
		}
		return append(out, ']')
	case mappingKind:
		out = append(out, '{')
		for i, f := range v.fields {
			out = f.value.appendJSON(append(appendString(appendComma(out, i), f.key), ':'))
		}
		return append(out, '}')
	default:
		return append(out, v.text...)
	}
}

func appendComma(out []byte, index int) []byte {
	if index == 0 {
		return out
	}
	return append(out, ',')
}

func appendString(out []byte, s string) []byte {
	quoted, _ := json.Marshal(s) // a string always encodes
	return append(out, quoted...)
}
