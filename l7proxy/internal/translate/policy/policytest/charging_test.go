package policytest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter/redistest"
)

func TestARefusedRequestIsChargedToNoOtherLimit(t *testing.T) {
	t.Parallel()
	kinds := []string{"local", "global", "policy"}
	documents := func(own, shared string) (documents []string) {
		rules := map[string][]string{}
		add := func(kind, rule, limit string) {
			if kind == "policy" {
				rule = limit
			}
			rules[kind] = append(rules[kind], rule)
		}
		add(shared, "{limit: {requests: 3, unit: Year}}", "all: {rates: [{limit: 3, window: 24h}]}")
		add(own, "{clientSelectors: [{headers: [{name: x-user, type: Distinct}]}], limit: {requests: 1, unit: Month}}",
			"each: {"+onePerDay+`, counters: [{expression: "request.headers['x-user']"}]}`)
		var halves []string
		for kind, list := range rules {
			if kind == "policy" {
				documents = append(documents, rateLimit("v1", gateway, "limits: {"+strings.Join(list, ", ")+"}"))
			} else {
				halves = append(halves, fmt.Sprintf("%s: {rules: [%s]}", kind, strings.Join(list, ", ")))
			}
		}
		if len(halves) > 0 {
			documents = append(documents, traffic(gateway, "rateLimit: {"+strings.Join(halves, ", ")+"}"))
		}
		return documents
	}
	for _, own := range kinds {
		for _, shared := range kinds {
			for _, where := range []string{"process", "store"} {
				t.Run(fmt.Sprintf("own %s, shared %s, in the %s", own, shared, where), func(t *testing.T) {
					t.Parallel()
					p := newProxy(t)
					if where == "store" {
						p.config.Policies.CounterStore = l7proxy.CounterStore{URL: "redis://" + redistest.Start(t).Address, Timeout: patience}
					}
					p.serve(documents(own, shared)...)
					p.want("200 429 429 429 429", "/", "x-user: greedy")
					p.want("200", "/", "x-user: second")
					p.want("200", "/", "x-user: third")
					p.want("429", "/", "x-user: fourth")
				})
			}
		}
	}
}

func TestALimitOnARedirectLimits(t *testing.T) {
	t.Parallel()
	const redirect = "HTTPRoute/c"
	route := gatewayAPI("HTTPRoute", "c", `parentRefs: [{name: gw}],
		rules: [{matches: [{path: {value: /moved}}], filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}]`)
	for _, limit := range []string{
		traffic(redirect, limits("local", "{limit: {requests: 1, unit: Year}}")),
		traffic(redirect, limits("global", "{limit: {requests: 1, unit: Year}}")),
		rateLimit("v1", redirect, "limits: {all: {"+onePerDay+"}}"),
	} {
		newProxy(t).serve(route, limit).want("302 429", "/moved")
	}
}

func TestALimitOnAPathHoldsForEverySpelling(t *testing.T) {
	t.Parallel()
	selecting := func(half, path string) string {
		return traffic(routeA, limits(half, "{clientSelectors: [{path: "+path+"}], limit: {requests: 1, unit: Year}}"))
	}
	for name, limit := range map[string]string{
		"prefix":     selecting("local", "{value: /api/login}"),
		"exact":      selecting("global", "{type: Exact, value: /api/login}"),
		"expression": selecting("local", "{type: RegularExpression, value: '/api/log(in|out)'}"),
		"predicate":  rateLimit("v1", routeA, predicate("request.url_path == '/api/login'")),
		"target":     rateLimit("v1", routeA, predicate("request.path == '/api/login'")),
		"counter":    rateLimit("v1", routeA, "limits: {each: {"+onePerDay+", counters: [{expression: request.url_path}]}}"),
		"selector": rateLimit("v1beta2", routeA,
			"limits: {one: {"+legacyOnePerDay+", when: [{selector: request.url_path, operator: eq, value: /api/login}]}}"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProxy(t).serve(limit)
			p.want("200", "/api%2Flogin;a")
			equal(t, "the backend's path", p.backends[0].last().RequestURI, "/api%2Flogin;a")
			for _, path := range []string{"/api/login", "/api/login;b", "/api;v=1/login", "/api%2Flogin", "/api%2flogin"} {
				p.want("429", path)
			}
			p.want("200", "/api/other;login")
		})
	}
}
