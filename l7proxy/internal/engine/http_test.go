package engine

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// pattern returns n bytes in which any loss or reordering shows.
func pattern(n int) string {
	var text strings.Builder
	for i := 0; text.Len() < n; i++ {
		fmt.Fprintf(&text, "%x,", i)
	}
	return text.String()[:n]
}

// unsized hides a body's length.
func unsized(text string) io.Reader { return io.MultiReader(strings.NewReader(text)) }

func withRetries(rule *table.Rule) {
	rule.Retry = &table.Retry{Retries: 3, Statuses: []int{503}, On: table.OnReset, BaseInterval: time.Millisecond}
}

func withoutTimeout(rule *table.Rule) { rule.Timeouts.Request = new(time.Duration(0)) }

func TestBodiesArriveIntact(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, reflects), withoutTimeout)
		for _, size := range []int{0, 1, 3500, 4096, 4097, 9000, 65536, 1<<20 + 1} {
			body := pattern(size)
			for _, reader := range []io.Reader{strings.NewReader(body), unsized(body)} {
				got := c.do(c.request(http.MethodPost, "/a%20b?x=%2F&y", reader))
				equal(t, fmt.Sprintf("body of %d bytes from %T", size, reader), got.text, body)
				equal(t, "target", got.Header.Get("Got-Target"), "/a%20b?x=%2F&y")
				equal(t, "HTTP/2 to the backend", got.Header.Get("Got-Protocol") == "HTTP/2.0", protocols.back == table.HTTP2)
			}
		}
	})
}

func TestResponsesWithoutBodies(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/204":
				w.WriteHeader(http.StatusNoContent)
			case "/304":
				w.WriteHeader(http.StatusNotModified)
			default:
				w.Header()["Content-Type"] = nil
				fmt.Fprint(w, "<html>")
			}
		})
		c := protocols.connect(o)
		equal(t, "length of HEAD", c.do(c.request(http.MethodHead, "/", nil)).ContentLength, 6)
		equal(t, "204", c.get("/204").StatusCode, 204)
		equal(t, "304", c.get("/304").StatusCode, 304)
		got := c.get("/")
		equal(t, "body after them", got.text, "<html>")
		equal(t, "guessed type", got.Header.Get("Content-Type"), "")
		equal(t, "backend connections", o.accepted.Load(), 1)
	})
}

func TestTrailersPassBothWays(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "Answer")
			reflects(w, r)
			w.Header().Set("Answer", r.Trailer.Get("Question")+"!")
		}), withRetries)
		for _, size := range []int{5, 100_000} {
			req := c.request(http.MethodPost, "/", unsized(pattern(size)), "TE: trailers")
			req.Trailer = http.Header{"Question": {"why"}}
			got := c.do(req)
			equal(t, "trailer", got.Trailer.Get("Answer"), "why!")
			equal(t, "TE", got.Header.Get("Got-Te"), "trailers")
		}
	})
}

// The backend sends each event only once the client has seen the one before, so buffering would hang.
func TestEventsAreNotBuffered(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		next := make(chan int)
		defer close(next)
		c := protocols.connect(newOrigin(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
			_ = http.NewResponseController(w).Flush()
			for n := range next {
				fmt.Fprintf(w, "data: %d\n", n)
				_ = http.NewResponseController(w).Flush()
			}
		}), withRetries, withoutTimeout)
		events := bufio.NewReader(c.open(c.request(http.MethodGet, "/", nil)).Body)
		for n := range 5 {
			next <- n
			equal(t, "event", must(events.ReadString('\n'))(t), fmt.Sprintf("data: %d\n", n))
		}
	})
}

func TestFullDuplex(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			_ = control.EnableFullDuplex()
			_ = control.Flush()
			for lines := bufio.NewScanner(r.Body); lines.Scan(); {
				fmt.Fprintln(w, strings.ToUpper(lines.Text()))
				_ = control.Flush()
			}
		}), withRetries)
		upload, feed := io.Pipe()
		defer feed.Close()
		download := bufio.NewReader(c.open(c.request(http.MethodPost, "/", upload)).Body)
		for _, word := range []string{"one", "two"} {
			fmt.Fprintln(feed, word)
			equal(t, "echo", must(download.ReadString('\n'))(t), strings.ToUpper(word)+"\n")
		}
		feed.Close()
		equal(t, "rest", string(must(io.ReadAll(download))(t)), "")
	})
}

func TestEarlyResponseEndsAnUpload(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Connection", "close")
			http.Error(w, "too much", http.StatusRequestEntityTooLarge)
		}))
		upload, feed := io.Pipe()
		defer feed.Close()
		go fmt.Fprint(feed, "a start, and never an end")
		equal(t, "status", c.do(c.request(http.MethodPost, "/", upload)).StatusCode, 413)
	})
}

