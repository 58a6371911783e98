package manifest

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/internal/problem/suggest"
)

// Decode fills into, a pointer to a struct, as strictly as the API server
// would. It reports every unknown, repeated or mistyped field as Invalid, and
// still decodes the others. It applies no defaults but the namespace.
func (o *Object) Decode(into runtime.Object) problem.List {
	problems := o.DecodeField("", into)
	into.GetObjectKind().SetGroupVersionKind(o.GVK)
	if meta, ok := into.(metav1.Object); ok {
		meta.SetName(o.Name)
		meta.SetNamespace(o.Namespace)
	}
	return problems
}

// DecodeField is Decode for one field, such as "spec.template.metadata", and a
// pointer to any type. An absent field leaves into as it is.
func (o *Object) DecodeField(path string, into any) problem.List {
	v := o.root
	for key := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		v = v.get(key)
	}
	if v == nil {
		return nil
	}
	var problems problem.List
	for _, fault := range new(conformer).decode(v, path, into) {
		problems.For(o.Ref()).Invalid(fault.Field, fault.Reason, "%s", fault.Message)
	}
	return problems
}

// Unstructured returns a copy of the object's content, as it was written.
func (o *Object) Unstructured() map[string]any {
	if o.root == nil {
		return map[string]any{}
	}
	return o.root.unstructured().(map[string]any) // Only a mapping becomes an Object.
}

// conformer compares values with Go types, and collects what does not fit.
type conformer struct {
	// dottedKeys writes a map's key in a path as ".key" rather than "[key]".
	dottedKeys bool
	faults     Faults
}

// decode fills into with the parts of v that fit its type, and returns the others.
func (c *conformer) decode(v *value, path string, into any) Faults {
	if sound := c.conform(v, reflect.TypeOf(into), path); sound != nil {
		if err := json.Unmarshal(sound.appendJSON(nil), into); err != nil {
			c.wrongType(v, path, "%v", err)
		}
	}
	return c.faults
}

func (c *conformer) wrongType(v *value, path, format string, args ...any) {
	c.faults = append(c.faults, Fault{Field: path, Line: v.line, Reason: ReasonWrongType, Message: fmt.Sprintf(format, args...)})
}

// conform returns the part of v that fits t, or nil, and reports the rest.
func (c *conformer) conform(v *value, t reflect.Type, path string) *value {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if v.kind == nullKind || t.Kind() == reflect.Interface {
		return v
	}
	want, isPlain := kindFor(t)
	switch {
	case isPlain && v.kind != want:
		c.wrongType(v, path, "is %s where %v belongs%s", describe(v, path), want, typeRemedy(v.kind, want))
		return nil
	case isPlain && want == listKind:
		return c.conformList(v, t.Elem(), path)
	case isPlain && want == mappingKind:
		return c.conformMapping(v, t, path)
	case isPlain && want != numberKind:
		return v
	}
	if err := json.Unmarshal(v.appendJSON(nil), reflect.New(t).Interface()); err != nil {
		if isPlain {
			c.wrongType(v, path, "is %s; use a whole number that fits in %v", v.text, t.Kind())
		} else {
			c.wrongType(v, path, "is %s, which is no valid %s: %v", describe(v, path), cmp.Or(t.Name(), "base64"), err)
		}
		return nil
	}
	return v
}

// kindFor returns the kind of value that t takes, unless t decodes itself.
func kindFor(t reflect.Type) (kind valueKind, isPlain bool) {
	pointer := reflect.PointerTo(t)
	if pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		return nullKind, false
	}
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return mappingKind, true
	case reflect.Slice, reflect.Array:
		return listKind, t.Elem().Kind() != reflect.Uint8 // bytes are base64
	case reflect.String:
		return stringKind, true
	case reflect.Bool:
		return boolKind, true
	default:
		return numberKind, true
	}
}

// secretField matches a Secret's content and passwords, which may be all digits.
var secretField = regexp.MustCompile(`(^|\.)(data|stringData)\b|[pP]assword$`)

