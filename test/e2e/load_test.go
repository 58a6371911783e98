package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

const (
	loadPace    = 100 * time.Millisecond
	proxiedPort = 9000
)

// workload uses every part of Weft at once: a tenant with a pod and a Service on each node, a NetworkPolicy,
// an egress gateway on node2 and node3, a Gateway that leads to node1's pod, and a pod of the default VPC.
type workload struct {
	tenant   Tenant
	pods     []*Pod // by node
	services []*corev1.Service
	plain    *Pod
	external *External
	egress   *kubeovnv1.VpcEgressGateway
	edge     *testGateway
}

func newWorkload(c *Cluster) *workload {
	w := &workload{tenant: c.Tenant("load", egressCIDR), external: c.External().Declare(), edge: newTestGateway(c), pods: make([]*Pod, len(lab.Nodes))}
	w.egress = w.external.Gateway(w.tenant.Name, "gateway", egressWholeTenant+"replicas: 2, externalIPs: [%q, %q], bfd: {%s}, "+
		"nodeSelector: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node2, node3]}]}]",
		w.tenant.Name, w.tenant.Subnet.Name, w.external.Address(1), w.external.Address(2), egressTimers)
	// The policy makes OVN track the connections, which gives a fault more to lose.
	c.Apply(w.tenant.Name, fmt.Sprintf(`
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ports}
spec:
  podSelector: {}
  ingress: [{ports: [{port: %d}, {port: %d}, {port: %d}]}]
`, backendPort, gatewayBackendPort, proxiedPort))
	for i, node := range lab.Nodes {
		w.createPod(c, i)
		w.services = append(w.services, serviceSite{namespace: w.tenant.Name}.service(c, string(node), selectingPod(string(node)), asNodePort))
	}
	w.edge.expose(w.tenant.Name)
	w.edge.exposeStreams(w.tenant.Name)
	w.plain = c.Pod(c.Namespace("load-plain"), "plain", On(lab.Node1))
	w.plain.Serve(backendPort)
	for i := range w.pods {
		w.awaitPod(c, i)
	}
	w.pods[0].Serve(proxiedPort)
	w.pods[0].HandleHTTP(gatewayBackendPort, http.HandlerFunc(serveEvents))
	c.AwaitGateway(w.egress)
	return w
}

// createPod gives the pods consecutive addresses, and so both egress addresses a user.
func (w *workload) createPod(c *Cluster, i int) {
	node := lab.Nodes[i]
	createBackend(c, w.tenant.Name, string(node), On(node), Labelled("app", map[bool]string{true: "web", false: "other"}[i == 0]),
		Annotated(network.AnnotationIPAddress, fmt.Sprintf("10.30.0.%d,fd00:10:30::%x", 0x80+i, 0x80+i)))
}

func (w *workload) awaitPod(c *Cluster, i int) {
	w.pods[i] = awaitBackend(c, w.tenant.Name, string(lab.Nodes[i]))
}

// serveEvents answers /events with a stream that never ends, and anything else at once.
func serveEvents(w http.ResponseWriter, r *http.Request) {
	for pace := time.Tick(loadPace); r.URL.Path == "/events" && r.Context().Err() == nil; <-pace {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: tick\n\n")
		_ = http.NewResponseController(w).Flush() // A failure ends the request's context.
	}
}

// A flow repeats one exchange. A pause is no failure; a reset, a refusal or a wrong answer is.
type flow struct {
	name string
	// nodes carry it, the sender's first. replica is the one among them that translates it for the outside, if one does.
	nodes   []lab.Host
	replica lab.Host
	// proxied marks a connection that the proxy holds.
	proxied  bool
	exchange func() error

	mu        sync.Mutex
	exchanges int
	longest   time.Duration
	err       error
}

