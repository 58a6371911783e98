package engine

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// trip is a request, and the answer that it is to get.
type trip struct {
	request, response letter
	hints             []fieldList
	status            int
}

// trips are found by their index, which is the path.
type trips struct {
	t   *testing.T
	all []trip
}

func newTrips(t *testing.T, d *dice) trips {
	all := make([]trip, 24)
	for i := range all {
		sizes := [2]int{d.size(200_000), d.size(200_000)}
		if i < len(sizes) {
			sizes[i] = 1<<20 + d.roll(2<<20)
		}
		all[i] = trip{request: d.letter(40_000, sizes[0]), response: d.letter(40_000, sizes[1]), status: pick(d, 200, 201, 404, 500)}
		for range pick(d, 0, 0, 1, 2) {
			all[i].hints = append(all[i].hints, d.fields(5000))
		}
	}
	return trips{t, all}
}

// arrived checks a request, and returns its trip.
func (ts trips) arrived(path, got string) trip {
	i, err := strconv.Atoi(strings.TrimPrefix(path, "/"))
	if err != nil || i >= len(ts.all) {
		ts.t.Errorf("a request for %q", path)
		return trip{status: http.StatusTeapot}
	}
	if diff := cmp.Diff(ts.all[i].request.String(), got); diff != "" {
		ts.t.Errorf("request %d, -sent +arrived:\n%s", i, diff)
	}
	return ts.all[i]
}

func (ts trips) serveHTTP1(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a short one differs
	tr := ts.arrived(r.RequestURI, describe(r.Header, body, r.Trailer))
	for _, hint := range tr.hints {
		maps.Copy(w.Header(), hint.header())
		w.WriteHeader(http.StatusEarlyHints)
		clear(w.Header())
	}
	maps.Copy(w.Header(), tr.response.head().header())
	w.WriteHeader(tr.status)
	_, _ = w.Write(tr.response.body) // the client notices
	maps.Copy(w.Header(), tr.response.trailer.header())
}

func (ts trips) serveHTTP2(conn net.Conn, seed uint64) {
	p := newPeer(ts.t, choppy{conn, newDice(seed, nil)}, newDice(seed, nil), 2)
	p.locked(func() { p.restless = true })
	for s := range p.arrivals {
		go func() {
			got := p.awaitEnd(s)
			tr := ts.arrived(got.head.get(":path"), got.String())
			for _, hint := range tr.hints {
				p.sendFields(s, append(listOf(":status: 103"), hint...), false)
			}
			p.sendFields(s, tr.response.head(fmt.Sprint(":status: ", tr.status)), false)
			p.finish(s, tr.response.body, tr.response.trailer)
		}()
	}
}

func (s peerStream) String() string {
	if !s.ended {
		return "unfinished " + s.reset
	}
	if stated := s.head.get("content-length"); stated != "" && stated != strconv.Itoa(len(s.body)) {
		return fmt.Sprintf("%d bytes, with a content-length of %s", len(s.body), stated)
	}
	return describe(s.head.header(), s.body, s.trailer.header())
}

func describeHints(hints []fieldList) (text string) {
	for _, hint := range hints {
		text += "103\n" + describeFields(hint.header())
	}
	return text
}

func askHTTP1(c *client) func(string, letter) string {
	return func(path string, l letter) string {
		req := c.request(http.MethodPost, path, bytes.NewReader(l.body))
		req.Header = l.fields.header()
		if !l.sized {
			req.Body, req.ContentLength, req.TransferEncoding = io.NopCloser(bytes.NewReader(l.body)), -1, []string{"chunked"}
			req.Trailer = l.trailer.header()
		}
		return fetch(c.http.Transport, req)
	}
}

func askHTTP2(p *peer) func(string, letter) string {
	p.locked(func() { p.restless = true })
	return func(path string, l letter) string {
		s := p.open(l.head(requestHead("POST", path)...), false)
		p.finish(s, l.body, l.trailer)
		got := p.awaitEnd(s)
		return fmt.Sprintf("%s%s\n%s", describeHints(got.interim), got.head.get(":status"), got)
	}
}

func FuzzMessagesArriveAsSent(f *testing.F) {
	for pair := range uint8(len(hops) * len(hops)) {
		f.Add(pair, uint64(pair), []byte{})
	}
	f.Fuzz(func(t *testing.T, pair uint8, seed uint64, input []byte) {
		front, back := hops[int(pair)%len(hops)], hops[int(pair)/len(hops)%len(hops)]
		t.Logf("from %v to %v", front, back)
		ts, s := newTrips(t, newDice(seed, input)), newSite(t, Limits{})
		if back.protocol == table.HTTP2 {
			s.route(s.ruleTo(back, s.rawOrigin(back, func(conn net.Conn) { ts.serveHTTP2(conn, seed) })))
		} else {
			s.route(s.ruleTo(back, s.origin(back, ts.serveHTTP1).endpoint()))
		}
		ask := askHTTP1(s.clientFor(table.HTTP1, s.security(front)))
		if front.protocol == table.HTTP2 {
			ask = askHTTP2(newPeer(t, choppy{s.over(front, s.socket(front)), newDice(seed, nil)}, newDice(seed, nil), 1))
		}
		const atOnce = 6
		var clients sync.WaitGroup
		for first := range atOnce {
			clients.Go(func() {
				for i := first; i < len(ts.all); i += atOnce {
					tr := ts.all[i]
					want := fmt.Sprintf("%s%d\n%s", describeHints(tr.hints), tr.status, tr.response)
					if diff := cmp.Diff(want, ask(fmt.Sprint("/", i), tr.request)); diff != "" {
						t.Errorf("response %d, -sent +arrived:\n%s", i, diff)
					}
				}
			})
		}
		clients.Wait()
	})
}
