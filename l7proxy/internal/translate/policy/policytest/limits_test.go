package policytest

import (
	"fmt"
	"net/http"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter/redistest"
)

// Most limits here are per year, so that no window ends during a test.

func limits(half, rules string) string {
	return fmt.Sprintf("rateLimit: {%s: {rules: [%s]}}", half, rules)
}

func eachHalf(t *testing.T, test func(t *testing.T, half string)) {
	t.Parallel()
	for _, half := range []string{"local", "global"} {
		t.Run(half, func(t *testing.T) {
			t.Parallel()
			test(t, half)
		})
	}
}

func TestClientSelectors(t *testing.T) {
	type request []string
	eachHalf(t, func(t *testing.T, half string) {
		p := newProxy(t)
		for _, test := range []struct {
			selector      string
			limited, free request
		}{
			{`headers: [{name: X-User, value: one}]`, request{"/", "x-user: one"}, request{"/", "x-user: two"}},
			{`headers: [{name: x-user, type: RegularExpression, value: "a+"}]`, request{"/", "x-user: aa"}, request{"/", "x-user: aab"}},
			{`headers: [{name: x-user, value: admin, invert: true}]`, request{"/"}, request{"/", "x-user: admin"}},
			{`headers: [{name: host, value: shop.test}]`, request{"/", "Host: shop.test"}, request{"/"}},
			{`headers: [{name: x-a, value: "1"}]}, {headers: [{name: x-b, value: "2"}]`, request{"/", "x-a: 1", "x-b: 2"}, request{"/", "x-a: 1"}},
			{`queryParams: [{name: user, type: Exact, value: "a b"}]`, request{"/?x&us%65r=a+b"}, request{"/?user=c"}},
			{`queryParams: [{name: key, value: good, invert: true}]`, request{"/?key=bad"}, request{"/?key=good"}},
			{`methods: [{value: POST}, {value: DELETE}]`, request{"DELETE /"}, request{"/"}},
			{`methods: [{value: GET, invert: true}]`, request{"PUT /"}, request{"/"}},
			{`path: {value: /api}`, request{"/x/../api/v1"}, request{"/apiary"}},
			{`path: {type: Exact, value: /login}`, request{"/l%6fgin?x=1"}, request{"/login/help"}},
			{`path: {type: RegularExpression, value: "/v[0-9]"}`, request{"/v1?x"}, request{"/v12"}},
			{`path: {value: /free, invert: true}`, request{"/other"}, request{"/free"}},
			{`sourceCIDR: {value: 127.0.0.0/8}, path: {value: /x}`, request{"/x", "X-Forwarded-For: 192.0.2.1"}, request{"/y"}},
			{`sourceCIDR: {value: 192.0.2.0/24, invert: true}, path: {value: /x}`, request{"/x"}, request{"/y"}},
		} {
			p.serve(traffic(routeA, limits(half, "{clientSelectors: [{"+test.selector+"}], limit: {requests: 1, unit: Year}}")))
			p.want("200 200", test.free[0], test.free[1:]...)
			p.want("200 429", test.limited[0], test.limited[1:]...)
			p.want("200", test.free[0], test.free[1:]...)
		}
	})
}

func TestDistinctValuesHaveTheirOwnCounters(t *testing.T) {
	eachHalf(t, func(t *testing.T, half string) {
		p := newProxy(t).serve(
			traffic(routeA, limits(half, `{clientSelectors: [{headers: [{name: x-user, type: Distinct}]}], limit: {requests: 1, unit: Year}}`)),
			traffic(routeB, limits(half, `{clientSelectors: [{sourceCIDR: {type: Distinct, value: 127.0.0.0/30}}], limit: {requests: 1, unit: Year}}`)))
		p.want("200 429", "/", "x-user: one")
		p.want("200 429", "/", "x-user: two")
		p.want("200 200", "/")
		p.want("200 429", "/b")
		p.from("127.0.0.2").want("200 429", "/b")
		p.from("127.0.0.9").want("200 200", "/b")
	})
}

func TestRefusalsAndHeaders(t *testing.T) {
	eachHalf(t, func(t *testing.T, half string) {
		p := newProxy(t).serve(traffic(routeA, limits(half, `{limit: {requests: 9, unit: Year}}, {limit: {requests: 2, unit: Year}}`)))
		first := p.want("200", "/")
		equal(t, "limit", first.Header.Get("X-RateLimit-Limit"), map[string]string{"local": "2", "global": "2, 9;w=31536000, 2;w=31536000"}[half])
		equal(t, "remaining", first.Header.Get("X-RateLimit-Remaining"), "1")
		refused := p.want("200 429", "/")
		equal(t, "body", refused.text, map[string]string{"local": "local_rate_limited"}[half])
		equal(t, "reset", refused.Header.Get("X-RateLimit-Reset"), refused.Header.Get("Retry-After"))
		if wait, _ := strconv.Atoi(refused.Header.Get("Retry-After")); wait < 1 || wait > 365*24*3600 {
			t.Errorf("Retry-After is %q", refused.Header.Get("Retry-After"))
		}
		equal(t, "requests forwarded", len(p.backends[0].seen()), 2)
	})
}

