package engine

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// bulky is more than the sockets on the way can hold.
const bulky = 12<<20 + 1

// cargo returns n bytes that differ from those of any other size.
func cargo(n int) []byte { return noise()[n%65521:][:n:n] }

func sameBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Errorf("%s: got %d bytes and want %d, which differ from %d on: %.40q", what, len(got), len(want), at, got[at:])
}

// dawdler starts late, and pauses now and then.
type dawdler struct {
	io.Reader
	sincePause int
}

func dawdle(r io.Reader) io.Reader { return &dawdler{r, 2 << 20} }

func (d *dawdler) Read(p []byte) (int, error) {
	if d.sincePause >= 2<<20 {
		d.sincePause = 0
		time.Sleep(15 * time.Millisecond)
	}
	n, err := d.Reader.Read(p[:min(len(p), 10_000)])
	d.sincePause += n
	return n, err
}

func sizedHead(n int) string { return fmt.Sprintf("HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", n) }

// depot is a site whose HTTP/1.1 backend sends and takes large bodies. A request's query is a size.
type depot struct {
	site
	front    hop
	accepted atomic.Int64
	proceed  chan bool
	// broken gets the errors of the backend's transfers.
	broken chan error
}

// tailSize fits in one segment.
const tailSize = 20_000

func newDepot(t *testing.T, front, back hop, limits Limits, adjust ...func(*table.Rule)) *depot {
	d := &depot{site: newSite(t, limits), front: front, proceed: make(chan bool, 1), broken: make(chan error, 1000)}
	rule := d.ruleTo(back, d.rawOrigin(back, func(conn net.Conn) {
		d.accepted.Add(1)
		for in := bufio.NewReader(conn); ; {
			req, err := http.ReadRequest(in)
			if err != nil {
				return
			}
			if err := d.serve(conn, req); err != nil {
				d.broken <- err
				return
			}
		}
	}))
	for _, f := range adjust {
		f(rule)
	}
	d.route(rule)
	return d
}

var errStoppedShort = errors.New("stopped short on purpose")

func (d *depot) serve(conn net.Conn, req *http.Request) error {
	n, _ := strconv.Atoi(req.URL.RawQuery) // none is zero
	send := func(head string, body []byte) error {
		_, err := (&net.Buffers{[]byte(head), body}).WriteTo(conn)
		return err
	}
	await := func() {
		select {
		case <-d.proceed:
		case <-d.t.Context().Done():
		}
	}
	switch req.URL.Path {
	case "/up":
		body, err := io.ReadAll(dawdle(req.Body))
		if err != nil {
			return err
		}
		return send(sizedHead(len(digest(body))), []byte(digest(body)))
	case "/refuse":
		if err := send("HTTP/1.1 413 No\r\nContent-Length: 0\r\n\r\n", nil); err != nil {
			return err
		}
		_, err := io.Copy(io.Discard, req.Body)
		return err
	case "/short":
		return errors.Join(send(sizedHead(n), cargo(n)[:n/2]), errStoppedShort)
	case "/stall":
		err := send(sizedHead(n), cargo(n)[:n/2])
		await()
		return errors.Join(err, errStoppedShort)
	case "/surplus":
		err := send(sizedHead(n), cargo(n)[:n-tailSize])
		await()
		return errors.Join(err, send(string(cargo(n)[n-tailSize:])+sizedHead(7)+"surplus", nil))
	case "/endless":
		err := send(sizedHead(1<<40), nil)
		for err == nil {
			_, err = conn.Write(noise())
		}
		return err
	case "/trickle":
		err := send(sizedHead(n), nil)
		for piece := range slices.Chunk(cargo(n), n/40) {
			time.Sleep(100 * time.Millisecond)
			err = errors.Join(err, send("", piece))
		}
		return err
	}
	return send(sizedHead(n), cargo(n))
}

