package engine

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// failsFirst serves the first n requests with fail, and the rest with reflects.
func failsFirst(n int64, fail http.HandlerFunc) http.HandlerFunc {
	var seen atomic.Int64
	return func(w http.ResponseWriter, r *http.Request) {
		if seen.Add(1) <= n {
			fail(w, r)
		} else {
			reflects(w, r)
		}
	}
}

func answersStatus(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		http.Error(w, "from the backend", code)
	}
}

func resets(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func TestRetriesResendTheBody(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		for _, size := range []int{0, 10, 30_000} {
			o := newOrigin(t, failsFirst(2, answersStatus(503)))
			c := protocols.connect(o, withRetries)
			equal(t, "body", c.do(c.request(http.MethodPost, "/", unsized(pattern(size)))).text, pattern(size))
			equal(t, "tries", o.requests.Load(), 3)
		}
	})
}

func TestUploadsAreRetriedWhetherOrNotTheyCouldBeSpliced(t *testing.T) {
	t.Parallel()
	s := newSite(t, Limits{})
	for _, front := range http1Hops {
		for _, body := range []io.Reader{strings.NewReader(pattern(30_000)), unsized(pattern(30_000))} {
			rule := ruleTo(newOrigin(t, failsFirst(2, answersStatus(503))).backend())
			withRetries(rule)
			c := s.route(rule).clientFor(front.protocol, s.security(front))
			equal(t, fmt.Sprintf("%T by %v", body, front), c.do(c.request(http.MethodPost, "/", body)).text, pattern(30_000))
		}
	}
}

func TestRetryWhileTheClientIsStillSending(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		o := newOrigin(t, failsFirst(1, func(w http.ResponseWriter, r *http.Request) {
			_, _ = r.Body.Read(make([]byte, 1))
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				conn.Close() // or net/http would wait for the rest of the body
			}
			panic(http.ErrAbortHandler)
		}))
		c := protocols.connect(o, withRetries)
		upload, feed := io.Pipe()
		go func() {
			fmt.Fprint(feed, "before, ")
			for o.requests.Load() < 2 && t.Context().Err() == nil {
				time.Sleep(time.Millisecond)
			}
			fmt.Fprint(feed, "after")
			feed.Close()
		}()
		equal(t, "body", c.do(c.request(http.MethodPost, "/", upload)).text, "before, after")
	})
}

func TestBodyBeyondTheBufferIsNotRetried(t *testing.T) {
	t.Parallel()
	for limit, want := range map[int]int{0: 503, 64 << 10: 200} {
		rule := ruleTo(newOrigin(t, failsFirst(1, answersStatus(503))).backend())
		withRetries(rule)
		rule.Traffic = &table.Traffic{BufferLimit: limit}
		c := serveRules(t, rule).client()
		equal(t, "status", c.do(c.request(http.MethodPost, "/", strings.NewReader(pattern(40_000)))).StatusCode, want)
	}
}

func TestRetryTriggers(t *testing.T) {
	t.Parallel()
	grpcStatus := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Grpc-Status", strconv.Itoa(code)) }
	}
	for name, test := range map[string]struct {
		fail http.HandlerFunc
		on   table.RetryOn // exactly these triggers fire
	}{
		"404":     {answersStatus(404), 0},
		"409":     {answersStatus(409), table.OnRetriable4xx},
		"500":     {answersStatus(500), table.On5xx},
		"504":     {answersStatus(504), table.On5xx | table.OnGatewayError},
		"reset":   {resets, table.On5xx | table.OnGatewayError | table.OnReset},
		"refused": {nil, table.On5xx | table.OnGatewayError | table.OnReset | table.OnResetBeforeRequest | table.OnConnectFailure},
		"grpc 1":  {grpcStatus(1), table.OnGRPCCancelled},
		"grpc 4":  {grpcStatus(4), table.OnGRPCDeadlineExceeded},
		"grpc 8":  {grpcStatus(8), table.OnGRPCResourceExhausted},
		"grpc 13": {grpcStatus(13), table.OnGRPCInternal},
		"grpc 14": {grpcStatus(14), table.OnGRPCUnavailable},
	} {
		bad := refusingEndpoint(t)
		if test.fail != nil {
			bad = newOrigin(t, test.fail).endpoint()
		}
		backend, r := backendOf(bad, newOrigin(t, says("second")).endpoint()), serveRules(t)
		c := r.client()
		for on := table.On5xx; on <= table.OnGRPCUnavailable; on <<= 1 {
			rule := ruleTo(backend)
			rule.Retry = &table.Retry{Retries: 1, On: on, BaseInterval: 1}
			rule.Traffic = &table.Traffic{Balancer: table.Balancer{OverrideHeaders: []string{"to"}}}
			r.route(rule)
			equal(t, fmt.Sprintf("%s retried on %#x", name, on), c.get("/", "To: "+bad.Address.String()).text == "second", test.on&on != 0)
		}
	}
}

