package crdschema

import (
	"encoding/json"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/weftnet/weft/api/crdtest"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/test/testenv"
)

// TestSchemasAreCurrent writes the folder schemas under `make generate-api`.
func TestSchemasAreCurrent(t *testing.T) {
	var wanted []string
	standard := crdtest.StandardChannel(t)
	for _, crd := range crdtest.Served(t) {
		file := fileOf(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind})
		testenv.Generated(t, file, string(encode(t, versionsOf(t, crd, standard[crd.Name])))+"\n")
		wanted = append(wanted, file)
	}
	embedded, err := fs.Glob(files, "schemas/*")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range embedded {
		if !slices.Contains(wanted, file) {
			t.Errorf("%s belongs to no CRD; delete it", file)
		}
	}
}

// versionsOf takes the same kind's CRD in Gateway API's standard channel, which is empty if there is none.
func versionsOf(t *testing.T, crd, standard apiextensionsv1.CustomResourceDefinition) (all []versionedSchema) {
	versions := slices.Clone(crd.Spec.Versions)
	stored := slices.IndexFunc(versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage })
	versions[0], versions[stored] = versions[stored], versions[0]
	for _, version := range versions {
		root := constraintsOf(t, crd, *version.Schema.OpenAPIV3Schema)
		for _, other := range standard.Spec.Versions {
			if other.Name == version.Name {
				widen(root, constraintsOf(t, standard, *other.Schema.OpenAPIV3Schema))
			}
		}
		same := func(other versionedSchema) bool { return slices.Equal(encode(t, other.Schema), encode(t, root)) }
		if i := slices.IndexFunc(all, same); i >= 0 {
			all[i].Versions = append(all[i].Versions, version.Name)
		} else {
			all = append(all, versionedSchema{[]string{version.Name}, root})
		}
	}
	return all
}

// widen drops the patterns that the standard channel lacks. In all else the experimental one's structure is the wider.
func widen(experimental, standard *props) {
	if experimental == nil || standard == nil {
		return
	}
	if standard.Pattern == nil {
		experimental.Pattern = nil
	}
	widen(experimental.Items, standard.Items)
	for name, property := range experimental.Properties {
		widen(property, standard.Properties[name])
	}
}

// constraintsOf keeps what can refuse a new object, and fails on anything of that sort which the validator does not implement.
func constraintsOf(t *testing.T, crd apiextensionsv1.CustomResourceDefinition, original apiextensionsv1.JSONSchemaProps) *props {
	original.Properties = maps.Clone(original.Properties)
	for _, name := range []string{"apiVersion", "kind", "metadata", "status"} {
		delete(original.Properties, name)
	}
	root := new(props)
	for _, fault := range manifest.DecodeJSON(encode(t, original), "", root) {
		keyword := fault.Field[strings.LastIndex(fault.Field, ".")+1:]
		if !slices.Contains([]string{"description", "x-kubernetes-map-type", "x-kubernetes-preserve-unknown-fields"}, keyword) {
			t.Errorf("%s: %v; the validator has to implement this keyword", crd.Name, fault)
		}
	}
	eachSchema(root, func(s *props) {
		if s.ListType == "atomic" {
			s.ListType = ""
		}
		if s.IntOrString {
			s.AnyOf = nil // It says the same.
		}
		if crdtest.IsGatewayAPI(crd) {
			s.Rules = nil // They are another project's code, which this repository does not copy.
		}
		// A rule that reads oldSelf judges only updates.
		s.Rules = slices.DeleteFunc(s.Rules, func(r *rule) bool { return strings.Contains(r.Rule, "oldSelf") })
		for _, r := range s.Rules {
			// Kubernetes escapes some field names with "__", and the validator does not.
			if _, err := r.compile(); err != nil || strings.Contains(r.Rule, "__") {
				t.Errorf("%s: the validator cannot evaluate %q: %v", crd.Name, r.Rule, err)
			}
		}
		if _, known := formats[s.Format]; !known && !slices.Contains([]string{"", "int32", "int64"}, s.Format) {
			t.Errorf("%s: the validator has to implement the format %q", crd.Name, s.Format)
		}
		if s.Pattern != nil {
			if _, err := regexp.Compile(s.Pattern.text); err != nil {
				t.Errorf("%s: %v", crd.Name, err)
			}
		}
	})
	return root
}

func eachSchema(s *props, visit func(*props)) {
	if s == nil {
		return
	}
	visit(s)
	properties := slices.Collect(maps.Values(s.Properties))
	for _, inner := range slices.Concat(properties, s.AnyOf, s.OneOf, []*props{s.Items, s.AdditionalProperties, s.Not}) {
		eachSchema(inner, visit)
	}
}

func encode[T any](t *testing.T, value T) []byte {
	t.Helper()
	data, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return data
}
