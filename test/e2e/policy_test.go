package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

// policyOn targets an HTTPRoute. kind is "GROUP/VERSION KIND".
func policyOn(kind, route, spec string) string {
	apiVersion, kind, _ := strings.Cut(kind, " ")
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: web}, spec: {targetRef: {group: gateway.networking.k8s.io, kind: HTTPRoute, name: %s}, %s}}",
		apiVersion, kind, route, spec)
}

const (
	trafficPolicyKind   = "gateway.envoyproxy.io/v1alpha1 BackendTrafficPolicy"
	rateLimitPolicyKind = "kuadrant.io/v1 RateLimitPolicy"
)

// awaitAncestors waits until the conditions under status.ancestors are all current, and their text holds each of the words.
func awaitAncestors(c *Cluster, policy *unstructured.Unstructured, words ...string) {
	c.T.Helper()
	c.Eventually(fmt.Sprint("the policy's status to say ", words), func() error {
		const each = "{range .status.ancestors[*].conditions[*]}{.observedGeneration} {.type}={.status} {.reason} {.message}{\"\\n\"}{end}"
		text := c.Kubectl("get", "--namespace", policy.GetNamespace(), policy.GetKind(), policy.GetName(), "--output", "jsonpath="+each)
		for line := range strings.Lines(text) {
			if len(words) == 0 || !strings.HasPrefix(line, fmt.Sprint(policy.GetGeneration(), " ")) {
				return errors.New(text)
			}
		}
		for _, word := range words {
			if !strings.Contains(text, word) {
				return errors.New(text)
			}
		}
		return nil
	})
}

func policyFixture(c *Cluster) (g *testGateway, namespace string, web *Pod) {
	g, namespace = newTestGateway(c), c.Namespace("shop")
	web = c.Pod(namespace, "web", Labelled("app", "web"))
	g.expose(namespace)
	return g, namespace, web
}

func TestPolicyStatusFollowsEdits(t *testing.T) {
	c := New(t)
	g, namespace, web := policyFixture(c)
	gatewayBackend(web)
	apply := func(kind, route, spec string) *unstructured.Unstructured {
		return c.Apply(namespace, policyOn(kind, route, spec))[0]
	}
	const teapot = "faultInjection: {abort: {httpStatus: 418}}"

	awaitAncestors(c, apply(trafficPolicyKind, "web", teapot+", timeout: {http: {streamIdleTimeout: 1s}}"), "Accepted=True", "Warning=True", "streamIdleTimeout")
	g.await(g.ipv4, namespace, "418")

	// Had the API server pruned this selector, the limit would cover everyone.
	unknown := "rateLimit: {local: {rules: [{clientSelectors: [{cookies: [{name: a}]}], limit: {requests: 1, unit: Hour}}]}}"
	awaitAncestors(c, apply(trafficPolicyKind, "web", unknown), "Accepted=False Invalid", "clientSelectors[0].cookies")
	g.await(g.ipv4, namespace, "500 BackendTrafficPolicy")

	awaitAncestors(c, apply(trafficPolicyKind, "absent", teapot))
	g.await(g.ipv4, namespace, "200")

	const perClient = "limits: {each: {rates: [{limit: 1, duration: 1, unit: hour}], counters: [source.remote_address]}}"
	limit := apply("kuadrant.io/v1beta2 RateLimitPolicy", "web", perClient)
	c.AwaitCondition(limit, "Available", metav1.ConditionTrue)
	g.await(g.ipv4, namespace, "429")
	c.AwaitCondition(apply("kuadrant.io/v1beta2 RateLimitPolicy", "absent", perClient), "Accepted", metav1.ConditionFalse, "absent")
	g.await(g.ipv4, namespace, "200")

	sessions := c.Apply(namespace, `{apiVersion: gateway.networking.x-k8s.io/v1alpha1, kind: XBackendTrafficPolicy, metadata: {name: web},
  spec: {targetRefs: [{group: "", kind: Service, name: web}], sessionPersistence: {sessionName: s}}}`)[0]
	awaitAncestors(c, sessions, "Accepted=True")
}

