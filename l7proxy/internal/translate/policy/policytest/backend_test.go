package policytest

import (
	"cmp"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gorilla/websocket"
)

// backend speaks HTTP/1.1 and h2c, and does as each request's query says:
//
//	status=503,200  answer successive requests with that query so, repeating the last; "hold" waits for release
//	body=, type=    the response's body and Content-Type; header=Name:value adds a header
//	stream          send the body, and again for each release
//
// A WebSocket handshake gets an echo, and the path /health gets health.
type backend struct {
	address, zone string
	release       chan struct{}

	status      atomic.Int64 // if set, of every response but those for /health
	health      atomic.Int64
	held, conns atomic.Int64 // requests waiting for release; connections open
	accepted    atomic.Int64
	load        atomic.Pointer[string] // the load report of every response

	mu       sync.Mutex
	requests []seen
	probes   []seen
	turns    map[string]int
}

// seen is a request as it reached a backend.
type seen struct {
	*http.Request
	body string
}

func listen(t *testing.T, address string) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", address)
	check(t, err)
	t.Cleanup(func() { l.Close() })
	return l
}

func newBackends(t *testing.T, n int) (backends []*backend) {
	for range n {
		backends = append(backends, newBackend(t, listen(t, "127.0.0.1:0")))
	}
	return backends
}

func newBackend(t *testing.T, l net.Listener) *backend {
	b := &backend{address: l.Addr().String(), release: make(chan struct{}), turns: map[string]int{}}
	b.health.Store(http.StatusOK)
	server := &http.Server{Handler: b, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0), ConnState: b.count}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(l) }() // until Close
	t.Cleanup(func() { server.Close() })
	return b
}

// rawBackend hands each connection to serve.
func rawBackend(t *testing.T, serve func(net.Conn)) *backend {
	l := listen(t, "127.0.0.1:0")
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return &backend{address: l.Addr().String()}
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) } // until the client leaves

func (b *backend) count(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		b.accepted.Add(1)
		b.conns.Add(1)
	case http.StateClosed, http.StateHijacked:
		b.conns.Add(-1)
	}
}

func (b *backend) seen() []seen {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.requests)
}

func (b *backend) probed() []seen {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.probes)
}

func (b *backend) last() seen {
	requests := b.seen()
	return requests[len(requests)-1]
}

// record returns what the request's status parameter asks for this time.
func (b *backend) record(r *http.Request) string {
	body, _ := io.ReadAll(r.Body) // a short body shows in the test's comparison
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.URL.Path == "/health" {
		b.probes = append(b.probes, seen{r, string(body)})
		return strconv.FormatInt(b.health.Load(), 10)
	}
	b.requests = append(b.requests, seen{r, string(body)})
	if status := b.status.Load(); status != 0 {
		return strconv.FormatInt(status, 10)
	}
	script := strings.Split(r.URL.Query().Get("status"), ",")
	b.turns[r.URL.RawQuery]++
	return script[min(b.turns[r.URL.RawQuery], len(script))-1]
}

func (b *backend) hold(r *http.Request) (released bool) {
	b.held.Add(1)
	defer b.held.Add(-1)
	select {
	case <-b.release:
		return true
	case <-r.Context().Done():
		return false
	}
}

func (b *backend) awaitHeld(t *testing.T, n int64) {
	t.Helper()
	eventually(t, "requests to be held", func() bool { return b.held.Load() == n })
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if websocket.IsWebSocketUpgrade(r) {
		echoWebSocket(w, r)
		return
	}
	step, query := b.record(r), r.URL.Query()
	switch step {
	case "hold":
		b.hold(r)
	case "reset":
		panic(http.ErrAbortHandler)
	}
	status, _ := strconv.Atoi(step) // any other step is a 200
	if text, ok := strings.CutPrefix(r.URL.Path, "/status/"); ok {
		status, _ = strconv.Atoi(text)
	}
	w.Header().Set("X-Backend", b.address)
	w.Header().Set("Content-Type", cmp.Or(query.Get("type"), "text/plain"))
	if report := b.load.Load(); report != nil {
		w.Header().Set(loadField, *report)
	}
	for _, header := range query["header"] {
		name, value, _ := strings.Cut(header, ":")
		w.Header().Add(name, value)
	}
	w.WriteHeader(cmp.Or(status, http.StatusOK))
	for more := true; more; more = query.Has("stream") && http.NewResponseController(w).Flush() == nil && b.hold(r) {
		_, _ = io.WriteString(w, cmp.Or(query.Get("body"), "from "+b.address+", with enough words to be worth compressing\n"))
	}
	if name, value, ok := strings.Cut(query.Get("trailer"), ":"); ok && http.NewResponseController(w).Flush() == nil {
		w.Header().Set(http.TrailerPrefix+name, value)
	}
}

func echoWebSocket(w http.ResponseWriter, r *http.Request) {
	conn, err := new(websocket.Upgrader).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	for kind, data, err := conn.ReadMessage(); err == nil && conn.WriteMessage(kind, data) == nil; {
		kind, data, err = conn.ReadMessage()
	}
}
