package policytest

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
)

const (
	onePerDay       = "rates: [{limit: 1, window: 24h}]"
	legacyOnePerDay = "rates: [{limit: 1, duration: 1, unit: day}]"
)

func TestRateLimitPolicyRefusal(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(rateLimit("v1", routeA, `limits: {
		all: {rates: [{limit: 3, window: 1h}, {limit: 9, window: 1m}]},
		posts: {rates: [{limit: 1, window: 2h}], when: [{predicate: "request.method == 'POST'"}]}}`))
	refused := p.want("200 429 429 429", "POST /")
	equal(t, "body", refused.text, "Too Many Requests\n")
	equal(t, "x-ratelimit-limit", refused.Header.Get("X-RateLimit-Limit"), "")
	if wait := refused.Header.Get("Retry-After"); len(wait) != 4 || wait < "7000" || wait > "7200" {
		t.Errorf("Retry-After is %q, want about two hours", wait)
	}
	p.want("200 200 429", "/") // the refused requests were charged to no limit
}

func TestGatewayCountersAreSharedInV1beta2Only(t *testing.T) {
	t.Parallel()
	for version, test := range map[string][2]string{"v1beta2": {legacyOnePerDay, "429"}, "v1": {onePerDay, "200 429"}} {
		p := newProxy(t).serve(rateLimit(version, gateway, "limits: {all: {"+test[0]+"}}"))
		p.want("200 429", "/")
		p.want(test[1], "/b")
	}
}

func TestConditions(t *testing.T) {
	t.Parallel()
	type request []string
	p := newProxy(t)
	p.config.Policies.Attributes = map[string]string{"auth.identity.group": "x-group"}
	for i, test := range []struct {
		when          string
		limited, free request
	}{
		{`selector: request.method, operator: eq, value: POST`, request{"POST /"}, request{"/"}},
		{`selector: request.headers.x-plan, operator: neq, value: gold`, request{"/"}, request{"/", "X-Plan: gold"}},
		{`selector: request.url_path, operator: startswith, value: /api`, request{"/apiary"}, request{"/"}},
		{`selector: request.path, operator: endswith, value: "?x"`, request{"/?x"}, request{"/"}},
		{`selector: request.host, operator: matches, value: "*.shop.test"`, request{"/", "Host: a.shop.test"}, request{"/", "Host: a.shopxtest"}},
		{`selector: auth.identity.group, operator: incl, value: dev`, request{"/", "x-group: ops, dev"}, request{"/", "x-group: devops"}},
		{`selector: request.useragent, operator: excl, value: bot`, request{"/"}, request{"/", "User-Agent: bot"}},
		{`predicate: "request.headers['x-plan'] == 'free'"`, request{"/", "X-Plan: free"}, request{"/"}},
		{`predicate: "!has(request.referer)"`, request{"/"}, request{"/", "Referer: x"}},
		{`predicate: "request.headers.exists(h, h.startsWith('x-beta-'))"`, request{"/", "X-Beta-One: 1"}, request{"/"}},
		{`predicate: "queryMap(request.query).tier.lowerAscii() == 'low'"`, request{"/?tier=LOW"}, request{"/"}},
		{`predicate: "auth.identity['group'] == 'dev' && destination.port == $PORT"`, request{"/", "x-group: dev"}, request{"/"}},
		{`predicate: "request.url_path.matches('^/v[0-9]+/') && !connection.mtls"`, request{"/v2/x"}, request{"/"}},
	} {
		p.serve(rateLimit("v1", routeA, fmt.Sprintf("limits: {l%d: {%s, when: [{%s}]}}", i, onePerDay, test.when)))
		p.want("200 200", test.free[0], test.free[1:]...)
		p.want("200 429", test.limited[0], test.limited[1:]...)
	}
}

func TestCounters(t *testing.T) {
	t.Parallel()
	for _, spec := range []string{
		rateLimit("v1beta2", routeA, "limits: {each: {"+legacyOnePerDay+", counters: [request.headers.x-user, source.remote_address]}}"),
		rateLimit("v1", routeA, "limits: {each: {"+onePerDay+`, counters: [{expression: "request.headers['x-user']"}, {expression: source.remote_address}]}}`),
	} {
		p := newProxy(t).serve(spec)
		p.want("200 429", "/", "x-user: one")
		p.want("200 429", "/", "x-user: two")
		p.from("127.0.0.2").want("200 429", "/", "x-user: one")
		p.want("200 200", "/")
	}
}

func TestALongURLDoesNotEscapeALimit(t *testing.T) {
	t.Parallel()
	const costly = `"request.path.matches('^/api/v[0-9]+/(login|register|reset-password)')"`
	for _, selector := range []string{"when: [{predicate: " + costly + "}]", "counters: [{expression: " + costly + "}]"} {
		p := newProxy(t).serve(rateLimit("v1", routeA, "limits: {x: {"+onePerDay+", "+selector+"}}"))
		p.want("200", "/api/v1/login?"+strings.Repeat("a", 45_000))
		equal(t, selector, p.get("/api/v1/login?"+strings.Repeat("b", 45_000)).StatusCode, http.StatusTooManyRequests)
		p.want("200", "/")
	}
}

