package policytest

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/message/bodybudget"
)

// Not parallel: the budget is the whole process's.
func TestBufferedBodiesShareOneBudget(t *testing.T) {
	var others bodybudget.Share
	const taken = bodybudget.Limit - 1<<20
	equal(t, "all but 1 MiB is reserved", others.Reserve(taken), true)
	defer others.Release()
	p := newProxy(t).serve(traffic(routeA, "requestBuffer: {limit: 1Gi}"), traffic(routeB, "retry: {}, connection: {bufferLimit: 1Gi}"),
		traffic(adminRule, "retry: {}"))
	post := func(path string, size int) int {
		t.Helper()
		body := strings.Repeat("0123456789abcdef", size/16)
		status := p.do(p.request("POST "+path, body)).StatusCode
		equal(t, path+": the body arrives whole", p.backends[0].last().body == body, true)
		return status
	}
	settle := func() {
		t.Helper()
		eventually(t, "the budget to be given back", func() bool { return bodybudget.Used() == taken })
	}

	equal(t, "buffered within the budget", post("/", 600<<10), http.StatusOK)
	settle()
	equal(t, "retried within the budget", post("/b?1&status=503,200", 600<<10), http.StatusOK)
	settle()
	before := len(p.backends[0].seen())
	equal(t, "too large to keep", post("/b?2&status=503,200", 3<<20), http.StatusServiceUnavailable)
	equal(t, "its tries", len(p.backends[0].seen())-before, 1)
	settle()

	// One client's unfinished upload takes what is left.
	hog := p.dial()
	_, err := fmt.Fprintf(hog, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9999999\r\n\r\n%s", strings.Repeat("x", 600<<10))
	check(t, err)
	eventually(t, "the budget to be spent", func() bool { return bodybudget.Used() == bodybudget.Limit })
	refused := p.do(p.request("POST /", "small"))
	equal(t, "with no room to buffer", refused.StatusCode, http.StatusServiceUnavailable)
	contains(t, "the refusal", refused.text, "no memory left")
	equal(t, "streamed with no room", post("/b", 200<<10), http.StatusOK)
	equal(t, "not retried with no room", post("/b?3&status=503,200", 200<<10), http.StatusServiceUnavailable)
	equal(t, "the default retry buffer needs no budget", post("/admin?status=503,200", 32<<10), http.StatusOK)

	check(t, hog.Close())
	settle()
	equal(t, "once the client has left", post("/", 600<<10), http.StatusOK)
	settle()
}