func TestLimitsRecover(t *testing.T) {
	eachHalf(t, func(t *testing.T, half string) {
		p := newProxy(t).serve(traffic(routeA, limits(half, `{limit: {requests: 1, unit: Second}}`)))
		for _, status := range []int{http.StatusTooManyRequests, http.StatusOK} {
			eventually(t, http.StatusText(status), func() bool { return p.get("/").StatusCode == status })
		}
	})
}

func TestCounterIdentity(t *testing.T) {
	eachHalf(t, func(t *testing.T, half string) {
		p := newProxy(t)
		documents := []string{gatewayAPI("Gateway", "four", `gatewayClassName: weft, listeners: [
			{name: l0, protocol: HTTP, port: $SPARE0, hostname: h0.test}, {name: l1, protocol: HTTP, port: $SPARE0, hostname: h1.test},
			{name: l2, protocol: HTTP, port: $SPARE1, hostname: h0.test}, {name: l3, protocol: HTTP, port: $SPARE1, hostname: h1.test}]`)}
		for i := range 4 {
			documents = append(documents, gatewayAPI("HTTPRoute", fmt.Sprint("r", i),
				fmt.Sprintf("parentRefs: [{name: four, sectionName: l%d}], rules: [{backendRefs: [{name: web, port: 80}]}]", i)))
		}
		send := func(i int, statuses string) {
			p.on(p.spare[i/2]).want(statuses, "/", fmt.Sprintf("Host: h%d.test", i%2))
		}
		p.serve(append(documents, traffic("Gateway/four", limits(half, `{limit: {requests: 3, unit: Year}}`)))...)
		for i := range 4 {
			send(i, "200 200 200 429")
		}
		p.serve(append(documents, traffic("Gateway/four", limits(half, `{limit: {requests: 3, unit: Year}, shared: true}`)))...)
		for i, status := range []string{"200", "200", "200", "429"} {
			send(i, status)
		}
	})
}

func TestARouteHasOneCounterForAllItsRules(t *testing.T) {
	eachHalf(t, func(t *testing.T, half string) {
		p := newProxy(t).serve(traffic(routeA, limits(half, `{limit: {requests: 2, unit: Year}}`)))
		p.want("200", "/")
		p.want("200 429", "/admin")
	})
}

func TestARouteHasOneCounterForAllItsListeners(t *testing.T) {
	eachHalf(t, func(t *testing.T, half string) {
		p := newProxy(t).serve(
			gatewayAPI("Gateway", "two", `gatewayClassName: weft, listeners: [
				{name: l0, protocol: HTTP, port: $SPARE0}, {name: l1, protocol: HTTP, port: $SPARE1}]`),
			gatewayAPI("HTTPRoute", "both", "parentRefs: [{name: two}], rules: [{backendRefs: [{name: web, port: 80}]}]"),
			traffic("HTTPRoute/both", limits(half, `{limit: {requests: 2, unit: Year}}`)))
		p.on(p.spare[0]).want("200", "/")
		p.on(p.spare[1]).want("200 429", "/")
	})
}

func TestEditedLimitsApplyAtOnce(t *testing.T) {
	eachHalf(t, func(t *testing.T, half string) {
		p := newProxy(t)
		for _, step := range [][2]string{{"3", "200 200 200 429 429"}, {"5", "200 200 429"}, {"2", "429"}} {
			p.serve(traffic(routeA, limits(half, "{limit: {requests: "+step[0]+", unit: Year}}"))).want(step[1], "/")
		}
	})
}

func TestARuleWithoutSelectorsCountsEveryRequest(t *testing.T) {
	eachHalf(t, func(t *testing.T, half string) {
		p := newProxy(t).serve(traffic(routeA, limits(half, `{limit: {requests: 3, unit: Year}},
			{clientSelectors: [{headers: [{name: x-user, value: one}]}], limit: {requests: 2, unit: Year}}`)))
		p.want("200 200", "/", "x-user: one")
		p.want("200 429", "/")
	})
}

