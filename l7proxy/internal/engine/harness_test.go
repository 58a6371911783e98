package engine

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// patience bounds every wait. No test expects to use it up.
const patience = 60 * time.Second

var (
	loopback = netip.MustParseAddr("127.0.0.1")
	quiet    = slog.New(slog.DiscardHandler)
)

// harness is an Engine whose listeners' ports are mapped to free ones.
type harness struct {
	*Engine
	t *testing.T

	mu    sync.Mutex
	bound map[uint16]string
}

func newHarness(t *testing.T, config Config) *harness {
	r := &harness{t: t, bound: map[uint16]string{}}
	note := func(address netip.AddrPort, actual net.Addr) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.bound[address.Port()] = actual.String()
	}
	config.Listen = func(address netip.AddrPort) (net.Listener, error) {
		l, err := net.Listen("tcp", netip.AddrPortFrom(address.Addr(), 0).String())
		if err == nil {
			note(address, l.Addr())
		}
		return l, err
	}
	config.ListenPacket = func(address netip.AddrPort) (*net.UDPConn, error) {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(address.Addr(), 0)))
		if err == nil {
			note(address, conn.LocalAddr())
		}
		return conn, err
	}
	r.Engine = must(New(config))(t)
	t.Cleanup(func() {
		now, cancel := context.WithCancel(context.Background())
		cancel()
		_ = r.Shutdown(now) // reports only that it did not wait
		eventually(t, "all connections to close", func() bool { return r.clients.count() == 0 && r.upstream.Connections() == 0 })
		equal(t, "values left in the store", r.store.Len(), 0)
		eventually(t, "all memory to be given back", func() bool { return r.config.Budget.Used() == 0 && r.config.Budget.InKernel() == 0 })
	})
	return r
}

// serveRules starts a proxy with one HTTP listener.
func serveRules(t *testing.T, rules ...*table.Rule) *harness {
	return newHarness(t, Config{}).route(rules...)
}

func (r *harness) route(rules ...*table.Rule) *harness { return r.apply(httpListener(rules...)) }

func (r *harness) apply(listeners ...table.Listener) *harness {
	r.t.Helper()
	if failed := r.Apply(&table.Table{Listeners: listeners}); len(failed) > 0 {
		r.t.Fatalf("Apply: %v", failed)
	}
	return r
}

// shed reports whether anything of a namespace's has been shed.
func (r *harness) shed(namespace string) bool {
	return slices.ContainsFunc(r.config.Budget.Tenants(), func(tenant *budget.Tenant) bool {
		return tenant.Namespace == namespace && tenant.ShedIdle.Load()+tenant.ShedBusy.Load() > 0
	})
}

func (r *harness) address(port uint16) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.bound[port]
}

func httpListener(rules ...*table.Rule) table.Listener {
	return table.Listener{Name: "http", Addresses: []netip.Addr{loopback}, Port: 80, Protocol: table.HTTP, Routes: []table.Route{{Rules: rules}}}
}

func httpsListener(hostname string, certificate tls.Certificate, rules ...*table.Rule) table.Listener {
	l := httpListener(rules...)
	l.Name, l.Port, l.Protocol, l.Hostname = "https/"+hostname, 443, table.HTTPS, hostname
	l.TLS = &table.ServerTLS{Certificates: []tls.Certificate{certificate}}
	return l
}

// ruleTo sends everything to the backends, in equal shares.
func ruleTo(backends ...*table.Backend) *table.Rule {
	rule := &table.Rule{Name: "rule", Route: "route"}
	for _, b := range backends {
		rule.Backends = append(rule.Backends, table.BackendRef{Weight: 1, Backend: b})
	}
	return rule
}

func under(prefix string, rule *table.Rule) *table.Rule {
	rule.Name, rule.Matches = prefix, []table.Match{{Path: prefix}}
	return rule
}

func answer(text string) *table.Rule {
	return &table.Rule{Name: text, Respond: &table.DirectResponse{Status: http.StatusOK, Body: text}}
}

