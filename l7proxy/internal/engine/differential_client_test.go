package engine

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

var (
	lengthIsChecked = differs("8.1.1: a body that differs from its content-length is malformed; x/net leaves that to the handler", "PROTOCOL_ERROR")
	hopFieldsReset  = differs("8.2.2: connection-specific fields are malformed; x/net answers 400 without a reset", "PROTOCOL_ERROR")
	targetGets400   = differs("8.1.1 allows a response, and these get HTTP/1.1's; a stream that has ended needs no reset", "400", "PROTOCOL_ERROR")
	paddingIsFatal  = differs("6.2: too much padding is a connection error; x/net resets the stream", "GOAWAY PROTOCOL_ERROR")
	settingsRepeat  = differs("6.5: settings apply in order, so they may repeat; x/net ends the connection",
		"200\nGET a/\n"+letter{}.String())
	priorityLength = differs("6.3: a stream error, which 5.4.1 lets an endpoint take for the connection's",
		"FRAME_SIZE_ERROR", "GOAWAY FRAME_SIZE_ERROR")
)

func requestHead(method, path string, fields ...string) []string {
	return append([]string{":method: " + method, ":scheme: http", ":authority: a", ":path: " + path}, fields...)
}

func clientMissteps() (all []misstep) {
	badHead := func(differs *difference, fields ...string) {
		all = append(all, misstep{fmt.Sprintf("the head %q", fields), sendsFields(true, fields...), differs})
	}
	for _, field := range append([]string{":path: /", ":method: GET", ":status: 200", ":protocol: websocket"}, malformedFields...) {
		badHead(nil, requestHead("GET", "/", field)...)
	}
	for _, missing := range []int{0, 1, 3} {
		badHead(nil, slices.Delete(requestHead("GET", "/"), missing, missing+1)...)
	}
	badHead(nil, requestHead("GET", "")...)
	badHead(nil, requestHead("CONNECT", "/")...)
	badHead(nil, slices.Insert(requestHead("GET", "/"), 3, "a: b")...)
	for _, field := range []string{"connection: close", "keep-alive: 1", "proxy-connection: a", "transfer-encoding: chunked", "upgrade: a", "te: gzip"} {
		badHead(hopFieldsReset, requestHead("GET", "/", field)...)
	}
	badHead(targetGets400, requestHead("GET", "a")...)
	badHead(targetGets400, requestHead("GET", "/%zz")...)
	badHead(targetGets400, requestHead("GET", "/", "host: b")...)
	badHead(targetGets400, ":method: GET", ":scheme: http", ":authority: user@a", ":path: /")
	badHead(lengthIsChecked, requestHead("POST", "/", "content-length: 1")...)

	posts := sendsFields(false, requestHead("POST", "/")...)
	for _, field := range append([]string{":path: /"}, malformedFields...) {
		all = append(all, misstep{name: fmt.Sprintf("the trailer %q", field), commit: inTurn(posts, sendsFields(true, field))})
	}
	answered := func(p *peer, s *peerStream) {
		sendsFields(true, requestHead("GET", "/")...)(p, s)
		p.awaitEnd(s)
		p.ping()
	}
	cancelled := func(p *peer, s *peerStream) { p.sendReset(s, http2.ErrCodeCancel) }
	return slices.Concat(all, after(posts, framingMissteps()...),
		after(posts,
			misstep{name: "a trailer that does not end its stream", commit: sendsFields(false, "a: b")},
			misstep{name: "a priority that depends on itself", commit: func(p *peer, s *peerStream) {
				p.raw(http2.FramePriority, 0, s.id, append(word(s.id), 0))
			}},
			misstep{name: "RST_STREAM on an idle stream", commit: sendsOn(idleID, http2.FrameRSTStream, 0, word(8)...)},
			misstep{name: "WINDOW_UPDATE on an idle stream", commit: sendsOn(idleID, http2.FrameWindowUpdate, 0, word(1)...)},
			misstep{name: "an even stream", commit: sendsOn(idleID+1, http2.FrameHeaders, http2.FlagHeadersEndHeaders, 0x82, 0x84, 0x86)},
			misstep{name: "DATA after a reset", commit: inTurn(cancelled, sendsData(false, "a"))},
			misstep{name: "HEADERS after a reset", commit: inTurn(cancelled, sendsFields(true, "a: b"))},
			misstep{"a short PRIORITY", sends(http2.FramePriority, 0, 0, 0, 0, 0), priorityLength},
			misstep{"more padding than HEADERS", sends(http2.FrameHeaders, http2.FlagHeadersPadded|http2.FlagHeadersEndHeaders, 2, 0), paddingIsFatal},
		),
		after(sendsFields(false, requestHead("POST", "/", "content-length: 4")...),
			misstep{name: "a long body", commit: inTurn(sendsData(false, "ab"), sendsData(true, "cde"))},
			misstep{"a short body", sendsData(true, "abc"), lengthIsChecked},
			misstep{"a short body with a trailer", inTurn(sendsData(false, "abc"), sendsFields(true, "a: b")), lengthIsChecked},
		),
		after(sendsFields(true, requestHead("GET", "/held")...),
			misstep{name: "DATA on a half-closed stream", commit: sendsData(false, "a")},
			misstep{name: "HEADERS on a half-closed stream", commit: sendsFields(true, "a: b")},
		),
		after(answered,
			misstep{name: "DATA on a closed stream", commit: sendsData(false, "a")},
			misstep{name: "HEADERS on a closed stream", commit: sendsFields(true, requestHead("GET", "/")...)},
			misstep{name: "WINDOW_UPDATE and RST_STREAM on a closed stream", commit: inTurn(sends(http2.FrameWindowUpdate, 0, word(1)...), cancelled)},
			misstep{"a repeated setting", sendsOn(0, http2.FrameSettings, 0, slices.Repeat(setting(3, 50), 2)...), settingsRepeat},
		),
		[]misstep{
			{name: "a head that depends on itself", commit: func(p *peer, s *peerStream) {
				const flags = http2.FlagHeadersPriority | http2.FlagHeadersEndHeaders | http2.FlagHeadersEndStream
				p.raw(http2.FrameHeaders, flags, s.id, slices.Concat(word(s.id), []byte{0}, p.encode(listOf(requestHead("GET", "/")...))))
			}},
			{name: "a stream that was passed over", commit: func(p *peer, s *peerStream) {
				p.open(listOf(requestHead("GET", "/held")...), true)
				posts(p, s)
			}},
		})
}

