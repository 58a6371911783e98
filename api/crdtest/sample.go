package crdtest

import (
	"encoding/json"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

type props = apiextensionsv1.JSONSchemaProps

// words has, for each pattern in the CRDs, a string that matches it and one that does not.
var words = []string{
	"a", "A", "1s", "1", "/a", "example.com/a", "https://a.example.com", "*.example.com",
	"10.0.0.1", "fd00::1", "YQ==", "a b", "-", "\x01", "",
}

func matches(s *props, word string) bool {
	return regexp.MustCompile(s.Pattern).MatchString(word)
}

func wordsFor(s *props) []string {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool {
		return !matches(s, word) || s.Format == "byte" && word != "YQ=="
	})
}

func enumOf(s *props) []any {
	values := make([]any, len(s.Enum))
	for i, choice := range s.Enum {
		_ = json.Unmarshal(choice.Raw, &values[i]) // It was decoded as JSON with the CRD.
	}
	return values
}

func namesOf(s *props) []string { return slices.Sorted(maps.Keys(s.Properties)) }

func entrySchema(s *props) *props {
	if s.AdditionalProperties == nil {
		return nil
	}
	return s.AdditionalProperties.Schema
}

func or[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}

// sample returns a value that keeps the schema's plain constraints, though perhaps not its CEL rules.
// With a nil random it is the smallest such value, and otherwise it has optional parts at random.
func sample(s *props, random *rand.Rand) any {
	pick := func(n int) int {
		if random == nil {
			return 0
		}
		return random.IntN(n)
	}
	switch {
	case len(s.Enum) > 0:
		return enumOf(s)[pick(len(s.Enum))]
	case s.Type == "boolean":
		return pick(2) == 0
	case s.Type == "integer" || s.Type == "number":
		return min(max(or(s.Minimum, 1), 1)+float64(pick(3)), or(s.Maximum, 1000))
	case s.Type == "array":
		items := make([]any, max(or(s.MinItems, 1), 1)+int64(pick(2)))
		for i := range items {
			items[i] = sample(s.Items.Schema, random)
		}
		return items
	case s.Type == "object":
		fields := map[string]any{}
		for _, name := range namesOf(s) {
			if slices.Contains(s.Required, name) || pick(3) == 1 {
				fields[name] = sample(new(s.Properties[name]), random)
			}
		}
		if entry := entrySchema(s); entry != nil {
			fields["a"] = sample(entry, random)
		}
		return fields
	}
	fitting := append(wordsFor(s), "no word matches "+strconv.Quote(s.Pattern))
	return fitting[pick(min(len(fitting), 2))]
}
