package policy

import (
	"encoding/json"
	"maps"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/problem"
)

// common is what every policy has.
type common struct {
	object  *unstructured.Unstructured
	ref     problem.Ref
	targets []target
	findings
}

func newCommon(object *unstructured.Unstructured) *common {
	ref := problem.Ref{Kind: object.GetKind(), Namespace: object.GetNamespace(), Name: object.GetName()}
	return &common{object: object, ref: ref, findings: findings{object: ref}}
}

func (c *common) base() *common { return c }

// name is how conditions and responses refer to the policy.
func (c *common) name() string { return c.ref.Kind + " " + c.ref.Namespace + "/" + c.ref.Name }

// fields is a spec's top-level fields, not yet decoded.
type fields map[string]json.RawMessage

// fieldsOf returns nil unless that part of the object is itself an object.
func fieldsOf(object *unstructured.Unstructured, part string) (all fields) {
	if data, err := json.Marshal(object.Object[part]); err != nil || json.Unmarshal(data, &all) != nil {
		return nil
	}
	maps.DeleteFunc(all, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	return all
}

func (c *common) fields() fields {
	spec := fieldsOf(c.object, "spec")
	if spec == nil {
		c.invalid("spec", "is required, and must be an object")
	}
	return spec
}

// decode fills spec, and reports the fields that are malformed. One of those does not hide
// the others, such as the targets. It returns the paths of the fields that T lacks.
func decode[T any](from fields, spec *T, f *findings) (unknown []string) {
	data, _ := json.Marshal(from) // it was JSON already
	for _, fault := range manifest.DecodeJSON(data, "spec", spec) {
		if fault.Reason == manifest.ReasonUnknownField {
			unknown = append(unknown, fault.Field)
			f.suggest(fault.Field, fault.Meant)
		} else {
			f.invalid(fault.Field, "%s", fault.Message)
		}
	}
	return unknown
}

// reportUnknown names each unknown field. One that selects, and so could widen
// the policy by being skipped, makes the policy invalid.
func (c *common) reportUnknown(paths []string, selects func(path string) bool) {
	for _, path := range paths {
		otherNamespace := strings.HasSuffix(path, ".namespace") || strings.HasSuffix(path, ".namespaces")
		switch {
		case strings.HasPrefix(path, "spec.target") && otherNamespace:
			c.unsupported(path, "has no effect: the policy attaches within its own namespace only")
		case strings.HasPrefix(path, "spec.target") || selects(path):
			c.invalid(path,
				"Weft cannot evaluate this field, and skipping it would widen the policy; correct or remove it%s", c.hints[path])
		default:
			c.unsupported(path, "Weft does not know this field, and it has no effect%s", c.hints[path])
		}
	}
}

func (f *findings) suggest(path, meant string) {
	if meant == "" {
		return
	}
	if f.hints == nil {
		f.hints = map[string]string{}
	}
	f.hints[path] = "; did you mean " + strconv.Quote(meant) + "?"
}
