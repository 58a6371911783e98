package engine

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const (
	getHead   = "GET / HTTP/1.1\r\nHost: a\r\n"
	postHead  = "POST / HTTP/1.1\r\nHost: a\r\n"
	chunkHead = postHead + "Transfer-Encoding: chunked\r\n\r\n"
)

func TestMalformedRequestsNeverReachABackend(t *testing.T) {
	t.Parallel()
	o := newOrigin(t, reflects)
	r := serveRules(t, ruleTo(o.backend()))
	for request, status := range map[string]int{
		postHead + "Content-Length: 1\r\nContent-Length: 1\r\n\r\na":                  400,
		postHead + "Content-Length: 1, 1\r\n\r\na":                                    400,
		postHead + "Content-Length: +1\r\n\r\na":                                      400,
		postHead + "Content-Length: 99999999999999999999\r\n\r\n":                     400,
		postHead + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n": 400,
		postHead + "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n":                400,
		postHead + "Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n":                     400,
		"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n":              400,
		chunkHead + "zz\r\n":                                                 400,
		chunkHead + "0x1\r\na\r\n0\r\n\r\n":                                  400,
		chunkHead + "1\na\r\n0\r\n\r\n":                                      400,
		chunkHead + "1\r\nab\r\n0\r\n\r\n":                                   400,
		chunkHead + "1;x\ry\r\na\r\n0\r\n\r\n":                               400,
		chunkHead + "ffffffffffffffffff\r\n":                                 400,
		chunkHead + "0\r\nno colon\r\n\r\n":                                  400,
		getHead + "A: b\r\n c\r\n\r\n":                                       400,
		getHead + "A: b\x00c\r\n\r\n":                                        400,
		getHead + "A: b\rc\r\n\r\n":                                          400,
		getHead + "A: b\n\r\n":                                               400,
		getHead + "Host: b\r\n\r\n":                                          400,
		"GET / HTTP/1.1\r\nHost: a:" + strings.Repeat("1", 300) + "\r\n\r\n": 400,
		"GET / HTTP/1.1\r\n\r\n":                                             400,
		"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n":                                400,
		"GET  / HTTP/1.1\r\nHost: a\r\n\r\n":                                 400,
		"GET /a#b HTTP/1.1\r\nHost: a\r\n\r\n":                               400,
		"GET /%zz HTTP/1.1\r\nHost: a\r\n\r\n":                               400,
		"GET /%00 HTTP/1.1\r\nHost: a\r\n\r\n":                               400,
		"GET http://u@b/ HTTP/1.1\r\nHost: a\r\n\r\n":                        400,
		"\x16\x03\x01":                                                       400,
		"GET / HTTP/3.0\r\nHost: a\r\n\r\n":                                  505,
		getHead + "Expect: miracles\r\n\r\n":                                 417,
		getHead + "A: " + strings.Repeat("a", 61<<10) + "\r\n\r\n":           431,
		getHead + strings.Repeat("A: a\r\n", 300) + "\r\n":                   431,
	} {
		equal(t, fmt.Sprintf("%.100q", request), r.wire().send(request).reply().StatusCode, status)
	}
	equal(t, "backend connections", o.accepted.Load(), 0)
}

func TestNothingFollowsAMalformedRequest(t *testing.T) {
	t.Parallel()
	w := serveRules(t, answer("ok")).wire().send(postHead + "Content-Length: x\r\n\r\n" + getHead + "\r\n")
	equal(t, "status", w.reply().StatusCode, 400)
	equal(t, "rest", w.rest(), "")
}

