package engine

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

func streamsTo(backends ...*table.Backend) []table.StreamRoute {
	return []table.StreamRoute{{Name: "stream", Backends: ruleTo(backends...).Backends}}
}

func streamListener(protocol table.Protocol, backends ...*table.Backend) table.Listener {
	return table.Listener{Name: "stream", Addresses: []netip.Addr{loopback}, Port: 9, Protocol: protocol, Streams: streamsTo(backends...)}
}

// answersAtEnd says nothing until its peer has closed its sending side.
func answersAtEnd(conn *net.TCPConn) {
	if text, err := io.ReadAll(conn); err == nil {
		fmt.Fprintf(conn, "got %s", text)
	}
}

func echoesWebSocket(w http.ResponseWriter, r *http.Request) {
	if !websocket.IsWebSocketUpgrade(r) {
		fmt.Fprint(w, r.Proto)
		return
	}
	conn, err := (&websocket.Upgrader{}).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		kind, data, err := conn.ReadMessage()
		if err != nil || conn.WriteMessage(kind, data) != nil {
			return
		}
	}
}

func (r *harness) webSocket(path string) *websocket.Conn {
	r.t.Helper()
	conn, _, err := websocket.DefaultDialer.Dial("ws://"+r.address(80)+path, nil)
	check(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	check(r.t, conn.SetReadDeadline(time.Now().Add(patience)))
	return conn
}

func echoes(t *testing.T, conn *websocket.Conn, text string) {
	t.Helper()
	check(t, conn.WriteMessage(websocket.TextMessage, []byte(text)))
	_, got, err := conn.ReadMessage()
	check(t, err)
	equal(t, "echo", string(got), text)
}

func awaitEnd(t *testing.T, conn *websocket.Conn) {
	t.Helper()
	if _, _, err := conn.ReadMessage(); err == nil || strings.Contains(err.Error(), "timeout") {
		t.Errorf("the tunnel is still open: %v", err)
	}
}

func TestUpgradeUsesHTTP1WhenThePoolHoldsHTTP2(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	backend := newOrigin(t, echoesWebSocket, withTLS(ca.Issue("a.test"))).backend()
	backend.TLS = &table.ClientTLS{ServerName: "a.test", RootCAs: ca.Pool()}
	r := serveRules(t, ruleTo(backend))
	equal(t, "GETs over HTTP/2", r.client().tally(3)["HTTP/2.0"], 3)
	echoes(t, r.webSocket("/"), pattern(200_000))
}

func TestTunnelOutlivesTheRequestTimeoutButNotMaxStream(t *testing.T) {
	t.Parallel()
	backend := newOrigin(t, echoesWebSocket).backend()
	timed, bounded := under("/timed", ruleTo(backend)), under("/bounded", ruleTo(backend))
	timed.Timeouts.Request, bounded.Timeouts.MaxStream = new(2*time.Second), 2500*time.Millisecond
	r := serveRules(t, timed, bounded)
	survivor := r.webSocket("/timed")
	awaitEnd(t, r.webSocket("/bounded"))
	echoes(t, survivor, "still here")
}

func TestOnlyListedUpgradesPass(t *testing.T) {
	t.Parallel()
	rule := ruleTo(backendOf(rawOrigin(t, func(conn *net.TCPConn) {
		if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			fmt.Fprintf(conn, "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: %s\r\n\r\nfirst, ", req.Header.Get("Upgrade"))
			answersAtEnd(conn)
		}
	})))
	rule.Traffic = &table.Traffic{Upgrades: []string{"spdy/3.1"}}
	r := serveRules(t, rule)
	equal(t, "unlisted", r.wire().send(getHead+"Connection: upgrade\r\nUpgrade: websocket\r\n\r\n").reply().StatusCode, 403)
	w := r.wire().send(getHead + "Connection: upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
	equal(t, "listed", w.head().Header.Get("Upgrade"), "SPDY/3.1")
	check(t, w.send("frames").CloseWrite())
	equal(t, "payload", w.rest(), "first, got frames")
}

func TestConnect(t *testing.T) {
	t.Parallel()
	const connect = "CONNECT a.test:22 HTTP/1.1\r\nHost: a.test:22\r\n\r\n"
	refused := serveRules(t, answer("ok")).wire().send(connect + getHead + "\r\n")
	equal(t, "not enabled", refused.reply().StatusCode, 404)
	equal(t, "payload taken for a request", refused.rest(), "")

	forwarded := ruleTo(backendOf(rawOrigin(t, func(conn *net.TCPConn) {
		if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil && req.RequestURI == "a.test:22" {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			answersAtEnd(conn)
		}
	})))
	forwarded.Traffic = &table.Traffic{Upgrades: []string{"CONNECT"}}
	terminated := ruleTo(backendOf(rawOrigin(t, answersAtEnd)))
	terminated.Traffic = &table.Traffic{Upgrades: []string{"connect"}, TerminateConnect: true}
	for _, rule := range []*table.Rule{forwarded, terminated} {
		r := serveRules(t, rule)
		w := r.wire().send(connect + "early")
		check(t, w.CloseWrite())
		equal(t, "HTTP/1.1", w.rest(), "HTTP/1.1 200 OK\r\n\r\ngot early")

		c := r.clientFor(table.HTTP2, nil)
		equal(t, "HTTP/2", c.do(c.request(http.MethodConnect, "", unsized("data"), "Host: a.test:22")).text, "got data")
		equal(t, "GET", c.get("/").StatusCode, 404)
	}
}

func TestGRPC(t *testing.T) {
	t.Parallel()
	service := health.NewServer()
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		_ = grpc.SetTrailer(ctx, metadata.Pairs("cost", "7"))
		return next(ctx, req)
	}))
	healthv1.RegisterHealthServer(server, service)
	socket := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	go func() { _ = server.Serve(socket) }()
	defer server.Stop()

	backend := backendOf(endpointAt(socket.Addr()))
	backend.Protocol = table.HTTP2
	rule := ruleTo(backend)
	withRetries(rule)
	withoutTimeout(rule)
	r := serveRules(t, rule)
	conn := must(grpc.NewClient("passthrough:///"+r.address(80), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))(t)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	c := healthv1.NewHealthClient(conn)

	for name, want := range map[string]codes.Code{"": codes.OK, "trailers only": codes.NotFound} {
		var trailer metadata.MD
		_, err := c.Check(ctx, &healthv1.HealthCheckRequest{Service: name}, grpc.Trailer(&trailer))
		equal(t, "code", status.Code(err), want)
		equal(t, "trailer", strings.Join(trailer["cost"], ""), "7")
	}
	updates := must(c.Watch(ctx, &healthv1.HealthCheckRequest{}))(t)
	equal(t, "first update", must(updates.Recv())(t).GetStatus(), healthv1.HealthCheckResponse_SERVING)
	r.route(ruleTo(backendOf()))
	service.Shutdown()
	equal(t, "update after its route has gone", must(updates.Recv())(t).GetStatus(), healthv1.HealthCheckResponse_NOT_SERVING)
	_, err := c.Check(ctx, &healthv1.HealthCheckRequest{})
	equal(t, "the proxy's error", status.Convert(err).String(), status.New(codes.Unavailable, "no healthy upstream").String())
}

