package policytest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

func TestRetryTriggers(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	for i, test := range []struct {
		retry, script, want string
		tries               int
	}{
		{"", "503,503,200", "200", 3},
		{"", "503", "503", 3},
		{"", "500,200", "500", 1},
		{"", "reset,200", "503", 1},
		{"numAttemptsPerPriority: 1", "503,503,200", "200", 3},
		{"numRetries: 0", "503,200", "503", 1},
		{"numRetries: 4, retryOn: {triggers: [5xx]}", "500,reset,504,501,200", "200", 5},
		{"retryOn: {triggers: [gateway-error]}", "502,500,200", "500", 2},
		{"retryOn: {triggers: [retriable-4xx, reset]}", "409,reset,200", "200", 3},
		{"retryOn: {httpStatusCodes: [418]}", "418,503,200", "503", 2},
		{"retryOn: {triggers: [reset], httpStatusCodes: [418]}", "418,200", "418", 1},
		{"retryOn: {triggers: [reset]}, numRetries: 1, perRetry: {timeout: 2s}", "hold,200", "200", 2},
	} {
		p.serve(traffic(routeA, "retry: {"+test.retry+"}"))
		before := len(p.backends[0].seen())
		got := p.do(p.request(fmt.Sprintf("POST /?n=%d&status=%s", i, test.script), "payload"))
		equal(t, test.retry+" on "+test.script, fmt.Sprint(got.StatusCode, len(p.backends[0].seen())-before), fmt.Sprint(test.want, " ", test.tries))
		equal(t, "the last try's body", p.backends[0].last().body, "payload")
	}
}

func TestEachGRPCTriggerRetriesItsOwnStatus(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	codes := map[string]int{"cancelled": 1, "deadline-exceeded": 4, "resource-exhausted": 8, "internal": 13, "unavailable": 14}
	for trigger := range codes {
		p.serve(traffic(routeA, "retry: {numRetries: 1, retryOn: {triggers: ["+trigger+"]}}"))
		for name, code := range codes {
			before := len(p.backends[0].seen())
			p.get(fmt.Sprint("/?header=grpc-status:", code))
			equal(t, trigger+" retries "+name, len(p.backends[0].seen())-before == 2, name == trigger)
		}
	}
}

// refusesStreams answers every HTTP/2 request with REFUSED_STREAM.
func refusesStreams(requests *atomic.Int64) func(net.Conn) {
	return func(conn net.Conn) {
		framer := http2.NewFramer(conn, conn)
		_, err := io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
		for err = errors.Join(err, framer.WriteSettings()); err == nil; {
			var frame http2.Frame
			frame, err = framer.ReadFrame()
			if err == nil && frame.Header().Type == http2.FrameHeaders {
				requests.Add(1)
				err = framer.WriteRSTStream(frame.Header().StreamID, http2.ErrCodeRefusedStream)
			}
		}
	}
}

func TestTriggersForRequestsThatWereNeverHandled(t *testing.T) {
	t.Parallel()
	var refused atomic.Int64
	refuser := routeTo("/c", "refuser", h2c, rawBackend(t, refusesStreams(&refused)))
	web := append(newBackends(t, 1), &backend{address: fmt.Sprint("127.0.0.1:", proxytest.FreePort(t))})
	p := newProxy(t, web...)
	for trigger, want := range map[string]struct{ served, streams int }{
		"connect-failure": {4, 1}, "reset-before-request": {4, 1}, "refused-stream": {2, 2},
	} {
		p.serve(refuser, traffic(gateway, roundRobin+"retry: {numRetries: 1, retryOn: {triggers: ["+trigger+"]}}"))
		equal(t, trigger+": served beside a closed port", p.spread(4, "/")[web[0].address], want.served)
		refused.Store(0)
		p.want("503", "POST /c")
		equal(t, trigger+": streams tried", int(refused.Load()), want.streams)
	}
}

func TestRetriesLeaveAnEndpointThatRefuses(t *testing.T) {
	t.Parallel()
	web := append(newBackends(t, 1), &backend{address: fmt.Sprint("127.0.0.1:", proxytest.FreePort(t))})
	equal(t, "served", newProxy(t, web...).serve(traffic(routeA, "retry: {numRetries: 1}")).spread(20, "/")[web[0].address], 20)
}

func TestBackOff(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, "timeout: {http: {requestTimeout: 0s}}, retry: {numRetries: 20, perRetry: {backOff: {baseInterval: 50ms, maxInterval: 50ms}}}"))
	start := time.Now()
	p.want("503", "/status/503") // which without the cap would outlast the client's patience
	if took := time.Since(start); took < 150*time.Millisecond {
		t.Errorf("twenty waits of up to 50ms took %v", took)
	}
}

func TestTheRoutesOwnSettingsWin(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(gateway, "retry: {numRetries: 5}, timeout: {http: {requestTimeout: 1h}}"), gatewayAPI("HTTPRoute", "c",
		`parentRefs: [{name: gw}], rules: [
		{matches: [{path: {value: /retry}}], retry: {attempts: 1, codes: [500]}, backendRefs: [{name: web, port: 80}]},
		{matches: [{path: {value: /wait}}], timeouts: {request: 50ms}, backendRefs: [{name: web, port: 80}]}]`))
	p.want("503", "/retry?status=500,503,200")
	p.want("504", "/wait?status=hold")
}