func TestExpectContinue(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, reflects))
		got := c.do(c.request(http.MethodPut, "/", strings.NewReader("body"), "Expect: 100-continue"))
		equal(t, "body", got.text, "body")
	})
}

func TestEarlyHintsAreRelayed(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Link", "</a.css>")
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Del("Link")
		}))
		var hints []string
		trace := &httptrace.ClientTrace{Got1xxResponse: func(_ int, header textproto.MIMEHeader) error {
			hints = append(hints, header.Get("Link"))
			return nil
		}}
		got := c.do(c.request(http.MethodGet, "/", nil).WithContext(httptrace.WithClientTrace(t.Context(), trace)))
		equal(t, "Link in the final response", got.Header.Get("Link"), "")
		equal(t, "hints", strings.Join(hints, ","), "</a.css>")
	})
}

func TestDepartedClientCancelsTheBackend(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		arrived, cancelled := make(chan bool), make(chan bool)
		c := protocols.connect(newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/streaming" {
				_ = http.NewResponseController(w).Flush()
			} else {
				arrived <- true
			}
			_, _ = io.Copy(io.Discard, r.Body)
			<-r.Context().Done()
			cancelled <- true
		}), withoutTimeout)

		upload, feed := io.Pipe()
		defer feed.Close()
		for _, body := range []io.Reader{nil, upload} {
			ctx, cancel := context.WithCancel(t.Context())
			req := c.request(http.MethodPost, "/waiting", body).WithContext(ctx)
			go func() { _, _ = c.try(req) }()
			receive(t, "the request", arrived)
			cancel()
			receive(t, "the cancellation", cancelled)
		}
		c.open(c.request(http.MethodGet, "/streaming", nil)).Body.Close()
		receive(t, "the stream's cancellation", cancelled)
	})
}

func TestTruncatedResponseIsVisible(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "half")
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}))
		if got, err := c.try(c.request(http.MethodGet, "/", nil)); err == nil && got.StatusCode == http.StatusOK {
			t.Errorf("a broken response passed for whole: %q", got.text)
		}
	})
}

type endless struct{ read atomic.Int64 }

func (e *endless) Read(p []byte) (int, error) {
	e.read.Add(int64(len(p)))
	return len(p), nil
}

// stalls waits for a count to stop growing, and fails if it passes what socket buffers could hold.
func stalls(t *testing.T, what string, count *atomic.Int64) {
	t.Helper()
	const bound = 128 << 20
	last, unchanged := int64(0), 0
	eventually(t, what+" to stall", func() bool {
		now := count.Load()
		unchanged++
		if now != last || now == 0 {
			last, unchanged = now, 0
		}
		return unchanged > 40 || now > bound
	})
	between(t, what, int(last), 1, bound)
}

func TestSlowReadersHoldBackTheirSenders(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		var download, upload endless
		c := protocols.connect(newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				_, _ = io.Copy(w, &download)
			}
			<-t.Context().Done()
		}), withRetries, withoutTimeout)
		c.open(c.request(http.MethodGet, "/", nil))
		req := c.request(http.MethodPost, "/", &upload)
		go func() { _, _ = c.try(req) }()
		stalls(t, "the download", &download.read)
		stalls(t, "the upload", &upload.read)
	})
}

func TestFailureStatuses(t *testing.T) {
	t.Parallel()
	zero := under("/zero", ruleTo(newOrigin(t, says("")).backend()))
	zero.Backends[0].Weight = 0
	canned := func(text string) *table.Rule { return ruleTo(backendOf(cannedOrigin(t, text))) }
	r := serveRules(t, zero,
		under("/none", ruleTo()),
		under("/invalid", ruleTo(nil)),
		under("/empty", ruleTo(backendOf())),
		under("/refused", ruleTo(backendOf(refusingEndpoint(t)))),
		under("/reset", canned("")),
		under("/garbage", canned("SSH-2.0\r\n\r\n")),
		under("/ambiguous", canned("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n")),
		under("/unasked", canned("HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")),
	)
	h1, h2 := r.client(), r.clientFor(table.HTTP2, nil)
	for path, want := range map[string]struct {
		status int
		grpc   string
	}{
		"/missing": {404, "12"}, "/zero": {500, "2"}, "/none": {500, "2"}, "/invalid": {500, "2"},
		"/empty": {503, "14"}, "/refused": {503, "14"}, "/reset": {503, "14"},
		"/garbage": {502, "14"}, "/ambiguous": {502, "14"}, "/unasked": {502, "14"},
	} {
		equal(t, path, h1.get(path).StatusCode, want.status)
		got := h2.get(path, "Content-Type: application/grpc+proto")
		equal(t, path+" for gRPC", fmt.Sprint(got.StatusCode, " ", got.Header.Get("Grpc-Status"), got.text), "200 "+want.grpc)
	}
}
