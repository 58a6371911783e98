package crdschema

import (
	"encoding/base64"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	netutils "k8s.io/utils/net"
)

type violation struct{ field, message string }

// validator walks a value beside its schema. No message quotes a string that could be a secret.
type validator struct {
	violations []violation
}

func (v *validator) refuse(field, format string, args ...any) {
	v.violations = append(v.violations, violation{field, fmt.Sprintf(format, args...)})
}

func (v *validator) check(s *props, value any, field string) {
	if value == nil && (s.Nullable || s.Type == "" && !s.IntOrString) {
		return
	}
	if want, fits := s.takes(value); !fits {
		v.refuse(field, "has the wrong type; write %s", want)
		return
	}
	before := len(v.violations)
	switch value := value.(type) {
	case string:
		v.text(s, value, field)
	case int64:
		v.number(s, float64(value), field)
	case float64:
		v.number(s, value, field)
	case []any:
		v.list(s, value, field)
	case map[string]any:
		v.mapping(s, value, field)
	}
	v.enum(s, value, field)
	v.alternatives(s, value, field)
	// Rules presume the right types, and it is the bounds on lengths that bound their cost.
	if len(v.violations) == before {
		v.rules(s, value, field)
	}
}

// takes reports whether value has the schema's type, and describes that type.
func (s *props) takes(value any) (description string, fits bool) {
	switch {
	case s.IntOrString:
		return "a whole number or a string", is[int64](value) || is[string](value)
	case s.Type == "string":
		return "a string", is[string](value)
	case s.Type == "integer":
		return "a whole number", is[int64](value)
	case s.Type == "number":
		return "a number", is[int64](value) || is[float64](value)
	case s.Type == "boolean":
		return "true or false", is[bool](value)
	case s.Type == "array":
		return "a list", is[[]any](value)
	case s.Type == "object":
		return "a mapping", is[map[string]any](value)
	}
	return "any value", true
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

func (v *validator) enum(s *props, value any, field string) {
	if len(s.Enum) == 0 {
		return
	}
	allowed := make([]string, len(s.Enum))
	for i, choice := range s.Enum {
		allowed[i] = fmt.Sprint(choice)
	}
	if text := fmt.Sprint(value); !slices.Contains(allowed, text) {
		v.refuse(field, "%q is not allowed; use one of %q", text, allowed)
	}
}

// formats are those of strings. The API server reads addresses in the same lenient way.
var formats = map[string]struct {
	description string
	matches     func(string) bool
}{
	"ipv4": {"an IPv4 address", func(text string) bool { return netutils.ParseIPSloppy(text) != nil && strings.Contains(text, ".") }},
	"ipv6": {"an IPv6 address", func(text string) bool { return netutils.ParseIPSloppy(text) != nil && strings.Contains(text, ":") }},
	"byte": {"base64", func(text string) bool {
		_, err := base64.StdEncoding.DecodeString(text)
		return err == nil && text != ""
	}},
}

func (v *validator) text(s *props, text, field string) {
	format, hasFormat := formats[s.Format]
	switch length := utf8.RuneCountInString(text); {
	case length < s.MinLength:
		v.refuse(field, "has %d characters; write at least %d", length, s.MinLength)
	case s.MaxLength != nil && length > *s.MaxLength:
		v.refuse(field, "has %d characters; write at most %d", length, *s.MaxLength)
	case s.Pattern != nil && !s.Pattern.compiled().MatchString(text):
		v.refuse(field, "is malformed; write it so that it matches %s", s.Pattern.text)
	case hasFormat && !format.matches(text):
		v.refuse(field, "is malformed; write %s", format.description)
	}
}

func (v *validator) number(s *props, number float64, field string) {
	low, high := math.Inf(-1), math.Inf(1)
	if s.Format == "int32" {
		low, high = math.MinInt32, math.MaxInt32
	}
	if s.Minimum != nil {
		low = *s.Minimum
	}
	if s.Maximum != nil {
		high = *s.Maximum
	}
	plain := func(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }
	switch {
	case number < low:
		v.refuse(field, "%s is too small; use at least %s", plain(number), plain(low))
	case number > high:
		v.refuse(field, "%s is too large; use at most %s", plain(number), plain(high))
	}
}

func (v *validator) count(entries, least int, most *int, field string) {
	switch {
	case entries < least:
		v.refuse(field, "has %d entries; give at least %d", entries, least)
	case most != nil && entries > *most:
		v.refuse(field, "has %d entries; give at most %d", entries, *most)
	}
}

func (v *validator) list(s *props, items []any, field string) {
	v.count(len(items), s.MinItems, s.MaxItems, field)
	firstWith := make(map[string]int)
	for i, item := range items {
		itemField := field + "[" + strconv.Itoa(i) + "]"
		if s.Items != nil {
			v.check(s.Items, item, itemField)
		}
		identity, mustBeUnique := s.identity(item)
		switch first, repeated := firstWith[identity]; {
		case !mustBeUnique:
		case !repeated:
			firstWith[identity] = i
		case s.ListType == "map":
			v.refuse(itemField, "has the same %s as entry %d; join the two or remove one", strings.Join(s.ListKeys, " and "), first)
		default:
			v.refuse(itemField, "repeats entry %d; remove one", first)
		}
	}
}

// identity returns what sets an item of this list apart from the others, if the list demands that something does.
func (s *props) identity(item any) (identity string, mustBeUnique bool) {
	switch s.ListType {
	case "set":
		return fmt.Sprintf("%#v", item), true
	case "map":
		fields, isMapping := item.(map[string]any)
		for _, key := range s.ListKeys {
			identity += fmt.Sprintf("%#v,", fields[key])
		}
		return identity, isMapping
	}
	return "", false
}

func (v *validator) mapping(s *props, fields map[string]any, field string) {
	v.count(len(fields), s.MinProperties, s.MaxProperties, field)
	for _, name := range s.Required {
		if _, present := fields[name]; !present {
			v.refuse(subfield(field, name), "is required; add it")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if property := s.Properties[name]; property != nil {
			v.check(property, fields[name], subfield(field, name))
		} else if s.AdditionalProperties != nil {
			v.check(s.AdditionalProperties, fields[name], field+"["+name+"]")
		}
	}
}

func subfield(field, name string) string { return strings.TrimPrefix(field+"."+name, ".") }

// alternatives applies anyOf, oneOf and not.
func (v *validator) alternatives(s *props, value any, field string) {
	if fitting, closest := tryEach(s.AnyOf, value, field); len(s.AnyOf) > 0 && fitting == 0 {
		v.violations = append(v.violations, closest...)
	}
	switch fitting, closest := tryEach(s.OneOf, value, field); {
	case len(s.OneOf) > 0 && fitting == 0:
		v.violations = append(v.violations, closest...)
	case fitting > 1:
		v.refuse(field, "fits several forms that exclude each other; keep the fields of one")
	}
	if s.Not == nil {
		return
	}
	if fitting, _ := tryEach([]*props{s.Not}, value, field); fitting > 0 {
		v.refuse(field, "is not allowed here; use another value")
	}
}

// tryEach counts the schemas that value fits. Of the others, it returns the violations of the first that has the fewest.
func tryEach(schemas []*props, value any, field string) (fitting int, closest []violation) {
	for _, s := range schemas {
		var trial validator
		trial.check(s, value, field)
		if len(trial.violations) == 0 {
			fitting++
		} else if closest == nil || len(trial.violations) < len(closest) {
			closest = trial.violations
		}
	}
	return fitting, closest
}
