package engine

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"slices"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const failedStream, failedConnection = "failed, PROTOCOL_ERROR", "the connection ended"

var (
	statusIsChecked  = differs("8.3.2 and 8.6: a status has three digits, and is never 101; x/net takes any number", "failed")
	badLengthFails   = differs("8.1.1: an intermediary must not forward a malformed response; x/net ignores the field", "failed")
	trailerFailsOnly = differs("8.1.1: a malformed response is a stream error; x/net ends the connection", failedStream)
	idleIsFatal      = differs("5.1: only HEADERS from a client, and PRIORITY, may name an idle stream; x/net ignores them", failedConnection)
)

func backendMissteps() (all []misstep) {
	badHead := func(differs *difference, end bool, fields ...string) {
		all = append(all, misstep{fmt.Sprintf("the head %q", fields), sendsFields(end, fields...), differs})
	}
	for _, field := range append([]string{":status: 200", ":path: /"}, malformedFields...) {
		badHead(nil, false, ":status: 200", field)
	}
	badHead(nil, false, "a: b")
	badHead(nil, false, "a: b", ":status: 200")
	badHead(nil, false, ":status: abc")
	badHead(nil, true, ":status: 103")
	badHead(nil, true, ":status: 200", "content-length: 1")
	badHead(statusIsChecked, true, ":status: 2000")
	badHead(statusIsChecked, true, ":status: 99")
	badHead(statusIsChecked, true, ":status: 101")
	badHead(badLengthFails, true, ":status: 200", "content-length: abc")
	badHead(badLengthFails, true, ":status: 200", "content-length: 0", "content-length: 1")

	answers, ends := sendsFields(false, ":status: 200"), sendsData(true, "")
	for _, field := range malformedFields {
		all = append(all, misstep{name: fmt.Sprintf("the trailer %q", field), commit: inTurn(answers, sendsFields(true, field))})
	}
	resets := func(code http2.ErrCode) func(*peer, *peerStream) {
		return func(p *peer, s *peerStream) { p.sendReset(s, code) }
	}
	hangsUp := func(p *peer, _ *peerStream) {
		p.flush()
		p.conn.Close()
	}
	return slices.Concat(all, after(answers, framingMissteps()...),
		after(inTurn(answers, sendsData(false, "half")),
			misstep{name: "a reset in the body", commit: resets(http2.ErrCodeInternal)},
			misstep{name: "a reset without an error in the body", commit: resets(http2.ErrCodeNo)},
			misstep{name: "a close in the body", commit: hangsUp},
			misstep{"a trailer that does not end its stream", sendsFields(false, "a: b"), trailerFailsOnly},
			misstep{"a trailer with a status, that does not end its stream", sendsFields(false, ":status: 200"), trailerFailsOnly},
			misstep{"RST_STREAM on an idle stream", inTurn(sendsOn(idleID, http2.FrameRSTStream, 0, word(8)...), ends), idleIsFatal},
			misstep{"WINDOW_UPDATE on an idle stream", inTurn(sendsOn(idleID, http2.FrameWindowUpdate, 0, word(1)...), ends), idleIsFatal},
			misstep{"HEADERS on an idle stream", inTurn(sendsOn(idleID, http2.FrameHeaders, http2.FlagHeadersEndHeaders, 0x88), ends), idleIsFatal},
		),
		after(sendsFields(false, ":status: 200", "content-length: 4"),
			misstep{name: "a long body", commit: inTurn(sendsData(false, "ab"), sendsData(true, "cde"))},
			misstep{name: "a short body", commit: sendsData(true, "abc")},
			misstep{name: "a short body with a trailer", commit: inTurn(sendsData(false, "abc"), sendsFields(true, "a: b"))},
		),
		[]misstep{
			{name: "DATA before the head", commit: sendsData(false, "a")},
			{name: "DATA after an interim head", commit: inTurn(sendsFields(false, ":status: 103"), sendsData(false, "a"))},
			{name: "a reset before the head", commit: resets(http2.ErrCodeCancel)},
			{name: "a close before the head", commit: hangsUp},
		})
}

// fetch describes a response, with the interim ones before it. The proxy's own 502 and 503 count as failures.
func fetch(via http.RoundTripper, req *http.Request) string {
	var hints string
	trace := &httptrace.ClientTrace{Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
		hints += fmt.Sprintf("%d\n%s", status, describeFields(http.Header(header)))
		return nil
	}}
	resp, err := via.RoundTrip(req.WithContext(httptrace.WithClientTrace(req.Context(), trace)))
	if err != nil {
		return "failed"
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode == http.StatusBadGateway || resp.StatusCode == http.StatusServiceUnavailable {
		return "failed"
	}
	return fmt.Sprintf("%s%d\n%s", hints, resp.StatusCode, describe(resp.Header, body, resp.Trailer))
}

// backendScript answers requests, and notes what the client and the backend see of them.
type backendScript struct {
	script
	t       *testing.T
	client  http.RoundTripper
	results map[*peerStream]<-chan string
}