// hauler is an HTTP/1.1 connection to a depot.
type hauler struct {
	net.Conn
	t      *testing.T
	socket *net.TCPConn
	in     *bufio.Reader
}

func (d *depot) connect() *hauler {
	socket := d.socket(d.front)
	conn := d.over(d.front, socket)
	return &hauler{conn, d.t, socket, bufio.NewReader(conn)}
}

func getOf(path string, n int) []byte {
	return fmt.Appendf(nil, "GET %s?%d HTTP/1.1\r\nHost: a\r\n\r\n", path, n)
}

func postOf(path string, n int) []byte {
	return append(fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n", path, n), cargo(n)...)
}

// send writes in the background, and leaves failures to show in the responses.
func (h *hauler) send(requests ...[]byte) *hauler {
	go func() { _, _ = h.Write(slices.Concat(requests...)) }()
	return h
}

func (h *hauler) head() *http.Response {
	h.t.Helper()
	return must(http.ReadResponse(h.in, nil))(h.t)
}

func (h *hauler) expect(what string, want []byte) {
	h.t.Helper()
	sameBytes(h.t, what, must(io.ReadAll(dawdle(h.head().Body)))(h.t), want)
}

// stillWorks moves enough each way to show anything that an earlier transfer has left in a buffer or a pipe.
func (h *hauler) stillWorks() {
	h.t.Helper()
	const n = 300_001
	h.send(getOf("/", n)).expect("the next download", cargo(n))
	h.send(postOf("/up", n)).expect("the next upload", []byte(digest(cargo(n))))
}

// cutShort checks that a body is a true start of what was promised, and that it then fails.
func cutShort(t *testing.T, body io.Reader, whole []byte) {
	t.Helper()
	got, err := io.ReadAll(body)
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("after %d bytes of %d: got %v, want the connection to end", len(got), len(whole), err)
	}
	sameBytes(t, "what did arrive", got, whole[:len(got)])
}

func eachDepot(t *testing.T, test func(t *testing.T, d *depot)) {
	t.Parallel()
	for _, pair := range [][2]hop{{hops[0], hops[0]}, {hops[0], hops[1]}, {hops[1], hops[0]}} {
		t.Run(fmt.Sprint(pair[0], " to ", pair[1]), func(t *testing.T) { test(t, newDepot(t, pair[0], pair[1], Limits{})) })
	}
}

var cargoSizes = []int{bulky, 0, 4096, 16 << 10, 65535, 65536, 65537, 1, 256 << 10, 1<<20 - 1, 1 << 20}

func TestLargeDownloadsArriveWholeAndInOrder(t *testing.T) {
	eachDepot(t, func(t *testing.T, d *depot) {
		var requests [][]byte
		for _, n := range cargoSizes {
			requests = append(requests, getOf("/", n))
		}
		h := d.connect().send(requests...)
		for _, n := range cargoSizes {
			h.expect(fmt.Sprint("a download of ", n), cargo(n))
		}
		equal(t, "connections to the backend", d.accepted.Load(), 1)
	})
}

func TestLargeDownloadsShareAnHTTP2Connection(t *testing.T) {
	t.Parallel()
	for _, front := range hops[2:] {
		// A stream's window holds less than is read from the backend at once, some such reads, or all.
		for _, window := range []int{10_000, 50_000, 100_000, 16 << 20} {
			t.Run(fmt.Sprint(front, " ", window), func(t *testing.T) {
				d := newDepot(t, front, hops[0], Limits{})
				p := newPeer(t, d.over(front, d.socket(front)), newDice(1, nil), 1)
				p.locked(func() {
					p.propose(http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(window)})
					p.granted += window
					p.queue(http2.FrameWindowUpdate, 0, 0, word(uint32(window)))
				})
				get := func(n int) *peerStream { return p.open(listOf(requestHead("GET", fmt.Sprint("/?", n))...), true) }
				streams, dropped := map[int]*peerStream{}, get(bulky)
				for _, n := range []int{1<<20 + 1, 1 << 20, 700_000, 65_500, 1} {
					streams[n] = get(n)
				}
				p.awaitStream(dropped, func() bool { return len(dropped.body) > 200_000 })
				p.sendReset(dropped, http2.ErrCodeCancel)
				streams[500_000] = get(500_000)
				for n, s := range streams {
					got := p.awaitEnd(s)
					equal(t, "it has ended", got.ended, true)
					sameBytes(t, fmt.Sprint("a download of ", n), got.body, cargo(n))
				}
				p.locked(func() { sameBytes(t, "before the reset", dropped.body, cargo(bulky)[:len(dropped.body)]) })
			})
		}
	}
}

