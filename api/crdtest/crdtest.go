// Package crdtest reads CRDs for tests, and compares Weft's with those of the projects that defined their kinds.
// It also derives objects from a schema, and has a real API server judge them.
// It reads files, and runs "go list", etcd and kube-apiserver, the last two on loopback.
package crdtest

import (
	"errors"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/weftnet/weft/test/testenv"
)

// Upstream reads a file of the originals' CRDs from the corpus.
func Upstream(t *testing.T, name string) []apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	crds := readCRDs(t, testenv.Corpus(t, "crds/"+name))
	if len(crds) == 0 {
		t.Fatal("no CRDs to compare with")
	}
	return crds
}

// Ours reads the chart's counterpart of theirs.
func Ours(t *testing.T, theirs apiextensionsv1.CustomResourceDefinition) apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	return readCRDs(t, moduleFolder(t, weftModule)+"/deploy/chart/crds/"+theirs.Spec.Group+"_"+theirs.Spec.Names.Plural+".yaml")[0]
}

func readCRDs(t *testing.T, path string) []apiextensionsv1.CustomResourceDefinition {
	t.Helper()
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	var crds []apiextensionsv1.CustomResourceDefinition
	for decoder := yaml.NewYAMLToJSONDecoder(file); ; {
		var crd apiextensionsv1.CustomResourceDefinition
		if err := decoder.Decode(&crd); errors.Is(err, io.EOF) {
			return crds
		} else if err != nil {
			t.Fatal(err)
		}
		if crd.Name != "" {
			crds = append(crds, crd)
		}
	}
}

// Walk calls visit for each field of theirs with its counterpart, and fails on one that ours lacks.
func Walk(t *testing.T, path string, theirs, ours *props, visit func(path string, theirs, ours *props)) {
	t.Helper()
	// A field with no type takes any value.
	if ours.Type != theirs.Type && (ours.Type != "" || ours.XPreserveUnknownFields == nil) || ours.XIntOrString != theirs.XIntOrString {
		t.Errorf("%s has the type %q, want %q", path, ours.Type, theirs.Type)
		return
	}
	if slices.ContainsFunc(ours.Required, func(name string) bool { return !slices.Contains(theirs.Required, name) }) {
		t.Errorf("%s requires %v, want at most %v", path, ours.Required, theirs.Required)
	}
	visit(path, theirs, ours)
	for name, property := range theirs.Properties {
		if own, declared := ours.Properties[name]; declared {
			Walk(t, path+"."+name, &property, &own, visit)
		} else {
			t.Errorf("%s.%s is missing", path, name)
		}
	}
	if theirs.Items != nil {
		Walk(t, path+"[]", theirs.Items.Schema, ours.Items.Schema, visit)
	}
	if theirs.AdditionalProperties != nil {
		Walk(t, path+".*", theirs.AdditionalProperties.Schema, ours.AdditionalProperties.Schema, visit)
	}
}

// AcceptsAsMuch fails unless ours serves every version of theirs, and admits every field and value that it does.
func AcceptsAsMuch(t *testing.T, theirs apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	ours := Ours(t, theirs)
	if diff := cmp.Diff(theirs.Spec.Names, ours.Spec.Names); diff != "" {
		t.Errorf("the names differ:\n%s", diff)
	}
	for _, version := range theirs.Spec.Versions {
		i := slices.IndexFunc(ours.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
			return v.Name == version.Name && v.Served
		})
		if i < 0 {
			t.Fatalf("version %s is not served", version.Name)
		}
		own := ours.Spec.Versions[i].Schema.OpenAPIV3Schema
		Walk(t, "", version.Schema.OpenAPIV3Schema, own, func(path string, theirs, ours *props) {
			for what, narrower := range map[string]bool{
				"enum": ours.Enum != nil && slices.ContainsFunc(theirs.Enum, func(value apiextensionsv1.JSON) bool {
					return !slices.ContainsFunc(ours.Enum, func(own apiextensionsv1.JSON) bool { return cmp.Equal(own, value) })
				}),
				"maximum": lower(ours.Maximum, theirs.Maximum),
				"minimum": lower(theirs.Minimum, ours.Minimum),
				"items":   lower(ours.MaxItems, theirs.MaxItems),
				"length":  lower(ours.MaxLength, theirs.MaxLength),
			} {
				if narrower {
					t.Errorf("%s%s is narrower in its %s", version.Name, path, what)
				}
			}
		})
	}
}

func lower[T int64 | float64](a, b *T) bool { return a != nil && b != nil && *a < *b }
