package engine

import (
	"bufio"
	"crypto/sha1"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

func acceptFor(key string) string {
	sum := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return base64.StdEncoding.EncodeToString(sum[:])
}

const switchHead = "HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"

// socketOrigin is an HTTP/1.1 backend that accepts WebSocket handshakes, and answers other requests with "plain".
type socketOrigin struct {
	*table.Backend
	handshakes chan *http.Request
}

// newSocketOrigin sends greeting together with its 101.
func newSocketOrigin(t *testing.T, greeting string, serve func(in io.Reader, conn *net.TCPConn)) socketOrigin {
	handshakes := make(chan *http.Request, 100)
	return socketOrigin{backendOf(rawOrigin(t, func(conn *net.TCPConn) {
		in := bufio.NewReader(conn)
		req, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		if req.Header.Get("Upgrade") == "" {
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\nplain")
			return
		}
		handshakes <- req
		fmt.Fprintf(conn, "%sSec-WebSocket-Accept: %s\r\nSec-WebSocket-Protocol: chat\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n%s",
			switchHead, acceptFor(req.Header.Get("Sec-WebSocket-Key")), greeting)
		serve(in, conn)
	})), handshakes}
}

func (r *harness) peer() *peer { return newPeer(r.t, r.wire().TCPConn, newDice(1, nil), 1) }

func socketHead(path string, fields ...string) fieldList {
	return listOf(requestHead("CONNECT", path, append([]string{":protocol: websocket", "sec-websocket-version: 13"}, fields...)...)...)
}

// verdictOn waits for a response's head, and returns its status or the code of a reset in its place.
func (p *peer) verdictOn(s *peerStream) string {
	got := p.awaitStream(s, func() bool { return s.head != nil })
	if got.head == nil {
		return got.reset
	}
	return got.head.get(":status")
}

func openSocket(t *testing.T, p *peer, path string, fields ...string) *peerStream {
	t.Helper()
	s := p.open(socketHead(path, fields...), false)
	if got := p.verdictOn(s); got != "200" {
		t.Fatalf("opening %s: got %q, want 200", path, got)
	}
	return s
}

// hear takes the next n bytes of a stream, or fewer if it ends.
func (p *peer) hear(s *peerStream, n int) (heard []byte) {
	p.awaitStream(s, func() bool { return len(s.body) >= n || s.ended })
	p.locked(func() {
		n = min(n, len(s.body))
		heard, s.body = s.body[:n:n], s.body[n:]
	})
	return heard
}

func socketEchoes(t *testing.T, p *peer, s *peerStream, n int) {
	t.Helper()
	p.sendData(s, cargo(n), false)
	sameBytes(t, "echo", p.hear(s, n), cargo(n))
}

func TestExtendedConnectBecomesAnUpgrade(t *testing.T) {
	t.Parallel()
	o := newSocketOrigin(t, "hello", echoesBytes)
	site := newSite(t, Limits{}).route(ruleTo(o.Backend))
	const clientsKey = "MDEyMzQ1Njc4OWFiY2RlZg=="
	keys := []string{clientsKey}
	for _, h := range hops[2:] {
		p := newPeer(t, site.over(h, site.socket(h)), newDice(1, nil), 1)
		p.locked(func() { equal(t, "ENABLE_CONNECT_PROTOCOL", p.theirs[http2.SettingEnableConnectProtocol], 1) })
		for _, extra := range []string{"a: b", "sec-websocket-key: " + clientsKey} {
			s := openSocket(t, p, "/a/../chat?room=1", "sec-websocket-protocol: chat, other", "sec-websocket-extensions: permessage-deflate", extra)
			req := receive(t, "the handshake", o.handshakes)
			equal(t, "request", fmt.Sprint(req.Method, " ", req.Host, req.RequestURI, " ", req.Proto), "GET a/chat?room=1 HTTP/1.1")
			equal(t, "it has a body", req.Body != http.NoBody, false)
			for name, want := range map[string]string{
				"Upgrade": "websocket", "Connection": "upgrade", "Sec-Websocket-Version": "13", "X-Forwarded-For": "127.0.0.1",
				"Sec-Websocket-Protocol": "chat, other", "Sec-Websocket-Extensions": "permessage-deflate",
			} {
				equal(t, name, strings.ToLower(strings.Join(req.Header[name], "|")), want)
			}
			key := strings.Join(req.Header["Sec-Websocket-Key"], "|")
			equal(t, "bytes in the key", len(must(base64.StdEncoding.DecodeString(key))(t)), 16)
			equal(t, "the key has been seen before", slices.Contains(keys, key), false)
			keys = append(keys, key)

			equal(t, "the response's fields", fmt.Sprint(s.head.header()),
				"map[:status:[200] Sec-Websocket-Extensions:[permessage-deflate] Sec-Websocket-Protocol:[chat]]")
			equal(t, "what came with the 101", string(p.hear(s, 5)), "hello")
			socketEchoes(t, p, s, 1<<20)
		}
	}
}

func TestExtendedConnectReachesAWebSocketLibrary(t *testing.T) {
	t.Parallel()
	for _, back := range hops {
		site := newSite(t, Limits{})
		rule := site.ruleTo(back, site.origin(back, echoesWebSocket).endpoint())
		rule.Traffic = &table.Traffic{UseClientProtocol: back.protocol == table.HTTP1}
		p := site.route(rule).peer()
		equal(t, "an ordinary request", p.verdictOn(p.open(listOf(requestHead("GET", "/")...), true)), "200")
		s := openSocket(t, p, "/")
		p.sendData(s, []byte("\x81\x82\x00\x00\x00\x00hi"), false) // a text message, with a mask of zeros
		equal(t, fmt.Sprint("echo from ", back), string(p.hear(s, 4)), "\x81\x02hi")
	}
}

func TestExtendedConnectIsRoutedAsAnUpgradeIs(t *testing.T) {
	t.Parallel()
	o := newSocketOrigin(t, "", echoesBytes)
	with := func(prefix string, traffic table.Traffic) *table.Rule {
		return under(prefix, tuned(o.Backend, traffic))
	}
	byMethod := func(prefix, method string) *table.Rule {
		rule := under(prefix, ruleTo(o.Backend))
		rule.Matches[0].Method = method
		return rule
	}
	guarded, moved := under("/guarded", ruleTo(o.Backend)), under("/moved", &table.Rule{Filters: table.Filters{Redirect: &table.Redirect{}}})
	guarded.Stages = []table.Stage{stageFunc(func(req *message.Request, next message.Handler) *message.Response {
		if req.Method == http.MethodGet && string(req.Upgrade) == "websocket" && req.Body == nil {
			return message.Reply(http.StatusUnauthorized, "", "")
		}
		return next.Serve(req)
	})}
	r := serveRules(t, byMethod("/get", "GET"), byMethod("/connect", "CONNECT"), guarded, moved,
		with("/listed", table.Traffic{Upgrades: []string{"WebSocket"}}),
		with("/unlisted", table.Traffic{Upgrades: []string{"spdy/3.1"}}),
		with("/full", table.Traffic{Breaker: &table.Breaker{}}))
	p := r.peer()
	for path, want := range map[string]int{
		"/get": 101, "/listed": 101, "/connect": 404, "/none": 404, "/unlisted": 403, "/guarded": 401, "/moved": 302, "/full": 503,
		"/get/../guarded": 401, "/get/%2e%2e/unlisted": 403, "/get/%zz": 400, "/get/%00": 400,
	} {
		upgrade := strings.Replace(upgradeHead, "/", path, 1)
		equal(t, path+" over HTTP/1.1", r.wire().send(upgrade).head().StatusCode, want)
		equal(t, path, p.verdictOn(p.open(socketHead(path), false)), strings.Replace(fmt.Sprint(want), "101", "200", 1))
	}
	for _, protocol := range []string{"connect-udp", "h2c", "CONNECT"} {
		got := p.verdictOn(p.open(listOf(requestHead("CONNECT", "/get", ":protocol: "+protocol)...), false))
		equal(t, protocol+" is taken, with "+got, got == "200", false)
	}
}

func TestExtendedConnectIsFiltered(t *testing.T) {
	t.Parallel()
	o := newSocketOrigin(t, "", echoesBytes)
	rule := under("/old", ruleTo(o.Backend))
	rule.Filters = table.Filters{
		RequestHeaders: setsAndRemoves, Rewrite: &table.Rewrite{Hostname: "b", Path: &table.PathEdit{Prefix: true, Value: "/new"}},
	}
	openSocket(t, serveRules(t, rule).peer(), "/old/chat", "x-removed: a", "x-set: client", "x-real-ip: 192.0.2.1")
	req := receive(t, "the handshake", o.handshakes)
	equal(t, "target", req.Host+req.RequestURI, "b/new/chat")
	equal(t, "fields", fmt.Sprint(req.Header["X-Set"], req.Header["X-Removed"], req.Header["X-Real-Ip"]), "[proxy] [] []")
}

func TestExtendedConnectIsNoRawTunnel(t *testing.T) {
	t.Parallel()
	o := newOrigin(t, reflects)
	for _, terminate := range []bool{false, true} {
		p := serveRules(t, tuned(o.backend(), table.Traffic{Upgrades: []string{"CONNECT", "websocket"}, TerminateConnect: terminate})).peer()
		equal(t, "status", p.verdictOn(p.open(socketHead("/"), false)), "404")
	}
	equal(t, "backend connections", o.accepted.Load(), 0)
}

func TestOnlyATrueSwitchOpensAWebSocket(t *testing.T) {
	t.Parallel()
	for response, want := range map[string]string{
		switchHead + "\r\n": "502",
		switchHead + "Sec-WebSocket-Accept: " + acceptFor("") + "\r\n\r\n":            "502",
		"HTTP/1.1 101 Go\r\nConnection: Upgrade\r\nUpgrade: other\r\n\r\n":            "502",
		"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\npage":                            "502",
		"HTTP/1.1 204 None\r\n\r\n":                                                   "502",
		"HTTP/1.1 401 Who\r\nContent-Length: 4\r\n\r\npage":                           "401 page",
		"HTTP/1.1 302 There\r\nLocation: /\r\nContent-Length: 4\r\n\r\npage":          "302 page",
		"HTTP/1.1 500 Oh\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npage\r\n0\r\n\r\n": "500 page",
	} {
		p := serveRules(t, ruleTo(backendOf(cannedOrigin(t, response)))).peer()
		got := p.awaitEnd(p.open(socketHead("/"), false))
		outcome := got.head.get(":status")
		if outcome != "502" {
			outcome += " " + string(got.body)
		}
		equal(t, fmt.Sprintf("%q", response), outcome, want)
	}
	p := serveRules(t, answer("ok")).peer()
	equal(t, "a rule's own 200", p.verdictOn(p.open(socketHead("/"), false)), "502")
}

func TestEarlyWebSocketDataIsNoRequest(t *testing.T) {
	t.Parallel()
	const inner = "GET /inner HTTP/1.1\r\nHost: a\r\n\r\n"
	refusing := newOrigin(t, answersStatus(http.StatusForbidden))
	p := serveRules(t, ruleTo(refusing.backend()), under("/ws", ruleTo(newSocketOrigin(t, "", echoesBytes).Backend))).peer()
	early := func(path string) (s *peerStream) {
		p.locked(func() { // so that all is in one write
			s = p.newStream()
			p.queueFields(s, socketHead(path), false)
			p.queue(http2.FrameData, http2.FlagDataEndStream, s.id, []byte(inner))
		})
		return s
	}
	equal(t, "refused", p.verdictOn(early("/")), "403")
	equal(t, "the next request", p.verdictOn(p.open(listOf(requestHead("GET", "/")...), true)), "403")
	equal(t, "requests that the backend saw", refusing.requests.Load(), 2)
	equal(t, "accepted", string(p.awaitEnd(early("/ws")).body), inner)
}

func TestAWebSocketsDirectionsEndSeparately(t *testing.T) {
	t.Parallel()
	heard := make(chan string, 1)
	listens := newSocketOrigin(t, "", func(in io.Reader, conn *net.TCPConn) {
		text, _ := io.ReadAll(in) // a short one differs
		fmt.Fprintf(conn, "got %s", text)
	})
	finishes := newSocketOrigin(t, "bye", func(in io.Reader, conn *net.TCPConn) {
		_ = conn.CloseWrite() // the client notices
		text, _ := io.ReadAll(in)
		heard <- string(text)
	})
	p := serveRules(t, under("/listens", ruleTo(listens.Backend)), under("/finishes", ruleTo(finishes.Backend))).peer()

	s := openSocket(t, p, "/listens")
	p.finish(s, []byte("all"), nil)
	got := p.awaitEnd(s)
	equal(t, "after the client has finished", fmt.Sprint(string(got.body), " ", got.ended), "got all true")

	s = openSocket(t, p, "/finishes")
	equal(t, "the backend's last words", string(p.awaitEnd(s).body), "bye")
	p.finish(s, []byte("more"), nil)
	equal(t, "after the backend has finished", receive(t, "the client's data", heard), "more")
}

func TestAWebSocketEndsWithEitherEnd(t *testing.T) {
	t.Parallel()
	ended := make(chan bool, 1)
	pours := newSocketOrigin(t, "", func(_ io.Reader, conn *net.TCPConn) {
		for err := error(nil); err == nil; time.Sleep(time.Millisecond) { // a half-close would not stop it
			_, err = conn.Write([]byte("a"))
		}
		ended <- true
	})
	resets := newSocketOrigin(t, "", func(in io.Reader, conn *net.TCPConn) {
		_, _ = in.Read(make([]byte, 1)) // any outcome will do
		_ = conn.SetLinger(0)
	})
	p := serveRules(t, ruleTo(pours.Backend), under("/resets", ruleTo(resets.Backend))).peer()

	s := openSocket(t, p, "/resets")
	p.sendData(s, []byte("a"), false)
	got := p.awaitEnd(s)
	equal(t, "a backend's reset is passed on as one", got.reset != "" && !got.ended, true)

	p.sendReset(openSocket(t, p, "/"), http2.ErrCodeCancel)
	receive(t, "the backend's connection to end after a reset", ended)
	openSocket(t, p, "/")
	p.conn.Close()
	receive(t, "the backend's connection to end after the client's", ended)
}

func TestWebSocketsShareAConnectionAndOutlastADrain(t *testing.T) {
	t.Parallel()
	deaf := newSocketOrigin(t, "", func(io.Reader, *net.TCPConn) { <-t.Context().Done() })
	r := serveRules(t, ruleTo(newSocketOrigin(t, "", echoesBytes).Backend), under("/deaf", ruleTo(deaf.Backend)))
	p := r.peer()
	stuck := openSocket(t, p, "/deaf")
	go p.sendData(stuck, noise(), false)
	sockets := []*peerStream{openSocket(t, p, "/"), openSocket(t, p, "/"), openSocket(t, p, "/")}
	for i, s := range sockets {
		p.sendData(s, cargo(300_000+i), false)
	}
	equal(t, "an ordinary request", string(p.awaitEnd(p.open(listOf(requestHead("GET", "/")...), true)).body), "plain")
	for i, s := range sockets {
		sameBytes(t, "echo", p.hear(s, 300_000+i), cargo(300_000+i))
	}
	p.locked(func() {
		stuck.reset = "by the client" // which stops its sender
		p.queue(http2.FrameRSTStream, 0, stuck.id, word(uint32(http2.ErrCodeCancel)))
	})

	drained := make(chan error, 1)
	go func() { drained <- r.Shutdown(t.Context()) }()
	eventually(t, "the drain to refuse streams", func() bool {
		return p.verdictOn(p.open(listOf(requestHead("GET", "/")...), true)) != "200"
	})
	for _, s := range sockets {
		equal(t, "the drain has ended early", len(drained), 0)
		socketEchoes(t, p, s, 1000)
		p.finish(s, nil, nil)
		equal(t, "the socket ends in order", p.awaitEnd(s).ended, true)
	}
	p.conn.Close()
	check(t, receive(t, "the drain", drained))
}

func TestAWebSocketOverHTTP2HasATunnelsTimeLimits(t *testing.T) {
	t.Parallel()
	const limit = 2 * time.Second
	open := func(t *testing.T, limits Limits, timeouts table.Timeouts) (*peer, *peerStream) {
		rule := ruleTo(newSocketOrigin(t, "", echoesBytes).Backend)
		rule.Timeouts = timeouts
		p := newHarness(t, Config{Limits: limits}).route(rule).peer()
		return p, openSocket(t, p, "/")
	}
	ends := func(limits Limits, timeouts table.Timeouts) func(*testing.T) {
		return func(t *testing.T) {
			p, s := open(t, limits, timeouts)
			equal(t, "it is reset", p.awaitEnd(s).reset != "", true)
		}
	}
	atOnce(t, map[string]func(*testing.T){
		"TunnelIdle": ends(Limits{TunnelIdle: limit}, table.Timeouts{}),
		"MaxStream":  ends(Limits{}, table.Timeouts{MaxStream: limit}),
		"no other": func(t *testing.T) {
			p, s := open(t, Limits{StreamIdle: limit, IdleTimeout: limit}, table.Timeouts{Request: new(limit)})
			time.Sleep(limit * 5 / 4)
			socketEchoes(t, p, s, 1000)
		},
	})
}

func TestMalformedExtendedConnectsAreReset(t *testing.T) {
	t.Parallel()
	o := newSocketOrigin(t, "", echoesBytes)
	p := serveRules(t, ruleTo(o.Backend)).peer()
	without := func(name string) fieldList {
		return slices.DeleteFunc(socketHead("/"), func(f hpack.HeaderField) bool { return f.Name == name })
	}
	for name, head := range map[string]fieldList{
		"GET":               append(listOf(":method: GET"), without(":method")...),
		"no path":           without(":path"),
		"no scheme":         without(":scheme"),
		"no protocol":       without(":protocol"),
		"an empty protocol": append(listOf(":protocol: "), without(":protocol")...),
		"two protocols":     append(listOf(":protocol: websocket"), socketHead("/")...),
		"a late protocol":   append(without(":protocol"), listOf(":protocol: websocket")...),
		"only a protocol":   listOf(":method: CONNECT", ":authority: a:80", ":protocol: websocket"),
		"Upgrade":           socketHead("/", "upgrade: websocket"),
	} {
		equal(t, name, p.awaitStream(p.open(head, false), func() bool { return false }).reset, "PROTOCOL_ERROR")
	}
	equal(t, "handshakes", len(o.handshakes), 0)
	socketEchoes(t, p, openSocket(t, p, "/"), 1000)
}
