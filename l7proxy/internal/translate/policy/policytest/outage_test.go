package policytest

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter/redistest"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

const storeFailing, storeFailures = "weft_proxy_counter_store_failing", "weft_proxy_counter_store_failures_total"

// proxyOnStore also returns a reader of its metrics.
func proxyOnStore(t *testing.T, store l7proxy.CounterStore) (p *proxy, metric func(name string) string) {
	p, port := newProxy(t), proxytest.FreePort(t)
	p.config.Policies.CounterStore, p.config.MetricsAddress = store, fmt.Sprint("127.0.0.1:", port)
	return p, func(name string) string {
		_, rest, _ := strings.Cut(p.on(port).get("/metrics").text, "\n"+name+" ")
		value, _, _ := strings.Cut(rest, "\n")
		return value
	}
}

func TestAStoreThatHangsIsCutOffUntilItAnswers(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	p, metric := proxyOnStore(t, l7proxy.CounterStore{URL: "redis://" + store.Address, Timeout: 250 * time.Millisecond})
	p.serve(traffic(routeA, limits("global", "{limit: {requests: 0, unit: Year}}")))
	equal(t, "failing at the start", metric(storeFailing), "0")

	store.Signal(syscall.SIGSTOP)
	p.want("200 200 200", "/")
	equal(t, "failing", metric(storeFailing), "1")
	equal(t, "failures", metric(storeFailures), "3")

	store.Signal(syscall.SIGCONT)
	eventually(t, "the limit to apply again", func() bool {
		return p.get("/").StatusCode == http.StatusTooManyRequests && metric(storeFailing) == "0"
	})
}

func TestAProxyCanCountAloneWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	p, metric := proxyOnStore(t, l7proxy.CounterStore{URL: "redis://" + store.Address, Timeout: patience, OnFailure: "local"})
	store.Stop()
	p.serve(traffic(routeA, limits("global", "{limit: {requests: 2, unit: Year}}")),
		rateLimit("v1beta2", routeB, "limits: {all: {"+legacyOnePerDay+"}}"))
	p.want("200 200 429", "/")
	p.want("200 429", "/b")
	equal(t, "failing", metric(storeFailing), "1")

	store.Restart()
	eventually(t, "the store to be used again", func() bool { return metric(storeFailing) == "0" })
	p.want("200 200 429", "/")
}