func TestBufferLimitDecidesWhatCanBeRetried(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, "retry: {}"), traffic(routeB, "retry: {}, connection: {bufferLimit: 1Mi}"))
	body := strings.Repeat("x", 200<<10)
	equal(t, "beyond the default", p.do(p.request("POST /?a&status=503,200", body)).StatusCode, http.StatusServiceUnavailable)
	equal(t, "within the limit", p.do(p.request("POST /b?b&status=503,200", body)).StatusCode, http.StatusOK)
	equal(t, "the body arrives whole", p.backends[0].last().body == body, true)
}

func TestRetryBudget(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(gateway, "retry: {numRetries: 1, retryOn: {httpStatusCodes: [500]}}"),
		backendPolicy("retryConstraint: {budget: {percent: 20, interval: 1h}, minRetryRate: {count: 2, interval: 1h}}"))
	p.want("500", "/status/500")
	p.want("500 503", "/b?status=500") // the floor is spent, and the routes share it
	equal(t, "tries", len(p.backends[0].seen()), 5)
	p.spread(30, "/")
	p.want("500", "/status/500")
}

func TestTimeouts(t *testing.T) {
	t.Parallel()
	silent := rawBackend(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }) // it never answers a handshake
	p := newProxy(t).serve(
		traffic(routeA, "timeout: {http: {requestTimeout: 50ms}}"),
		traffic(routeB, "timeout: {http: {requestTimeout: 0s, maxStreamDuration: 100ms}}"),
		routeTo("/tls", "tls", "", silent), traffic("HTTPRoute/c", "timeout: {tcp: {connectTimeout: 50ms}, http: {requestTimeout: 9s}}"),
		gatewayAPI("BackendTLSPolicy", "tls", `targetRefs: [{group: "", kind: Service, name: tls}], validation: {hostname: tls.test, wellKnownCACertificates: System}`))
	start := time.Now()
	p.want("504", "/?status=hold")
	equal(t, "sooner than by default", time.Since(start) < 15*time.Second, true)
	p.want("503", "/tls")
	if resp, err := p.client.Get(p.url("/b?stream")); err == nil {
		defer resp.Body.Close()
		_, err = io.ReadAll(resp.Body)
		if err == nil && resp.StatusCode == http.StatusOK || time.Since(start) >= patience {
			t.Errorf("the stream was not cut: %v", err)
		}
	}
}

func TestConnectionsAreRetired(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, "circuitBreaker: {maxRequestsPerConnection: 2}"))
	p.spread(6, "/")
	equal(t, "connections for six requests", p.backends[0].accepted.Load(), 3)

	p = newProxy(t).serve(traffic(routeA, "timeout: {http: {connectionIdleTimeout: 50ms}}"))
	p.want("200", "/")
	eventually(t, "the idle connection to close", func() bool { return p.backends[0].conns.Load() == 0 })

	p = newProxy(t).serve(traffic(routeA, "timeout: {http: {maxConnectionDuration: 50ms}}"))
	eventually(t, "a busy connection to be replaced", func() bool { return p.want("200", "/").text != "" && p.backends[0].accepted.Load() > 2 })
}

func TestCircuitBreaker(t *testing.T) {
	t.Parallel()
	for _, spec := range []string{"maxParallelRequests: 1", "maxConnections: 1, maxPendingRequests: 0", "perEndpoint: {maxConnections: 1}, maxPendingRequests: 0"} {
		p := newProxy(t).serve(traffic(routeA, "timeout: {http: {requestTimeout: 0s}}, circuitBreaker: {"+spec+"}"))
		first := p.later("/?status=hold")
		p.backends[0].awaitHeld(t, 1)
		p.want("503", "/")
		p.want("200", "/b")
		p.backends[0].release <- struct{}{}
		equal(t, spec, <-first, http.StatusOK)
		eventually(t, "room again", func() bool { return p.get("/").StatusCode == http.StatusOK })
	}
	newProxy(t).serve(traffic(routeA, "retry: {}, circuitBreaker: {maxParallelRetries: 0}")).want("503", "/?status=503,200")
}

func TestRequestsQueueForAConnection(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, "timeout: {http: {requestTimeout: 0s}}, circuitBreaker: {maxConnections: 1, maxPendingRequests: 1}"))
	first := p.later("/?status=hold")
	p.backends[0].awaitHeld(t, 1)
	one, other := p.later("/"), p.later("/")
	select {
	case status := <-one:
		equal(t, "beyond the queue", status, http.StatusServiceUnavailable)
	case status := <-other:
		equal(t, "beyond the queue", status, http.StatusServiceUnavailable)
		other = one
	}
	p.backends[0].release <- struct{}{}
	equal(t, "the first and the queued", fmt.Sprint(<-first, <-other), "200 200")
}
