package engine

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// longIdle is time enough for the proxy to let go of a quiet connection's goroutine and buffers.
const longIdle = 2200 * time.Millisecond

// valve can hold back what is written to a socket, and so cut a frame or a TLS record anywhere.
type valve struct {
	net.Conn
	mu   sync.Mutex
	shut bool
	held []byte
}

func (v *valve) Write(p []byte) (int, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if !v.shut {
		return v.Conn.Write(p)
	}
	v.held = append(v.held, p...)
	return len(p), nil
}

// hold returns how much is held so far.
func (v *valve) hold() int {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.shut = true
	return len(v.held)
}

// pass lets n bytes through, and opens the valve if they are the last.
func (v *valve) pass(n int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	_, _ = v.Conn.Write(v.held[:n]) // the answer is missed
	v.held = v.held[n:]
	v.shut = len(v.held) > 0
}

// visitor is one connection to a site whose backend speaks as the visitor does.
type visitor struct {
	site
	origin *origin
	socket *net.TCPConn
	valve  *valve
	conn   net.Conn
	in     *bufio.Reader // for HTTP/1.1
	peer   *peer         // for HTTP/2
	asked  int
}

// visit returns once a first request has been answered.
func visit(t *testing.T, h hop, limits Limits) *visitor {
	v := &visitor{site: newSite(t, limits)}
	v.origin = v.site.origin(h, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			time.Sleep(longIdle)
		}
		reflects(w, r)
	})
	v.route(v.ruleTo(h, v.origin.endpoint()))
	v.socket = v.site.socket(h)
	v.valve = &valve{Conn: v.socket}
	v.conn = v.over(h, v.valve)
	if h.protocol == table.HTTP2 {
		v.peer = newPeer(t, v.conn, newDice(1, nil), 1)
	} else {
		v.in = bufio.NewReader(v.conn)
	}
	v.ask("/")()
	return v
}

// ask sends a request, and returns a function that checks the answer. Its fields recur, so they rely on the compression tables.
func (v *visitor) ask(path string) (answered func()) {
	v.asked++
	t, body, fields := v.t, fmt.Sprint("request ", v.asked), []string{"x-a: one", "x-b: two", "x-c: three", "x-d: four"}
	want := "200 onetwothreefour " + body
	summary := func(status string, h http.Header, text []byte) string {
		return fmt.Sprintf("%s %s%s%s%s %s", status, h.Get("Got-X-A"), h.Get("Got-X-B"), h.Get("Got-X-C"), h.Get("Got-X-D"), text)
	}
	if v.peer == nil {
		must(fmt.Fprintf(v.conn, "POST %s HTTP/1.1\r\nHost: a\r\n%s\r\nContent-Length: %d\r\n\r\n%s",
			path, strings.Join(fields, "\r\n"), len(body), body))(t)
		return func() {
			t.Helper()
			resp := must(http.ReadResponse(v.in, nil))(t)
			equal(t, "answer", summary(resp.Status[:3], resp.Header, must(io.ReadAll(resp.Body))(t)), want)
		}
	}
	s := v.peer.open(listOf(requestHead("POST", path, fields...)...), false)
	v.peer.finish(s, []byte(body), nil)
	v.peer.flush()
	return func() {
		t.Helper()
		got := v.peer.awaitEnd(s)
		equal(t, "answer", summary(got.head.get(":status"), got.head.header(), got.body), want)
	}
}

// farewell waits for the proxy to close. It returns the code of the last GOAWAY, or else whatever was sent.
func (v *visitor) farewell() (last string) {
	v.t.Helper()
	if v.peer == nil {
		return string(must(io.ReadAll(v.in))(v.t))
	}
	v.peer.await(func() bool { return false })
	v.peer.locked(func() { last = v.peer.goAway })
	return last
}

func (v *visitor) closesInOrder() {
	v.t.Helper()
	want := ""
	if v.peer != nil {
		want = "NO_ERROR"
	}
	equal(v.t, "the proxy's last words", v.farewell(), want)
	v.socket.Close()
}

// isHungUpOn waits for the connection to end, in whatever way.
func (v *visitor) isHungUpOn() {
	v.t.Helper()
	if v.peer != nil {
		v.farewell()
	} else if _, err := io.ReadAll(v.in); errors.Is(err, os.ErrDeadlineExceeded) {
		v.t.Error("the connection is still open")
	}
}

func (v *visitor) isForgotten() {
	v.t.Helper()
	eventually(v.t, "the proxy to close its end", func() bool { return v.clients.count() == 0 })
}

// askAndFinish sends a request and FIN in one segment.
func (v *visitor) askAndFinish() {
	check(v.t, must(v.socket.SyscallConn())(v.t).Control(func(fd uintptr) {
		check(v.t, unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, 1))
	}))
	answered := v.ask("/")
	check(v.t, v.socket.CloseWrite())
	answered()
	v.closesInOrder()
}