// origin is a backend server that speaks HTTP/1.1 and HTTP/2.
type origin struct {
	*httptest.Server
	requests, accepted, open atomic.Int64
}

func newOrigin(t *testing.T, handler http.HandlerFunc, prepare ...func(*httptest.Server)) *origin {
	o := &origin{}
	o.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.requests.Add(1)
		handler(w, r)
	}))
	o.Config.ErrorLog = log.New(io.Discard, "", 0)
	o.Config.Protocols = new(http.Protocols)
	o.Config.Protocols.SetHTTP1(true)
	o.Config.Protocols.SetHTTP2(true)
	o.Config.Protocols.SetUnencryptedHTTP2(true)
	o.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			o.open.Add(1)
			o.accepted.Add(1)
		case http.StateClosed:
			o.open.Add(-1)
		}
	}
	for _, f := range prepare {
		f(o.Server)
	}
	if o.TLS != nil {
		o.StartTLS()
	} else {
		o.Start()
	}
	t.Cleanup(func() { o.Config.Close() })
	return o
}

func withTLS(certificate tls.Certificate) func(*httptest.Server) {
	return func(s *httptest.Server) {
		s.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}}
	}
}

func (o *origin) endpoint() table.Endpoint { return endpointAt(o.Listener.Addr()) }

func (o *origin) backend() *table.Backend { return backendOf(o.endpoint()) }

func endpointAt(addr net.Addr) table.Endpoint { return table.Endpoint{Address: netio.AddrPort(addr)} }

func backendOf(endpoints ...table.Endpoint) *table.Backend {
	return &table.Backend{Name: fmt.Sprint(endpoints[:min(len(endpoints), 1)]), Endpoints: endpoints}
}