func TestRetryAfterOutlastsEveryFullLimit(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(rateLimit("v1", routeA, "limits: {x: {rates: [{limit: 0, window: 24h}]}}"),
		traffic(routeA, limits("global", "{limit: {requests: 0, unit: Minute}}")))
	wait, err := strconv.Atoi(p.want("429", "/").Header.Get("Retry-After"))
	check(t, err)
	equal(t, "the wait is the longer limit's", wait > 60, true)
}

func TestAnUnsuppliedAttributeLimitsNobody(t *testing.T) {
	t.Parallel()
	newProxy(t).serve(rateLimit("v1beta2", routeA,
		"limits: {others: {"+legacyOnePerDay+", when: [{selector: auth.identity.group, operator: neq, value: admin}]}}")).want("200 200", "/")
}

func TestRouteSelectorsPickRules(t *testing.T) {
	t.Parallel()
	route := gatewayAPI("HTTPRoute", "shop", `parentRefs: [{name: gw}], hostnames: [a.test, "*.b.test"], rules: [
		{matches: [{path: {type: Exact, value: /toys}, method: POST}, {path: {type: Exact, value: /toys}, method: GET}], backendRefs: [{name: web, port: 80}]},
		{matches: [{path: {value: /cars}, headers: [{name: X-Kind, value: new}], queryParams: [{name: q, value: "1"}]}], backendRefs: [{name: web, port: 80}]},
		{backendRefs: [{name: web, port: 80}]}]`)
	p := newProxy(t)
	for i, test := range []struct{ selector, toys, cars, wildcard string }{
		{`matches: [{method: POST}]`, "200 429", "200 200", "200"},
		{`matches: [{path: {type: PathPrefix, value: /toys}}]`, "200 200", "200 200", "200"},
		{`matches: [{headers: [{type: Exact, name: x-kind, value: new}], queryParams: [{type: Exact, name: q, value: "1"}]}]`, "200 200", "200 429", "200"},
		{`hostnames: ["*.b.test"]`, "200 200", "200 200", "200 429"},
		{`hostnames: [x.b.test]`, "200 200", "200 200", "200 200"},
	} {
		p.serve(route, rateLimit("v1beta2", "HTTPRoute/shop", fmt.Sprintf("limits: {l%d: {%s, routeSelectors: [{%s}]}}", i, legacyOnePerDay, test.selector)))
		p.want(test.toys, "/toys", "Host: a.test")
		p.want(test.cars, "/cars?q=1", "Host: a.test", "X-Kind: new")
		p.want(test.wildcard, "/", "Host: x.b.test")
	}
}

func TestDefaultsAndOverrides(t *testing.T) {
	t.Parallel()
	limit := func(name string, n int) string {
		return fmt.Sprintf(`%s: {rates: [{limit: %d, window: 1h}], when: [{predicate: "request.query == '%[1]s'"}]}`, name, n)
	}
	broad := "limits: {" + limit("both", 1) + ", " + limit("broad", 1) + `}, when: [{predicate: "request.method == 'GET'"}]`
	specific := rateLimit("v1", routeA, "limits: {"+limit("both", 2)+", "+limit("specific", 1)+"}")
	for spec, want := range map[string]string{
		broad:                        "both=200 200 429,broad=200 200,specific=200 429",
		"defaults: {" + broad + "}":  "both=200 200 429,broad=200 200,specific=200 429",
		"overrides: {" + broad + "}": "both=200 429,broad=200 429,specific=200 200",

		"defaults: {strategy: merge, " + broad + "}":  "both=200 200 429,broad=200 429,specific=200 429",
		"overrides: {strategy: merge, " + broad + "}": "both=200 429,broad=200 429,specific=200 429",
	} {
		p := newProxy(t).serve(rateLimit("v1", listener, spec), specific)
		for pair := range strings.SplitSeq(want, ",") {
			name, statuses, _ := strings.Cut(pair, "=")
			p.want(statuses, "/?"+name)
		}
		p.want("200 200", "POST /b?broad")
		p.want("200 429", "/b?broad")
	}
}

func TestTargetRefMayRepeatItsNamespace(t *testing.T) {
	t.Parallel()
	spec := rateLimit("v1beta2", routeA, "limits: {all: {"+legacyOnePerDay+"}}")
	newProxy(t).serve(strings.Replace(spec, "name: a}", "name: a, namespace: default}", 1)).want("200 429", "/")
}

func TestBothKindsOfLimitApplyAndOverridesRewriteTheirRefusals(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(
		rateLimit("v1", routeA, "limits: {all: {rates: [{limit: 2, window: 1h}]}}"),
		traffic(routeA, limits("global", `{clientSelectors: [{methods: [{value: POST}]}], limit: {requests: 1, unit: Year}}`)+`,
			responseOverride: [{match: {statusCodes: [{value: 429}]}, response: {body: {inline: "sorry: %LOCAL_REPLY_BODY%"}}}]`))
	equal(t, "BackendTrafficPolicy's refusal", p.want("200 429 429", "POST /").text, "sorry: -")
	refused := p.want("200 429", "/")
	equal(t, "RateLimitPolicy's refusal", refused.text, "sorry: Too Many Requests\n")
	equal(t, "Retry-After is kept", refused.Header.Get("Retry-After") != "", true)
}
