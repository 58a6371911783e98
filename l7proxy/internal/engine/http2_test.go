package engine

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// neverAnswers reads nothing of a request, and waits for its client to go.
func neverAnswers() *table.Rule {
	rule := under("/never", answer(""))
	rule.Stages = []table.Stage{stageFunc(func(req *message.Request, next message.Handler) *message.Response {
		<-req.Context().Done()
		return next.Serve(req)
	})}
	return rule
}

func TestMalformedHTTP2RequestsNeverReachABackend(t *testing.T) {
	t.Parallel()
	o := newOrigin(t, reflects)
	f := serveRules(t, ruleTo(o.backend()), under("/ok", answer("ok"))).wire().frames()
	const violation = "400 PROTOCOL_ERROR"
	for fields, want := range map[string]string{
		"content-length: abc":                  violation,
		"content-length: +1":                   violation,
		"content-length: 1, 1":                 violation,
		"content-length: 1|content-length: 1":  violation,
		"content-length: 1|content-length: 2":  violation,
		"content-length: 99999999999999999999": violation,
		"transfer-encoding: chunked":           violation,
		"connection: close":                    violation,
		"te: gzip":                             violation,
		"Upper: a":                             violation,
		"a: b\r\nc":                            violation,
		"a b: c":                               violation,
		":path: /again":                        violation,
		":unknown: a":                          violation,
		"a: b|:status: 200":                    violation,
		"host: a|host: a":                      "400",
		"host: b":                              "400",
		"expect: miracles":                     "417",
	} {
		equal(t, fmt.Sprintf("%q", fields), f.outcome(f.request("POST", "/", strings.Split(fields, "|")...)), want)
	}
	for _, path := range []string{"/a b", "/a#b", "a", "/%zz"} {
		equal(t, path, f.outcome(f.request("GET", path)), "400")
	}
	equal(t, "backend connections", o.accepted.Load(), 0)
	equal(t, "a Host that agrees, afterwards", f.outcome(f.request("GET", "/ok", "host: A")), "200")
}

func TestAnHTTP2BodyMustHaveItsStatedLength(t *testing.T) {
	t.Parallel()
	var complete atomic.Int64
	o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		reflects(w, r)
		complete.Add(1)
	})
	for _, protocol := range []table.BackendProtocol{table.HTTP1, table.HTTP2} {
		backend := o.backend()
		backend.Protocol = protocol
		f := serveRules(t, ruleTo(backend)).wire().frames()
		post := func(body string) string {
			id := f.request("POST", "/", "content-length: 4")
			check(t, f.WriteData(id, true, []byte(body)))
			return f.outcome(id)
		}
		equal(t, "no body", f.outcome(f.request("GET", "/", "content-length: 4")), "400 PROTOCOL_ERROR")
		for _, body := range []string{"", "abc", "abcde"} {
			equal(t, "the body "+body, post(body), "PROTOCOL_ERROR")
		}
		equal(t, "the right length", post("abcd"), "200")
	}
	equal(t, "requests that the backend took for complete", complete.Load(), 2)
}

func TestALargeHTTP2HeadFailsOnlyItsStream(t *testing.T) {
	t.Parallel()
	f := serveRules(t, answer("ok")).wire().frames()
	for i, fields := range [][]string{
		{"a: " + strings.Repeat("a", 62_000)},
		{"a: " + strings.Repeat("~", 200_000)},
		slices.Repeat([]string{"a: " + strings.Repeat("a", 3000)}, 100), // a byte each, from the table
		slices.Repeat([]string{"a: a"}, 300),
		slices.Repeat([]string{"cookie: a"}, 2000),
	} {
		// The next request finds this field in the table only if the whole block was decoded.
		last := fmt.Sprint("last: ", i)
		equal(t, fmt.Sprint("head ", i), f.outcome(f.request("GET", "/", append(fields, last)...)), "431")
		equal(t, "the next request", f.outcome(f.request("GET", "/", last)), "200")
	}
	equal(t, "just within the limit", f.outcome(f.request("GET", "/", "a: "+strings.Repeat("a", 60_000))), "200")
}