func TestLargeUploadsTakeNothingOfTheNextRequest(t *testing.T) {
	eachDepot(t, func(_ *testing.T, d *depot) {
		var requests [][]byte
		for _, n := range cargoSizes {
			requests = append(requests, postOf("/up", n))
		}
		h := d.connect().send(requests...)
		for _, n := range cargoSizes {
			h.expect(fmt.Sprint("an upload of ", n), []byte(digest(cargo(n))))
		}
		h.stillWorks()
	})
}

func TestSurplusAfterALargeBodyReachesNobody(t *testing.T) {
	eachDepot(t, func(t *testing.T, d *depot) {
		const n = 1 << 20
		h := d.connect().send(getOf("/surplus", n))
		resp, got := h.head(), make([]byte, n)
		must(io.ReadFull(resp.Body, got[:n-tailSize]))(t) // which the proxy must not hold back for the rest
		d.proceed <- true
		must(io.ReadFull(resp.Body, got[n-tailSize:]))(t)
		sameBytes(t, "body", got, cargo(n))
		h.stillWorks()
		d.connect().stillWorks()
	})
}

func TestALargeBodyThatStopsShortEndsItsConnection(t *testing.T) {
	eachDepot(t, func(t *testing.T, d *depot) {
		const n = 2 << 20
		cutShort(t, d.connect().send(getOf("/short", n), getOf("/", n)).head().Body, cargo(n))
		d.connect().stillWorks()
	})
}

func (d *depot) abandonDownload() {
	h := d.connect().send(getOf("/endless", 0))
	must(io.CopyN(io.Discard, h.head().Body, 200_000))(d.t)
	h.socket.Close()
	equal(d.t, "it ended with an error", receive(d.t, "the backend's write to fail", d.broken) != nil, true)
}

func (d *depot) abandonUpload(reset bool) {
	h := d.connect()
	must(h.Write(postOf("/up", bulky)[:bulky-tailSize]))(d.t)
	if reset {
		check(d.t, h.socket.SetLinger(0))
	}
	h.socket.Close()
	equal(d.t, "it ended with an error", receive(d.t, "the backend's read to fail", d.broken) != nil, true)
}

func TestAClientThatLeavesMidwayTaintsNobody(t *testing.T) {
	eachDepot(t, func(_ *testing.T, d *depot) {
		other := d.connect()
		other.stillWorks()
		d.abandonDownload()
		other.stillWorks()
		for _, reset := range []bool{false, true} {
			d.abandonUpload(reset)
			other.stillWorks()
		}
	})
}

func TestAClientThatLeavesAStalledDownloadFreesItsBackend(t *testing.T) {
	eachDepot(t, func(t *testing.T, d *depot) {
		const n = 1 << 20
		h := d.connect().send(getOf("/stall", n))
		must(io.CopyN(io.Discard, h.head().Body, n/2))(t)
		check(t, errors.Join(h.socket.SetLinger(0), h.socket.Close()))
		eventually(t, "the backend's connection to close", func() bool { return d.upstream.Connections() == 0 })
	})
}

