package engine

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// errand is a request whose body and whose answer are like no other's.
type errand struct {
	target       string
	upload, want []byte
	chunked      bool
}

func newErrand(d *dice) errand {
	size := func() int { return d.size(pick(d, 100, 100, 3000, 20_000, 70_000, 300_000)) }
	from, n := d.roll(1<<20), size()
	e := errand{target: fmt.Sprintf("/%d?%d-%d-%t", d.roll(len(hops)), from, n, d.oneIn(4)), want: noise()[from:][:n]}
	if d.oneIn(3) {
		e.upload, e.chunked = d.noise(size()), d.oneIn(4)
	}
	return e
}

func runsErrands(w http.ResponseWriter, r *http.Request) {
	var from, n int
	var chunked bool
	_, queryErr := fmt.Sscanf(r.URL.RawQuery, "%d-%d-%t", &from, &n, &chunked)
	body, err := io.ReadAll(r.Body)
	if err != nil || queryErr != nil {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Got", r.RequestURI+digest(body))
	if !chunked {
		w.Header().Set("Content-Length", fmt.Sprint(n))
	}
	_, _ = w.Write(noise()[from:][:n]) // the client notices
}

func (e errand) request(c *client) *http.Request {
	req := c.request(http.MethodPost, e.target, bytes.NewReader(e.upload))
	if e.upload == nil {
		req.Method = http.MethodGet
	} else if e.chunked {
		req.ContentLength = -1
	}
	return req
}

// check reads all of the answer, or its first half.
func (e errand) check(t *testing.T, resp *http.Response, whole bool) {
	t.Helper()
	equal(t, "what the backend got", fmt.Sprint(resp.StatusCode, resp.Header.Get("Got")), "200"+e.target+digest(e.upload))
	body, want := io.Reader(resp.Body), e.want
	if !whole {
		want = want[:len(want)/2]
		body = io.LimitReader(body, int64(len(want)))
	}
	sameBytes(t, e.target, must(io.ReadAll(body))(t), want)
}

// pipelinesErrands ends its connection in any of the ways that a client can.
func pipelinesErrands(t *testing.T, s site, h hop, d *dice) {
	socket := s.socket(h)
	defer socket.Close()
	conn, c := s.over(h, socket), &client{t: t, base: "http://a"}
	in, ending := bufio.NewReader(conn), pick(d, "half-close", "ask to close", "leave in a request", "leave in a response", "reset")
	for rounds := 4; rounds > 0; rounds-- {
		var text bytes.Buffer
		errands := make([]errand, pick(d, 1, 1, 2, 5))
		for i := range errands {
			errands[i] = newErrand(d)
			req := errands[i].request(c)
			req.Close = rounds == 1 && i == len(errands)-1 && ending == "ask to close"
			check(t, req.Write(&text))
		}
		if rounds == 1 && ending == "leave in a request" {
			text.Write(postOf("/0?0-0-false", 200_000)[:1+d.roll(200_000)])
		}
		sent := make(chan error, 1)
		go func() {
			_, err := text.WriteTo(conn)
			sent <- err
		}()
		for i, e := range errands {
			last := rounds == 1 && i == len(errands)-1
			if last && ending == "half-close" {
				check(t, receive(t, "the requests to be sent", sent))
				check(t, socket.CloseWrite())
			}
			e.check(t, must(http.ReadResponse(in, nil))(t), !last || ending != "leave in a response")
		}
		if rounds > 1 || ending != "half-close" {
			check(t, receive(t, "the requests to be sent", sent))
		}
	}
	switch ending {
	case "half-close", "ask to close":
		sameBytes(t, "what follows the last response", must(io.ReadAll(in))(t), nil)
	case "reset":
		check(t, socket.SetLinger(0))
	}
}

func multiplexesErrands(t *testing.T, s site, h hop, d *dice) {
	c, streams := s.clientFor(table.HTTP2, s.security(h)), map[string]func(*testing.T){}
	for i := range 3 {
		own := newDice(uint64(d.roll(1<<30)), nil)
		streams[fmt.Sprint(i)] = func(t *testing.T) {
			for range 3 {
				e := newErrand(own)
				resp := must(c.http.Do(e.request(c)))(t)
				e.check(t, resp, !own.oneIn(6))
				resp.Body.Close()
			}
		}
	}
	atOnce(t, streams)
}

// Not parallel: it takes processors away, so that the proxy finds a crowd on any machine, and posts writes and reads ahead.
func TestManyClientsAtOnceGetTheirOwnBytes(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	s := newSite(t, Limits{})
	var rules []*table.Rule
	for i, h := range hops {
		rules = append(rules, under(fmt.Sprint("/", i), s.ruleTo(h, s.origin(h, runsErrands).endpoint())))
	}
	s.route(rules...)
	clients := map[string]func(*testing.T){}
	for i := range 128 {
		h, d := hops[[]int{0, 0, 0, 0, 1, 2, 2, 3}[i%8]], newDice(uint64(i), nil)
		clients[fmt.Sprint(h, " ", i)] = func(t *testing.T) {
			if h.protocol == table.HTTP2 {
				multiplexesErrands(t, s, h, d)
				return
			}
			pipelinesErrands(t, s, h, d)
			pipelinesErrands(t, s, h, d)
		}
	}
	atOnce(t, clients)
}