func TestLateBadChunkLeavesTheBackendsRequestIncomplete(t *testing.T) {
	t.Parallel()
	arrived, ended := make(chan bool), make(chan error)
	o := newOrigin(t, func(_ http.ResponseWriter, r *http.Request) {
		arrived <- true
		_, err := io.ReadAll(r.Body)
		ended <- err
	})
	w := serveRules(t, ruleTo(o.backend())).wire().send(chunkHead + "1\r\na\r\n")
	receive(t, "the request", arrived)
	equal(t, "status", w.send("zz\r\n").reply().StatusCode, 400)
	if receive(t, "the body's end", ended) == nil {
		t.Error("the backend saw a complete request")
	}
}

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	t.Parallel()
	w := serveRules(t, under("/", ruleTo(newOrigin(t, reflects).backend()))).wire()
	w.send(postHead + "Content-Length: 3\r\n\r\none\r\n" + chunkHead + "3;x=y\r\ntwo\r\n0\r\n\r\n" +
		"POST http://b/c HTTP/1.1\r\nHost: a\r\nConnection: close\r\nContent-Length: 5\r\n\r\nthree")
	equal(t, "first", w.reply().text, "one")
	equal(t, "second", w.reply().text, "two")
	last := w.reply()
	equal(t, "third", last.Header.Get("Got-Host")+last.Header.Get("Got-Target")+" "+last.text, "b/c three")
	equal(t, "rest", w.rest(), "")
}

func TestUnreadBodyIsNotTakenForARequest(t *testing.T) {
	t.Parallel()
	inner := strings.Repeat("GET /inner HTTP/1.1\r\nHost: a\r\n\r\n", 400)
	w := serveRules(t, answer("outer"), under("/inner", answer("inner")), under("/next", answer("next"))).wire()
	w.send(fmt.Sprintf("%sContent-Length: %d\r\n\r\n%sGET /next HTTP/1.1\r\nHost: a\r\n\r\n", postHead, len(inner), inner))
	equal(t, "first", w.reply().text, "outer")
	equal(t, "second", w.reply().text, "next")
}

func TestRefusedRequestIsNotAskedForItsBody(t *testing.T) {
	t.Parallel()
	w := serveRules(t).wire().send(postHead + "Expect: 100-continue\r\nContent-Length: 5\r\n\r\n")
	got := w.reply()
	equal(t, "status", got.StatusCode, 404)
	equal(t, "closing", got.Close, true)
}

func TestHTTP10(t *testing.T) {
	t.Parallel()
	r := serveRules(t, answer("sized"), under("/open", ruleTo(backendOf(cannedOrigin(t, "HTTP/1.0 200 OK\r\n\r\nto the end")))))
	w := r.wire().send("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n")
	equal(t, "Connection", w.reply().Header.Get("Connection"), "keep-alive")
	got := w.send("GET /open HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").reply()
	equal(t, "body", got.text, "to the end")
	equal(t, "chunked", len(got.TransferEncoding), 0)
	equal(t, "body for HTTP/1.1", r.client().get("/open").text, "to the end")
}

func TestHalfClosedClientGetsItsResponse(t *testing.T) {
	t.Parallel()
	release := make(chan bool)
	o := newOrigin(t, func(w http.ResponseWriter, _ *http.Request) {
		<-release
		fmt.Fprint(w, "late")
	})
	w := serveRules(t, ruleTo(o.backend())).wire().send(getHead + "\r\n")
	check(t, w.CloseWrite())
	must(w.in.Peek(1))(t) // the proxy has seen the half-close, and is asking whether anyone is there
	close(release)
	equal(t, "body", w.reply().text, "late")
}

func TestTimeLimitsOnClients(t *testing.T) {
	t.Parallel()
	const short = 200 * time.Millisecond
	slowHead := newHarness(t, Config{Limits: Limits{HeaderTimeout: 2 * time.Second}}).route(ruleTo(newOrigin(t, ticking).backend()))
	silent, trickling := slowHead.wire(), slowHead.wire().send(getHead)
	long1, long2 := slowHead.client().start("/?2500ms"), slowHead.clientFor(table.HTTP2, nil).start("/?2500ms")

	idle := newHarness(t, Config{Limits: Limits{IdleTimeout: short}}).route(answer("ok")).wire().send(getHead + "\r\n")
	equal(t, "answer", idle.reply().text, "ok")
	equal(t, "after idling", idle.rest(), "")

	var download endless
	stalling := newHarness(t, Config{Limits: Limits{StreamIdle: short}})
	sending := ruleTo(newOrigin(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, &download) }).backend())
	withoutTimeout(sending)
	stalling.route(sending, under("/up", ruleTo(newOrigin(t, reflects).backend())))
	upload := stalling.wire().send("POST /up HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\na")
	equal(t, "stalled upload", upload.reply().StatusCode, 504)
	upload.Close()
	stalling.wire().send(getHead + "\r\n").head()
	eventually(t, "a client that does not read to be dropped", func() bool { return stalling.clients.count() == 0 })

	equal(t, "silent client", silent.rest(), "")
	equal(t, "unfinished head", trickling.reply().StatusCode, 408)
	equal(t, "responses that outlast the header timeout", [2]int{<-long1, <-long2}, [2]int{200, 200})
}

