package engine

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

func TestFlippingARuleUnderLoadFailsNoRequest(t *testing.T) {
	t.Parallel()
	origins := []*origin{newOrigin(t, says("a")), newOrigin(t, says("b"))}
	r := serveRules(t, ruleTo(origins[0].backend()))
	var done atomic.Bool
	var load sync.WaitGroup
	for _, protocol := range []table.BackendProtocol{table.HTTP1, table.HTTP1, table.HTTP2, table.HTTP2} {
		c := r.clientFor(protocol, nil)
		load.Go(func() {
			for !done.Load() {
				equal(t, "status", <-c.start("/"), 200)
			}
		})
	}
	defer load.Wait()
	defer done.Store(true)
	for flip := range 100 {
		o := origins[(flip+1)%2]
		before := o.requests.Load()
		r.route(ruleTo(o.backend()))
		eventually(t, "traffic to move", func() bool { return o.requests.Load() > before })
	}
}

func TestStreamsAndPoolsOutliveTables(t *testing.T) {
	t.Parallel()
	next := make(chan bool)
	defer close(next)
	events := newOrigin(t, func(w http.ResponseWriter, _ *http.Request) {
		for ok := true; ok; ok = <-next {
			fmt.Fprintln(w, "tick")
			_ = http.NewResponseController(w).Flush()
		}
	})
	sse, pooled := under("/sse", ruleTo(events.backend())), newOrigin(t, says("ok"))
	withoutTimeout(sse)
	r := serveRules(t, sse, under("/ws", ruleTo(newOrigin(t, echoesWebSocket).backend())))
	c := r.client()
	socket, ticks := r.webSocket("/ws"), bufio.NewReader(c.open(c.request(http.MethodGet, "/sse", nil)).Body)
	for i := range 5 {
		r.route(ruleTo(pooled.backend()), under(fmt.Sprint("/", i), answer("")))
		equal(t, "request", c.get("/").text, "ok")
		echoes(t, socket, "hello")
		equal(t, "event", must(ticks.ReadString('\n'))(t), "tick\n")
		next <- true
	}
	equal(t, "connections to a backend that stayed", pooled.accepted.Load(), 1)
	r.route()
	eventually(t, "an unused pool to close", func() bool { return pooled.open.Load() == 0 })
}

func BenchmarkApplyOneChangeTo5000Routes(b *testing.B) {
	e, err := New(Config{})
	if err != nil {
		b.Fatal(err)
	}
	backend, l := backendOf(table.Endpoint{Address: netip.MustParseAddrPort("192.0.2.1:80")}), httpListener()
	route := func(i int) table.Route {
		return table.Route{Hostnames: []string{fmt.Sprint("host", i/10)}, Rules: []*table.Rule{under(fmt.Sprint("/", i), ruleTo(backend))}}
	}
	l.Addresses = nil
	for i := range 5000 {
		l.Routes = append(l.Routes, route(i))
	}
	e.Apply(&table.Table{Listeners: []table.Listener{l}})
	for b.Loop() {
		l.Routes[0] = route(5000)
		e.Apply(&table.Table{Listeners: []table.Listener{l}})
	}
}

func TestOneAddressInTwoVPCs(t *testing.T) {
	t.Parallel()
	origins := map[string]*origin{"red": newOrigin(t, says("red")), "blue": newOrigin(t, says("blue"))}
	r := newHarness(t, Config{Dial: func(ctx context.Context, vpc, network string, _ netip.AddrPort) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, origins[vpc].Listener.Addr().String())
	}})
	var rules []*table.Rule
	for vpc := range origins {
		endpoint := table.Endpoint{VPC: vpc, Address: netip.MustParseAddrPort("10.0.0.2:80")}
		rules = append(rules, under("/"+vpc, ruleTo(&table.Backend{Name: "web", Endpoints: []table.Endpoint{endpoint}})))
	}
	c := r.route(rules...).client()
	for _, vpc := range []string{"red", "blue", "red", "blue"} {
		equal(t, "tenant", c.get("/"+vpc).text, vpc)
	}
}

func TestIPv6(t *testing.T) {
	t.Parallel()
	socket := must(net.Listen("tcp", "[::1]:0"))(t)
	defer socket.Close()
	go func() { _ = http.Serve(socket, http.HandlerFunc(reflects)) }()
	l := httpListener(ruleTo(backendOf(endpointAt(socket.Addr()))))
	l.Addresses = []netip.Addr{netip.IPv6Loopback()}
	equal(t, "client", newHarness(t, Config{}).apply(l).client().get("/").Header.Get("Got-X-Forwarded-For"), "::1")
}

func TestApplyReportsListenersThatCannotBeServed(t *testing.T) {
	t.Parallel()
	squatter := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer squatter.Close()
	errTaken, free := errors.New("taken"), false
	e := must(New(Config{Listen: func(netip.AddrPort) (net.Listener, error) {
		if !free {
			return nil, errTaken
		}
		return squatter, nil
	}}))(t)
	clash := streamListener(table.TCP)
	clash.Port = 80
	wanted := &table.Table{Listeners: []table.Listener{httpListener(answer("ok")), clash}}
	equal(t, "bind error", errors.Is(e.Apply(wanted)["http"], errTaken), true)
	free = true
	equal(t, "second try", fmt.Sprint(e.Apply(wanted)), "map[stream:127.0.0.1:80: listener http uses this port for HTTP]")
	w := dial(t, squatter.Addr().String())
	equal(t, "answer", w.send(getHead+"\r\n").reply().text, "ok")

	e.Apply(&table.Table{})
	equal(t, "connection to a removed listener", w.rest(), "")
	w.Close()
	check(t, e.Shutdown(t.Context()))
	equal(t, "after Shutdown", errors.Is(e.Apply(wanted)["http"], ErrShutDown), true)
}

