package gatewayapi

import (
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/manifest/crdschema"
	"github.com/weftnet/weft/internal/problem"
)

func routeFromServer(spec string) *Object {
	kind, _ := FindKind("gateway.networking.k8s.io", KindHTTPRoute)
	return kind.FromServer([]byte(`{"metadata": {"name": "r", "namespace": "default"}, "spec": ` + spec + `}`))
}

func TestWhatANewerCRDAllows(t *testing.T) {
	for _, tc := range []struct {
		spec, field string
		class       problem.Class
	}{
		{`{"rules": [{"novel": 1}]}`, "spec.rules[0].novel", problem.Unsupported},
		{`{"rules": [{"matches": [{"novel": 1}]}]}`, "spec.rules[0].matches[0].novel", problem.Invalid},
		{`{"rules": [{"timeouts": "1s"}]}`, "spec.rules[0].timeouts", problem.Invalid},
		{`{"rules": [{"sessionPersistence": {"idleTimeout": 1}}]}`, "spec.rules[0].sessionPersistence.idleTimeout", problem.Invalid},
	} {
		if got := routeFromServer(tc.spec).Problems; len(got) != 1 || got[0].Field != tc.field || got[0].Class != tc.class {
			t.Errorf("%s: got %v, want %s to be %s", tc.spec, got, tc.field, tc.class)
		}
	}
}

// The standard channel's CRDs let any header value through.
func TestALineBreakInAHeaderFromTheServerIsRefused(t *testing.T) {
	translator := New(fileSettings)
	translator.Set(routeFromServer(`{"rules": [{"filters": [
		{"type": "ResponseHeaderModifier", "responseHeaderModifier": {"set": [{"name": "A", "value": "a\r\nB: b"}]}}]}]}`))
	if got := dump(translator.Translate()); !strings.Contains(got, "set[0].value: holds a line break") {
		t.Errorf("got %s", got)
	}
}

func TestOnlyFilesAreHeldToRulesBetweenFields(t *testing.T) {
	const spec = `{"parentRefs": [{"name": "g"}, {"name": "g"}]}`
	if got := routeFromServer(spec).Problems; len(got) > 0 {
		t.Errorf("from the API server: got %v", got)
	}
	source := parse(t, "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: r}, spec: "+spec+"}").Objects[0]
	const want = "spec.parentRefs[1]: collides with entry 0; remove one, or give each its own sectionName or port"
	if got := FromManifest(source).Refusal(); got == nil || got.Detail() != want {
		t.Errorf("from a file: got %v, want %q", got, want)
	}
}

func TestFilesAreHeldToTheSchemas(t *testing.T) {
	translator := New(fileSettings)
	for _, source := range parse(t, `
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: r}
spec: {parentRefs: [{name: g, sectionName: A}]}
---
apiVersion: gateway.networking.x-k8s.io/v1alpha1
kind: XBackendTrafficPolicy
metadata: {name: p}
spec: {targetRefs: [{group: "", kind: Service, name: s}, {group: "", kind: Service, name: s}]}`).Objects {
		translator.Set(FromManifest(source))
	}
	var got []string
	for _, p := range translator.Translate().Problems() {
		if p.Reason == crdschema.Reason {
			got = append(got, p.Object.Name+" "+p.Field)
		}
	}
	if want := "r spec.parentRefs[0].sectionName, p spec.targetRefs[1]"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