// Envoy Gateway's CRDs arrive while the proxies are running.
func TestPolicyThatGuardsARouteClosesIt(t *testing.T) {
	c := New(t)
	g, namespace, web := policyFixture(c)
	gatewayBackend(web)
	g.await(g.ipv4, namespace, "200")
	for _, test := range []struct{ kind, plural, field, value string }{
		{"SecurityPolicy", "securitypolicies", "basicAuth", "{users: {name: users}}"},
		{"EnvoyExtensionPolicy", "envoyextensionpolicies", "lua", "[{type: Inline, inline: x}]"},
	} {
		crd := c.Apply("", fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]s.gateway.envoyproxy.io}
spec:
  group: gateway.envoyproxy.io
  scope: Namespaced
  names: {kind: %[1]s, plural: %[2]s}
  versions:
    - {name: v1alpha1, served: true, storage: true, subresources: {status: {}},
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`, test.kind, test.plural))[0]
		c.AwaitCondition(crd, "Established", metav1.ConditionTrue)
		guard := c.Apply(namespace, policyOn("gateway.envoyproxy.io/v1alpha1 "+test.kind, "web", test.field+": "+test.value))[0]
		g.await(g.ipv4, namespace, "500 "+test.kind)
		awaitAncestors(c, guard, "Accepted=False Unsupported", "spec."+test.field)
		c.Delete(guard)
		g.await(g.ipv4, namespace, "200")
	}
}

func testCounterStoreIsClosed(c *Cluster) {
	store, namespace := c.AwaitPods(lab.Namespace, nameLabel, "weft-counters", 1)[0], c.Namespace("tenant")
	c.Eventually("a node to reach the store", func() error { return connects(c.Host(lab.Node1), store.IPv4, network.CounterStorePort) })
	pod := c.Pod(namespace, "pod")
	if connects(pod.Place, store.IPv4, network.CounterStorePort) == nil {
		c.T.Error("a pod reached the store")
	}
	c.Apply(namespace, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: relay}
spec: {type: NodePort, ports: [{port: 1}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: relay, labels: {kubernetes.io/service-name: relay}}
addressType: IPv4
ports: [{name: "", port: %d}]
endpoints: [{addresses: [%s]}]
`, network.CounterStorePort, store.IPv4))
	relay := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "relay"}}
	c.Get(relay)
	c.AwaitEvent(relay, "counter store")
	for _, node := range lab.Nodes {
		if connects(pod.Place, node.IPv4(), uint16(relay.Spec.Ports[0].NodePort)) == nil {
			c.T.Errorf("a pod reached the store through a port of %s", node)
		}
	}
}

// through returns the Gateway as one node's proxy serves it. Every proxy listens on the
// Gateway's address, and a local route leads the node to its own, as BGP would lead clients.
func (g *testGateway) through(node lab.Host) *testGateway {
	host, route := g.c.Host(node), []string{"local", g.ipv4.String(), "dev", "lo", "src", node.IPv4().String(), "metric", "99"}
	host.Run(append([]string{"ip", "route", "add"}, route...)...)
	g.c.T.Cleanup(func() { host.Run(append([]string{"ip", "route", "del"}, route...)...) })
	from := *g
	from.client = host.HTTPClient()
	return &from
}

// awaitOnly waits until a run of requests all reach one pod.
func (g *testGateway) awaitOnly(namespace, pod string) {
	g.c.T.Helper()
	g.c.Eventually("requests to reach only "+pod, func() error {
		for range 12 {
			if got := g.get(g.ipv4, namespace, "/"); !strings.HasPrefix(got, "200 "+namespace+"/"+pod+" ") {
				return errors.New(got)
			}
		}
		return nil
	})
}