func TestARefusedLargeUploadTaintsNobody(t *testing.T) {
	eachDepot(t, func(t *testing.T, d *depot) {
		h := d.connect()
		must(h.Write(postOf("/refuse", bulky)[:100_000]))(t)
		equal(t, "status", h.head().StatusCode, 413)
		d.connect().stillWorks()
	})
}

func TestLargeBodiesAreCounted(t *testing.T) {
	t.Parallel()
	const n = 3<<20 + 1
	sent := make(chan int64, 1)
	d := newDepot(t, hops[0], hops[0], Limits{}, func(rule *table.Rule) {
		rule.Stages = []table.Stage{stageFunc(func(req *message.Request, next message.Handler) *message.Response {
			req.OnDone(func(result message.Result) { sent <- result.BytesSent })
			return next.Serve(req)
		})}
	})
	d.connect().send(getOf("/", n)).expect("body", cargo(n))
	equal(t, "bytes sent", receive(t, "the result", sent), n)
}

// relayTo returns connections that reach serve through a TCP route, or through an upgrade.
func relayTo(t *testing.T, limits Limits, upgrade bool, serve func(in io.Reader, conn *net.TCPConn)) (connect func() *wire) {
	r := newHarness(t, Config{Limits: limits})
	backend := backendOf(rawOrigin(t, func(conn *net.TCPConn) {
		in := bufio.NewReader(conn)
		if upgrade {
			_, _ = http.ReadRequest(in) // the next read fails too
			fmt.Fprint(conn, "HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
		}
		serve(in, conn)
	}))
	r.apply(httpListener(ruleTo(backend)), streamListener(table.TCP, backend))
	return func() *wire {
		if !upgrade {
			return dial(t, r.address(9))
		}
		w := r.wire().send(upgradeHead)
		equal(t, "status", w.head().StatusCode, 101)
		return w
	}
}

func eachRelay(t *testing.T, test func(t *testing.T, upgrade bool)) {
	t.Parallel()
	t.Run("TCP", func(t *testing.T) { test(t, false) })
	t.Run("upgrade", func(t *testing.T) { test(t, true) })
}

func echoesBytes(in io.Reader, conn *net.TCPConn) {
	_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{in}) // hides the types, or Go would keep pipes for splicing
}

func (w *wire) isEchoed(n int) {
	w.t.Helper()
	go func() {
		_, _ = w.Write(cargo(n)) // the echo differs
		_ = w.CloseWrite()
	}()
	sameBytes(w.t, "echo", must(io.ReadAll(dawdle(w.in)))(w.t), cargo(n))
	w.Close()
}

// abandon resets a connection with data on its way in both directions.
func (w *wire) abandon() {
	go func() { _, _ = w.Write(noise()) }() // it is meant to fail
	must(w.in.Discard(200_000))(w.t)
	check(w.t, errors.Join(w.SetLinger(0), w.Close()))
}

func TestRelaysCarryLargeStreamsBothWaysAtOnce(t *testing.T) {
	eachRelay(t, func(t *testing.T, upgrade bool) {
		ended := make(chan bool, 3)
		connect := relayTo(t, Limits{}, upgrade, func(in io.Reader, conn *net.TCPConn) {
			echoesBytes(in, conn)
			ended <- true
		})
		connect().abandon()
		receive(t, "the backend's connection to end", ended)
		connect().isEchoed(bulky)
		connect().isEchoed(1)
	})
}

func TestARelayGoesOnAfterItsBackendHasFinished(t *testing.T) {
	eachRelay(t, func(t *testing.T, upgrade bool) {
		const n = 2<<20 + 1
		arrived := make(chan []byte, 1)
		w := relayTo(t, Limits{}, upgrade, func(in io.Reader, conn *net.TCPConn) {
			_, _ = conn.Write(cargo(n)) // the client notices
			_ = conn.CloseWrite()
			got, _ := io.ReadAll(dawdle(in)) // a short one differs
			arrived <- got
		})()
		sameBytes(t, "download", []byte(w.rest()), cargo(n))
		must(w.Write(cargo(bulky)))(t)
		w.Close()
		sameBytes(t, "upload", receive(t, "the upload", arrived), cargo(bulky))
	})
}