// atOnce runs subtests that mostly sleep side by side, which t.Parallel would do for only a few.
func atOnce(t *testing.T, tests map[string]func(*testing.T)) {
	var all sync.WaitGroup
	for name, test := range tests {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
}

func servesAfterIdling(t *testing.T, h hop) {
	v := visit(t, h, Limits{})
	for range 2 {
		time.Sleep(longIdle)
		v.ask("/")()
		v.ask("/")()
	}
	if h.protocol == table.HTTP2 { // an HTTP/1.1 one may be dropped if the machine is slow
		equal(t, "connections to the backend", v.origin.accepted.Load(), 1)
	}
}

func takesPiecesAfterIdling(t *testing.T, h hop) {
	v := visit(t, h, Limits{})
	time.Sleep(longIdle)
	v.valve.hold()
	answered := v.ask("/")
	for _, n := range []int{1, 2, 3, 20} {
		v.valve.pass(n)
		time.Sleep(20 * time.Millisecond)
	}
	v.valve.pass(v.valve.hold())
	answered()
}

// idlesInARequest sends a request together with the start of the next, which the proxy must not lose with its buffers.
func idlesInARequest(cut func(size int) int) func(*testing.T, hop) {
	return func(t *testing.T, h hop) {
		v := visit(t, h, Limits{HeaderTimeout: patience})
		v.valve.hold()
		first, size := v.ask("/"), v.valve.hold()
		second := v.ask("/")
		v.valve.pass(size + cut(v.valve.hold()-size))
		first()
		time.Sleep(longIdle)
		v.valve.pass(v.valve.hold())
		second()
	}
}

func takesABurstAfterIdling(t *testing.T, h hop) {
	v := visit(t, h, Limits{})
	time.Sleep(longIdle)
	v.valve.hold()
	var answers []func()
	for range 60 { // more than a small buffer holds
		answers = append(answers, v.ask("/"))
	}
	v.valve.pass(v.valve.hold())
	for _, answered := range answers {
		answered()
	}
}

func outlastsTheHeaderTimeout(t *testing.T, h hop) {
	v := visit(t, h, Limits{HeaderTimeout: 3 * time.Second})
	time.Sleep(2 * longIdle)
	v.ask("/")()
}

func timesOutWhenIdle(t *testing.T, h hop) {
	const limit = longIdle + time.Second
	v := visit(t, h, Limits{IdleTimeout: limit})
	time.Sleep(limit / 4)
	start := time.Now()
	v.ask("/")()
	v.closesInOrder()
	if waited := time.Since(start); waited < limit*9/10 {
		t.Errorf("closed %v after the last request, with a limit of %v", waited, limit)
	}
	v.isForgotten()
}

func timesOutInAHeadAfterIdling(t *testing.T, h hop) {
	v := visit(t, h, Limits{HeaderTimeout: 2500 * time.Millisecond})
	time.Sleep(longIdle)
	if v.peer != nil {
		v.peer.raw(http2.FrameHeaders, 0, v.peer.nextID, []byte{0x82})
		v.farewell()
		return
	}
	must(io.WriteString(v.conn, getHead))(t)
	equal(t, "status", must(http.ReadResponse(v.in, nil))(t).StatusCode, 408)
}

func timesOutInItsFirstBytes(t *testing.T, h hop) {
	v := visit(t, h, Limits{HeaderTimeout: 3 * time.Second, IdleTimeout: 2 * longIdle})
	time.Sleep(longIdle)
	v.valve.hold()
	v.ask("/")
	v.valve.pass(3)
	v.isHungUpOn()
}

func drainsWhenIdle(t *testing.T, h hop) {
	v := visit(t, h, Limits{})
	time.Sleep(longIdle)
	drained := make(chan error, 1)
	go func() { drained <- v.Shutdown(t.Context()) }()
	v.closesInOrder()
	check(t, receive(t, "the drain", drained))
}

func isCutOffWhenIdle(t *testing.T, h hop) {
	v := visit(t, h, Limits{})
	time.Sleep(longIdle)
	now, cancel := context.WithCancel(t.Context())
	cancel()
	_ = v.Shutdown(now) // reports only that it did not wait
	v.isForgotten()
}

func leavesWhenIdle(leave func(*visitor) error) func(*testing.T, hop) {
	return func(t *testing.T, h hop) {
		v := visit(t, h, Limits{})
		time.Sleep(longIdle)
		equal(t, "connections", v.clients.count(), 1)
		check(t, leave(v))
		v.isForgotten()
	}
}

func makesRoomWhenIdle(t *testing.T, h hop) {
	v := visit(t, h, Limits{Connections: 1})
	v.route(answer("ok"))
	v.origin.CloseClientConnections() // or one of them may be shed instead
	time.Sleep(longIdle)
	eventually(t, "room", func() bool { return <-v.client().start("/") == 200 })
	v.isHungUpOn()
}

func followsTheTableAfterIdling(t *testing.T, h hop) {
	v := visit(t, h, Limits{})
	time.Sleep(longIdle)
	other := v.site.origin(h, reflects)
	v.route(v.ruleTo(h, other.endpoint()))
	v.ask("/")()
	equal(t, "requests to the new backend", other.requests.Load(), 1)
}

func waitsForASlowBackend(t *testing.T, h hop) {
	v := visit(t, h, Limits{})
	v.ask("/slow")()
	v.ask("/")()
}

func survivesItsBackendsClose(t *testing.T, h hop) {
	v := visit(t, h, Limits{})
	time.Sleep(longIdle)
	v.origin.CloseClientConnections()
	time.Sleep(longIdle / 2)
	v.ask("/")()
}

func answersControlFramesWhenIdle(t *testing.T, h hop) {
	v := visit(t, h, Limits{})
	time.Sleep(longIdle)
	equal(t, "a ping is answered", v.peer.ping(), true)
	v.peer.locked(func() {
		v.peer.propose(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 3}, http2.Setting{ID: http2.SettingHeaderTableSize, Val: 100})
	})
	time.Sleep(longIdle)
	v.ask("/")()
}