func (c *backendScript) start(method string) <-chan string {
	result, req := make(chan string, 1), must(http.NewRequestWithContext(c.t.Context(), method, "http://a/", nil))(c.t)
	go func() { result <- fetch(c.client, req) }()
	return result
}

// accept returns the stream of a request that has been started.
func (c *backendScript) accept(result <-chan string) *peerStream {
	s := receive(c.t, "a request", c.arrivals)
	if s == nil {
		c.t.Fatalf("the connection ended after %v", c.moves)
	}
	c.awaitEnd(s)
	c.results[s] = result
	return s
}

func (c *backendScript) note(name string, s *peerStream, differs *difference) bool {
	m := move{name: name, differs: differs}
	if s != nil {
		m.outcome = receive(c.t, "the response after "+name, c.results[s])
	}
	if s != nil && !s.sent {
		m.outcome += ", " + c.awaitStream(s, func() bool { return false }).reset
	}
	alive := c.ping()
	if !alive {
		m.outcome = failedConnection
	}
	c.moves = append(c.moves, m)
	return alive
}

func (c *backendScript) begin() bool {
	d := c.dice
	method, status := pick(d, "POST", "POST", "POST", "HEAD"), pick(d, 200, 200, 201, 204, 304, 404, 500, 599)
	s := c.accept(c.start(method))
	for range pick(d, 0, 0, 1, 3) {
		c.sendFields(s, append(listOf(pick(d, ":status: 102", ":status: 103")), d.fields(2000)...), false)
	}
	l := d.letter(pick(d, 300, 5000, 30_000), pick(d, 0, d.size(20_000)))
	if status == http.StatusNoContent || status == http.StatusNotModified {
		l.body, l.trailer = nil, nil
	}
	whole := method == "HEAD" || len(l.body) == 0 && l.trailer == nil && (l.body == nil || d.oneIn(2))
	c.sendFields(s, l.head(fmt.Sprint(":status: ", status)), whole)
	if whole {
		return c.note("a response", s, nil)
	}
	c.pending = append(c.pending, &unfinished{s, l})
	return c.note("a head", nil, nil)
}

func (c *backendScript) complete(u *unfinished) bool {
	c.finish(u.stream, u.body, u.trailer)
	if c.dice.oneIn(4) {
		c.raw(http2.FrameWindowUpdate, 0, u.stream.id, word(1)) // which a closed stream must bear
	}
	return c.note("the end of a response", u.stream, nil)
}

func (c *backendScript) stumble(m misstep) bool {
	s := c.accept(c.start("POST")) // which the proxy does not repeat
	m.commit(c.peer, s)
	return c.note(m.name, s, m.differs)
}

// withoutTransportLines drops what x/net's Transport logs of a script. It takes no logger of its own.
type withoutTransportLines struct{ io.Writer }

func (w withoutTransportLines) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(" Transport")) || bytes.Contains(line, []byte(" protocol error: received ")) {
		return len(line), nil
	}
	return w.Writer.Write(line)
}

func compareClients(t *testing.T, seed uint64, input []byte, rounds, steps int, missteps []misstep) {
	log.SetOutput(withoutTransportLines{os.Stderr})
	run := func(reach func(table.Endpoint) string) []move {
		accepted := make(chan *net.TCPConn, 1)
		var taken atomic.Bool
		socket := dial(t, reach(rawOrigin(t, func(conn *net.TCPConn) {
			later := taken.Swap(true)
			if !later {
				accepted <- conn
				<-t.Context().Done()
			}
		})))
		check(t, socket.SetLinger(0)) // a fuzzer would use up the ports
		defer socket.Close()
		transport := &http2.Transport{AllowHTTP: true, DisableCompression: true} //nolint:staticcheck // the reference, whatever net/http comes to use
		client := must(transport.NewClientConn(socket.TCPConn))(t)               //nolint:staticcheck // the same
		c := &backendScript{t: t, client: client, results: map[*peerStream]<-chan string{}}
		result := c.start("POST") // the proxy connects only for a request
		c.peer = newPeer(t, choppy{receive(t, "a connection", accepted), newDice(seed, nil)}, newDice(seed, input), 2)
		s := c.accept(result)
		c.sendFields(s, listOf(":status: 200"), true)
		c.note("the first response", s, nil)
		return c.play(c, rounds, steps, missteps)
	}
	reference := run(func(e table.Endpoint) string { return e.Address.String() })
	agree(t, run(func(e table.Endpoint) string {
		backend := backendOf(e)
		backend.Protocol = table.HTTP2
		rule := ruleTo(backend)
		withoutTimeout(rule)
		return serveRules(t, rule).address(80)
	}), reference)
}

func TestABackendsMisstepsEndAsWithXNet(t *testing.T) {
	eachMisstep(t, backendMissteps(), func(t *testing.T, seed uint64, missteps []misstep) { compareClients(t, seed, nil, 2, 2, missteps) })
}

func FuzzBackendFramesAgainstXNet(f *testing.F) {
	missteps := backendMissteps()
	fuzzScripts(f, func(t *testing.T, seed uint64, input []byte) { compareClients(t, seed, input, 5, 10, missteps) })
}