// sendUrgent sends a byte that is no part of the stream. A read, or a splice, stops short at it although more has arrived.
func sendUrgent(conn *net.TCPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return errors.Join(raw.Write(func(fd uintptr) bool {
		err = syscall.Sendto(int(fd), []byte("!"), syscall.MSG_OOB, nil)
		return !errors.Is(err, syscall.EAGAIN)
	}), err)
}

func TestAnUrgentByteStallsNoTransfer(t *testing.T) {
	t.Parallel()
	const n = 1 << 20
	interrupted := func(conn *net.TCPConn, data []byte, rest int) error {
		_, before := conn.Write(data[:len(data)-rest])
		urgent := sendUrgent(conn)
		_, after := conn.Write(data[len(data)-rest:])
		return errors.Join(before, urgent, after)
	}
	for _, rest := range []int{1, n / 2} {
		h := newDepot(t, hops[0], hops[0], Limits{}).connect()
		check(t, interrupted(h.socket, postOf("/up", n), rest))
		h.expect("upload", []byte(digest(cargo(n))))

		download := rawOrigin(t, func(conn *net.TCPConn) {
			in := bufio.NewReader(conn)
			_, _ = http.ReadRequest(in) // the client notices any failure
			_ = interrupted(conn, append([]byte(sizedHead(n)), cargo(n)...), rest)
			_, _ = io.Copy(io.Discard, in)
		})
		sameBytes(t, "download", []byte(serveRules(t, ruleTo(backendOf(download))).client().get("/").text), cargo(n))

		w := relayTo(t, Limits{}, false, echoesBytes)()
		go func() { _ = interrupted(w.TCPConn, cargo(n), rest) }() // the echo differs
		sameBytes(t, "relay", must(io.ReadAll(io.LimitReader(w.in, n)))(t), cargo(n))
	}
}

func TestARelayPassesOnAReset(t *testing.T) {
	eachRelay(t, func(t *testing.T, upgrade bool) {
		const n = 1 << 20
		w := relayTo(t, Limits{}, upgrade, func(in io.Reader, conn *net.TCPConn) {
			_, _ = conn.Write(cargo(n)) // the client notices
			_, _ = in.Read(make([]byte, 1))
			_ = conn.SetLinger(0)
		})()
		must(w.in.Discard(n))(t)
		if _, err := w.send("!").in.ReadByte(); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("got %v, want a reset", err)
		}
	})
}

