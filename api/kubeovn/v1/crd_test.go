package v1_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/weftnet/weft/api/crdtest"
)

type column = apiextensionsv1.CustomResourceColumnDefinition

func TestCRDsAcceptAllThatKubeOVNsDo(t *testing.T) {
	for _, theirs := range slices.Concat(crdtest.Upstream(t, "kube-ovn-v1.17.yaml"), crdtest.Upstream(t, "kube-ovn-nat-v1.17.yaml")) {
		t.Run(theirs.Spec.Names.Kind, func(t *testing.T) {
			ours := crdtest.Ours(t, theirs)
			if theirs.Spec.Names.Kind == "BgpConf" { // only ours has a status, which no manifest sets
				ours.Spec.Versions[0].Subresources = nil
			}
			// Ours may show more, such as Ready.
			version := &ours.Spec.Versions[0]
			version.AdditionalPrinterColumns = slices.DeleteFunc(version.AdditionalPrinterColumns, func(c column) bool {
				return !slices.ContainsFunc(theirs.Spec.Versions[0].AdditionalPrinterColumns, func(their column) bool { return their.Name == c.Name })
			})
			if diff := cmp.Diff(theirs.Spec, ours.Spec,
				cmpopts.IgnoreFields(apiextensionsv1.CustomResourceDefinitionVersion{}, "Schema"),
				cmpopts.IgnoreFields(column{}, "Description"), cmpopts.EquateEmpty(),
			); diff != "" {
				t.Errorf("names, scope, columns or subresources differ:\n%s", diff)
			}
			crdtest.Walk(t, "", theirs.Spec.Versions[0].Schema.OpenAPIV3Schema, ours.Spec.Versions[0].Schema.OpenAPIV3Schema,
				func(path string, theirs, ours *apiextensionsv1.JSONSchemaProps) { compareRules(t, path, theirs, ours) })
		})
	}
}

func compareRules(t *testing.T, path string, theirs, ours *apiextensionsv1.JSONSchemaProps) {
	t.Helper()
	for what, differs := range map[string]bool{
		"default":   !cmp.Equal(ours.Default, theirs.Default),
		"enum":      ours.Enum != nil && !cmp.Equal(ours.Enum, theirs.Enum),
		"pattern":   ours.Pattern != "" && theirs.Pattern == "",
		"rules":     len(ours.XValidations) > len(theirs.XValidations),
		"list type": ours.XListType != nil && !cmp.Equal(ours.XListType, theirs.XListType),
		"length":    ours.MaxLength != nil && !cmp.Equal(ours.MaxLength, theirs.MaxLength),
		"maximum":   ours.Maximum != nil && !cmp.Equal(ours.Maximum, theirs.Maximum) && theirs.Maximum != nil,
	} {
		if differs {
			t.Errorf("%s differs in its %s", path, what)
		}
	}
}
