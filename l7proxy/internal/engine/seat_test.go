package engine

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const upgradeHead = getHead + "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n"

// switchesOrAnswers echoes after an upgrade, and answers any other request with "ok" once it has the body.
func switchesOrAnswers(t *testing.T, requests *atomic.Int64) *table.Backend {
	return backendOf(rawOrigin(t, func(conn *net.TCPConn) {
		in := bufio.NewReader(conn)
		req, err := http.ReadRequest(in)
		if err != nil {
			return
		}
		requests.Add(1)
		if req.Header.Get("Upgrade") != "" {
			fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
			for c, err := in.ReadByte(); err == nil; c, err = in.ReadByte() {
				fmt.Fprintf(conn, "%c", c)
			}
		} else if _, err := io.Copy(io.Discard, req.Body); err == nil {
			fmt.Fprint(conn, "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok")
		}
	}))
}

func (w *wire) echoes() bool {
	fmt.Fprint(w, "x")
	c, err := w.in.ReadByte()
	return err == nil && c == 'x'
}

func breakerOf(connections, requests int64) table.Traffic {
	return table.Traffic{Breaker: &table.Breaker{MaxConnections: connections, MaxPending: 8, MaxRequests: requests}}
}

// fourSeats are breakers that admit four requests, each by another of its limits.
func fourSeats() []table.Traffic {
	perEndpoint := breakerOf(100, 100)
	perEndpoint.Breaker.MaxConnectionsPerEndpoint = 4
	return []table.Traffic{breakerOf(4, 100), breakerOf(100, 4), perEndpoint}
}

func TestStalledUploadsDoNotFillARule(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	multiplexed := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		_, _ = io.Copy(io.Discard, r.Body) // only a client that has gone fails it
		fmt.Fprint(w, "ok")
	}).backend()
	multiplexed.Protocol = table.HTTP2
	for _, backend := range []*table.Backend{switchesOrAnswers(t, &requests), multiplexed} {
		requests.Store(0)
		r := serveRules(t, ruleTo(backend))
		var stalled []*frames
		for range 11 {
			f := r.wire().frames()
			for range 100 {
				f.request("POST", "/")
			}
			f.flush()
			stalled = append(stalled, f)
			eventually(t, "the uploads to reach the backend", func() bool { return int(requests.Load()) == 100*len(stalled) })
		}
		equal(t, "another client", r.localClient(2, table.HTTP1).get("/").text, "ok")
		for _, f := range stalled {
			check(t, f.WriteData(1, true, []byte("late")))
			equal(t, "an upload that goes on", f.outcome(1), "200")
		}
	}
}

func TestIdleTunnelsDoNotFillARule(t *testing.T) {
	t.Parallel()
	r := serveRules(t, ruleTo(switchesOrAnswers(t, new(atomic.Int64))))
	var tunnels []*wire
	for range table.DefaultBreaker().MaxRequests + 6 {
		tunnels = append(tunnels, r.wire().send(upgradeHead))
		equal(t, "upgrade", tunnels[len(tunnels)-1].head().StatusCode, 101)
	}
	equal(t, "another client", r.localClient(2, table.HTTP1).get("/").text, "ok")
	for _, w := range tunnels {
		equal(t, "the tunnel is open", w.echoes(), true)
	}
}

func TestStalledUploadsYieldTheirPlaceInABreaker(t *testing.T) {
	t.Parallel()
	for _, traffic := range fourSeats() {
		var requests atomic.Int64
		r := serveRules(t, tuned(switchesOrAnswers(t, &requests), traffic))
		var stalled []*wire
		for range 4 {
			stalled = append(stalled, r.wire().send(postHead+"Content-Length: 5000\r\n\r\n"))
		}
		eventually(t, "the uploads to reach the backend", func() bool { return requests.Load() == 4 })
		other := r.localClient(2, table.HTTP1)
		eventually(t, "another client to be served", func() bool { return other.get("/").text == "ok" })
		statuses := map[int]int{}
		for _, w := range stalled {
			fmt.Fprint(w, pattern(5000))
			statuses[w.reply().StatusCode]++
		}
		equal(t, "the uploads' statuses", fmt.Sprint(statuses), "map[200:3 503:1]")
	}
}

func TestAStalledUploadYieldsEvenToItsOwnClient(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	r := serveRules(t, tuned(switchesOrAnswers(t, &requests), breakerOf(1, 100)))
	stalled := r.wire().send(postHead + "Content-Length: 5000\r\n\r\n")
	eventually(t, "the upload to reach the backend", func() bool { return requests.Load() == 1 })
	equal(t, "a request that has queued", r.client().get("/").text, "ok")
	equal(t, "the upload", stalled.reply().StatusCode, 503)
}

func TestIdleTunnelsYieldOnlyToAClientWithFewer(t *testing.T) {
	t.Parallel()
	for _, traffic := range fourSeats() {
		traffic.Breaker.MaxPending = 0
		r := serveRules(t, tuned(switchesOrAnswers(t, new(atomic.Int64)), traffic))
		var tunnels []*wire
		for range 4 {
			tunnels = append(tunnels, r.wire().send(upgradeHead))
			equal(t, "upgrade", tunnels[len(tunnels)-1].head().StatusCode, 101)
		}
		equal(t, "a fifth from the same client", r.wire().send(upgradeHead).head().StatusCode, 503)
		equal(t, "another client", r.localClient(2, table.HTTP1).get("/").text, "ok")
		open := 0
		for _, w := range tunnels {
			if w.echoes() {
				open++
			}
		}
		equal(t, "tunnels left", open, 3)
	}
}

func TestRequestsThatWaitForTheBackendKeepTheirPlace(t *testing.T) {
	t.Parallel()
	var uploads atomic.Int64
	release := make(chan bool)
	o := newOrigin(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // the client notices
		uploads.Add(1)
		<-release
	})
	r := serveRules(t, tuned(o.backend(), breakerOf(100, 4)))
	var waiting []*wire
	for range 4 {
		waiting = append(waiting, r.wire().send(postHead+"Content-Length: 20000\r\n\r\n"+pattern(20_000)))
	}
	eventually(t, "the uploads to end", func() bool { return uploads.Load() == 4 })
	equal(t, "another client", r.localClient(2, table.HTTP1).get("/").StatusCode, 503)
	close(release)
	for _, w := range waiting {
		equal(t, "a request that waited", w.reply().StatusCode, 200)
	}
}
