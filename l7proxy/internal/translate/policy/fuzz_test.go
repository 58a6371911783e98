package policy

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Whatever a spec holds, translation survives it, and a route in another namespace is served as before.
func FuzzAPolicyTouchesOnlyItsNamespace(f *testing.F) {
	const ref = "{group: gateway.networking.k8s.io, kind: HTTPRoute, name: a}"
	for _, spec := range []string{
		"", "[]", "targetRef: 7", "targetSelectors: [{kind: HTTPRoute, matchExpressions: [{key: '', operator: In}]}]\njwt: {}",
		"targetRefs: [" + ref + ", null]\nmergeType: StrategicMerge\ncompressor: [{type: Gzip}, null]\nretry: {perRetry: {timeout: 1s}}",
		"targetRef: " + ref + "\nresponseOverride: [{match: {statusCodes: [{value: 500}]}, response: {body: {inline: '%REQ(a?b):3% %% %X'}}}]",
		"targetRef: " + ref + "\nrateLimit: {local: {rules: [{clientSelectors: [{path: {type: RegularExpression, value: '('}}], limit: {requests: 1, unit: Hour}}]}}",
		"targetRef: " + ref + "\nlimits: {a: {rates: [{limit: 1, window: 1s}], counters: [a.b, {expression: 'request[0]'}], when: [{selector: request.host, operator: matches, value: '\\*+?('}]}}",
		"targetRefs: [{group: '', kind: Service, name: a}]\nsessionPersistence: {idleTimeout: 1s}\nretryConstraint: {budget: {percent: 5}}",
	} {
		f.Add(spec)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var spec any
		if yaml.Unmarshal([]byte(text), &spec) != nil {
			return
		}
		for _, kind := range Kinds {
			set := Compile([]*unstructured.Unstructured{{Object: map[string]any{
				"apiVersion": kind.Group + "/v1", "kind": kind.Kind, "metadata": map[string]any{"namespace": "mine", "name": "p"}, "spec": spec,
			}}}, Env{})
			apply := func(namespace string, rule *table.Rule) Outcome {
				object := &metav1.ObjectMeta{Namespace: namespace, Name: "a"}
				return set.Apply(Site{
					Gateway: object, Listener: "http", RouteKind: "HTTPRoute", Route: object, Services: []types.NamespacedName{{Namespace: namespace, Name: "a"}},
				}, rule)
			}
			mine, theirs := new(table.Rule), new(table.Rule)
			outcomes := []Outcome{apply("mine", mine), apply("theirs", theirs)}
			if theirs.Respond != nil || theirs.Traffic != nil || len(theirs.Stages)+len(theirs.OuterStages) > 0 {
				t.Errorf("a %s reached another namespace: %+v", kind.Kind, theirs)
			}
			if _, problems := set.Statuses(nil, outcomes); mine.Respond != nil && len(problems) == 0 {
				t.Errorf("a %s closed a route and does not say why", kind.Kind)
			}
		}
	})
}