func TestShutdownDrains(t *testing.T) {
	t.Parallel()
	release := make(chan bool)
	slow := newOrigin(t, func(http.ResponseWriter, *http.Request) { <-release })
	r := serveRules(t, ruleTo(slow.backend()), under("/ws", ruleTo(newOrigin(t, echoesWebSocket).backend())))
	socket := r.webSocket("/ws")
	h1, h2 := r.wire().send(getHead+"\r\n"), r.clientFor(table.HTTP2, nil).start("/")
	idle := r.wire().send("GET /ws HTTP/1.1\r\nHost: a\r\n\r\n")
	idle.reply()
	eventually(t, "both requests", func() bool { return slow.requests.Load() == 2 })

	ended := make(chan error, 1)
	go func() { ended <- r.Shutdown(t.Context()) }()
	equal(t, "idle connection", idle.rest(), "")
	close(release)
	got := h1.reply()
	equal(t, "HTTP/1.1 request", fmt.Sprint(got.StatusCode, got.Close), "200 true")
	equal(t, "HTTP/2 request", <-h2, 200)
	echoes(t, socket, "during the drain")
	equal(t, "returned early", len(ended), 0)
	socket.Close()
	check(t, receive(t, "the drain's end", ended))
}

func TestConnectionStillInItsHandshakeIsServedInADrain(t *testing.T) {
	t.Parallel()
	ca := proxytest.NewCA(t)
	r := newHarness(t, Config{Limits: Limits{HeaderTimeout: patience, DrainGrace: patience}})
	r.apply(httpsListener("", ca.Issue("a.test"), answer("ok")))
	socket := dial(t, r.address(443))
	eventually(t, "the connection", func() bool { return r.clients.count() == 1 })
	ended := make(chan error, 1)
	go func() { ended <- r.Shutdown(t.Context()) }()
	eventually(t, "the drain", func() bool {
		r.Engine.mu.Lock()
		defer r.Engine.mu.Unlock()
		return r.shutDown
	})
	c := r.clientFor(table.HTTP2, &tls.Config{ServerName: "a.test", RootCAs: ca.Pool()})
	transport, _ := c.http.Transport.(*http.Transport)
	transport.DialContext = func(context.Context, string, string) (net.Conn, error) { return socket.TCPConn, nil }
	equal(t, "answer", c.get("/").text, "ok")
	check(t, receive(t, "the drain's end", ended))
}

func TestShutdownClosesWhatOutlastsIt(t *testing.T) {
	t.Parallel()
	r := serveRules(t, ruleTo(newOrigin(t, echoesWebSocket).backend()))
	socket := r.webSocket("/")
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- r.Shutdown(ctx) }()
	echoes(t, socket, "during the drain")
	cancel()
	equal(t, "error", errors.Is(receive(t, "the drain's end", ended), context.Canceled), true)
	awaitEnd(t, socket)
}

func TestAccessLog(t *testing.T) {
	t.Parallel()
	lines, sink := io.Pipe()
	defer lines.Close()
	o := newOrigin(t, says("four"))
	r := newHarness(t, Config{AccessLog: sink}).route(ruleTo(o.backend()))
	type entry struct {
		Client, Method, Path, Listener, Rule, Endpoint, UserAgent, Failure string
		Status, BytesSent, Attempts                                        int
	}
	decoder := json.NewDecoder(lines)
	next := func() (e entry) {
		check(t, decoder.Decode(&e))
		return e
	}
	r.client().get("/a?secret", `User-Agent: "x"\`)
	equal(t, "request", next(), entry{"127.0.0.1", "GET", "/a", "http", "rule", o.endpoint().Address.String(), `"x"\`, "", 200, 4, 1})
	r.wire().send("GET /\x1b HTTP/1.1\r\n\r\n")
	equal(t, "malformed request", next(), entry{Client: "127.0.0.1", Failure: "bad_request", Status: 400, BytesSent: 20})
}

func TestMetricsComeFromTheTableAndLeaveWithIt(t *testing.T) {
	t.Parallel()
	registry := prometheus.NewPedanticRegistry()
	series := func() string {
		var all []string
		for _, family := range must(registry.Gather())(t) {
			for _, m := range family.GetMetric() {
				name := strings.TrimPrefix(family.GetName(), "weft_proxy_")
				for _, label := range m.GetLabel() {
					name += " " + label.GetValue()
				}
				if m.GetGauge() == nil {
					all = append(all, fmt.Sprint(name, "=", m.GetCounter().GetValue()+float64(m.GetHistogram().GetSampleCount())))
				}
			}
		}
		return strings.Join(all, ", ")
	}
	backend, r := newOrigin(t, says("")).backend(), newHarness(t, Config{Metrics: registry})
	for i := range 3 {
		c := r.route(under("/a", ruleTo(backend))).client()
		c.get(fmt.Sprint("/a/", i), fmt.Sprint("Host: h", i))
		c.get(fmt.Sprint("/b/", i))
	}
	want := "failures_total http no_route=3, request_duration_seconds http=6, requests_total 2xx route=3, shed_total  busy=0"
	eventually(t, want, func() bool { return series() == want })
	r.apply()
	equal(t, "series without a table", series(), "")
}
