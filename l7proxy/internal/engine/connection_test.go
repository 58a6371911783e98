package engine

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"
	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

func tuned(backend *table.Backend, traffic table.Traffic) *table.Rule {
	rule := ruleTo(backend)
	rule.Traffic = &traffic
	withoutTimeout(rule)
	return rule
}

// heldOrigin answers a request for each value sent on release, and all once it is closed.
func heldOrigin(t *testing.T) (o *origin, release chan bool) {
	release = make(chan bool)
	return newOrigin(t, func(_ http.ResponseWriter, r *http.Request) {
		select {
		case <-release:
		case <-r.Context().Done():
		}
	}), release
}

func TestBreakerQueuesThenRefuses(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]table.Breaker{
		"rule":     {MaxConnections: 1, MaxPending: 1, MaxRequests: 9},
		"endpoint": {MaxConnections: 9, MaxPending: 1, MaxRequests: 9, MaxConnectionsPerEndpoint: 1},
	} {
		o, release := heldOrigin(t)
		r := serveRules(t, tuned(o.backend(), table.Traffic{Breaker: &limits}))
		c := r.client()
		first := c.start("/")
		eventually(t, "the first request", func() bool { return o.requests.Load() == 1 })
		r.route(tuned(o.backend(), table.Traffic{Breaker: &limits})) // the counts must survive this
		queued, other := c.start("/"), c.start("/")
		select {
		case status := <-other:
			equal(t, name+": over the queue", status, 503)
		case status := <-queued:
			equal(t, name+": over the queue", status, 503)
			queued = other
		}
		close(release)
		equal(t, name+": admitted", <-first+<-queued, 400)
		equal(t, name+": connections", o.accepted.Load(), 1)
	}
}

func TestBreakerCapsRequestsAndRetries(t *testing.T) {
	t.Parallel()
	o, release := heldOrigin(t)
	backend := o.backend()
	backend.Protocol = table.HTTP2
	c := serveRules(t, tuned(backend, table.Traffic{Breaker: &table.Breaker{MaxConnections: 1, MaxRequests: 2}})).client()
	one, two := c.start("/"), c.start("/")
	eventually(t, "two requests", func() bool { return o.requests.Load() == 2 })
	equal(t, "third", c.get("/").text, "upstream overflow")
	close(release)
	equal(t, "first two, and one after", <-one+<-two+c.get("/").StatusCode, 600)

	rule := tuned(newOrigin(t, failsFirst(1, answersStatus(503))).backend(), table.Traffic{Breaker: &table.Breaker{MaxConnections: 1, MaxRequests: 1}})
	withRetries(rule)
	equal(t, "with no retries allowed", serveRules(t, rule).client().get("/").text, "from the backend\n")
}

func TestConnectionsRetire(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		using := func(settings table.Connection) (*origin, *client) {
			o := newOrigin(t, says("ok"))
			return o, protocols.connect(o, func(rule *table.Rule) { rule.Traffic = &table.Traffic{Connection: settings} })
		}
		o, c := using(table.Connection{MaxRequests: 2})
		equal(t, "answers", c.tally(6)["ok"], 6)
		equal(t, "connections at two requests each", o.accepted.Load(), 3)

		o, c = using(table.Connection{MaxDuration: 50 * time.Millisecond})
		eventually(t, "a third connection", func() bool {
			equal(t, "answer", c.get("/").text, "ok")
			return o.accepted.Load() >= 3
		})

		o, c = using(table.Connection{IdleTimeout: 50 * time.Millisecond})
		c.get("/")
		eventually(t, "the idle connection to close", func() bool { return o.open.Load() == 0 })
	})
}

func TestConnectTimeoutIncludesTLS(t *testing.T) {
	t.Parallel()
	backend := backendOf(rawOrigin(t, answersAtEnd))
	backend.TLS = &table.ClientTLS{ServerName: "a.test"}
	got := serveRules(t, tuned(backend, table.Traffic{Connection: table.Connection{ConnectTimeout: 50 * time.Millisecond}})).client().get("/")
	equal(t, "answer", fmt.Sprint(got.StatusCode, " ", got.text), "503 upstream connect error")
}

func TestPreconnect(t *testing.T) {
	t.Parallel()
	o := newOrigin(t, says(""))
	serveRules(t, tuned(o.backend(), table.Traffic{Connection: table.Connection{PreconnectPercent: 300}})).client().get("/")
	eventually(t, "two spare connections", func() bool { return o.open.Load() == 3 })

	first, next := newOrigin(t, says("")), newOrigin(t, says("next"))
	c := serveRules(t, tuned(backendOf(first.endpoint(), next.endpoint()),
		table.Traffic{Balancer: roundRobin, Connection: table.Connection{PredictivePercent: 150}})).client()
	c.get("/")
	eventually(t, "a connection to the next endpoint", func() bool { return next.open.Load() == 1 })
	equal(t, "requests on it", next.requests.Load(), 0)
	equal(t, "next answer", c.get("/").text, "next")
}