func TestHTTP2ClientThatStallsIsDropped(t *testing.T) {
	t.Parallel()
	var download endless
	dropped := make(chan bool)
	sending := ruleTo(newOrigin(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.Copy(w, &download)
		close(dropped)
	}).backend())
	withoutTimeout(sending)
	buffering := under("/up", answer(""))
	buffering.Stages = []table.Stage{stageFunc(func(req *message.Request, next message.Handler) *message.Response {
		_, _ = io.Copy(io.Discard, req.Body)
		return next.Serve(req)
	})}
	c := newHarness(t, Config{Limits: Limits{StreamIdle: time.Second}}).route(sending, buffering).clientFor(table.HTTP2, nil)
	c.open(c.request(http.MethodGet, "/", nil))
	upload, feed := io.Pipe()
	defer feed.Close()
	if _, err := c.try(c.request(http.MethodPost, "/up", upload)); err == nil || !strings.Contains(err.Error(), "stream error") {
		t.Errorf("stalled upload: got %v, want a reset", err)
	}
	receive(t, "the unread download to end", dropped)
}

func TestAtTheConnectionLimitAnIdleOneMakesRoom(t *testing.T) {
	t.Parallel()
	r := newHarness(t, Config{Limits: Limits{Connections: 1}}).route(answer("ok"))
	first := r.wire()
	equal(t, "first", first.send(getHead+"\r\n").reply().text, "ok")
	eventually(t, "the first to make room", func() bool { return <-r.client().start("/") == 200 && r.clients.count() == 1 })
	_, _ = io.ReadAll(first.in) // it ends, in order or by a reset
	equal(t, "shed", r.shed(""), true)
}

func TestHopByHopFieldsStopHere(t *testing.T) {
	t.Parallel()
	canned := "HTTP/1.1 200 OK\r\nConnection: secret\r\nSecret: 1\r\nKeep-Alive: timeout=1\r\nServer: origin\r\nContent-Length: 0\r\n\r\n"
	r := serveRules(t, ruleTo(newOrigin(t, reflects).backend()), under("/canned", ruleTo(backendOf(cannedOrigin(t, canned)))))
	got := r.wire().send(getHead + "Connection: secret, x-forwarded-for, upgrade, http2-settings\r\nSecret: 1\r\nKeep-Alive: 1\r\n" +
		"Proxy-Connection: x\r\nTE: gzip\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\nKept: 1\r\n\r\n").reply()
	for _, name := range []string{"Connection", "Secret", "Keep-Alive", "Proxy-Connection", "Te", "Upgrade", "Http2-Settings"} {
		equal(t, name, got.Header.Get("Got-"+name), "")
	}
	equal(t, "Kept", got.Header.Get("Got-Kept"), "1")
	equal(t, "X-Forwarded-For", got.Header.Get("Got-X-Forwarded-For"), "127.0.0.1")
	equal(t, "response fields", fmt.Sprint(r.client().get("/canned").Header), "map[Content-Length:[0] Server:[origin]]")
}

// stageFunc is a table.Stage for tests.
type stageFunc func(req *message.Request, next message.Handler) *message.Response

func (f stageFunc) Build(_ *state.Lease, next message.Handler) message.Handler {
	return message.HandlerFunc(func(req *message.Request) *message.Response { return f(req, next) })
}