// describe never shows a string, which might be a secret.
func describe(v *value, path string) string {
	if (v.kind == boolKind || v.kind == numberKind) && !secretField.MatchString(path) {
		return fmt.Sprintf("%v (%s)", v.kind, v.text)
	}
	return v.kind.String()
}

func typeRemedy(got, want valueKind) string {
	switch {
	case want == listKind:
		return `; put each entry on a line that starts with "- "`
	case want == mappingKind:
		return `; write "key: value" lines below it, without "- "`
	case got >= listKind:
		return "; give one value"
	case want == stringKind:
		return "; put it in quotes"
	case want == boolKind:
		return "; write true or false, without quotes"
	default:
		return "; write digits, without quotes"
	}
}

func (c *conformer) conformList(v *value, element reflect.Type, path string) *value {
	sound := &value{kind: listKind}
	for i, item := range v.items {
		itemPath := fmt.Sprintf("%s[%d]", path, i)
		if item.kind == nullKind {
			c.wrongType(item, itemPath, "the entry is empty; fill it in or remove it")
		}
		// A refused entry keeps its place, so that later ones keep their index.
		item = c.conform(item, element, itemPath)
		if item == nil {
			item = &value{kind: nullKind}
		}
		sound.items = append(sound.items, item)
	}
	return sound
}

func (c *conformer) conformMapping(v *value, t reflect.Type, path string) *value {
	pathOf := func(key string) string {
		if t.Kind() == reflect.Map && !c.dottedKeys {
			return path + "[" + key + "]"
		}
		return strings.TrimPrefix(path+"."+key, ".")
	}
	for _, repeat := range v.repeats() {
		c.faults = append(c.faults, Fault{
			Field: pathOf(repeat.key), Line: repeat.line, Reason: ReasonDuplicateField,
			Message: "appears twice, and the first would be lost; join them or remove one",
		})
	}
	sound := &value{kind: mappingKind}
	for _, f := range v.fields {
		fieldType, known := typeOfField(t, f.key)
		if !known {
			meant, remedy := fieldRemedy(t, f.key)
			c.faults = append(c.faults, Fault{
				Field: pathOf(f.key), Line: f.line, Reason: ReasonUnknownField, Message: "there is no such field; " + remedy, Meant: meant,
			})
			continue
		}
		f.value = c.conform(f.value, fieldType, pathOf(f.key))
		if f.value != nil {
			sound.fields = append(sound.fields, f)
		}
	}
	return sound
}

func typeOfField(t reflect.Type, key string) (reflect.Type, bool) {
	if t.Kind() == reflect.Map {
		return t.Elem(), true
	}
	fieldType, known := fieldsOf(t)[key]
	return fieldType, known
}

// fieldRemedy says what to do about a key that t lacks, and which field it may be a misspelling of.
func fieldRemedy(t reflect.Type, key string) (meant, remedy string) {
	fields := fieldsOf(t)
	names := slices.Sorted(maps.Keys(fields))
	if meant := suggest.Closest(key, names); meant != "" {
		return meant, fmt.Sprintf("did you mean %q?", meant)
	}
	for _, name := range names {
		inner := fields[name]
		for inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Slice {
			inner = inner.Elem()
		}
		if name != "status" && inner.Kind() == reflect.Struct && fieldsOf(inner)[key] != nil {
			return "", fmt.Sprintf("indent it if it belongs under %q", name)
		}
	}
	return "", "check its spelling and indentation, or remove it"
}

var fieldCache sync.Map // reflect.Type to map[string]reflect.Type

// fieldsOf returns a struct's fields, inlined ones too, by their JSON names.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string]reflect.Type)
	}
	fields := make(map[string]reflect.Type)
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch {
		case name == "" && f.Anonymous && inner.Kind() == reflect.Struct:
			for inlined, fieldType := range fieldsOf(inner) {
				if fields[inlined] == nil {
					fields[inlined] = fieldType
				}
			}
		case name == "-" || !f.IsExported():
		case name == "":
			fields[f.Name] = f.Type
		default:
			fields[name] = f.Type
		}
	}
	fieldCache.Store(t, fields)
	return fields
}