func says(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

func hangs(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// reflects answers with the request's target, its fields as Got-* fields, and its body.
func reflects(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	for name, values := range r.Header {
		w.Header()["Got-"+name] = values
	}
	w.Header().Set("Got-Host", r.Host)
	w.Header().Set("Got-Target", r.RequestURI)
	w.Header().Set("Got-Protocol", r.Proto)
	_, _ = w.Write(body) // the client notices
}

// rawOrigin serves each connection with a function.
func rawOrigin(t *testing.T, serve func(conn *net.TCPConn)) table.Endpoint {
	l := must(net.ListenTCP("tcp", &net.TCPAddr{IP: loopback.AsSlice()}))(t)
	t.Cleanup(func() { l.Close() })
	go func() {
		for {
			conn, err := l.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return endpointAt(l.Addr())
}

// cannedOrigin answers one request per connection with text.
func cannedOrigin(t *testing.T, text string) table.Endpoint {
	return rawOrigin(t, func(conn *net.TCPConn) {
		if _, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			fmt.Fprint(conn, text)
		}
	})
}

// refusingEndpoint is a port that is in use, so nobody else gets it, and on which nothing listens.
func refusingEndpoint(t *testing.T) table.Endpoint {
	sink := rawOrigin(t, func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) })
	return endpointAt(dial(t, sink.Address.String()).LocalAddr())
}

// client makes requests through a harness.
type client struct {
	t    *testing.T
	http *http.Client
	base string
}

type reply struct {
	*http.Response
	text string
}

func (r *harness) client() *client { return r.clientFor(table.HTTP1, nil) }

// clientFor uses port 443 if it has a TLS configuration.
func (r *harness) clientFor(protocol table.BackendProtocol, security *tls.Config) *client {
	transport := &http.Transport{
		Protocols: new(http.Protocols), TLSClientConfig: security, DisableCompression: true,
		MaxIdleConnsPerHost: 64, ExpectContinueTimeout: patience,
	}
	transport.Protocols.SetHTTP1(protocol == table.HTTP1)
	transport.Protocols.SetHTTP2(protocol == table.HTTP2)
	transport.Protocols.SetUnencryptedHTTP2(protocol == table.HTTP2)
	r.t.Cleanup(transport.CloseIdleConnections)
	c := &client{t: r.t, base: "http://" + r.address(80), http: &http.Client{
		Transport:     transport,
		Timeout:       patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if security != nil {
		c.base = "https://" + r.address(443)
	}
	return c
}

// request takes fields as "Name: value".
func (c *client) request(method, target string, body io.Reader, fields ...string) *http.Request {
	req := must(http.NewRequestWithContext(c.t.Context(), method, c.base+target, body))(c.t)
	for _, field := range fields {
		if name, value, _ := strings.Cut(field, ": "); name == "Host" {
			req.Host = value
		} else {
			req.Header.Add(name, value)
		}
	}
	return req
}

func (c *client) try(req *http.Request) (reply, error) {
	resp, err := c.http.Do(req)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{resp, string(body)}, err
}

func (c *client) do(req *http.Request) reply {
	c.t.Helper()
	return must(c.try(req))(c.t)
}

func (c *client) get(target string, fields ...string) reply {
	c.t.Helper()
	return c.do(c.request(http.MethodGet, target, nil, fields...))
}

// open returns once the head of the response has come.
func (c *client) open(req *http.Request) *http.Response {
	c.t.Helper()
	resp := must(c.http.Do(req))(c.t)
	c.t.Cleanup(func() { resp.Body.Close() })
	return resp
}

// start makes a request in the background. The status is 0 if it fails.
func (c *client) start(target string) <-chan int {
	status, req := make(chan int, 1), c.request(http.MethodGet, target, nil)
	go func() {
		if got, err := c.try(req); err == nil {
			status <- got.StatusCode
		}
		close(status)
	}()
	return status
}

// tally counts the bodies of n responses.
func (c *client) tally(n int, fields ...string) map[string]int {
	counts := map[string]int{}
	for range n {
		counts[c.get("/", fields...).text]++
	}
	return counts
}

// wire is a client connection that sends exactly what it is told to.
type wire struct {
	*net.TCPConn
	t  *testing.T
	in *bufio.Reader
}

func dial(t *testing.T, address string) *wire {
	t.Helper()
	conn := must(net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.MustParseAddrPort(address))))(t)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return &wire{conn, t, bufio.NewReader(conn)}
}

func (r *harness) wire() *wire { return dial(r.t, r.address(80)) }

func (w *wire) send(text string) *wire {
	w.t.Helper()
	must(io.WriteString(w, text))(w.t)
	return w
}

func (w *wire) head() *http.Response {
	w.t.Helper()
	return must(http.ReadResponse(w.in, nil))(w.t)
}

func (w *wire) reply() reply {
	w.t.Helper()
	resp := w.head()
	return reply{resp, string(must(io.ReadAll(resp.Body))(w.t))}
}

// rest reads up to an orderly close.
func (w *wire) rest() string {
	w.t.Helper()
	return string(must(io.ReadAll(w.in))(w.t))
}

// eachProtocolPair runs test for every pairing of client and backend protocol.
func eachProtocolPair(t *testing.T, test func(t *testing.T, protocols protocols)) {
	t.Parallel()
	names := map[table.BackendProtocol]string{table.HTTP1: "h1", table.HTTP2: "h2"}
	for front, frontName := range names {
		for back, backName := range names {
			t.Run(frontName+"-"+backName, func(t *testing.T) {
				t.Parallel()
				test(t, protocols{t, front, back})
			})
		}
	}
}

// protocols are those that the client and the backend speak to the proxy.
type protocols struct {
	t           *testing.T
	front, back table.BackendProtocol
}

func (l protocols) connect(o *origin, adjust ...func(*table.Rule)) *client {
	backend := o.backend()
	backend.Protocol = l.back
	rule := ruleTo(backend)
	for _, f := range adjust {
		f(rule)
	}
	return serveRules(l.t, rule).clientFor(l.front, nil)
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func between(t *testing.T, what string, got, low, high int) {
	t.Helper()
	if got < low || got > high {
		t.Errorf("%s: got %d, want %d to %d", what, got, low, high)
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

func receive[T any](t *testing.T, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}