// witness is a handler that notes the requests that arrive whole.
type witness struct {
	mu   sync.Mutex
	seen []string
}

func (v *witness) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	if r.URL.Path == "/held" {
		hangs(w, r)
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.seen = append(v.seen, fmt.Sprintf("\n%s %s%s\n%s", r.Method, r.Host, r.RequestURI, describe(r.Header, body, r.Trailer)))
}

func (v *witness) take() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	defer func() { v.seen = nil }()
	return strings.Join(v.seen, "")
}

// clientScript sends requests, and notes what the handler and the client see of them.
type clientScript struct {
	script
	witness  *witness
	reported map[uint32]string
}

func (c *clientScript) note(name string, s *peerStream, differs *difference) bool {
	alive := c.ping()
	c.mu.Lock()
	defer c.mu.Unlock()
	m := move{name, "GOAWAY " + c.goAway, differs}
	if alive {
		m.outcome = c.news(s) + c.witness.take()
	}
	c.moves = append(c.moves, m)
	return alive
}

// news says how streams have ended since it was last called, and names all but own.
func (c *clientScript) news(own *peerStream) string {
	var news []string
	for _, id := range slices.Sorted(maps.Keys(c.streams)) {
		s := c.streams[id]
		state := cmp.Or(strings.TrimPrefix(s.reset, "NO_ERROR"), s.head.get(":status"))
		switch {
		case state == c.reported[id]:
		case s == own:
			news = append(news, state)
		default:
			news = append(news, fmt.Sprintf("%s on stream %d", state, id))
		}
		c.reported[id] = state
	}
	return strings.Join(news, ", ")
}