func TestPolicyZonesAndSessionsAcrossNodes(t *testing.T) {
	c := Disruptive(t)
	zoned := []lab.Host{lab.Node1, lab.Node2}
	for _, node := range zoned {
		c.Kubectl("label", "node", string(node), corev1.LabelTopologyZone+"="+string(node))
		t.Cleanup(func() { c.Kubectl("label", "node", string(node), corev1.LabelTopologyZone+"-") })
	}
	c.RestartAgents(zoned...) // a proxy reads its zone as it starts
	g, namespace := newTestGateway(c), c.Namespace("shop")
	for _, node := range zoned {
		gatewayBackend(c.Pod(namespace, string(node), On(node), Labelled("app", "web")))
	}
	g.expose(namespace)
	c.Apply(namespace, policyOn(trafficPolicyKind, "web", "loadBalancer: {type: RoundRobin, zoneAware: {preferLocal: {minEndpointsThreshold: 2, force: {}}}}"))
	first, second := g.through(lab.Node1), g.through(lab.Node2)
	first.awaitOnly(namespace, string(lab.Node1))
	second.awaitOnly(namespace, string(lab.Node2))

	c.Apply(namespace, `{apiVersion: gateway.networking.x-k8s.io/v1alpha1, kind: XBackendTrafficPolicy, metadata: {name: web},
  spec: {targetRefs: [{group: "", kind: Service, name: web}], sessionPersistence: {sessionName: s}}}`)
	issued, err := cookiejar.New(nil)
	c.Must(err)
	first.client.Jar, second.client.Jar = issued, readOnlyJar{issued}
	c.Eventually("the second node to honour the first one's session", func() error {
		opened, continued := first.get(g.ipv4, namespace, "/"), second.get(g.ipv4, namespace, "/")
		if want := "200 " + namespace + "/" + string(lab.Node1) + " "; !strings.HasPrefix(opened, want) || !strings.HasPrefix(continued, want) {
			return fmt.Errorf("%s, then %s", opened, continued)
		}
		return nil
	})
}

// readOnlyJar presents cookies and takes none.
type readOnlyJar struct{ http.CookieJar }

func (readOnlyJar) SetCookies(*url.URL, []*http.Cookie) {}

func TestPolicyLimitsHoldExactlyAcrossNodes(t *testing.T) {
	c := Disruptive(t)
	c.SetValues("policies.counterStore.timeout=20s") // or a stall of the machine would make a node count alone
	c.Run("tenants do not reach the store", testCounterStoreIsClosed)
	testLimitsHoldExactly(c)
}

// testLimitsHoldExactly needs a counter store.
func testLimitsHoldExactly(c *Cluster) {
	t := c.T
	g, namespace, web := policyFixture(c)
	var forwarded atomic.Int64
	var proxies sync.Map
	web.HandleHTTP(gatewayBackendPort, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		forwarded.Add(1)
		proxies.Store(r.RemoteAddr[:strings.LastIndexByte(r.RemoteAddr, ':')], true)
	}))
	c.Apply(namespace, policyOn(trafficPolicyKind, "web", `rateLimit: {global: {rules: [
    {clientSelectors: [{path: {value: /aligned}}], limit: {requests: 25, unit: Year}}, {clientSelectors: [{path: {value: /a}}], limit: {requests: 0, unit: Year}}]}}`))
	c.Apply(namespace, policyOn(rateLimitPolicyKind, "web", `limits: {
    opened: {rates: [{limit: 25, window: 24h}], when: [{predicate: "request.path == '/opened'"}]},
    none: {rates: [{limit: 0, window: 24h}], when: [{predicate: "request.path == '/o'"}]}}`))

	var nodes []*testGateway
	for _, node := range lab.Nodes {
		from := g.through(node)
		nodes = append(nodes, from)
		for path, want := range map[string]string{"/": "200", "/a": "429", "/o": "429"} {
			c.Eventually(fmt.Sprint(node, " to answer ", path, " with ", want), func() error {
				if got := from.get(g.ipv4, namespace, path); !strings.HasPrefix(got, want) {
					return errors.New(got)
				}
				return nil
			})
		}
	}
	distinct := 0
	for range proxies.Range {
		distinct++
	}
	if distinct != len(lab.Nodes) {
		t.Fatalf("requests came through %d proxies", distinct)
	}

	for _, path := range []string{"/aligned", "/opened"} {
		forwarded.Store(0)
		var allowed, refused atomic.Int64
		var clients sync.WaitGroup
		for i := range 12 {
			clients.Go(func() {
				for range 5 {
					if got := nodes[i%len(nodes)].get(g.ipv4, namespace, path); strings.HasPrefix(got, "200") {
						allowed.Add(1)
					} else if strings.HasPrefix(got, "429") {
						refused.Add(1)
					}
				}
			})
		}
		clients.Wait()
		if allowed.Load() != 25 || refused.Load() != 35 || forwarded.Load() != 25 {
			t.Errorf("%s: of 60 requests, 20 to each node, %d were allowed, %d refused and %d forwarded; want 25, 35 and 25",
				path, allowed.Load(), refused.Load(), forwarded.Load())
		}
	}
}
