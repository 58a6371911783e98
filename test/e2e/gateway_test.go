package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/test/lab"
)

func init() { utilruntime.Must(gatewayv1.Install(Scheme)) }

const gatewayBackendPort = 8080

// testGateway is a Gateway called edge, open to every namespace, with HTTP on port 80 and TCP and UDP on port 9000.
type testGateway struct {
	c          *Cluster
	object     *gatewayv1.Gateway
	ipv4, ipv6 netip.Addr
	client     *http.Client
}

func newTestGateway(c *Cluster) *testGateway {
	c.T.Helper()
	namespace := c.Namespace("edge")
	c.Apply(namespace, `
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: weft
  listeners:
    - {name: http, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}
    - {name: tcp, protocol: TCP, port: 9000, allowedRoutes: {namespaces: {from: All}}}
    - {name: udp, protocol: UDP, port: 9000, allowedRoutes: {namespaces: {from: All}}}
`)
	g := &testGateway{c: c, client: c.Host(lab.Outside).HTTPClient(), object: &gatewayv1.Gateway{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "edge"}}}
	c.AwaitCondition(g.object, "Programmed", metav1.ConditionTrue)
	c.Await(g.object, func() error {
		if n := len(g.object.Status.Addresses); n != 2 {
			return fmt.Errorf("it has %d addresses", n)
		}
		return nil
	})
	g.ipv4, g.ipv6 = netip.MustParseAddr(g.object.Status.Addresses[0].Value), netip.MustParseAddr(g.object.Status.Addresses[1].Value)
	return g
}

// expose routes the hostname NAMESPACE.test to the namespace's pods that are labelled app=web.
func (g *testGateway) expose(namespace string) {
	g.c.Apply(namespace, fmt.Sprintf(`
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  selector: {app: web}
  ports: [{name: http, port: %d}, {name: tcp, port: 9000}, {name: udp, port: 9000, protocol: UDP}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: web}
spec:
  parentRefs: [{name: edge, namespace: %s}]
  hostnames: [%s.test]
  rules: [{backendRefs: [{name: web, port: %[1]d}], timeouts: {request: 0s}}]
`, gatewayBackendPort, g.object.Namespace, namespace))
}

func (g *testGateway) exposeStreams(namespace string) {
	for _, kind := range []string{"TCPRoute", "UDPRoute"} {
		g.c.Apply(namespace, fmt.Sprintf(`
apiVersion: gateway.networking.k8s.io/v1
kind: %s
metadata: {name: web}
spec:
  parentRefs: [{name: edge, namespace: %s}]
  rules: [{backendRefs: [{name: web, port: 9000}]}]
`, kind, g.object.Namespace))
	}
}

// get returns the status and the body, or the error.
func (g *testGateway) get(address netip.Addr, namespace, path string) string {
	request, err := http.NewRequest(http.MethodGet, "http://"+netip.AddrPortFrom(address, 80).String()+path, nil)
	if err != nil {
		return err.Error()
	}
	request.Host = namespace + ".test"
	response, err := g.client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func (g *testGateway) await(address netip.Addr, namespace, prefix string) {
	g.c.T.Helper()
	g.c.Eventually(fmt.Sprintf("%s.test at %s to answer %q", namespace, address, prefix), func() error {
		if got := g.get(address, namespace, "/"); !strings.HasPrefix(got, prefix) {
			return errors.New(got)
		}
		return nil
	})
}

// gatewayBackend answers with the pod's name and the client's address.
func gatewayBackend(pod *Pod) {
	pod.HandleHTTP(gatewayBackendPort, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, pod.Name, " for ", r.Header.Get("X-Forwarded-For"))
	}))
}

