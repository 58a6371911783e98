package gatewayapi

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/problem"
)

// placeholders are filled in by the conformance suite before it applies a manifest.
var placeholders = strings.NewReplacer(
	"{GATEWAY_CONTROLLER_NAME}", ControllerName,
	"PLACEHOLDER_UNUSABLE_ADDRS", "192.0.2.1",
	"PLACEHOLDER_USABLE_ADDRS", "192.0.2.2",
)

// suiteObjects returns the objects in the conformance suite's manifests. Some share a name.
func suiteObjects(t *testing.T) (objects []*Object) {
	out, err := exec.Command("go", "mod", "download", "-json", "sigs.k8s.io/gateway-api/conformance").Output()
	var module struct{ Dir string }
	if err != nil || json.Unmarshal(out, &module) != nil {
		t.Fatalf("find the conformance module: %v: %s", err, out)
	}
	paths, _ := filepath.Glob(module.Dir + "/tests/*.yaml")
	for _, path := range append(paths, module.Dir+"/base/manifests.yaml") {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, source := range parse(t, placeholders.Replace(string(data))).Objects {
			if object := FromManifest(source); object != nil {
				objects = append(objects, object)
			}
		}
	}
	if len(objects) < 300 {
		t.Fatalf("found only %d objects", len(objects))
	}
	return objects
}

func TestARouteOnAServiceSaysWhoServesIt(t *testing.T) {
	route := parse(t, `
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web, namespace: shop}
spec: {parentRefs: [{group: "", kind: Service, name: web}]}`).Objects[0]
	for mesh, want := range map[Mesh]string{MeshRefused: "!Accepted(UnsupportedValue)", MeshServed: "!Accepted(NoMatchingParent)", MeshExternal: ""} {
		translator := New(Settings{Controllers: []string{ControllerName}, Mesh: mesh})
		translator.Set(FromManifest(route))
		if got := dump(translator.Translate()); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("under treatment %d got %q, want %q", mesh, got, want)
		}
	}
}

func TestChecksRefuseNothingThatTheAPIServerTakes(t *testing.T) {
	for _, object := range suiteObjects(t) {
		for _, p := range object.Problems {
			t.Error(p)
		}
	}
}

func TestAnyOrderOfChangesGivesTheSameResult(t *testing.T) {
	objects := suiteObjects(t)
	random := rand.New(rand.NewPCG(1, 2))
	incremental, present := New(Settings{}), make(map[problem.Ref]*Object)
	for round := range 30 {
		changes := 1 + random.IntN(8)
		if round%10 == 0 {
			changes = 2 * len(objects)
		}
		for range changes {
			if object := objects[random.IntN(len(objects))]; random.IntN(4) == 0 {
				incremental.Delete(object.Ref)
				delete(present, object.Ref)
			} else {
				present[object.Ref] = incremental.Set(object)
			}
		}
		fresh := New(Settings{})
		for _, object := range present {
			fresh.Set(object)
		}
		if diff := cmp.Diff(dump(fresh.Translate()), dump(incremental.Translate())); diff != "" {
			t.Fatalf("round %d: -fresh +incremental:\n%s", round, diff)
		}
	}
	for ref := range present {
		incremental.Delete(ref)
	}
	incremental.Translate()
	empty := New(Settings{})
	empty.Translate()
	size := func(t *Translator) []int {
		return []int{len(t.inputs), len(t.groups), len(t.routes), len(t.ordered), len(t.gateways.entries),
			len(t.services.entries), len(t.tlsPolicies.entries), len(t.tlsTargets.entries), len(t.tlsVerdicts.entries)}
	}
	if !slices.Equal(size(incremental), size(empty)) {
		t.Errorf("with every object deleted the translator holds %v, and a new one %v", size(incremental), size(empty))
	}
}

const gatewayYAML = `{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: %s},
  spec: {gatewayClassName: weft, listeners: [{name: http, protocol: HTTP, port: %d}]}}`

func routeYAML(name string) string {
	return fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: %[1]s},
  spec: {parentRefs: [{name: edge}], hostnames: [%[1]s.example.com], rules: [{backendRefs: [{name: %[1]s, port: 80}]}]}}`, name)
}

func serviceYAML(name string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {ports: [{port: 80}]}}`, name)
}

func set(t testing.TB, translator *Translator, documents ...string) *Result {
	for _, source := range parse(t, "---\n"+strings.Join(documents, "\n---\n")).Objects {
		translator.Set(FromManifest(source))
	}
	return translator.Translate()
}

func TestAChangeRetranslatesOnlyWhatItTouches(t *testing.T) {
	translator := New(fileSettings)
	before := set(t, translator, fmt.Sprintf(gatewayYAML, "edge", 80), routeYAML("a"), routeYAML("b"), serviceYAML("a"), serviceYAML("b"))
	if set(t, translator, routeYAML("a")) != before {
		t.Error("an equal object gave a new Result")
	}
	after := set(t, translator, routeYAML("c"), fmt.Sprintf(gatewayYAML, "other", 81),
		`{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: b, labels: {kubernetes.io/service-name: b}},
		  addressType: IPv4, ports: [{port: 8080}], endpoints: [{addresses: [10.0.0.1]}]}`)
	old, now := before.Table.Listeners[0].Routes, after.Table.Listeners[0].Routes
	if len(old) != 2 || len(now) != 3 {
		t.Fatalf("the tables have %d and %d routes, want 2 and 3", len(old), len(now))
	}
	if old[0].Rules[0] != now[0].Rules[0] {
		t.Error("the untouched route was translated again")
	}
	if had, has := old[1].Rules[0].Backends[0].Backend.Endpoints, now[1].Rules[0].Backends[0].Backend.Endpoints; len(had) != 0 || len(has) != 1 {
		t.Errorf("the route's endpoints are %v in the old table and %v in the new, want none and one", had, has)
	}
}

// FuzzTranslate looks for input that the checks let through and translation cannot take.
func FuzzTranslate(f *testing.F) {
	paths, _ := filepath.Glob("testdata/*.txtar")
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			f.Fatal(err)
		}
		_, input, _ := strings.Cut(string(data), ".yaml --\n")
		input, _, _ = strings.Cut(input, "-- want --")
		f.Add(input)
	}
	f.Fuzz(func(_ *testing.T, input string) {
		translator := New(fileSettings)
		for _, source := range manifest.Parse("input", []byte(input)).Objects {
			if object := FromManifest(source); object != nil {
				translator.Set(object)
			}
		}
		result := translator.Translate()
		dump(result)
		result.DescribeGateways(nil)
		result.DescribeRoutes()
		result.Services()
	})
}

func BenchmarkAddRouteTo5000(b *testing.B) {
	documents := []string{fmt.Sprintf(gatewayYAML, "edge", 80)}
	for i := range 5000 {
		documents = append(documents, routeYAML(fmt.Sprint("r", i)), serviceYAML(fmt.Sprint("r", i)))
	}
	translator := New(fileSettings)
	set(b, translator, documents...)
	route := FromManifest(parse(b, "---\n"+routeYAML("new")).Objects[0])
	for b.Loop() {
		translator.Delete(route.Ref)
		translator.Set(route)
		translator.Translate()
	}
}
