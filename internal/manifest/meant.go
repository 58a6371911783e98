package manifest

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/weftnet/weft/internal/problem/suggest"
)

// Meant returns the field of T that the last part of a path such as "rules[0].limt" was probably meant to be, or "".
func Meant[T any](path string) string {
	t, parts := reflect.TypeFor[T](), strings.Split(path, ".")
	for i, part := range parts {
		for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
			t = t.Elem()
		}
		name, _, _ := strings.Cut(part, "[")
		if t.Kind() == reflect.Struct && i == len(parts)-1 {
			return suggest.Closest(name, slices.Sorted(maps.Keys(fieldsOf(t))))
		}
		if t.Kind() != reflect.Struct && t.Kind() != reflect.Map {
			break
		}
		t, _ = typeOfField(t, name)
		if t == nil {
			break
		}
	}
	return ""
}
