package crdtest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

const randomSpecs = 20

// Mutation is an object's spec, changed in one way.
type Mutation struct {
	// Change says how, as in "spec.hostnames: one entry too many".
	Change string
	Spec   any
	// Routine changes test one value's type, pattern or bounds. They seldom break a CEL rule.
	Routine bool
}

// Mutations returns specs that lie on each side of every constraint in a spec's schema: its types, enums,
// patterns, bounds, required fields and list keys. They are changes to the valid specs, to which it adds the
// fields that those lack. It also removes and adds fields, and tries the strings that CEL rules mention,
// which breaks most such rules. Last come some specs that random makes up.
func Mutations(schema apiextensionsv1.JSONSchemaProps, valid []any, random *rand.Rand) []Mutation {
	m := &mutator{visited: map[string]bool{}}
	// A field is best changed where a valid spec has it, since its surroundings are then valid too.
	for _, m.addsFields = range []bool{false, true} {
		for _, spec := range valid {
			m.visit(position{schema: &schema, path: "spec", value: spec, put: func(spec any) any { return spec }})
		}
	}
	for range randomSpecs {
		m.mutations = append(m.mutations, Mutation{Change: "spec: made up at random", Spec: sample(&schema, random)})
	}
	return m.mutations
}

// position is one value inside a spec.
type position struct {
	schema *props
	// path has no indexes, so it names a part of the schema.
	path  string
	value any
	// put returns a copy of the spec that has another value here.
	put func(any) any
	// rules are those of the value that holds this one.
	rules apiextensionsv1.ValidationRules
}

type mutator struct {
	addsFields bool
	visited    map[string]bool
	mutations  []Mutation
}

func (m *mutator) try(at position, change string, value any) {
	m.mutations = append(m.mutations, Mutation{Change: at.path + ": " + change, Spec: at.put(value)})
}

func (m *mutator) tryRoutine(at position, change string, value any) {
	m.try(at, change, value)
	m.mutations[len(m.mutations)-1].Routine = true
}

func (m *mutator) visit(at position) {
	if !m.visited[at.path] {
		m.visited[at.path] = true
		m.changeValue(at)
	}
	switch value := at.value.(type) {
	case []any:
		for i, item := range value {
			put := func(other any) any { return at.put(slices.Replace(slices.Clone(value), i, i+1, other)) }
			m.visit(position{at.schema.Items.Schema, at.path + "[]", item, put, at.schema.XValidations})
		}
	case map[string]any:
		m.visitFields(at, value)
	}
}

func (m *mutator) visitFields(at position, fields map[string]any) {
	inner := func(schema *props, name, step string, value any) position {
		put := func(other any) any {
			changed := maps.Clone(fields)
			changed[name] = other
			return at.put(changed)
		}
		return position{schema, at.path + "." + step, value, put, at.schema.XValidations}
	}
	if entry := entrySchema(at.schema); entry != nil {
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			m.visit(inner(entry, key, "*", fields[key]))
		}
	}
	for _, name := range namesOf(at.schema) {
		value, present := fields[name]
		field := inner(new(at.schema.Properties[name]), name, name, value)
		switch {
		case present:
			if m.addsFields {
				without := maps.Clone(fields)
				delete(without, name)
				m.try(at, "without "+name, without)
			}
			m.visit(field)
		case m.addsFields:
			field.value = sample(field.schema, nil)
			if !m.visited[field.path] || len(field.rules) > 0 {
				m.try(field, "added", field.value)
			}
			if !m.visited[field.path] {
				m.visit(field)
			}
		}
	}
}

func (m *mutator) changeValue(at position) {
	s := at.schema
	if s.Type == "boolean" {
		m.tryRoutine(at, "of the wrong type", "a")
	} else {
		m.tryRoutine(at, "of the wrong type", true)
	}
	if s.Default != nil || s.Nullable {
		m.tryRoutine(at, "null", nil)
	}
	for _, choice := range enumOf(s) {
		m.try(at, fmt.Sprint(choice), choice)
	}
	switch value := at.value.(type) {
	case string:
		m.changeString(at)
	case float64:
		m.changeNumber(at)
	case []any:
		m.changeList(at, value)
	case map[string]any:
		m.changeMap(at)
	}
}

var celString = regexp.MustCompile(`'([^']*)'`)

