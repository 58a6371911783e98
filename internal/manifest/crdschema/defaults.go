package crdschema

import utiljson "k8s.io/apimachinery/pkg/util/json"

// applyDefaults does to value what the API server does before it validates:
// it drops null fields, and fills in absent ones that have a default.
func applyDefaults(s *props, value any) {
	switch value := value.(type) {
	case []any:
		if s.Items == nil {
			return
		}
		for _, item := range value {
			applyDefaults(s.Items, item)
		}
	case map[string]any:
		for name, property := range s.Properties {
			if value[name] == nil && property.Default != nil {
				var fresh any
				_ = utiljson.Unmarshal(property.Default, &fresh) // It was decoded as JSON with the schema.
				value[name] = fresh
			}
		}
		for name, content := range value {
			switch property := s.property(name); {
			case property == nil:
			case content == nil && !property.Nullable:
				delete(value, name)
			default:
				applyDefaults(property, content)
			}
		}
	}
}

// property returns the schema of a field or of a map's entry, or nil for an unknown field.
func (s *props) property(name string) *props {
	if property := s.Properties[name]; property != nil {
		return property
	}
	return s.AdditionalProperties
}