func TestGatewayReachesTenantsThatShareAnAddress(t *testing.T) {
	c := New(t)
	g, outside := newTestGateway(c), c.Host(lab.Outside)
	red, blue := c.Tenant("red", "10.77.0.0/24"), c.Tenant("blue", "10.77.0.0/24")
	for _, tenant := range []Tenant{red, blue} {
		c.CreatePod(tenant.Name, "web", On(lab.Node2), Labelled("app", "web"), Annotated("ovn.kubernetes.io/ip_address", "10.77.0.10"))
		g.expose(tenant.Name)
	}
	g.exposeStreams(red.Name)
	for _, tenant := range []Tenant{red, blue} {
		pod := c.AwaitPod(tenant.Name, "web")
		gatewayBackend(pod)
		pod.Serve(9000)
	}
	for address, from := range map[netip.Addr]netip.Addr{g.ipv4: outside.IPv4, g.ipv6: outside.IPv6} {
		g.await(address, red.Name, "200")
		g.await(address, blue.Name, "200")
		// In turn, so that a pool that ignored the VPC would show.
		for _, tenant := range []Tenant{red, blue, red, blue} {
			if got, want := g.get(address, tenant.Name, "/"), fmt.Sprintf("200 %s/web for %s", tenant.Name, from); got != want {
				t.Errorf("at %s got %q, want %q", address, got, want)
			}
		}
		for _, network := range []string{"tcp", "udp"} {
			if reply := outside.Reach(network, address, 9000); reply.Server != red.Name+"/web" {
				t.Errorf("%s at %s reached %s", network, address, reply.Server)
			}
		}
	}
	if table := c.Weft(lab.Node3, "http", "routes", "-n", blue.Name, "-o", "json"); !strings.Contains(table, `"vpc": "`+blue.Name) {
		t.Errorf("weft http routes does not name the VPC:\n%s", table)
	}
	if table := c.Weft(lab.Node3, "gateways", "-n", g.object.Namespace); strings.Count(table, "serving") != 3 {
		t.Errorf("weft gateways does not show three listeners serving:\n%s", table)
	}
}

func TestGatewayKeepsATenantsRouteInItsVpc(t *testing.T) {
	c := New(t)
	g, tenant, plain := newTestGateway(c), c.Tenant("tenant", "10.77.0.0/24"), c.Namespace("plain")
	pod := c.Pod(plain, "web", Labelled("app", "web"))
	gatewayBackend(pod)
	g.expose(plain)
	g.await(g.ipv4, plain, "200")

	g.expose(tenant.Name)
	c.Apply(tenant.Name, fmt.Sprintf(`
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: manual, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: %d}]
endpoints: [{addresses: [%s], targetRef: {kind: Pod, namespace: %s, name: web}}]
`, gatewayBackendPort, pod.IPv4, plain))
	for _, node := range lab.Nodes {
		c.Eventually("the endpoint to reach "+string(node), func() error {
			if table := c.Weft(node, "http", "routes", "-n", tenant.Name); !strings.Contains(table, "endpoints: 1") {
				return errors.New(table)
			}
			return nil
		})
	}
	if got := g.get(g.ipv4, tenant.Name, "/"); !strings.HasPrefix(got, "503") {
		t.Errorf("a tenant's route to a pod of the default VPC got %q", got)
	}
}

func TestGatewayDrainsATerminatingPod(t *testing.T) {
	c := New(t)
	g, namespace := newTestGateway(c), c.Namespace("drain")
	old := c.Pod(namespace, "old", Labelled("app", "web"), func(pod *corev1.Pod) {
		pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
		pod.Spec.Containers[0].Command = []string{"sh", "-c", "until [ -e /tmp/stop ]; do sleep 0.5; done"} // As PID 1 it ignores SIGTERM.
	})
	t.Cleanup(func() {

		// The container may end before the command has reported success.
		_ = c.Lab.Kubectl(c.Context(), "exec", "--namespace", namespace, "old", "--", "touch", "/tmp/stop").Run()

	})
	old.Serve(9000)
	gatewayBackend(old)
	g.expose(namespace)
	g.exposeStreams(namespace)
	stream := c.Host(lab.Outside).Stream(g.ipv4, 9000)

	c.Must(c.Client.Delete(c.Context(), old.Object))
	for _, node := range lab.Nodes {
		c.Eventually("the endpoint to drain on "+string(node), func() error {
			if table := c.Weft(node, "http", "routes", "-n", namespace, "-o", "json"); !strings.Contains(table, `"draining": true`) {
				return errors.New(table)
			}
			return nil
		})
	}
	g.await(g.ipv4, namespace, "200 "+old.Name) // It is all there is.
	fresh := c.Pod(namespace, "fresh", Labelled("app", "web"))
	gatewayBackend(fresh)
	g.await(g.ipv4, namespace, "200 "+fresh.Name)
	for range 20 {
		if got := g.get(g.ipv4, namespace, "/"); !strings.HasPrefix(got, "200 "+fresh.Name) {
			t.Fatalf("with a ready pod there, a request got %q", got)
		}
	}
	c.Must(stream.Echo(1024, Patience))
}