func TestTimeLimitsHoldInLargeTransfers(t *testing.T) {
	t.Parallel()
	const n, limit = 4 << 20, 3 * time.Second
	plain := hops[0]
	impatient := func(t *testing.T) *depot {
		return newDepot(t, plain, plain, Limits{StreamIdle: limit}, func(rule *table.Rule) { rule.Timeouts.Request = nil })
	}
	tests := map[string]func(*testing.T){
		"a download that makes progress": func(t *testing.T) {
			impatient(t).connect().send(getOf("/trickle", n)).expect("body", cargo(n))
		},
		"an upload that makes progress": func(t *testing.T) {
			h := impatient(t).connect()
			for piece := range slices.Chunk(postOf("/up", n), n/40) {
				time.Sleep(100 * time.Millisecond)
				must(h.Write(piece))(t)
			}
			h.expect("answer", []byte(digest(cargo(n))))
		},
		"a backend that stalls": func(t *testing.T) {
			d := impatient(t)
			cutShort(t, d.connect().send(getOf("/stall", n)).head().Body, cargo(n))
		},
		"a download beyond the request timeout": func(t *testing.T) {
			d := newDepot(t, plain, plain, Limits{}, func(rule *table.Rule) { rule.Timeouts.Request = new(limit) })
			cutShort(t, d.connect().send(getOf("/trickle", n)).head().Body, cargo(n))
		},
		"a client that stops reading": func(t *testing.T) {
			d := impatient(t)
			d.connect().send(getOf("/endless", 0)).head()
			equal(t, "it ended with an error", receive(t, "the backend's write to fail", d.broken) != nil, true)
		},
		"a client that stops sending": func(t *testing.T) {
			d := impatient(t)
			d.connect().send(postOf("/up", n)[:n/2])
			equal(t, "it ended with an error", receive(t, "the backend's read to fail", d.broken) != nil, true)
		},
	}
	for name, upgrade := range map[string]bool{"a TCP relay": false, "an upgrade": true} {
		tests[name+" that is busy one way"] = func(t *testing.T) {
			w := relayTo(t, Limits{TunnelIdle: limit}, upgrade, func(in io.Reader, conn *net.TCPConn) {
				got, _ := io.ReadAll(in) // a short one differs
				fmt.Fprint(conn, digest(got))
			})()
			for piece := range slices.Chunk(cargo(n), n/40) {
				time.Sleep(100 * time.Millisecond)
				must(w.Write(piece))(t)
			}
			check(t, w.CloseWrite())
			equal(t, "answer", w.rest(), digest(cargo(n)))
		}
		tests[name+" that falls quiet"] = func(t *testing.T) {
			w := relayTo(t, Limits{TunnelIdle: limit}, upgrade, echoesBytes)()
			go func() { _, _ = w.Write(cargo(n)) }() // the echo differs
			cutShort(t, w.in, cargo(n))
		}
		tests[name+" that wakes"] = func(t *testing.T) {
			w := relayTo(t, Limits{}, upgrade, echoesBytes)()
			time.Sleep(longIdle)
			w.isEchoed(n)
		}
	}
	atOnce(t, tests)
}

// Not parallel: it counts the whole process's descriptors and goroutines.
func TestTransfersLeaveNoDescriptorsOrGoroutines(t *testing.T) {
	// Every kind of transfer happens more often than the slack, which is for pools.
	const rounds, slack, n = 24, 16, 300_000
	census := func() (descriptors, goroutines int) {
		return len(must(os.ReadDir("/proc/self/fd"))(t)), runtime.NumGoroutine()
	}
	d, relay := newDepot(t, hops[0], hops[0], Limits{}), relayTo(t, Limits{}, false, echoesBytes)
	descriptors, goroutines := census()
	for range rounds {
		h := d.connect()
		h.send(getOf("/", n))
		must(io.Copy(io.Discard, h.head().Body))(t)
		cutShort(t, h.send(getOf("/short", n)).head().Body, cargo(n))
		equal(t, "it ended with an error", receive(t, "the backend to stop", d.broken) != nil, true)
		h.Close()
		d.abandonDownload()

		h = d.connect()
		must(h.Write(postOf("/up", n)[:n/2]))(t)
		check(t, h.socket.CloseWrite())
		_, _ = io.Copy(io.Discard, h) // it ends, in order or by a reset
		h.Close()
		relay().abandon()
		relay().isEchoed(n)

		p := newPeer(t, d.socket(hops[2]), newDice(1, nil), 1)
		s := p.open(listOf(requestHead("GET", "/endless")...), true)
		p.awaitStream(s, func() bool { return len(s.body) > 0 })
		p.conn.Close()
		for len(d.broken) > 0 {
			<-d.broken
		}
	}
	var nowOpen, nowRunning int
	defer func() {
		t.Logf("descriptors: %d, then %d; goroutines: %d, then %d", descriptors, nowOpen, goroutines, nowRunning)
	}()
	eventually(t, "descriptors and goroutines to be given back", func() bool {
		nowOpen, nowRunning = census()
		if nowOpen > descriptors+slack {
			runtime.GC() // a sync.Pool closes its pipes no sooner
		}
		return nowOpen <= descriptors+slack && nowRunning <= goroutines+slack
	})
}
