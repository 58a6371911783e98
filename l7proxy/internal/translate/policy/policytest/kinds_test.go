package policytest

import (
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/weftnet/weft/l7proxy/internal/proxytest"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

func wantStatus(t *testing.T, name, want string, documents ...string) (messages string) {
	t.Helper()
	byName, messages := statuses(translate(t, policy.Settings{}, documents...))
	contains(t, "status of "+name, byName[name], want)
	return messages
}

func TestPoliciesOnAGRPCRoute(t *testing.T) {
	t.Parallel()
	route := service("default", "rpc", h2c, newGRPCBackend(t).backend) + "\n---\n" + gatewayAPI("GRPCRoute", "rpc", `parentRefs: [{name: rpc}],
		rules: [{name: check, matches: [{method: {service: grpc.health.v1.Health, method: Check}}], backendRefs: [{name: rpc, port: 80}]}]`) +
		"\n---\n" + openGateway("default", "rpc", "http")
	p := newProxy(t).serve(route)
	client := p.on(p.spare[0]).grpc()
	for _, test := range []struct {
		target, policy, service string
		want                    []codes.Code
	}{
		{"grpcroute-rpc", traffic("GRPCRoute/rpc", "retry: {}"), "flaky", []codes.Code{codes.OK}},
		{"grpcroute-rpc-check", traffic("GRPCRoute/rpc/check", "faultInjection: {abort: {grpcStatus: 7}}"), "", []codes.Code{codes.PermissionDenied}},
		{"grpcroute-rpc", rateLimit("v1", "GRPCRoute/rpc", "limits: {x: {"+onePerDay+"}}"), "", []codes.Code{codes.OK, codes.Unavailable}},
	} {
		p.serve(route, test.policy).want("200", "/")
		for _, want := range test.want {
			code, _ := call(t, client, test.service)
			equal(t, test.policy, code, want)
		}
		wantStatus(t, test.target, accepted, route, test.policy)
	}
}

func TestPolicyOnATLSRoute(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	config := &tls.Config{Certificates: []tls.Certificate{ca.Issue("tls.test")}}
	// The backend tells the client, inside TLS, what came before the handshake.
	server := rawBackend(t, func(conn net.Conn) {
		var preamble strings.Builder
		for !strings.HasSuffix(preamble.String(), "\r\n") {
			if _, err := io.CopyN(&preamble, conn, 1); err != nil {
				return
			}
		}
		secured := tls.Server(conn, config)
		defer secured.Close()
		_, _ = io.WriteString(secured, preamble.String()) // the client sees a failure
	})
	documents := []string{
		service("default", "tls", "", server),
		gatewayAPI("Gateway", "tls", "gatewayClassName: weft, listeners: [{name: tls, protocol: TLS, port: $SPARE0, tls: {mode: Passthrough}}]"),
		gatewayAPI("TLSRoute", "tls", "parentRefs: [{name: tls}], hostnames: [tls.test], rules: [{backendRefs: [{name: tls, port: 80}]}]"),
		traffic("TLSRoute/tls", "proxyProtocol: {version: V1}, timeout: {http: {requestTimeout: 1s}}"),
	}
	p := newProxy(t).serve(documents...)
	text, err := io.ReadAll(tls.Client(p.on(p.spare[0]).dial(), &tls.Config{RootCAs: ca.Pool(), ServerName: "tls.test"}))
	check(t, err)
	contains(t, "the preamble", string(text), "PROXY TCP4 127.0.0.1 ")
	messages := wantStatus(t, "tlsroute-tls", "tls: "+accepted+" Warning=True", documents...)
	contains(t, "the warning", messages, "spec.timeout.http.requestTimeout")
	equal(t, "proxyProtocol is named", strings.Contains(messages, "proxyProtocol"), false)
}

// udpBackend answers each datagram with its own address and the datagram.
func udpBackend(t *testing.T) *backend {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	b := &backend{address: socket.LocalAddr().String()}
	go func() {
		buf := make([]byte, 512)
		for n, from, err := socket.ReadFrom(buf); err == nil; n, from, err = socket.ReadFrom(buf) {
			_, _ = socket.WriteTo(append([]byte(b.address+" "), buf[:n]...), from) // the client sees a loss
		}
	}()
	return b
}

// flows counts which backends answer n new UDP flows.
func (p *proxy) flows(n int) map[string]int {
	p.t.Helper()
	counts, buf := map[string]int{}, make([]byte, 512)
	for range n {
		conn, err := net.Dial("udp", p.address())
		check(p.t, err)
		p.t.Cleanup(func() { conn.Close() }) // not sooner, or a later flow could get its port
		check(p.t, conn.SetDeadline(time.Now().Add(patience)))
		_, err = io.WriteString(conn, "ping")
		check(p.t, err)
		size, err := conn.Read(buf)
		check(p.t, err)
		backend, datagram, _ := strings.Cut(string(buf[:size]), " ")
		equal(p.t, "the datagram at the backend", datagram, "ping")
		counts[backend]++
	}
	return counts
}

func TestPolicyOnAUDPRoute(t *testing.T) {
	t.Parallel()
	first, second := udpBackend(t), udpBackend(t)
	route := strings.Join([]string{
		strings.NewReplacer("{name: a,", "{protocol: UDP, name: a,").Replace(service("default", "udp", "", first, second)),
		gatewayAPI("Gateway", "udp", "gatewayClassName: weft, listeners: [{name: udp, protocol: UDP, port: $SPARE0}]"),
		gatewayAPI("UDPRoute", "udp", "parentRefs: [{name: udp}], rules: [{backendRefs: [{name: udp, port: 80}]}]"),
	}, "\n---\n")
	hashed := traffic("UDPRoute/udp", "loadBalancer: {type: ConsistentHash, consistentHash: {type: SourceIP}}")
	p := newProxy(t).serve(route, hashed)
	equal(t, "backends of one client", len(p.on(p.spare[0]).flows(20)), 1)
	equal(t, "messages", wantStatus(t, "udproute-udp", "udp: "+accepted, route, hashed), "Weft has accepted the policy\n")

	idle := traffic("UDPRoute/udp", `loadBalancer: {type: RoundRobin, endpointOverride: {extractFrom: [{header: x}]}}, retry: {},
		circuitBreaker: {maxConnections: 0}, proxyProtocol: {version: V1}, tcpKeepalive: {}, connection: {socketBufferLimit: 4096},
		timeout: {tcp: {connectTimeout: 30s}}, healthCheck: {passive: {}}`)
	equal(t, "flows to one of two backends", p.serve(route, idle).on(p.spare[0]).flows(20)[first.address], 10)
	contains(t, "the warning", wantStatus(t, "udproute-udp", "udp: "+accepted+" Warning=True", route, idle), "spec.circuitBreaker", "spec.proxyProtocol",
		"spec.tcpKeepalive", "spec.connection", "spec.timeout", "spec.healthCheck.passive", "spec.loadBalancer.endpointOverride", "spec.retry")
}

func TestPoliciesOnAListenerSet(t *testing.T) {
	t.Parallel()
	set := gatewayAPI("Gateway", "open", `gatewayClassName: weft, allowedListeners: {namespaces: {from: Same}},
		listeners: [{name: own, protocol: HTTP, port: $SPARE0, hostname: own.test}]`) + "\n---\n" +
		gatewayAPI("ListenerSet", "set", `parentRef: {name: open}, listeners: [
		{name: one, protocol: HTTP, port: $SPARE0, hostname: one.test}, {name: two, protocol: HTTP, port: $SPARE0, hostname: two.test}]`)
	route := gatewayAPI("HTTPRoute", "c", "parentRefs: [{name: open}, {kind: ListenerSet, name: set}], rules: [{backendRefs: [{name: web, port: 80}]}]")
	onGateway, onSet, onListener := traffic("Gateway/open", abort(401)), traffic("ListenerSet/set", abort(402)), traffic("ListenerSet/set/two", abort(403))
	p := newProxy(t)
	for want, policies := range map[string][]string{
		"401 401 401": {onGateway},
		"200 402 402": {onSet},
		"401 402 403": {onGateway, onSet, onListener},
		"200 402 403": {onSet, onListener, traffic("HTTPRoute/c", "mergeType: JSONMerge, retry: {}")},
		"200 500 500": {security("ListenerSet/set", "jwt: {}")},
	} {
		p.serve(append(policies, set, route)...)
		for i, host := range []string{"own", "one", "two"} {
			p.on(p.spare[0]).want(strings.Fields(want)[i], "/", "Host: "+host+".test")
		}
	}
	wantStatus(t, "listenerset-set", "open: "+accepted+" Overridden=True", set, route, onSet, onListener)
	wantStatus(t, "listenerset-set-three", "Accepted=False/TargetNotFound", set, route, traffic("ListenerSet/set/three", "retry: {}"))
	contains(t, "the warning", wantStatus(t, "listenerset-set", "Warning=True", set, route, traffic("ListenerSet/set", "mergeType: JSONMerge")), "spec.mergeType")

	// A listener is a target before it has routes.
	wantStatus(t, "listenerset-set", "open: "+accepted, set, onSet)
	wantStatus(t, "listenerset-set-two", "open: "+accepted, set, onListener)
}
