package manifest

import (
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// scanFile hands over the documents that are not empty.
func scanFile(data []byte, take func(*value)) []*Error {
	if len(data) > MaxFileSize {
		return []*Error{errorAt(0, "the file is larger than %d MiB; split it", MaxFileSize>>20)}
	}
	text, err := toText(data)
	if err != nil {
		return []*Error{err}
	}
	if !strings.HasPrefix(strings.TrimSpace(text), "{") {
		return scanYAML(text, take)
	}
	documents, errs := parseBraces(text)
	for _, document := range documents {
		take(document)
	}
	return errs
}

func parseBraces(text string) ([]*value, []*Error) {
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

var lineBreaks = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// toText decodes UTF-8, or UTF-16 with a byte-order mark, and returns it with "\n" for every line break.
func toText(data []byte) (string, *Error) {
	decoded, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	text := lineBreaks.Replace(string(decoded))
	if err != nil {
		return "", errorAt(1+strings.Count(text, "\n"), "this is not UTF-8 text; save the file as UTF-8")
	}
	return text, nil
}
