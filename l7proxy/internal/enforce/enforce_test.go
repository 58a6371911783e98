package enforce

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
	"github.com/weftnet/weft/l7proxy/internal/engine"
	"github.com/weftnet/weft/l7proxy/internal/engine/health"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/vpcdial"
)

const patience = time.Minute

var (
	loopback    = netip.MustParseAddr("127.0.0.1")
	edge, other = table.Sender{Namespace: "edge", Gateway: "public"}, table.Sender{Namespace: "edge", Gateway: "other"}

	// The pods of the namespace "test". Only near is on the proxy's node.
	near  = table.Endpoint{VPC: network.DefaultVpc, Address: netip.MustParseAddrPort("10.16.0.5:80")}
	near6 = table.Endpoint{VPC: network.DefaultVpc, Address: netip.MustParseAddrPort("[fd00:10:16::5]:80")}
	red   = table.Endpoint{VPC: "red", Address: netip.MustParseAddrPort("10.1.0.5:80")}
	spare = table.Endpoint{VPC: "red", Address: netip.MustParseAddrPort("10.1.0.6:80")}
)

const (
	fromEdge   = `{namespaceSelector: {matchLabels: {name: edge}}}`
	fromPublic = `{namespaceSelector: {}, podSelector: {matchLabels: {gateway.networking.k8s.io/gateway-name: public}}}`
)

// rig is an Enforcer whose every endpoint is a server on loopback.
type rig struct {
	*Enforcer
	t   *testing.T
	api *kubetest.Server
	// requests counts what reached a server, by path.
	requests sync.Map

	mu      sync.Mutex
	dialled []dialled
}

type dialled struct {
	protocol string
	address  netip.AddrPort
	ttl      int
	conn     net.Conn
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, api: kubetest.New(t)}
	model := networktest.Model(t, "Vpc/red: {}\nSubnet/red: {vpc: red, cidrBlock: 10.1.0.0/24}")
	for _, name := range []string{"test", "edge", "stranger"} {
		r.api.Put(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"name": name}}})
	}
	for name, at := range map[string][3]string{
		"near": {"node1", network.DefaultSubnet, "10.16.0.5,fd00:10:16::5"}, "red": {"node2", "red", "10.1.0.5"}, "spare": {"node2", "red", "10.1.0.6"},
	} {
		record := networktest.Record(t, model, name, at[1], at[2])
		record.Node = at[0]
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "test", Name: name, UID: record.PodUID, Labels: map[string]string{"name": name}}}
		pod.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "web", ContainerPort: 80}}}}
		r.api.Put(record.Object(), pod)
	}
	join := networktest.Record(t, model, "", network.JoinSubnet, "100.64.0.2,fd00:100:64::2")
	join.Name, join.Holder, join.Namespace, join.PodUID = network.NodeRecordName("node1"), network.HolderNode, "", ""
	r.api.Put(join.Object())
	r.Enforcer = New(t.Context(), Config{Kube: r.api.InProcessClient(), Node: "node1", Dial: r.serveEndpoints(), Log: slog.Default()})
	r.SetNetworks(model)
	r.Start()
	return r
}

func (r *rig) counter(path string) *atomic.Int64 {
	counter, _ := r.requests.LoadOrStore(path, new(atomic.Int64))
	return counter.(*atomic.Int64)
}

// serveEndpoints answers HTTP and echoes datagrams.
func (r *rig) serveEndpoints() func(context.Context, string, string, netip.AddrPort, int) (net.Conn, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(r.t, err)
	server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { r.counter(req.URL.Path).Add(1) })}
	go func() { _ = server.Serve(listener) }()
	packets, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(r.t, err)
	go func() {
		buffer := make([]byte, 64)
		for n, from, err := packets.ReadFrom(buffer); err == nil; n, from, err = packets.ReadFrom(buffer) {
			_, _ = packets.WriteTo(buffer[:n], from)
		}
	}()
	r.t.Cleanup(func() { server.Close(); packets.Close() })
	servers := map[string]net.Addr{"tcp": listener.Addr(), "udp": packets.LocalAddr()}
	return func(_ context.Context, _, protocol string, address netip.AddrPort, ttl int) (net.Conn, error) {
		conn, err := net.Dial(protocol, servers[protocol].String())
		if err == nil && protocol == "tcp" {
			conn, err = netio.Wrap(conn) // so that it is the one that stays open
		}
		if err != nil {
			return nil, err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.dialled = append(r.dialled, dialled{protocol, address, ttl, conn})
		return conn, vpcdial.SetTTL(conn, loopback, ttl)
	}
}