func TestLastFailureIsReturned(t *testing.T) {
	t.Parallel()
	o := newOrigin(t, answersStatus(503))
	rule := ruleTo(o.backend())
	rule.Retry = &table.Retry{Retries: 2, Statuses: []int{503}, MinInterval: 100 * time.Millisecond}
	began := time.Now()
	equal(t, "body", serveRules(t, rule).client().get("/").text, "from the backend\n")
	equal(t, "waited out the back-off", time.Since(began) >= 200*time.Millisecond, true)
	equal(t, "tries", o.requests.Load(), 3)
	equal(t, "connections", o.accepted.Load(), 1)
}

func TestRetryBudgetIsSharedAndAnswers503(t *testing.T) {
	t.Parallel()
	o := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.RawQuery != "ok" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	rule := func(prefix string) *table.Rule {
		backend := o.backend()
		backend.Budget = &table.RetryBudget{Key: "service", Percent: 20, Interval: time.Hour, MinRetries: 1, MinInterval: time.Hour}
		rule := under(prefix, ruleTo(backend))
		rule.Retry = &table.Retry{Retries: 1, On: table.On5xx, BaseInterval: 1}
		return rule
	}
	r := serveRules(t, rule("/a"), rule("/b"))
	c := r.client()
	equal(t, "within the floor", c.get("/a").StatusCode, 500)
	r.route(rule("/a"), rule("/b"))
	equal(t, "beyond it", c.get("/b").StatusCode, 503)
	equal(t, "tries", o.requests.Load(), 3)
	for range 5 {
		c.get("/a?ok")
	}
	equal(t, "second retry in ten tries", c.get("/a").StatusCode, 500)
	equal(t, "third retry in twelve", c.get("/a").StatusCode, 503)
}

func TestTimeoutsAnswer504(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		const short = 100 * time.Millisecond
		for name, limits := range map[string]table.Timeouts{
			"request":         {Request: new(short)},
			"backend request": {Request: new(time.Hour), BackendRequest: new(short)},
			"stream":          {Request: new(time.Duration(0)), MaxStream: short},
		} {
			c := protocols.connect(newOrigin(t, hangs), func(rule *table.Rule) { rule.Timeouts = limits })
			got := c.get("/")
			equal(t, name, fmt.Sprint(got.StatusCode, " ", got.text), "504 upstream request timeout")
		}
	})
}

func TestHungTryIsRetriedWithinTheRequestTimeout(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		for _, backoff := range []time.Duration{0, 50 * time.Millisecond} {
			c := protocols.connect(newOrigin(t, failsFirst(1, hangs)), func(rule *table.Rule) {
				rule.Timeouts = table.Timeouts{Request: new(time.Hour), BackendRequest: new(500 * time.Millisecond)}
				rule.Retry = &table.Retry{Retries: 50, On: table.OnReset, MinInterval: backoff}
			})
			equal(t, "status", c.get("/").StatusCode, 200)
		}
	})
}

func TestRequestTimeoutCoversAllRetries(t *testing.T) {
	t.Parallel()
	rule := ruleTo(newOrigin(t, answersStatus(500)).backend())
	rule.Timeouts.Request = new(200 * time.Millisecond)
	rule.Retry = &table.Retry{Retries: 5, On: table.On5xx, MinInterval: time.Hour}
	equal(t, "status", serveRules(t, rule).client().get("/").StatusCode, 504)
}

// ticking streams a line every 10 ms for as long as the query says.
func ticking(w http.ResponseWriter, r *http.Request) {
	length, _ := time.ParseDuration(r.URL.RawQuery)
	for end := time.Now().Add(length); time.Now().Before(end) && r.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
		fmt.Fprintln(w, "tick")
		_ = http.NewResponseController(w).Flush()
	}
}

func TestTimersStartAndStopWhereTheyShould(t *testing.T) {
	t.Parallel()
	const limit = 2 * time.Second
	ticker := newOrigin(t, ticking).backend()
	cut, perTry, upload := under("/cut", ruleTo(ticker)), under("/try", ruleTo(ticker)), under("/up", ruleTo(newOrigin(t, reflects).backend()))
	cut.Timeouts.Request, upload.Timeouts.Request = new(limit), new(limit)
	perTry.Retry = &table.Retry{PerTryTimeout: limit}
	r := serveRules(t, cut, perTry, upload)
	c := r.client()

	slow := r.wire().send("POST /up HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na")
	started := c.start("/try?2500ms")
	if _, err := io.ReadAll(c.open(c.request(http.MethodGet, "/cut?1h", nil)).Body); err == nil {
		t.Error("a stream that the request timeout cut passed for whole")
	}
	equal(t, "stream that outlasts the per-try timeout", <-started, 200)
	equal(t, "upload that outlasts the request timeout", slow.send("b").reply().text, "ab")
}

func TestTheDefaultTimeoutBoundsOnlyTheWaitForTheHead(t *testing.T) {
	t.Parallel()
	c := serveRules(t, ruleTo(newOrigin(t, ticking).backend()), under("/silent", ruleTo(newOrigin(t, hangs).backend()))).client()
	moving, silent := c.start("/?16s"), c.start("/silent")
	equal(t, "a stream that is still moving", <-moving, 200)
	equal(t, "a backend that does not answer", <-silent, 504)
}
