package engine

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"testing"
	"time"
)

// offer announces a body, and sends it only if asked to.
func (c *client) offer(size int64) (got reply, invited bool, uploaded int64) {
	c.t.Helper()
	var body endless
	var asked atomic.Bool
	req := c.request(http.MethodPut, "/", io.LimitReader(&body, size), "Expect: 100-continue")
	req.ContentLength = size
	got = c.do(req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{Got100Continue: func() { asked.Store(true) }})))
	return got, asked.Load(), body.read.Load()
}

func TestABackendCanRefuseABodyBeforeItIsSent(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
		for _, size := range []int64{5, 100_000} {
			var seen string
			// After a second the proxy rightly stops waiting for the backend, so a try that slow shows nothing.
			eventually(t, "a prompt answer", func() bool {
				start := time.Now()
				got, invited, uploaded := c.offer(size)
				seen = fmt.Sprint(got.StatusCode, invited, uploaded)
				return time.Since(start) < time.Second
			})
			equal(t, "status, invitation and bytes sent", seen, "401 false 0")
		}
	})
}

func TestABackendThatWantsABodyGetsIt(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		c := protocols.connect(newOrigin(t, failsFirst(1, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable) // so it is a retry that asks for the first body
		})), withRetries)
		for _, size := range []int64{5, 100_000} {
			got, invited, _ := c.offer(size)
			equal(t, "status, invitation and bytes echoed", fmt.Sprint(got.StatusCode, invited, len(got.text)), fmt.Sprint(200, true, size))
		}
	})
}

func TestABackendThatIgnoresExpectGetsTheBodyAllTheSame(t *testing.T) {
	t.Parallel()
	endpoint := rawOrigin(t, func(conn *net.TCPConn) {
		if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			size, _ := io.Copy(io.Discard, req.Body)
			fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\n", req.Header.Get("Expect"), " ", size)
		}
	})
	got, _, _ := serveRules(t, ruleTo(backendOf(endpoint))).client().offer(5)
	equal(t, "what the backend got", got.text, "100-continue 5")
}
