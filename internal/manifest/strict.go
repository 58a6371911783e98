package manifest

import (
	"fmt"
	"reflect"

	strictjson "sigs.k8s.io/json"
)

// The reasons of a Fault, and of the Problems that Decode returns.
const (
	ReasonSyntax         = "Syntax"
	ReasonUnknownField   = "UnknownField"
	ReasonDuplicateField = "DuplicateField"
	ReasonWrongType      = "WrongType"
)

// Fault is one part of a document that does not fit the Go type that it is decoded into.
type Fault struct {
	// Field is a path such as "rules[0].limit", or empty for the whole document.
	Field string
	Line  int
	// Reason is one of the Reason constants.
	Reason string
	// Message states the fault and its remedy.
	Message string
	// Meant is the field that an unknown one is probably a misspelling of, if there is one.
	Meant string
}

func (f Fault) Error() string {
	text := f.Message
	if f.Field != "" {
		text = f.Field + ": " + text
	}
	if f.Line > 1 {
		text = fmt.Sprintf("line %d: %s", f.Line, text)
	}
	return text
}

// Faults are in the order of the document.
type Faults []Fault

// Err returns the first fault, or nil.
func (f Faults) Err() error {
	if len(f) == 0 {
		return nil
	}
	return f[0]
}

// DecodeJSON decodes one JSON value into a pointer to a zero value, as strictly as the API server would.
// It returns every unknown, repeated or mistyped field, and still decodes the others.
// The faults' paths start with path, and have a dot before a map's key as before a struct's field.
func DecodeJSON(data []byte, path string, into any) Faults {
	// The proxy decodes every object of a cluster here. Nearly all are sound, and need no syntax tree.
	violations, err := strictjson.UnmarshalStrict(data, into)
	if err == nil && len(violations) == 0 {
		return nil
	}
	reflect.ValueOf(into).Elem().SetZero()
	documents, syntaxErr := parseJSON(string(data))
	return decodeOnly(documents, syntaxErr, path, into)
}

// DecodeYAML is DecodeJSON for one YAML document. An empty one leaves into as it is.
func DecodeYAML(text string, into any) Faults {
	documents, errs := parseYAML(text)
	switch {
	case len(errs) > 0:
		return decodeOnly(nil, errs[0], "", into)
	case len(documents) == 0:
		return nil
	}
	return decodeOnly(documents, nil, "", into)
}

// decodeOnly decodes the result of parsing a text that should hold exactly one value.
func decodeOnly(documents []*value, syntaxErr *Error, path string, into any) Faults {
	switch {
	case syntaxErr != nil:
		return Faults{{Field: path, Line: syntaxErr.Line, Reason: ReasonSyntax, Message: syntaxErr.Message}}
	case len(documents) == 0:
		return Faults{{Field: path, Reason: ReasonSyntax, Message: "is empty; give a value"}}
	case len(documents) > 1:
		return Faults{{Field: path, Line: documents[1].line, Reason: ReasonSyntax, Message: "text follows the value; remove it"}}
	}
	c := conformer{dottedKeys: true}
	return c.decode(documents[0], path, into)
}