func TestGatewayLeavesOtherControllersEntries(t *testing.T) {
	c := New(t)
	g, namespace := newTestGateway(c), c.Namespace("status")
	g.expose(namespace)
	route := &gatewayv1.HTTPRoute{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"}}
	awaitControllers := func(want string) {
		t.Helper()
		c.Await(route, func() error {
			var names []string
			for _, parent := range route.Status.Parents {
				names = append(names, string(parent.ControllerName))
			}
			if got := strings.Join(names, " "); got != want {
				return fmt.Errorf("the entries are by %q", got)
			}
			return nil
		})
	}
	awaitControllers("weftnet.io/gateway-controller")
	c.Update(route, func() { route.Spec.Rules[0].BackendRefs[0].Name = "absent" })
	c.AwaitEvent(route, "spec.rules[0].backendRefs[0]", "absent does not exist")
	c.Eventually("another controller to write an entry", func() error {
		c.Get(route)
		route.Status.Parents[0].ControllerName = "example.com/other"
		return c.Client.Status().Update(c.Context(), route)
	})
	awaitControllers("example.com/other weftnet.io/gateway-controller")

	// A Gateway that moves to another class is no longer Weft's, nor is its Service needed.
	c.Update(g.object, func() { g.object.Spec.GatewayClassName = "other" })
	awaitControllers("example.com/other")
	c.Eventually("the Service to go", func() error {
		var services corev1.ServiceList
		if err := c.Client.List(c.Context(), &services, client.InNamespace(g.object.Namespace)); err != nil || len(services.Items) > 0 {
			return errors.Join(errors.New("it is still there"), err)
		}
		return nil
	})
}

func TestGatewayNoticesACRDInstalledLater(t *testing.T) {
	c := New(t)
	g, namespace := newTestGateway(c), c.Namespace("later")
	gatewayBackend(c.Pod(namespace, "web", Labelled("app", "web")))
	g.expose(namespace)
	g.await(g.ipv4, namespace, "200")
	c.Run("guarded", func(c *Cluster) {
		crd := c.Apply("", `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: authpolicies.kuadrant.io}
spec:
  group: kuadrant.io
  names: {kind: AuthPolicy, plural: authpolicies}
  scope: Namespaced
  versions:
    - {name: v1beta2, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
`)[0]
		c.AwaitCondition(crd, "Established", metav1.ConditionTrue)
		policy := c.Apply(namespace, `
apiVersion: kuadrant.io/v1beta2
kind: AuthPolicy
metadata: {name: login}
spec:
  targetRef: {group: gateway.networking.k8s.io, kind: HTTPRoute, name: web}
  rules: {authentication: {keys: {apiKey: {selector: {}}}}}
`)[0]
		c.AwaitCondition(policy, "Accepted", metav1.ConditionFalse, "Weft")
		g.await(g.ipv4, namespace, "500")
	})
	g.await(g.ipv4, namespace, "200")
}

func TestGatewayLosesNoRequestInARoll(t *testing.T) {
	c := Disruptive(t)
	g, tenant := newTestGateway(c), c.Tenant("roll", "10.77.0.0/24")
	gatewayBackend(c.Pod(tenant.Name, "web", Labelled("app", "web")))
	g.expose(tenant.Name)
	g.await(g.ipv4, tenant.Name, "200")

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	var sent atomic.Int64
	for _, keepAlive := range []bool{true, false} {
		own := *g
		own.client = &http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: lab.Outside.Netns().DialContext, DisableKeepAlives: !keepAlive}}
		clients.Go(func() {
			for pace := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-pace {
				if got := own.get(g.ipv4, tenant.Name, "/"); !strings.HasPrefix(got, "200") {
					t.Errorf("request %d (keep-alive %t) got %q", sent.Load(), keepAlive, got)
					return
				}
				sent.Add(1)
			}
		})
	}
	defer clients.Wait()
	defer stop()
	c.RollAgents()
	// The successors take changes, and write statuses.
	c.Update(g.object, func() { g.object.Spec.Listeners = g.object.Spec.Listeners[:1] })
	c.AwaitCondition(g.object, "Programmed", metav1.ConditionTrue)
	t.Logf("%d requests during the roll", sent.Load())
}