func TestAHeaderBlockLeftOpenRunsOutOfTime(t *testing.T) {
	t.Parallel()
	r := newHarness(t, Config{Limits: Limits{HeaderTimeout: time.Second}}).route(answer("ok"))
	var all []*frames
	for _, missing := range []int{0, 1} {
		f := r.wire().frames()
		check(t, f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: f.block("GET", "/"), EndHeaders: missing > 0}))
		f.unsent.Truncate(f.unsent.Len() - missing)
		f.flush()
		all = append(all, f)
	}
	for i, f := range all {
		if _, err := io.Copy(io.Discard, f.wire.in); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("connection %d is still open", i)
		}
	}
}

func TestFloodsOfFramesEndTheirConnection(t *testing.T) {
	t.Parallel()
	r := serveRules(t, answer("ok"), neverAnswers())
	openStream := func(f *frames) { f.request("POST", "/never") }
	openBlock := func(f *frames) {
		check(t, f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: f.block("GET", "/")}))
	}
	acceptEncodings := slices.Repeat([]byte{0x90}, 2000) // from the static table
	for name, flood := range map[string]struct {
		start func(*frames)
		count int
		frame func(*frames) error
	}{
		"pings":    {openStream, 8000, func(f *frames) error { return f.WritePing(false, [8]byte{}) }},
		"settings": {openStream, 8000, func(f *frames) error { return f.WriteSettings() }},
		"resets":   {openStream, 8000, func(f *frames) error { return f.WriteRSTStream(f.request("GET", "/never"), http2.ErrCodeCancel) }},
		"streams beyond the limit": {openStream, 8000, func(f *frames) error {
			openStream(f)
			return nil
		}},
		"priorities":          {openStream, 8000, func(f *frames) error { return f.WritePriority(3, http2.PriorityParam{}) }},
		"unknown frames":      {openStream, 8000, func(f *frames) error { return f.WriteRawFrame(0xf0, 0, 0, nil) }},
		"empty data":          {openStream, 8000, func(f *frames) error { return f.WriteData(1, false, nil) }},
		"empty continuations": {openBlock, 8000, func(f *frames) error { return f.WriteContinuation(1, false, nil) }},
		"full continuations":  {openBlock, 130, func(f *frames) error { return f.WriteContinuation(1, false, acceptEncodings) }},
	} {
		f := r.wire().frames()
		flood.start(f)
		for range flood.count {
			check(t, flood.frame(f))
		}
		equal(t, name, f.outcome(1), "GOAWAY ENHANCE_YOUR_CALM")
		f.wire.Close()
	}
	equal(t, "another client", r.clientFor(table.HTTP2, nil).get("/").text, "ok")
}

func TestCheapFramesBuyNoMoreWork(t *testing.T) {
	t.Parallel()
	r := serveRules(t, neverAnswers())
	for name, flood := range map[string]func(*frames) error{
		"empty data on a stream that was reset": func(f *frames) error { return f.WriteData(1, true, nil) },
		"pings paid for by data that is dropped": func(f *frames) error {
			return errors.Join(f.WriteData(1, false, []byte{0}), f.WritePing(false, [8]byte{}))
		},
	} {
		f := r.wire().frames()
		check(t, f.WriteWindowUpdate(f.request("POST", "/never"), 0))
		equal(t, "the stream", f.outcome(1), "PROTOCOL_ERROR")
		for range 8000 {
			check(t, flood(f))
		}
		equal(t, name, f.outcome(3), "GOAWAY ENHANCE_YOUR_CALM")
	}

	f := r.wire().frames()
	block := f.block("GET", "/", strings.Repeat("n", 4000)+": ")
	block = append(block, bytes.Repeat([]byte{0x7e, 0}, 1000)...) // the newest entry's name, with an empty value
	check(t, f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block, EndHeaders: true}))
	equal(t, "a long name repeated as literals", f.outcome(1), "GOAWAY ENHANCE_YOUR_CALM")
}

func TestAPingWithEveryRequestIsNoFlood(t *testing.T) {
	t.Parallel()
	f := serveRules(t, answer("")).wire().frames()
	for i := range 1500 {
		check(t, f.WritePing(false, [8]byte{}))
		if got := f.outcome(f.request("GET", "/")); got != "200" {
			t.Fatalf("request %d: got %s", i, got)
		}
	}
}