func TestTCPRoute(t *testing.T) {
	t.Parallel()
	r := newHarness(t, Config{}).apply(streamListener(table.TCP, backendOf(rawOrigin(t, answersAtEnd))))
	w := dial(t, r.address(9)).send(pattern(300_000))
	check(t, w.CloseWrite())
	equal(t, "answer after a half-close", w.rest(), "got "+pattern(300_000))

	r.apply(streamListener(table.TCP, nil))
	equal(t, "invalid backend", dial(t, r.address(9)).rest(), "")
}

func TestIdleTunnelIsEnded(t *testing.T) {
	t.Parallel()
	r := newHarness(t, Config{Limits: Limits{TunnelIdle: 200 * time.Millisecond}})
	r.apply(streamListener(table.TCP, backendOf(rawOrigin(t, answersAtEnd))))
	if _, err := dial(t, r.address(9)).in.ReadByte(); err == nil || !strings.Contains(err.Error(), "reset") {
		t.Errorf("got %v, want a reset", err)
	}
}

func udpOrigin(t *testing.T, name string) *table.Backend {
	conn := must(net.ListenPacket("udp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { conn.Close() })
	go func() {
		for buf := make([]byte, 1<<16); ; {
			n, from, err := conn.ReadFrom(buf)
			if err != nil {
				return
			}
			_, _ = conn.WriteTo(append([]byte(name), buf[:n]...), from)
		}
	}()
	return backendOf(endpointAt(conn.LocalAddr()))
}

// askUDP returns a function that sends a datagram from one socket and returns the answer.
func askUDP(t *testing.T, address string) func(string) string {
	conn := must(net.Dial("udp", address))(t)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return func(text string) string {
		fmt.Fprint(conn, text)
		buf := make([]byte, 1<<16)
		return string(buf[:must(conn.Read(buf))(t)])
	}
}

func TestUDPRoute(t *testing.T) {
	t.Parallel()
	a, b := udpOrigin(t, "a"), udpOrigin(t, "b")
	r := newHarness(t, Config{}).apply(streamListener(table.UDP, a, b))
	counts, flows := map[string]int{}, map[string]func(string) string{}
	for range 20 {
		ask := askUDP(t, r.address(9))
		name := ask("?")[:1]
		equal(t, "second datagram of a flow", ask(pattern(9000)), name+pattern(9000))
		counts[name]++
		flows[name] = ask
	}
	between(t, "flows to a", counts["a"], 8, 12)
	r.apply(streamListener(table.UDP, b))
	equal(t, "flow whose endpoint has gone", flows["a"]("!"), "b!")
}

func TestUDPFlowsExpire(t *testing.T) {
	t.Parallel()
	r := newHarness(t, Config{Limits: Limits{UDPIdle: 2 * time.Second}}).apply(streamListener(table.UDP, udpOrigin(t, "a")))
	askUDP(t, r.address(9))("?")
	p, _ := r.ports[portKey{address: netip.AddrPortFrom(loopback, 9), udp: true}].(*udpPort)
	eventually(t, "the flow to expire", func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return len(p.flows) == 0
	})
}

func TestUDPOnEveryAddressAnswersFromTheOneAsked(t *testing.T) {
	t.Parallel()
	l := streamListener(table.UDP, udpOrigin(t, "a"))
	l.Addresses = []netip.Addr{netip.IPv4Unspecified()}
	_, port, _ := net.SplitHostPort(newHarness(t, Config{}).apply(l).address(9))
	equal(t, "answer", askUDP(t, "127.0.0.2:"+port)("?"), "a?")
}
