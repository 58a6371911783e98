package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// replaceCRD deletes the CRD of the manifest's name, with all its objects, and creates the manifest's.
// The test does not own the new one, so that the chart's outlasts it.
func replaceCRD(c *Cluster, manifest string) {
	c.T.Helper()
	crd := new(unstructured.Unstructured)
	c.Must(yaml.Unmarshal([]byte(manifest), &crd.Object))
	c.Delete(crd.DeepCopy())
	c.Must(c.Client.Create(c.Context(), crd))
	c.AwaitCondition(crd, "Established", metav1.ConditionTrue)
}

func TestPoliciesWorkUnderTheUpstreamCRDs(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	for chart, upstream := range map[string]string{
		"gateway.envoyproxy.io_backendtrafficpolicies.yaml": c.Corpus("crds/backendtrafficpolicies-envoy-gateway-v1.6.7.yaml"),
		"kuadrant.io_ratelimitpolicies.yaml":                c.Corpus("crds/ratelimitpolicies-v1-kuadrant-v1.5.2.yaml"),
	} {
		original := c.ReadFile("deploy/chart/crds/" + chart)
		t.Cleanup(func() { replaceCRD(c, original) })
		replaceCRD(c, upstream)
	}
	g, namespace, web := policyFixture(c)
	gatewayBackend(web)
	g.await(g.ipv4, namespace, "200")

	fault := c.Apply(namespace, policyOn(trafficPolicyKind, "web", "faultInjection: {abort: {httpStatus: 418}}"))[0]
	g.await(g.ipv4, namespace, "418")
	awaitAncestors(c, fault, "Accepted=True")
	c.Delete(fault)
	g.await(g.ipv4, namespace, "200")

	limit := c.Apply(namespace, policyOn(rateLimitPolicyKind, "web", "limits: {all: {rates: [{limit: 1, window: 24h}]}}"))[0]
	g.await(g.ipv4, namespace, "429")
	c.AwaitCondition(limit, "Accepted", metav1.ConditionTrue, "Weft")
	c.AwaitCondition(limit, "Enforced", metav1.ConditionTrue)
	c.Delete(limit)
	g.await(g.ipv4, namespace, "200")
}