func TestFlowControlIsEnforced(t *testing.T) {
	t.Parallel()
	r := serveRules(t, answer("ok"), neverAnswers())
	initialWindow := func(size uint32) http2.Setting { return http2.Setting{ID: http2.SettingInitialWindowSize, Val: size} }
	for name, test := range map[string]struct {
		want string
		send func(*frames) error
	}{
		"data beyond the window": {"FLOW_CONTROL_ERROR", func(f *frames) (err error) {
			for range 17 {
				err = errors.Join(err, f.WriteData(1, false, make([]byte, 16<<10)))
			}
			return err
		}},
		"a stream's window overflows": {"FLOW_CONTROL_ERROR", func(f *frames) error { return f.WriteWindowUpdate(1, math.MaxInt32) }},
		"the connection's overflows":  {"GOAWAY FLOW_CONTROL_ERROR", func(f *frames) error { return f.WriteWindowUpdate(0, math.MaxInt32) }},
		"too large a first window":    {"GOAWAY FLOW_CONTROL_ERROR", func(f *frames) error { return f.WriteSettings(initialWindow(1 << 31)) }},
		"a setting overflows a window": {"GOAWAY FLOW_CONTROL_ERROR", func(f *frames) error {
			return errors.Join(f.WriteWindowUpdate(1, 1), f.WriteSettings(initialWindow(math.MaxInt32)))
		}},
		"nothing for a stream":       {"PROTOCOL_ERROR", func(f *frames) error { return f.WriteWindowUpdate(1, 0) }},
		"nothing for the connection": {"GOAWAY PROTOCOL_ERROR", func(f *frames) error { return f.WriteWindowUpdate(0, 0) }},
		"too large a frame":          {"GOAWAY FRAME_SIZE_ERROR", func(f *frames) error { return f.WriteData(1, false, make([]byte, 17<<10)) }},
	} {
		f := r.wire().frames()
		id := f.request("POST", "/never")
		check(t, test.send(f))
		equal(t, name, f.outcome(id), test.want)
		if !strings.HasPrefix(test.want, "GOAWAY") {
			equal(t, "the request after "+name, f.outcome(f.request("GET", "/")), "200")
		}
		f.wire.Close()
	}
}

func TestADrainSendsGoAwayAndFinishesItsStreams(t *testing.T) {
	t.Parallel()
	o, release := heldOrigin(t)
	r := serveRules(t, tuned(o.backend(), table.Traffic{}))
	f := r.wire().frames()
	held := f.request("GET", "/")
	f.flush()
	eventually(t, "the request", func() bool { return o.requests.Load() == 1 })
	drained := make(chan error, 1)
	go func() { drained <- r.Shutdown(t.Context()) }()

	var notices []string
	for len(notices) < 2 {
		if away, ok := must(f.next())(t).(*http2.GoAwayFrame); ok {
			notices = append(notices, fmt.Sprint(away.ErrCode, away.LastStreamID))
		}
	}
	equal(t, "notices", strings.Join(notices, ", "), "NO_ERROR 2147483647, NO_ERROR 1")
	equal(t, "a late request", f.outcome(f.request("GET", "/")), "REFUSED_STREAM")
	close(release)
	equal(t, "the request under way", f.outcome(held), "200")
	equal(t, "rest", f.wire.rest(), "")
	f.wire.Close()
	check(t, receive(t, "the drain", drained))
}

func TestADrainSendsNoGoAwayBeforeAClientsFirstRequest(t *testing.T) {
	t.Parallel()
	r := newHarness(t, Config{Limits: Limits{HeaderTimeout: patience, DrainGrace: patience}}).route(answer("ok"))
	used, fresh := r.wire().frames(), r.wire().frames()
	equal(t, "a request before the drain", used.outcome(used.request("GET", "/")), "200")
	eventually(t, "both connections", func() bool { return r.clients.count() == 2 })
	drained := make(chan error, 1)
	go func() { drained <- r.Shutdown(t.Context()) }()
	equal(t, "the used connection's notice", used.outcome(used.nextID), "GOAWAY NO_ERROR")

	check(t, fresh.WritePing(false, [8]byte{}))
	for answered := false; !answered; {
		kind := must(fresh.next())(t).Header().Type
		equal(t, "GOAWAY before a request", kind == http2.FrameGoAway, false)
		answered = kind == http2.FramePing
	}
	first := fresh.request("GET", "/")
	equal(t, "the notice that follows it", fresh.outcome(first), "GOAWAY NO_ERROR")
	equal(t, "the first request", fresh.outcome(first), "200")
	used.wire.Close()
	fresh.wire.Close()
	check(t, receive(t, "the drain", drained))
}