func TestRequestCostAndShadowMode(t *testing.T) {
	eachHalf(t, func(t *testing.T, half string) {
		p := newProxy(t)
		p.config.Policies.Attributes = map[string]string{`metadata.filter_metadata.io\.ai.tokens`: "x-tokens"}
		p.serve(
			traffic(routeA, limits(half, `{limit: {requests: 5, unit: Year}, cost: {request: {from: Number, number: 2}}}`)),
			traffic(adminRule, limits(half, `{limit: {requests: 1, unit: Year}, shadowMode: true}`)),
			traffic(routeB, limits(half, `{limit: {requests: 10, unit: Year}, cost: {request: {from: Metadata, metadata: {namespace: io.ai, key: tokens}}}}`)))
		p.want("200 200 429", "/")
		equal(t, "remaining in shadow mode", p.want("200 200 200", "/admin").Header.Get("X-RateLimit-Remaining"), "0")
		p.want("200 429", "/b", "x-tokens: 8")
		p.want("200 200 429", "/b", "x-tokens: -5")
	})
}

func TestResponseCost(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	p.config.Policies.Attributes = map[string]string{"metadata.filter_metadata.ai.tokens": "x-tokens"}
	rule := "{limit: {requests: 10, unit: Year}, cost: {request: {from: Number, number: 0}, response: %s}}"
	p.serve(
		traffic(routeA, limits("global", fmt.Sprintf(rule, "{from: Metadata, metadata: {namespace: ai, key: tokens}}"))),
		traffic(routeB, limits("global", fmt.Sprintf(rule, "{from: Number, number: 6}"))))
	// These share a connection, on which a request waits for the last one's charge.
	p.want("200 200 429", "/b")
	p.want("200", "/?header=x-tokens:4")
	equal(t, "remaining", p.want("200", "/?trailer=x-tokens:60").Header.Get("X-RateLimit-Remaining"), "6")
	p.want("429", "/")
}

func TestTypeNamesTheHalfThatCounts(t *testing.T) {
	t.Parallel()
	const halves = `local: {rules: [{limit: {requests: 1, unit: Year}}]}, global: {rules: [{limit: {requests: 2, unit: Year}}]}`
	p := newProxy(t).serve(traffic(routeA, "rateLimit: {type: Global, "+halves+"}"), traffic(routeB, "rateLimit: {"+halves+"}"))
	p.want("200 200 429", "/")
	p.want("200 429", "/b")
}

func TestProxiesShareAStoreAndForwardNothingBeforeItsVerdict(t *testing.T) {
	t.Parallel()
	store, web := redistest.Start(t), newBackends(t, 1)
	var proxies []*proxy
	for range 3 {
		p := newProxy(t, web...)
		p.config.Policies.CounterStore = l7proxy.CounterStore{URL: "redis://" + store.Address, Timeout: patience}
		proxies = append(proxies, p.serve(traffic(routeA, limits("global", `{limit: {requests: 5, unit: Year}}`))))
	}
	store.Signal(syscall.SIGSTOP)
	var pending []<-chan int
	for i := range 20 {
		pending = append(pending, proxies[i%3].later("POST /"))
	}
	for _, p := range proxies {
		p.want("200", "/b")
	}
	equal(t, "requests forwarded while the store is slow", len(web[0].seen()), 3)
	store.Signal(syscall.SIGCONT)
	statuses := map[int]int{}
	for _, status := range pending {
		statuses[<-status]++
	}
	equal(t, "statuses", fmt.Sprint(statuses), "map[200:5 429:15]")
	equal(t, "requests forwarded", len(web[0].seen()), 3+5)
}

func TestVerdictWhileTheStoreIsDown(t *testing.T) {
	t.Parallel()
	for verdict, statuses := range map[string][3]string{"": {"200", "200", "500"}, "allow": {"200", "200", "200"}, "deny": {"500", "500", "500"}} {
		store, p := redistest.Start(t), newProxy(t)
		store.Stop()
		p.config.Policies.CounterStore = l7proxy.CounterStore{URL: "redis://" + store.Address, Timeout: 5 * time.Second, OnFailure: verdict}
		p.serve(
			traffic(routeB, limits("global", `{limit: {requests: 0, unit: Year}}`)),
			rateLimit("v1", adminRule, `limits: {all: {rates: [{limit: 0, window: 1h}]}}`),
			rateLimit("v1beta2", routeA, `limits: {all: {rates: [{limit: 0, duration: 1, unit: hour}]}}`))
		for i, path := range []string{"/b", "/admin", "/"} {
			p.want(statuses[i], path)
		}
		store.Restart()
		eventually(t, "limits to apply again", func() bool { return p.get("/").StatusCode == http.StatusTooManyRequests })
	}
}