func (r *rig) dials() []dialled {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.dialled)
}

// ttlOf returns 0 for a closed connection.
func ttlOf(conn net.Conn) (ttl int) {
	if raw, err := conn.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { ttl, _ = unix.GetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_TTL) })
	}
	return ttl
}

// isolate replaces the namespace's one policy, which leaves out the pod spare, and waits for it to apply.
func (r *rig) isolate(ingress string) *networkingv1.NetworkPolicy {
	r.t.Helper()
	policy := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "test", Name: "only"}}
	policy.Spec = networktest.Decode[networkingv1.NetworkPolicySpec](r.t,
		"{podSelector: {matchExpressions: [{key: name, operator: NotIn, values: [spare]}]}, policyTypes: [Ingress], ingress: ["+ingress+"]}")
	view := r.view.Load()
	before, version := view.Policies("test"), r.version.Load()
	r.api.Put(policy)
	eventually(r.t, "the policy", func() bool {
		return !slices.Equal(view.Policies("test"), before) && !view.Empty() && view.HasSynced() && r.version.Load() > version
	})
	r.invalidate()
	return policy
}

func TestVerdicts(t *testing.T) {
	r := newRig(t)
	const denied = 0
	from := func(peer string) string { return "{from: [" + peer + "]}" }
	block := func(cidr string) string { return from("{ipBlock: {cidr: '" + cidr + "'}}") }
	outside := table.Endpoint{VPC: network.DefaultVpc, Address: netip.MustParseAddrPort("192.0.2.1:80")}
	for _, c := range []struct {
		name, ingress      string
		sender             table.Sender
		listedBy, protocol string
		to                 table.Endpoint
		want               int
	}{
		{"nobody", "", edge, "test", "tcp", red, denied},
		{"nobody, on the proxy's node", "", edge, "test", "tcp", near, denied},
		{"nobody, in IPv6", "", edge, "test", "udp", near6, denied},
		{"a pod that is not selected", "", edge, "test", "tcp", spare, network.ProxyTTL},
		{"no pod", "{}", edge, "test", "tcp", outside, network.ProxyTTL},
		{"the namespace", from(fromEdge), other, "test", "tcp", red, network.AdmittedTTL},
		{"the namespace, in IPv6", from(fromEdge), other, "test", "udp", near6, network.AdmittedTTL},
		{"another namespace", from(fromEdge), table.Sender{Namespace: "stranger", Gateway: "public"}, "test", "tcp", red, denied},
		{"the name", from(fromPublic), edge, "test", "tcp", near, network.AdmittedTTL},
		{"another name", from(fromPublic), other, "test", "tcp", near, denied},
		{"a named port", "{ports: [{port: web}]}", edge, "test", "tcp", red, network.AdmittedTTL},
		{"another protocol", "{ports: [{port: 80}]}", edge, "test", "udp", red, denied},
		{"the reserved range", block("100.127.0.0/16"), edge, "test", "tcp", red, network.AdmittedTTL},
		{"the reserved range, in the default VPC", block("100.127.0.0/16"), edge, "test", "tcp", near, network.AdmittedTTL},
		{"the node's join address", block("100.64.0.2/32"), edge, "test", "tcp", near, network.AdmittedTTL},
		{"another node's", block("100.64.0.3/32"), edge, "test", "tcp", near, denied},
		{"every address", block("0.0.0.0/0"), edge, "test", "tcp", red, network.AdmittedTTL},
		{"a stranger's EndpointSlice", from(fromEdge), edge, "stranger", "tcp", near, denied},
		{"one that the policy admits", from("{namespaceSelector: {}}"), edge, "stranger", "tcp", near, network.AdmittedTTL},
		{"the Gateway's own EndpointSlice", from(fromPublic), edge, "edge", "tcp", near, network.AdmittedTTL},
		{"a stranger's probe", from(fromEdge), table.Sender{Namespace: "stranger"}, "stranger", "tcp", near, denied},
	} {
		r.isolate(c.ingress)
		access := r.Access(c.sender.CallTo(&table.Backend{Namespace: c.listedBy}, c.to))
		got := denied
		conn, release, err := access.Dial(t.Context(), c.protocol)
		if err == nil {
			got = ttlOf(conn)
			release()
			conn.Close()
		}
		if by := access.DeniedBy(c.protocol); got != c.want || (by == "NetworkPolicy/test/only") != (c.want == denied) {
			t.Errorf("%s: got the TTL %d, denied by %q (%v), and want %d", c.name, got, by, err, c.want)
		}
	}
}