func TestProxyProtocolNamesEachClientBeforeTLS(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.RemoteAddr, " ", r.TLS.ServerName) },
		withTLS(ca.Issue("a.test")), func(s *httptest.Server) { s.Listener = &proxyproto.Listener{Listener: s.Listener} })
	for version, protocol := range map[int]table.BackendProtocol{1: table.HTTP1, 2: table.Auto} {
		backend := o.backend()
		backend.Protocol, backend.TLS = protocol, &table.ClientTLS{ServerName: "a.test", RootCAs: ca.Pool()}
		r := serveRules(t, tuned(backend, table.Traffic{Connection: table.Connection{ProxyProtocol: version}}))
		one, two := r.wire(), r.wire()
		for _, w := range []*wire{one, two, one, two} {
			equal(t, "seen", w.send(getHead+"\r\n").reply().text, w.LocalAddr().String()+" a.test")
		}
	}
}

func TestUseClientProtocol(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		got := protocols.connect(newOrigin(t, reflects), func(rule *table.Rule) { rule.Traffic = &table.Traffic{UseClientProtocol: true} }).get("/")
		equal(t, "protocol", got.Header.Get("Got-Protocol"), got.Proto)
	})
}

func TestSocketOptions(t *testing.T) {
	t.Parallel()
	dialled := make(chan *netio.Socket, 1)
	r := newHarness(t, Config{Dial: func(_ context.Context, _, network string, address netip.AddrPort) (net.Conn, error) {
		conn, err := net.DialTCP(network, nil, net.TCPAddrFromAddrPort(address))
		if err != nil {
			return nil, err
		}
		socket, err := netio.Wrap(conn)
		dialled <- socket
		return socket, err
	}})
	r.route(tuned(newOrigin(t, says("")).backend(), table.Traffic{Connection: table.Connection{
		KeepAlive:    net.KeepAliveConfig{Enable: true, Idle: 77 * time.Second, Interval: 11 * time.Second, Count: 3},
		SocketBuffer: 20_000,
	}})).client().get("/")
	check(t, must((<-dialled).SyscallConn())(t).Control(func(fd uintptr) {
		option := func(level, name int) int { return must(unix.GetsockoptInt(int(fd), level, name))(t) }
		equal(t, "keepalive", [4]int{
			option(unix.SOL_SOCKET, unix.SO_KEEPALIVE), option(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE),
			option(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL), option(unix.IPPROTO_TCP, unix.TCP_KEEPCNT),
		}, [4]int{1, 77, 11, 3})
		equal(t, "buffer, which the kernel doubles", option(unix.SOL_SOCKET, unix.SO_RCVBUF), 40_000)
	}))
}

func TestHTTP2StreamsPerConnection(t *testing.T) {
	t.Parallel()
	o, release := heldOrigin(t)
	defer close(release)
	backend := o.backend()
	backend.Protocol = table.HTTP2
	c := serveRules(t, tuned(backend, table.Traffic{Connection: table.Connection{HTTP2: table.HTTP2Settings{MaxStreams: 2}}})).client()
	for range 6 {
		c.start("/")
	}
	eventually(t, "six requests", func() bool { return o.requests.Load() == 6 })
	equal(t, "connections", o.accepted.Load(), 3)
}

func TestHTTP2WindowsAndRefusedStreams(t *testing.T) {
	t.Parallel()
	seen := make(chan string, 8)
	backend := backendOf(rawOrigin(t, func(conn *net.TCPConn) {
		_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		framer := http2.NewFramer(conn, conn)
		_ = framer.WriteSettings()
		for {
			frame, err := framer.ReadFrame()
			if err != nil {
				return
			}
			switch frame := frame.(type) {
			case *http2.SettingsFrame:
				if window, ok := frame.Value(http2.SettingInitialWindowSize); ok {
					seen <- fmt.Sprint("stream window ", window)
				}
			case *http2.WindowUpdateFrame:
				seen <- fmt.Sprint("connection window ", 65535+frame.Increment)
			case *http2.HeadersFrame:
				seen <- "request"
				_ = framer.WriteRSTStream(frame.StreamID, http2.ErrCodeRefusedStream)
			}
		}
	}))
	backend.Protocol = table.HTTP2
	rule := tuned(backend, table.Traffic{Connection: table.Connection{HTTP2: table.HTTP2Settings{StreamWindow: 100_000, ConnectionWindow: 300_000}}})
	rule.Retry = &table.Retry{Retries: 1, On: table.OnRefusedStream}
	equal(t, "status", serveRules(t, rule).client().get("/").StatusCode, 503)
	for _, want := range []string{"stream window 100000", "connection window 300000", "request", "request"} {
		equal(t, "frame", receive(t, want, seen), want)
	}
}
