package manifest

import (
	"encoding/json"
	"errors"
	"io"
	"strconv"
	"strings"
)

// jsonParser reads JSON itself, because a YAML parser takes neither a stream
// of values, as jq prints them, nor all of JSON's escapes.
type jsonParser struct {
	text    string
	decoder *json.Decoder
	offset  int // how far lines have been counted
	line    int
}

func parseJSON(text string) ([]*value, *Error) {
	p := &jsonParser{text: text, decoder: json.NewDecoder(strings.NewReader(text)), line: 1}
	p.decoder.UseNumber()
	var documents []*value
	for strings.TrimSpace(text[p.offset:]) != "" {
		document, err := p.value(0)
		if err != nil {
			return documents, err
		}
		documents = append(documents, document)
	}
	return documents, nil
}

func (p *jsonParser) token() (json.Token, *Error) {
	token, err := p.decoder.Token()
	end := int(p.decoder.InputOffset())
	p.line += strings.Count(p.text[p.offset:end], "\n")
	p.offset = end
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errorAt(p.line, "the JSON ends too early; look for a missing bracket or a cut-off file")
	case err != nil:
		return nil, errorAt(p.line, "bad JSON: %v", err)
	}
	return token, nil
}

func (p *jsonParser) value(depth int) (*value, *Error) {
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	switch token := token.(type) {
	case string:
		return &value{kind: stringKind, line: p.line, text: token}, nil
	case bool:
		return &value{kind: boolKind, line: p.line, text: strconv.FormatBool(token)}, nil
	case json.Number:
		return &value{kind: numberKind, line: p.line, text: plainNumber(token)}, nil
	case json.Delim:
		if depth >= MaxDepth {
			return nil, tooDeep(p.line)
		}
		if token == '[' {
			return p.list(depth + 1)
		}
		return p.mapping(depth + 1)
	default:
		return &value{kind: nullKind, line: p.line}, nil
	}
}

// plainNumber writes 80.0 and 8e1 as 80, which is what kubectl would send.
func plainNumber(number json.Number) string {
	float, err := number.Float64()
	if err != nil || !strings.ContainsAny(number.String(), ".eE") {
		return number.String()
	}
	encoded, _ := json.Marshal(float) // It is finite.
	return string(encoded)
}

func (p *jsonParser) list(depth int) (*value, *Error) {
	list := &value{kind: listKind, line: p.line}
	for p.decoder.More() {
		item, err := p.value(depth)
		if err != nil {
			return nil, err
		}
		list.items = append(list.items, item)
	}
	_, err := p.token()
	return list, err
}

func (p *jsonParser) mapping(depth int) (*value, *Error) {
	line := p.line
	var fields []field
	for p.decoder.More() {
		key, err := p.value(depth)
		if err != nil {
			return nil, err
		}
		content, err := p.value(depth)
		if err != nil {
			return nil, err
		}
		fields = append(fields, field{key: key.text, line: key.line, value: content})
	}
	_, err := p.token()
	return newMapping(line, fields), err
}

func tooDeep(line int) *Error {
	return errorAt(line, "values nest more than %d deep, or an alias refers to itself", MaxDepth)
}