func (m *mutator) changeString(at position) {
	s := at.schema
	if len(s.Enum) > 0 {
		m.tryRoutine(at, "not in the enum", "Other")
		return
	}
	if s.Pattern != "" || s.Format != "" || s.MinLength != nil {
		m.tryRoutine(at, "empty", "")
	}
	if i := slices.IndexFunc(words, func(word string) bool { return !matches(s, word) }); i >= 0 {
		m.tryRoutine(at, "not of the pattern", words[i])
	}
	if s.Format != "" {
		m.tryRoutine(at, "not of the format", "-")
	}
	if s.MaxLength != nil {
		word := at.value.(string)
		longest := word + strings.Repeat("a", max(int(*s.MaxLength)-len(word), 0))
		m.tryRoutine(at, "as long as it may be", longest)
		m.tryRoutine(at, "too long", longest+"a")
	}
	var mentioned []string
	name := at.path[strings.LastIndex(at.path, ".")+1:]
	for _, rule := range slices.Concat(at.rules, s.XValidations) {
		if !strings.Contains(rule.Rule, "self."+name) && !strings.HasSuffix(name, "[]") {
			continue
		}
		mentioned = append(mentioned, "-", "10.0.0.1")
		for _, found := range celString.FindAllStringSubmatch(rule.Rule, -1) {
			mentioned = append(mentioned, found[1], "/a"+found[1])
		}
	}
	slices.Sort(mentioned)
	for _, word := range slices.Compact(mentioned) {
		m.try(at, fmt.Sprintf("%q", word), word)
	}
}

func (m *mutator) changeNumber(at position) {
	s := at.schema
	if len(s.Enum) > 0 {
		m.tryRoutine(at, "not in the enum", 7)
	}
	if s.Minimum != nil {
		m.tryRoutine(at, "the minimum", *s.Minimum)
		m.tryRoutine(at, "too small", *s.Minimum-1)
	}
	if s.Maximum != nil {
		m.tryRoutine(at, "the maximum", *s.Maximum)
		m.tryRoutine(at, "too large", *s.Maximum+1)
	}
}

func (m *mutator) changeList(at position, items []any) {
	s := at.schema
	m.try(at, "empty", []any{})
	if len(items) == 0 {
		return
	}
	if or(s.XListType, "atomic") != "atomic" || len(s.XValidations) > 0 {
		for i, item := range items {
			m.try(at, fmt.Sprintf("entry %d twice", i), append(slices.Clone(items), item))
		}
	}
	if s.MaxItems != nil {
		distinct := make([]any, *s.MaxItems+1)
		for i := range distinct {
			distinct[i] = numbered(s.Items.Schema, items[0], i)
		}
		m.tryRoutine(at, "as many entries as it may have", distinct[1:])
		m.tryRoutine(at, "one entry too many", distinct)
	}
}

// numbered makes a list's item differ from the others, in the ways that list keys and rules ask for.
func numbered(s *props, item any, n int) any {
	switch item := item.(type) {
	case string:
		if len(s.Enum) > 0 {
			return enumOf(s)[n%len(s.Enum)]
		}
		return fmt.Sprint(item, n)
	case float64:
		return item + float64(n)
	case map[string]any:
		fields := maps.Clone(item)
		for _, name := range []string{"name", "port"} {
			if value, present := fields[name]; present {
				fields[name] = numbered(new(s.Properties[name]), value, n)
			}
		}
		return fields
	}
	return item
}

func (m *mutator) changeMap(at position) {
	s, entry := at.schema, entrySchema(at.schema)
	if entry == nil {
		return
	}
	m.try(at, "empty", map[string]any{})
	if len(s.XValidations) > 0 {
		m.try(at, "a malformed key", map[string]any{"-": sample(entry, nil)})
		m.try(at, "a long key", map[string]any{strings.Repeat("a", 253) + "/a": sample(entry, nil)})
	}
	if s.MaxProperties != nil {
		entries := map[string]any{}
		for i := range *s.MaxProperties + 1 {
			entries[fmt.Sprint("a", i)] = sample(entry, nil)
		}
		m.tryRoutine(at, "one entry too many", entries)
	}
}

// RuleMessages returns the messages of a schema's CEL rules, other than those that judge only updates.
func RuleMessages(s apiextensionsv1.JSONSchemaProps) (messages []string) {
	for _, rule := range s.XValidations {
		switch {
		case strings.Contains(rule.Rule, "oldSelf"):
		case rule.Message == "":
			messages = append(messages, "failed rule: "+strings.TrimSpace(rule.Rule))
		default:
			messages = append(messages, strings.TrimSpace(rule.Message))
		}
	}
	for _, name := range namesOf(&s) {
		messages = append(messages, RuleMessages(s.Properties[name])...)
	}
	if s.Items != nil {
		messages = append(messages, RuleMessages(*s.Items.Schema)...)
	}
	if entry := entrySchema(&s); entry != nil {
		messages = append(messages, RuleMessages(*entry)...)
	}
	return messages
}