func TestIdleConnections(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for _, h := range hops {
		scenarios := map[string]func(*testing.T, hop){
			"serves again":                 servesAfterIdling,
			"takes a request in pieces":    takesPiecesAfterIdling,
			"idles after a few bytes":      idlesInARequest(func(int) int { return 3 }),
			"idles halfway":                idlesInARequest(func(size int) int { return size / 2 }),
			"idles before the last byte":   idlesInARequest(func(size int) int { return size - 1 }),
			"takes a burst":                takesABurstAfterIdling,
			"outlasts the header timeout":  outlastsTheHeaderTimeout,
			"times out":                    timesOutWhenIdle,
			"times out in a head":          timesOutInAHeadAfterIdling,
			"times out in its first bytes": timesOutInItsFirstBytes,
			"drains":                       drainsWhenIdle,
			"is cut off":                   isCutOffWhenIdle,
			"closes":                       leavesWhenIdle(func(v *visitor) error { return v.conn.Close() }),
			"half-closes":                  leavesWhenIdle(func(v *visitor) error { return v.socket.CloseWrite() }),
			"resets":                       leavesWhenIdle(func(v *visitor) error { return errors.Join(v.socket.SetLinger(0), v.socket.Close()) }),
			"makes room":                   makesRoomWhenIdle,
			"follows the table":            followsTheTableAfterIdling,
			"waits for a slow backend":     waitsForASlowBackend,
			"survives its backend's close": survivesItsBackendsClose,
		}
		if h.protocol == table.HTTP2 {
			scenarios["answers control frames"] = answersControlFramesWhenIdle
		} else {
			scenarios["asks and finishes at once"] = func(t *testing.T, h hop) {
				v := visit(t, h, Limits{})
				time.Sleep(longIdle)
				v.askAndFinish()
			}
		}
		for name, scenario := range scenarios {
			tests[fmt.Sprint(h, " ", name)] = func(t *testing.T) { scenario(t, h) }
		}
	}
	atOnce(t, tests)
}

func TestARequestAndFINInOneSegment(t *testing.T) {
	t.Parallel()
	for _, h := range http1Hops {
		v := visit(t, h, Limits{})
		v.askAndFinish()
		for range 20 { // as a connection's first request, which may arrive before or after it is accepted
			v.socket = v.site.socket(h)
			v.conn = v.over(h, v.socket)
			v.in = bufio.NewReader(v.conn)
			if secured, ok := v.conn.(interface{ Handshake() error }); ok {
				check(t, secured.Handshake())
			}
			v.askAndFinish()
		}
		v.isForgotten()
	}
}

// A request that arrives just as the proxy lets go of its connection must still wake it.
func TestNoRequestIsLostAsAConnectionFallsIdle(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*testing.T){}
	for i, h := range hops {
		tests[h.String()] = func(t *testing.T) {
			v, d := visit(t, h, Limits{}), newDice(uint64(i), nil)
			for range 500 {
				first := v.ask("/")
				for start, gap := time.Now(), time.Duration(d.roll(200))*time.Microsecond; time.Since(start) < gap; {
					runtime.Gosched() // a sleep would be too long
				}
				second := v.ask("/")
				first()
				second()
			}
		}
	}
	atOnce(t, tests)
}
