package policytest

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"github.com/pires/go-proxyproto"
	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

// socketAt finds the proxy's end of a backend connection, which is in this process.
func socketAt(t *testing.T, local string) int {
	t.Helper()
	entries, err := os.ReadDir("/proc/self/fd")
	check(t, err)
	want := netip.MustParseAddrPort(local)
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		address, _ := unix.Getsockname(fd) // nil for what is no socket
		if v4, ok := address.(*unix.SockaddrInet4); ok && v4.Port == int(want.Port()) && v4.Addr == want.Addr().As4() {
			return fd
		}
	}
	t.Fatal("no socket is at", local)
	return 0
}

func TestSocketOptions(t *testing.T) {
	p := newProxy(t).serve(traffic(routeA, "tcpKeepalive: {idleTime: 20m, interval: 7s, probes: 3}, connection: {socketBufferLimit: 20Ki}"))
	p.want("200", "/")
	fd := socketAt(t, p.backends[0].last().RemoteAddr)
	for name, option := range map[string][3]int{
		"keepalive": {unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
		"idle":      {unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 1200},
		"interval":  {unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 7},
		"probes":    {unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 3},
		"buffer":    {unix.SOL_SOCKET, unix.SO_RCVBUF, 2 * 20 << 10}, // the kernel doubles it
	} {
		got, err := unix.GetsockoptInt(fd, option[0], option[1])
		check(t, err)
		equal(t, name, got, option[2])
	}
}

func TestPreconnect(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, "connection: {preconnect: {perEndpointPercent: 300}}"))
	p.want("200", "/")
	eventually(t, "spare connections", func() bool { return p.backends[0].conns.Load() >= 2 })

	web := newBackends(t, 2)
	newProxy(t, web...).serve(traffic(routeA, roundRobin+"connection: {preconnect: {predictivePercent: 200}}")).want("200", "/")
	eventually(t, "a connection to the next endpoint", func() bool { return web[0].conns.Load() > 0 && web[1].conns.Load() > 0 })
}

func TestHTTP2Windows(t *testing.T) {
	t.Parallel()
	const initialWindow = 65535
	windows := make(chan string, 10)
	b := rawBackend(t, func(conn net.Conn) {
		_, err := io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		var stream uint32
		for framer := http2.NewFramer(nil, conn); err == nil; {
			var frame http2.Frame
			frame, err = framer.ReadFrame()
			switch frame := frame.(type) {
			case *http2.SettingsFrame:
				stream, _ = frame.Value(http2.SettingInitialWindowSize)
			case *http2.WindowUpdateFrame:
				// Go adds the setting to the protocol's initial window, so compare in whole MiB.
				windows <- fmt.Sprint(stream>>10, "Ki ", (frame.Increment+initialWindow)>>20, "Mi")
				return
			}
		}
	})
	newProxy(t).serve(routeTo("/h2", "h2", h2c, b), traffic("HTTPRoute/c", "http2: {initialStreamWindowSize: 128Ki, initialConnectionWindowSize: 3Mi}")).get("/h2")
	equal(t, "windows", <-windows, "128Ki 3Mi")
}

func TestMaxConcurrentStreams(t *testing.T) {
	t.Parallel()
	b := newBackends(t, 1)[0]
	p := newProxy(t).serve(routeTo("/h2", "h2", h2c, b), traffic("HTTPRoute/c", "timeout: {http: {requestTimeout: 0s}}, http2: {maxConcurrentStreams: 2}"))
	for i, connections := range []int64{1, 1, 2} {
		p.later("/h2?status=hold")
		b.awaitHeld(t, int64(i+1))
		equal(t, "connections", b.conns.Load(), connections)
	}
}

func TestUseClientProtocol(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, "useClientProtocol: true"))
	spoken := func(path string) string {
		p.want("200", path)
		return p.backends[0].last().Proto
	}
	equal(t, "for an HTTP/1.1 client", spoken("/"), "HTTP/1.1")
	p.client = newClient(t, "127.0.0.1", true)
	equal(t, "for an HTTP/2 client", spoken("/"), "HTTP/2.0")
	equal(t, "without the policy", spoken("/b"), "HTTP/1.1")
}

