package offline

import (
	"fmt"
	"slices"
	"testing"

	"github.com/weftnet/weft/internal/manifest"
)

func TestCheck(t *testing.T) {
	const route = "apiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {name: r}\n"
	const badService = "apiVersion: v1\nkind: Service\nmetadata: {name: s}\nspec: {ports: [{port: 0}]}\n"
	object := func(apiVersion, kind string) string {
		return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata: {name: x}\n", apiVersion, kind)
	}
	for _, test := range []struct {
		name, input string
		judged      int
		want        []string
	}{
		{"absent objects may be in the cluster", route + "spec: {parentRefs: [{name: g}], rules: [{backendRefs: [{name: s, port: 80}]}]}", 1,
			[]string{"Unresolved spec.parentRefs[0]", "Unresolved spec.rules[0].backendRefs[0]"}},
		{"rules are checked without their Gateway", route + `spec: {rules: [{matches: [{path: {type: RegularExpression, value: "("}}]}]}`, 1,
			[]string{"Invalid spec.rules[0].matches[0].path.value"}},
		{"a Service alone is not ours", badService, 0, nil},
		{"a faulty Service beside a route is", route + "spec: {}\n---\n" + badService, 2, []string{"Invalid spec.ports[0].port"}},
		{"a slip in the kind", object("gateway.networking.k8s.io/v1", "BackendTlsPolicy"), 0, []string{"Invalid kind"}},
		{"a slip in the group", object("gateway.networking.k8.io/v1", "HTTPRoute"), 0, []string{"Invalid apiVersion"}},
		{"an experimental kind", object("gateway.networking.x-k8s.io/v1alpha1", "XListenerSet"), 0, []string{"Unsupported kind"}},
		{"another project's Gateway", object("networking.istio.io/v1", "Gateway"), 0, nil},
	} {
		t.Run(test.name, func(t *testing.T) {
			judged, problems := Check(manifest.Parse("input", []byte(test.input)))
			var got []string
			for _, p := range problems {
				got = append(got, string(p.Class)+" "+p.Field)
			}
			if len(judged) != test.judged || !slices.Equal(got, test.want) {
				t.Errorf("judged %d objects and found %v, want %d and %q", len(judged), problems, test.judged, test.want)
			}
		})
	}
}
