package policytest

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

const splitRoute = "HTTPRoute/c"

// evenSplit adds route c, which shares /c evenly among a Service for each group.
func evenSplit(groups ...[]*backend) string {
	var documents, refs []string
	for i, group := range groups {
		documents = append(documents, service("default", fmt.Sprint("part", i), "", group...))
		refs = append(refs, fmt.Sprintf("{name: part%d, port: 80}", i))
	}
	route := gatewayAPI("HTTPRoute", "c", "parentRefs: [{name: gw}], rules: [{matches: [{path: {value: /c}}], backendRefs: ["+strings.Join(refs, ", ")+"]}]")
	return strings.Join(append(documents, route), "\n---\n")
}

func TestAHashHoldsAcrossServices(t *testing.T) {
	t.Parallel()
	web := newBackends(t, 4)
	p := newProxy(t).serve(evenSplit(web[:2], web[2:]),
		traffic(splitRoute, "loadBalancer: {type: ConsistentHash, consistentHash: {type: Cookie, cookie: {name: id, ttl: 1m}}}"))
	reached := map[string]bool{}
	for range 100 {
		first := p.get("/c")
		reached[first.backend()] = true
		equal(t, "cookies issued", len(first.Cookies()), 1)
		equal(t, "requests to the first endpoint", p.spread(2, "/c", "Cookie: id="+first.Cookies()[0].Value)[first.backend()], 2)
	}
	equal(t, "endpoints reached", len(reached), len(web))
}

func TestAnOverrideFindsItsEndpointInAnyService(t *testing.T) {
	t.Parallel()
	web := newBackends(t, 3)
	sticky := strings.Replace(evenSplit(web[:1], web[1:]), "backendRefs:", "sessionPersistence: {type: Header, sessionName: x-session}, backendRefs:", 1)
	p := newProxy(t).serve(sticky,
		traffic(splitRoute, "loadBalancer: {type: RoundRobin, endpointOverride: {extractFrom: [{header: x-to}]}}"))
	equal(t, "to the first one named", p.spread(8, "/c", "x-to: "+web[2].address+","+web[0].address)[web[2].address], 8)
	session := "x-session: " + p.get("/c", "x-to: "+web[0].address).Header.Get("X-Session")
	equal(t, "by the session", p.spread(4, "/c", session)[web[0].address], 4)
	equal(t, "over the session", p.get("/c", session, "x-to: "+web[1].address).backend(), web[1].address)
	equal(t, "endpoints when none is named", len(p.spread(12, "/c")), 3)
}

func TestAFailingServiceGivesUpItsShare(t *testing.T) {
	web := newBackends(t, 3)
	p := newExplainingProxy(t, web...).serve(evenSplit(web[:1], web[1:2], web[2:]),
		traffic(splitRoute, "healthCheck: {active: {type: HTTP, interval: 20ms, timeout: 30s, http: {path: /health}}}"))
	web[0].health.Store(http.StatusServiceUnavailable)
	p.awaitServing("/c", web[1], web[2])
	equal(t, "the others share evenly", near(p.spread(100, "/c")[web[1].address], 50), true)
	equal(t, "explained", p.explain("/c").Verdict, "50% forwarded to default/part1:80; 50% forwarded to default/part2:80")
	web[1].health.Store(http.StatusServiceUnavailable)
	p.awaitServing("/c", web...) // one in three is below the panic threshold
	contains(t, "explained", p.explain("/c").Verdict, "33.3% forwarded to default/part0:80, whose unhealthy endpoints are used too")
}

func TestAFailingServiceGivesUpItsShareThoughItOnlyRedirects(t *testing.T) {
	web := newBackends(t, 2)
	redirecting := strings.Replace(evenSplit(web[:1], web[1:]), "{name: part0, port: 80}",
		"{name: part0, port: 80, filters: [{type: RequestRedirect, requestRedirect: {hostname: elsewhere.test}}]}", 1)
	p := newExplainingProxy(t, web...).serve(redirecting,
		traffic(splitRoute, "healthCheck: {active: {type: HTTP, interval: 20ms, timeout: 30s, http: {path: /health}}}"))
	contains(t, "explained", p.explain("/c").Verdict, "50% redirected")
	web[0].health.Store(http.StatusServiceUnavailable)
	eventually(t, "the redirect to lose its share", func() bool { return p.explain("/c").Verdict == "forwarded to default/part1:80" })
	equal(t, "requests to the other Service", p.spread(20, "/c")[web[1].address], 20)
}

func TestAnEmptyServiceKeepsItsShare(t *testing.T) {
	t.Parallel()
	web := newBackends(t, 1)
	p := newProxy(t).serve(evenSplit(web, nil), traffic(splitRoute, "healthCheck: {passive: {}}"))
	equal(t, "half are served", near(p.spread(100, "/c")[web[0].address], 50), true)
}