func TestProxyProtocolPrecedesTLSAndNamesEachClient(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	for version, number := range map[string]byte{"V1": 1, "V2": 2} {
		preambles := &proxyproto.Listener{Listener: listen(t, "127.0.0.1:0"), ValidateHeader: func(h *proxyproto.Header) error {
			if h.Version != number {
				return proxyproto.ErrUnknownProxyProtocolVersion
			}
			return nil
		}}
		b := newBackend(t, tls.NewListener(preambles, &tls.Config{Certificates: []tls.Certificate{ca.Issue("shop.test")}}))
		p := newProxy(t, b).serve(
			traffic(routeA, "proxyProtocol: {version: "+version+"}, healthCheck: {panicThreshold: 0, active: {type: HTTP, timeout: 30s, http: {path: /health}}}"),
			fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: ca}, data: {ca.crt: %q}}", ca.PEM()),
			gatewayAPI("BackendTLSPolicy", "web", `targetRefs: [{group: "", kind: Service, name: web}],
				validation: {hostname: shop.test, caCertificateRefs: [{group: "", kind: ConfigMap, name: ca}]}`))
		eventually(t, "a probe, over TLS too", func() bool { return len(b.probed()) > 0 })
		clients := map[string]*proxy{"127.0.0.2": p.from("127.0.0.2"), "127.0.0.3": p.from("127.0.0.3")}
		for _, source := range []string{"127.0.0.2", "127.0.0.3", "127.0.0.2", "127.0.0.3"} {
			clients[source].want("200", "/")
			contains(t, "client", b.last().RemoteAddr, source+":")
			equal(t, "SNI", b.last().TLS.ServerName, "shop.test")
		}
	}
}

// tunnel sends head, and checks that bytes are echoed after the wanted status.
func (p *proxy) tunnel(head string, status int) {
	p.t.Helper()
	conn := p.dial()
	fmt.Fprint(conn, head+"\r\n\r\n")
	from := bufio.NewReader(conn)
	resp, err := http.ReadResponse(from, &http.Request{Method: http.MethodHead})
	check(p.t, err)
	equal(p.t, "status", resp.StatusCode, status)
	if status < http.StatusMultipleChoices {
		fmt.Fprint(conn, "ping\n")
		line, err := from.ReadString('\n')
		check(p.t, err)
		equal(p.t, "echo", line, "ping\n")
	}
}

// switching answers a request's head with the given one, and then echoes.
func switching(t *testing.T, head string) *backend {
	return rawBackend(t, func(conn net.Conn) {
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			fmt.Fprint(conn, head+"\r\n\r\n")
			echo(conn)
		}
	})
}

func TestUpgrades(t *testing.T) {
	t.Parallel()
	upgrade := func(path, protocol string) string {
		return "GET " + path + " HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: " + protocol
	}
	p := newProxy(t, switching(t, "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1")).serve(traffic(routeA, "httpUpgrade: [{type: spdy/3.1}]"))
	p.tunnel(upgrade("/", "SPDY/3.1"), http.StatusSwitchingProtocols)
	p.tunnel(upgrade("/", "websocket"), http.StatusForbidden)
	p.tunnel(upgrade("/b", "SPDY/3.1"), http.StatusForbidden)
}

const connect = "CONNECT shop.test:443 HTTP/1.1\r\nHost: shop.test:443"

func TestConnect(t *testing.T) {
	t.Parallel()
	newProxy(t, switching(t, "HTTP/1.1 200 OK")).serve(traffic(routeB, "httpUpgrade: [{type: CONNECT}]")).tunnel(connect, http.StatusOK)
	newProxy(t, rawBackend(t, echo)).serve(traffic(routeB, "httpUpgrade: [{type: CONNECT, connect: {terminate: true}}], requestBuffer: {limit: 1}")).tunnel(connect, http.StatusOK)
}

func TestEditsLeaveStreamsAndCountsAlone(t *testing.T) {
	t.Parallel()
	kept := traffic(routeA, "timeout: {http: {requestTimeout: 0s}}, "+limits("local", "{limit: {requests: 4, unit: Year}}"))
	p := newProxy(t).serve(kept)
	socket, _, err := websocket.DefaultDialer.Dial(strings.Replace(p.url("/"), "http", "ws", 1), nil)
	check(t, err)
	defer socket.Close()
	events, err := p.client.Get(p.url("/?stream&type=text/event-stream&body=e"))
	check(t, err)
	defer events.Body.Close()

	for _, others := range [][]string{{routeTo("/c", "other", ""), traffic(routeB, "retry: {}")}, {rateLimit("v1", routeB, "limits: {}")}, nil} {
		p.serve(append(others, kept)...)
		check(t, socket.WriteMessage(websocket.TextMessage, []byte("ping")))
		_, _, err = socket.ReadMessage()
		check(t, err)
		_, err = io.ReadFull(events.Body, make([]byte, 1))
		check(t, err)
		p.backends[0].release <- struct{}{}
	}
	p.want("200 200 429", "/")
}