func (c *clientScript) begin() bool {
	d := c.dice
	l := d.letter(pick(d, 300, 5000, 30_000), pick(d, 0, d.size(20_000)))
	target := fmt.Sprint("/", c.nextID, pick(d, "", "/a%20b", "?", "?q=%2F&r", "/"+strings.Repeat("p", 5000)))
	head := l.head(requestHead(pick(d, "GET", "POST", "PUT", "DELETE", "PURGE"), target)...)
	d.rest.Shuffle(4, func(i, j int) { head[i], head[j] = head[j], head[i] })
	if len(l.body) > 0 || l.trailer != nil || !l.sized && d.oneIn(4) {
		c.pending = append(c.pending, &unfinished{c.open(head, false), l})
		return c.note("a head", nil, nil)
	}
	s := c.open(head, true)
	c.awaitEnd(s)
	return c.note("a request", s, nil)
}

func (c *clientScript) complete(u *unfinished) bool {
	if c.dice.oneIn(6) {
		c.sendReset(u.stream, pick(c.dice, http2.ErrCodeCancel, http2.ErrCodeNo, 0xf0))
		return c.note("a reset", u.stream, nil)
	}
	c.finish(u.stream, u.body, u.trailer)
	c.awaitEnd(u.stream)
	return c.note("the end of a request", u.stream, nil)
}

func (c *clientScript) stumble(m misstep) bool {
	var s *peerStream
	c.locked(func() { s = c.newStream() })
	m.commit(c.peer, s)
	c.awaitEnd(s)
	return c.note(m.name, s, m.differs)
}

// referenceServer is x/net's.
func referenceServer(t *testing.T, handler http.HandlerFunc) string {
	return rawOrigin(t, func(conn *net.TCPConn) {
		server := &http2.Server{MaxReadFrameSize: firstFrameSize} //nolint:staticcheck // the reference, whatever net/http comes to use
		server.ServeConn(conn, &http2.ServeConnOpts{              //nolint:staticcheck // the same
			Handler: handler, BaseConfig: &http.Server{ErrorLog: log.New(io.Discard, "", 0)},
		})
	}).Address.String()
}

func compareServers(t *testing.T, seed uint64, input []byte, rounds, steps int, missteps []misstep) {
	run := func(start func(http.HandlerFunc) string) []move {
		v := new(witness)
		socket := dial(t, start(v.serve))
		check(t, socket.SetLinger(0)) // a fuzzer would use up the ports
		defer socket.Close()
		p := newPeer(t, choppy{socket.TCPConn, newDice(seed, nil)}, newDice(seed, input), 1)
		c := &clientScript{script: script{peer: p}, witness: v, reported: map[uint32]string{}}
		return c.play(c, rounds, steps, missteps)
	}
	reference := run(func(handler http.HandlerFunc) string { return referenceServer(t, handler) })
	agree(t, run(func(handler http.HandlerFunc) string {
		backend := newOrigin(t, handler).backend()
		backend.Protocol = []table.BackendProtocol{table.HTTP1, table.HTTP2}[seed%2]
		rule := ruleTo(backend)
		withoutTimeout(rule)
		return serveRules(t, rule).address(80)
	}), reference)
}

func TestAClientsMisstepsEndAsWithXNet(t *testing.T) {
	eachMisstep(t, clientMissteps(), func(t *testing.T, seed uint64, missteps []misstep) { compareServers(t, seed, nil, 2, 2, missteps) })
}

func FuzzClientFramesAgainstXNet(f *testing.F) {
	missteps := clientMissteps()
	fuzzScripts(f, func(t *testing.T, seed uint64, input []byte) { compareServers(t, seed, input, 5, 10, missteps) })
}