func TestForwardedFieldsAreBelievedOnlyFromTrustedProxies(t *testing.T) {
	t.Parallel()
	rule := ruleTo(newOrigin(t, reflects).backend())
	rule.Stages = []table.Stage{stageFunc(func(req *message.Request, next message.Handler) *message.Response {
		req.Header.Set("client", req.Client.String())
		return next.Serve(req)
	})}
	seen := func(proxies ...netip.Prefix) string {
		got := newHarness(t, Config{TrustedProxies: proxies}).route(rule).client().get("/",
			"X-Forwarded-For: 192.0.2.1, 192.0.2.2", "X-Forwarded-For: 10.0.0.1",
			"X-Forwarded-Proto: https", "X-Forwarded-Host: claimed", "X-Request-Id: abc").Header
		equal(t, "X-Forwarded-For", got.Get("Got-X-Forwarded-For"), "192.0.2.1, 192.0.2.2,10.0.0.1,127.0.0.1")
		return fmt.Sprint(got["Got-Client"], got["Got-X-Forwarded-Proto"], got["Got-X-Forwarded-Host"], len(got.Get("Got-X-Request-Id")))
	}
	equal(t, "untrusted", seen(), "[127.0.0.1] [http] [] 36")
	equal(t, "trusted", seen(netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("10.0.0.0/8")), "[192.0.2.2] [https] [claimed] 3")
}

func TestPathsAreNormalisedBeforeMatching(t *testing.T) {
	t.Parallel()
	r := serveRules(t, under("/public", ruleTo(newOrigin(t, reflects).backend())), under("/admin", answer("admin")))
	get := func(target string) reply {
		return r.wire().send("GET " + target + " HTTP/1.1\r\nHost: a\r\n\r\n").reply()
	}
	equal(t, "escape", get("/public/%2e%2E/%61dmin").text, "admin")
	equal(t, "cleaned", get("//public/./a//b/../c?q=/../").Header.Get("Got-Target"), "/public/a/c?q=/../")
}

func TestPanickingStageFailsOnlyItsRequest(t *testing.T) {
	t.Parallel()
	broken := under("/broken", answer(""))
	broken.Stages = []table.Stage{stageFunc(func(*message.Request, message.Handler) *message.Response { panic("on purpose") })}
	c := newHarness(t, Config{Logger: quiet}).route(broken, answer("ok")).client()
	equal(t, "broken", c.get("/broken").StatusCode, 500)
	equal(t, "other", c.get("/").text, "ok")
}

func TestBackendThatClosesIdleConnectionsCausesNoFailure(t *testing.T) {
	t.Parallel()
	var posts atomic.Int64
	closed := make(chan bool, 1)
	endpoint := rawOrigin(t, func(conn *net.TCPConn) {
		in := bufio.NewReader(conn)
		for served := 0; ; served++ {
			req, err := http.ReadRequest(in)
			if err != nil {
				return
			}
			if req.Method == http.MethodPost {
				posts.Add(1)
			}
			if served > 0 {
				return // as if its idle timeout had struck just then
			}
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			if req.URL.Path == "/close" {
				conn.Close()
				closed <- true
			}
		}
	})
	c := serveRules(t, ruleTo(backendOf(endpoint))).client()
	post := func() int { return c.do(c.request(http.MethodPost, "/", nil)).StatusCode }
	for range 3 {
		equal(t, "GET", c.get("/").StatusCode, 200)
	}
	equal(t, "POST that may have been acted on", post(), 503)
	equal(t, "times that it was sent", posts.Load(), 1)
	c.get("/close")
	receive(t, "the close", closed)
	equal(t, "POST after a close", post(), 200)
}

// Not parallel: it counts the whole process's allocations.
func TestPlainPathDoesNotAllocate(t *testing.T) {
	response := []byte("HTTP/1.1 200 OK\r\nServer: a\r\nContent-Length: 2\r\n\r\nok")
	endpoint := rawOrigin(t, func(conn *net.TCPConn) {
		for buf := make([]byte, 4096); ; {
			if _, err := conn.Read(buf); err != nil {
				return
			}
			_, _ = conn.Write(response)
		}
	})
	w := serveRules(t, under("/a/b", ruleTo(backendOf(endpoint)))).wire()
	buf := make([]byte, 4096)
	for _, request := range [][]byte{
		[]byte("GET /a/b/c?d HTTP/1.1\r\nHost: a:80\r\nUser-Agent: x\r\nConnection: keep-alive\r\n\r\n"),
		[]byte("POST /a/b HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi"),
	} {
		allocations := testing.AllocsPerRun(300, func() {
			_, _ = w.Write(request)
			if n, _ := w.Read(buf); !bytes.Equal(buf[:n], response) {
				t.Fatalf("got %q", buf[:n])
			}
		})
		if allocations > raceAllowance {
			t.Errorf("%s: %v allocations per request", request[:4], allocations)
		}
	}
}