func (f *flow) run(ctx context.Context) {
	for pace := time.Tick(loadPace); ctx.Err() == nil; <-pace {
		started := time.Now()
		err := f.exchange()
		f.mu.Lock()
		f.exchanges, f.longest, f.err = f.exchanges+1, max(f.longest, time.Since(started)), err
		f.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (f *flow) progress() (exchanges int, longest time.Duration, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.exchanges, f.longest, f.err
}

// load is the workload's traffic, from its start to the end of a test.
type load struct {
	c     *Cluster
	flows []*flow
	// holder has the Gateway's IPv4 address.
	holder lab.Host
	// egress sees what leaves through the egress gateway.
	egress *Sources
}

// start opens connections of every kind, with the families in turn, and keeps them busy.
func (w *workload) start(c *Cluster) *load {
	c.T.Helper()
	outside, plain := c.Host(lab.Outside), w.plain.In(c)
	l := &load{c: c, holder: awaitBalancerHolders(c, w.edge.ipv4, 1)[0], egress: w.external.In(c).Record()}
	egressIPs := c.EgressView(lab.Node2, w.egress).Addresses
	for i, pod := range w.pods {
		next, family := (i+1)%len(w.pods), i%2
		from, peer, service := pod.In(c), w.pods[next], w.services[next]
		l.hold("pod to pod", from, netip.AddrPortFrom(peer.Addresses()[family], backendPort), pod.Node, peer.Node)
		l.hold("ClusterIP", from, clusterIPsOf(service)[1-family], pod.Node, peer.Node)
		l.hold("node port", outside, nodePortsOf(service, c.Host(pod.Node))[family], pod.Node, peer.Node)
		l.add("new connections from "+pod.Name, func() error {
			conn, _, err := from.greet("tcp", clusterIPsOf(service)[family], Patience)
			if err == nil {
				conn.Close()
			}
			return err
		}, pod.Node, peer.Node)
		bucket := int(pod.IPv4.As4()[3] % 16)
		replica := lab.Host(egressIPs[slices.IndexFunc(egressIPs, func(a agentapi.EgressAddress) bool { return slices.Contains(a.Buckets, bucket) })].Home)
		l.hold("egress", from, netip.AddrPortFrom(Internet[family], w.external.Port), pod.Node, replica).replica = replica
	}
	l.hold("masqueraded", plain, netip.AddrPortFrom(lab.InternetIPv4, w.external.Port), w.plain.Node)
	l.hold("node to pod", c.Host(lab.Node2), netip.AddrPortFrom(plain.IPv6, backendPort), lab.Node2, w.plain.Node)

	edge := *w.edge
	edge.c = c
	edge.await(edge.ipv4, w.tenant.Name, "200")
	l.hold("TCPRoute", outside, netip.AddrPortFrom(edge.ipv4, proxiedPort), l.holder, w.pods[0].Node).proxied = true
	for _, keepAlive := range []bool{true, false} {
		own, transport := edge, &http.Transport{DialContext: outside.Netns.DialContext, DisableKeepAlives: !keepAlive}
		own.client = &http.Client{Timeout: Patience, Transport: transport}
		c.T.Cleanup(transport.CloseIdleConnections)
		l.add(fmt.Sprintf("HTTP with keep-alive %t", keepAlive), func() error {
			if got := own.get(own.ipv4, w.tenant.Name, "/"); !strings.HasPrefix(got, "200") {
				return errors.New(got)
			}
			return nil
		}, l.holder, w.pods[0].Node)
	}
	for _, f := range l.flows {
		go f.run(c.T.Context())
	}
	l.survives(nobody)
	return l
}

func (l *load) add(name string, exchange func() error, nodes ...lab.Host) *flow {
	l.flows = append(l.flows, &flow{name: name, nodes: nodes, exchange: exchange})
	return l.flows[len(l.flows)-1]
}

func (l *load) hold(kind string, from Place, to netip.AddrPort, nodes ...lab.Host) *flow {
	l.c.T.Helper()
	stream := from.Stream(to.Addr(), to.Port())
	return l.add(fmt.Sprintf("%s, %s to %s", kind, from.Name, to), func() error { return stream.Echo(2000, Patience) }, nodes...)
}

// An excuse picks the flows that a fault may end.
type excuse func(*flow) bool

func nobody(*flow) bool { return false }

func through(node lab.Host) excuse {
	return func(f *flow) bool { return slices.Contains(f.nodes, node) }
}

// is reports whether the flow's name begins with kind, such as "HTTP".
func (f *flow) is(kind string) bool { return strings.HasPrefix(f.name, kind) }

// survives waits until each flow that has no excuse has made an exchange that began after now, and describes their longest pause.
func (l *load) survives(excused excuse) (worst string) {
	l.c.T.Helper()
	var longest time.Duration
	flows := slices.DeleteFunc(slices.Clone(l.flows), excused)
	if len(flows) == 0 {
		l.c.T.Fatal("every flow is excused")
	}
	before := make([]int, len(flows))
	for i, f := range flows {
		before[i], _, _ = f.progress()
	}
	for i, f := range flows {
		l.c.Eventually(f.name+" to go on", func() error {
			exchanges, pause, err := f.progress()
			if pause > longest {
				longest, worst = pause, fmt.Sprintf("%s (%s)", pause.Round(10*time.Millisecond), f.name)
			}
			if err != nil {
				l.c.T.Errorf("%s, through %v, failed after %d exchanges: %v", f.name, f.nodes, exchanges, err)
			} else if exchanges < before[i]+2 {
				return errors.New("it is stalled")
			}
			return nil
		})
	}
	return worst
}

// lost names the flows that have failed.
func (l *load) lost() (names []string) {
	for _, f := range l.flows {
		if _, _, err := f.progress(); err != nil {
			names = append(names, f.name)
		}
	}
	return names
}