// serve gives each listener a port of its own, and returns their addresses.
func (r *rig) serve(listeners ...table.Listener) []string {
	addresses := make([]string, len(listeners))
	e, err := engine.New(engine.Config{
		Access: r.Access,
		Listen: func(at netip.AddrPort) (net.Listener, error) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			must(r.t, err)
			addresses[at.Port()] = listener.Addr().String()
			return listener, nil
		},
		ListenPacket: func(at netip.AddrPort) (*net.UDPConn, error) {
			conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: loopback.AsSlice()})
			must(r.t, err)
			addresses[at.Port()] = conn.LocalAddr().String()
			return conn, nil
		},
	})
	must(r.t, err)
	for i := range listeners {
		listeners[i].Name, listeners[i].Addresses, listeners[i].Port = fmt.Sprint(i), []netip.Addr{loopback}, uint16(i)
	}
	if failed := e.Apply(&table.Table{Listeners: listeners}); len(failed) > 0 {
		r.t.Fatal(failed)
	}
	r.t.Cleanup(func() { _ = e.Shutdown(r.t.Context()) })
	return addresses
}

func refsTo(endpoints ...table.Endpoint) []table.BackendRef {
	return []table.BackendRef{{Weight: 1, Backend: &table.Backend{Name: "test/web:80", Namespace: "test", Endpoints: endpoints}}}
}

func httpListener(sender table.Sender, rule table.Rule) table.Listener {
	rule.Name, rule.Sender = "rule", sender
	return table.Listener{Protocol: table.HTTP, Routes: []table.Route{{Rules: []*table.Rule{&rule}}}}
}

func streamListener(protocol table.Protocol, to table.Endpoint) table.Listener {
	return table.Listener{Protocol: protocol, Streams: []table.StreamRoute{{Name: string(protocol), Sender: edge, Backends: refsTo(to)}}}
}

func (r *rig) get(url string, want int) {
	r.t.Helper()
	resp, err := (&http.Client{Timeout: patience}).Get("http://" + url)
	must(r.t, err)
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	if resp.StatusCode != want || want != http.StatusOK && !strings.Contains(string(body), "network policy") {
		r.t.Fatalf("%s: got %d %q, want %d", url, resp.StatusCode, body, want)
	}
}

func TestGatewaysOfOneRouteAreJudgedApart(t *testing.T) {
	r := newRig(t)
	rule := table.Rule{
		Backends: refsTo(near), Retry: &table.Retry{Retries: 2, On: table.On5xx},
		Traffic: &table.Traffic{Connection: table.Connection{PreconnectPercent: 300}, Health: &health.Check{
			Passive: &health.Passive{Interval: time.Hour, BaseEjection: time.Hour, Consecutive5xx: 1, MaxEjectionPercent: 100},
		}},
	}
	at := r.serve(httpListener(edge, rule), httpListener(other, rule))
	r.get(at[0]+"/public", http.StatusOK)
	r.get(at[1]+"/other", http.StatusOK)
	policy := r.isolate("{from: [" + fromPublic + "]}")
	for range 3 {
		r.get(at[1]+"/other", http.StatusServiceUnavailable)
		r.get(at[0]+"/public", http.StatusOK)
	}
	if got := r.counter("/other").Load(); got != 1 {
		t.Errorf("the pod got %d requests of the other Gateway, want only the one before the policy", got)
	}
	refusals := r.Refusals()
	if len(refusals) != 1 || refusals[0].Count != 3 || refusals[0].Gateway.Name != "other" || refusals[0].Cause.String() != "NetworkPolicy/test/only spec.ingress" {
		t.Errorf("got the refusals %+v", refusals)
	}
	if len(r.refusals.attempts) > 0 {
		t.Error("a refusal sent something to a pod on the proxy's own node")
	}
	r.api.Delete(policy)
	eventually(t, "the policy to go", func() bool { return r.Access(other.CallTo(rule.Backends[0].Backend, near)).DeniedBy("tcp") == "" })
	r.get(at[1]+"/other", http.StatusOK)
}

