package crdschema

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/problem"
)

func parse(apiVersion, kind, spec string) *manifest.Object {
	text := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: a}, spec: {%s}}", apiVersion, kind, spec)
	return manifest.Parse("f", []byte(text)).Objects[0]
}

func details(problems problem.List) string {
	var lines []string
	for _, p := range problems {
		lines = append(lines, p.Detail())
	}
	return strings.Join(lines, "\n")
}

func TestMessagesNameTheFieldAndTheRemedy(t *testing.T) {
	const filter = "rules: [{filters: [{type: RequestHeaderModifier, requestHeaderModifier: {%s}}]}]"
	for spec, want := range map[string]string{
		"":                                 "",
		"hostnames: null":                  "",
		"hostnames: a":                     "spec.hostnames: has the wrong type; write a list",
		"parentRefs: [{}]":                 "spec.parentRefs[0].name: is required; add it",
		"parentRefs: [{name: ''}]":         "spec.parentRefs[0].name: has 0 characters; write at least 1",
		"parentRefs: [{name: a, port: 0}]": "spec.parentRefs[0].port: 0 is too small; use at least 1",
		"useDefaultGateways: Some":         `spec.useDefaultGateways: "Some" is not allowed; use one of ["All" "None"]`,

		"hostnames: [" + strings.Repeat("a, ", 17) + "]": "spec.hostnames: has 17 entries; give at most 16",

		fmt.Sprintf(filter, "set: [{name: a, value: 'é  b'}]"): "", // Only the standard channel allows it.
		fmt.Sprintf(filter, "remove: [a, a]"):                  "spec.rules[0].filters[0].requestHeaderModifier.remove[1]: repeats entry 0; remove one",
		fmt.Sprintf(filter, "set: [{name: a, value: b}, {name: a, value: c}]"): "spec.rules[0].filters[0].requestHeaderModifier.set[1]: " +
			"has the same name as entry 0; join the two or remove one",
	} {
		if got := details(Check(parse("gateway.networking.k8s.io/v1", "HTTPRoute", spec))); got != want {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}

func TestWhichSchemaJudges(t *testing.T) {
	for _, tc := range []struct {
		apiVersion, kind, spec string
		valid                  bool
	}{
		{"gateway.networking.k8s.io/v1", "TLSRoute", "rules: [{backendRefs: [{name: a, port: 1}]}]", false}, // It needs hostnames.
		{"gateway.networking.k8s.io/v1alpha2", "TLSRoute", "rules: [{backendRefs: [{name: a, port: 1}]}]", true},
		{"gateway.networking.k8s.io/v1alpha2", "GRPCRoute", "hostnames: [A]", false}, // The CRD no longer has this version.
		{"networking.istio.io/v1", "Gateway", "listeners: 1", true},
	} {
		if problems := Check(parse(tc.apiVersion, tc.kind, tc.spec)); tc.valid != (len(problems) == 0) {
			t.Errorf("%+v: got %v", tc, problems)
		}
	}
}

func TestDropExplained(t *testing.T) {
	var problems problem.List
	report := problems.For(problem.Ref{})
	for _, field := range []string{"spec.limits[a].rates", "spec.limits[ab]", "spec", "spec.idle"} {
		report.Invalid(field, Reason, "schema")
	}
	report.Invalid("spec.limits.a", "Invalid", "translator")
	report.Unsupported("spec.idle", "translator")
	want := "spec.limits[ab]: schema\nspec.idle: schema\nspec.limits.a: translator\nspec.idle: translator"
	if diff := cmp.Diff(want, details(DropExplained(problems))); diff != "" {
		t.Error(diff)
	}
}
