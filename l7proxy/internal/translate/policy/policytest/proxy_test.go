package policytest

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

// patience is generous because CI machines are often overloaded.
const patience = time.Minute

// fixture is in every proxy's file. Route a takes what route b does not, and the
// Gateway "marker", which no policy touches, shows which version of the file is served.
const fixture = `
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: gw}
spec:
  gatewayClassName: weft
  listeners: [{name: http, protocol: HTTP, port: $PORT}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: a, labels: {team: red}}
spec:
  parentRefs: [{name: gw}]
  rules:
  - {name: rest, backendRefs: [{name: web, port: 80}]}
  - {name: admin, matches: [{path: {value: /admin}}], backendRefs: [{name: web, port: 80}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: b, labels: {team: blue}}
spec:
  parentRefs: [{name: gw}]
  rules: [{matches: [{path: {value: /b}}], backendRefs: [{name: web, port: 80}]}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: marker, namespace: marker}
spec:
  gatewayClassName: weft
  listeners: [{name: http, protocol: HTTP, port: $MARKER}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: marker, namespace: marker}
spec:
  parentRefs: [{name: marker}]
  rules: [{filters: [{type: RequestRedirect, requestRedirect: {hostname: v$VERSION.test}}]}]
`

// proxy is a standalone proxy, and a client of it.
type proxy struct {
	t        *testing.T
	config   l7proxy.Config
	backends []*backend // of Service web
	client   *http.Client

	port, markerPort int
	spare            [2]int    // $SPARE0 and $SPARE1, for a test's own listeners
	started          time.Time // when the last version came into force
	version          int
}

// newProxy gives Service web the backends, or one that answers 200.
func newProxy(t *testing.T, backends ...*backend) *proxy {
	if len(backends) == 0 {
		backends = newBackends(t, 1)
	}
	return &proxy{
		t: t, backends: backends, client: newClient(t, "127.0.0.1", false),
		port: proxytest.FreePort(t), spare: [2]int{proxytest.FreePort(t), proxytest.FreePort(t)}, markerPort: proxytest.FreePort(t),
		config: l7proxy.Config{
			Files: []string{filepath.Join(t.TempDir(), "proxy.yaml")}, Address: netip.MustParseAddr("127.0.0.1"),
			Logger: slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
		},
	}
}

func newClient(t *testing.T, source string, http2 bool) *http.Client {
	transport := &http.Transport{
		DialContext:        (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}).DialContext,
		DisableCompression: true, Protocols: new(http.Protocols),
	}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{
		Transport: transport, Timeout: patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// from returns p with a client at another loopback address.
func (p *proxy) from(source string) *proxy {
	other := *p
	other.client = newClient(p.t, source, false)
	return &other
}

// on returns p with a client of another port.
func (p *proxy) on(port int) *proxy {
	other := *p
	other.port = port
	return &other
}

// serve starts the proxy, or edits its file, and waits until the documents are in force.
func (p *proxy) serve(documents ...string) *proxy {
	p.t.Helper()
	p.version++
	text := strings.NewReplacer(
		"$PORT", strconv.Itoa(p.port), "$SPARE0", strconv.Itoa(p.spare[0]), "$SPARE1", strconv.Itoa(p.spare[1]),
		"$MARKER", strconv.Itoa(p.markerPort), "$VERSION", strconv.Itoa(p.version),
	).Replace(strings.Join(append([]string{fixture, service("default", "web", "", p.backends...)}, documents...), "\n---\n"))
	noteFields(text)
	draft := filepath.Join(filepath.Dir(p.config.Files[0]), "draft")
	check(p.t, os.WriteFile(draft, []byte(text), 0o600))
	check(p.t, os.Rename(draft, p.config.Files[0]))
	if p.version == 1 {
		p.run()
	}
	eventually(p.t, "the file to be served", func() bool {
		resp, err := p.client.Get(p.on(p.markerPort).url("/"))
		return err == nil && resp.Body.Close() == nil && strings.Contains(resp.Header.Get("Location"), fmt.Sprintf("//v%d.test", p.version))
	})
	p.started = time.Now()
	return p
}

func (p *proxy) run() {
	p.t.Helper()
	p.config.ReadyFile = filepath.Join(p.t.TempDir(), "ready")
	ctx, stop := context.WithCancel(context.Background())
	var err error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		err = l7proxy.Run(ctx, p.config)
	}()
	p.t.Cleanup(func() {
		stop()
		<-ended
	})
	eventually(p.t, "the proxy to start", func() bool {
		select {
		case <-ended:
			p.t.Fatal(err)
		default:
		}
		_, err := os.Stat(p.config.ReadyFile)
		return err == nil
	})
}

func (p *proxy) address() string        { return fmt.Sprintf("127.0.0.1:%d", p.port) }
func (p *proxy) url(path string) string { return "http://" + p.address() + path }

// reply is a whole response.
type reply struct {
	*http.Response
	text string
}

func (r reply) backend() string { return r.Header.Get("X-Backend") }

// request builds one from a line such as "/a" or "POST /a", and headers such as "Name: value".
func (p *proxy) request(line, body string, headers ...string) *http.Request {
	method, path, ok := strings.Cut(line, " ")
	if !ok {
		method, path = http.MethodGet, line
	}
	req, err := http.NewRequestWithContext(p.t.Context(), method, p.url(path), strings.NewReader(body))
	check(p.t, err)
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			req.Host = value
		} else {
			req.Header.Add(name, value)
		}
	}
	return req
}

func (p *proxy) do(req *http.Request) reply {
	p.t.Helper()
	resp, err := p.client.Do(req)
	check(p.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	check(p.t, err)
	return reply{resp, string(body)}
}

func (p *proxy) get(line string, headers ...string) reply {
	p.t.Helper()
	return p.do(p.request(line, "", headers...))
}

// want sends one request for each status in statuses, such as "200 200 429", and returns the last reply.
func (p *proxy) want(statuses, line string, headers ...string) (last reply) {
	p.t.Helper()
	var got []string
	for range strings.Fields(statuses) {
		last = p.get(line, headers...)
		got = append(got, strconv.Itoa(last.StatusCode))
	}
	if strings.Join(got, " ") != statuses {
		p.t.Fatalf("%s %v: got %v, want %s; the last body is %q", line, headers, got, statuses, last.text)
	}
	return last
}

// later sends a request in the background, and delivers its status, or zero if it failed.
func (p *proxy) later(line string) <-chan int {
	req, status := p.request(line, ""), make(chan int, 1)
	go func() {
		defer close(status)
		if resp, err := p.client.Do(req); err == nil {
			resp.Body.Close()
			status <- resp.StatusCode
		}
	}()
	return status
}

// spread counts which backends answer n requests.
func (p *proxy) spread(n int, line string, headers ...string) map[string]int {
	p.t.Helper()
	counts := map[string]int{}
	for range n {
		counts[p.get(line, headers...).backend()]++
	}
	return counts
}

func (p *proxy) dial() net.Conn {
	p.t.Helper()
	conn, err := net.Dial("tcp", p.address())
	check(p.t, err)
	p.t.Cleanup(func() { conn.Close() })
	check(p.t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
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
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t *testing.T, what, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%s: %q lacks %q", what, got, part)
		}
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for", what)
		}
	}
}