func TestDeniedEndpointsGetNoRequestMirrorOrProbe(t *testing.T) {
	r := newRig(t)
	r.isolate("")
	active := &health.Active{Kind: health.HTTP, Method: http.MethodGet, Path: "/probe", Statuses: []int{200}, Interval: time.Millisecond, Timeout: patience}
	probed := &table.Traffic{Health: &health.Check{Active: active}}
	at := r.serve(
		httpListener(edge, table.Rule{
			Backends: refsTo(near, spare), Traffic: probed,
			Filters: table.Filters{Mirrors: []table.Mirror{{Backend: refsTo(near6)[0].Backend, Fraction: 1}}},
		}),
		httpListener(edge, table.Rule{Backends: refsTo(near), Traffic: probed}),
	)
	for range 20 {
		r.get(at[0], http.StatusOK)
	}
	eventually(t, "probes and mirrors", func() bool {
		refusals := r.Refusals()
		return r.counter("/probe").Load() > 5 && len(refusals) == 1 && refusals[0].Count == 20
	})
	r.get(at[1], http.StatusServiceUnavailable)
	for _, d := range r.dials() {
		if d.address != spare.Address {
			t.Fatalf("%s was dialled", d.address)
		}
	}
}

func TestOpenConnectionsFollowThePolicies(t *testing.T) {
	r := newRig(t)
	at := r.serve(streamListener(table.TCP, red), streamListener(table.UDP, red))
	stream, err := net.Dial("tcp", at[0])
	must(t, err)
	defer stream.Close()
	flow, err := net.Dial("udp", at[1])
	must(t, err)
	defer flow.Close()
	must(t, stream.SetDeadline(time.Now().Add(patience)))
	must(t, flow.SetDeadline(time.Now().Add(patience)))
	responses := bufio.NewReader(stream)
	awaitTTL := func(want int) {
		t.Helper()
		fmt.Fprint(stream, "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
		_, err := http.ReadResponse(responses, nil)
		must(t, err)
		fmt.Fprint(flow, "?")
		_, err = flow.Read(make([]byte, 1))
		must(t, err)
		eventually(t, fmt.Sprint("the same two sockets to have the TTL ", want), func() bool {
			dials := r.dials()
			return len(dials) == 2 && ttlOf(dials[0].conn) == want && ttlOf(dials[1].conn) == want
		})
	}
	awaitTTL(network.ProxyTTL)
	policy := r.isolate("{from: [" + fromEdge + "]}")
	awaitTTL(network.AdmittedTTL)
	r.api.Delete(policy)
	awaitTTL(network.ProxyTTL)

	r.isolate("")
	if _, err := responses.ReadByte(); err == nil || strings.Contains(err.Error(), "timeout") {
		t.Errorf("the stream went on under a policy that admits nobody: %v", err)
	}
	eventually(t, "both to be released", func() bool {
		r.Enforcer.mu.Lock()
		defer r.Enforcer.mu.Unlock()
		return len(r.open) == 0
	})
	eventually(t, "a refused datagram to show on the pod's node", func() bool {
		fmt.Fprint(flow, "?")
		return len(r.dials()) > 2
	})
	if attempt := r.dials()[2]; attempt.protocol != "udp" || attempt.ttl != network.ProxyTTL {
		t.Errorf("got the attempt %+v", attempt)
	}
}
