package policytest

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/agentapi"
)

func newExplainingProxy(t *testing.T, backends ...*backend) *proxy {
	t.Parallel()
	p := newProxy(t, backends...)
	p.config.Socket = filepath.Join(t.TempDir(), "s")
	return p
}

func (p *proxy) explain(line string, headers ...string) agentapi.Explanation {
	p.t.Helper()
	method, path, ok := strings.Cut(line, " ")
	if !ok {
		method, path = http.MethodGet, line
	}
	explanation, err := agentapi.Call[agentapi.Explanation](p.t.Context(), agentapi.NewClient(p.config.Socket), http.MethodPost, agentapi.ExplainPath,
		agentapi.ExplainRequest{Method: method, URL: p.url(path), Headers: headers, Client: netip.MustParseAddr("127.0.0.1")})
	check(p.t, err)
	return explanation
}

// Each generated rule redirects to a host that spells its origin, so a real answer shows which rule won.
func TestExplainAgreesWithRealRequests(t *testing.T) {
	p, random := newExplainingProxy(t), rand.New(rand.NewPCG(8, 8))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	var routes []string
	for i := range 12 {
		var rules []string
		for j := range 3 {
			rules = append(rules, fmt.Sprintf("{matches: [{path: %s%s%s%s}], filters: [{type: RequestRedirect, requestRedirect: {hostname: r%d-%d.test}}]}",
				pick("{value: /x}", "{value: /x/y/}", "{type: Exact, value: /x/y}", "{type: RegularExpression, value: '/x/[a-z]+'}", "{value: /z}"),
				pick("", "", ", method: POST"), pick("", "", ", headers: [{name: tier, value: gold}]"), pick("", "", ", queryParams: [{name: v, value: '2'}]"), i, j))
		}
		routes = append(routes, gatewayAPI("HTTPRoute", fmt.Sprint("r", i), fmt.Sprintf("parentRefs: [{name: gw}], hostnames: [%s], rules: [%s]",
			pick("", "a.test", "'*.test'", "b.test, a.test"), strings.Join(rules, ", "))))
	}
	p.serve(routes...)
	statuses := map[int]bool{}
	for range 200 {
		line := pick("GET ", "POST ") + pick("/", "/x", "/x/y", "/x/y/z", "/xy", "/z/../x//y", "/%78", "/x%2Fy", "/z/1%2F2", "/x;a/y", "/x%00", "/z/1") + pick("", "?v=2", "?v=3")
		headers := []string{"Host: " + pick("a.test", "B.test.", "c.test:80", "other"), pick("Tier: gold", "Tier: tin", "Tier: gold", "Under_score: 1", "Other: 1")}
		explanation, actual := p.explain(line, headers...), p.get(line, headers...)
		statuses[actual.StatusCode] = true
		location := actual.Header.Get("Location")
		agrees := explanation.Status == actual.StatusCode && strings.Contains(explanation.Verdict, location)
		switch actual.StatusCode {
		case http.StatusOK:
			agrees = explanation.Status == 0 && explanation.Backends[0].Receives == p.backends[0].last().Host+p.backends[0].last().RequestURI
		case http.StatusFound:
			origin := explanation.Rule.Origin
			agrees = agrees && strings.Contains(location, "//"+origin.Object.Name+"-"+strings.NewReplacer("spec.rules[", "", "]", "").Replace(origin.Field)+".test")
		}
		if !agrees {
			t.Fatalf("%s %q got %d %s, and is explained as %+v", line, headers, actual.StatusCode, location, explanation)
		}
	}
	equal(t, "kinds of answer", len(statuses), 3)
}

func TestExplainReadsQuotaWithoutUsingIt(t *testing.T) {
	p := newExplainingProxy(t).serve(
		traffic(routeA, `rateLimit: {local: {rules: [{limit: {requests: 2, unit: Year}, clientSelectors: [{headers: [{name: user, type: Distinct}]}]}]}}`),
		rateLimit("v1", routeA, `limits: {all: {rates: [{limit: 3, window: 24h}]}}`))
	left := func(want string, status int, headers ...string) {
		t.Helper()
		for range 2 {
			explanation := p.explain("/", headers...)
			var got []string
			for _, q := range explanation.Quotas {
				if q.Applies {
					got = append(got, fmt.Sprintf("%s=%d", q.Origin.Field, *q.Remaining))
				}
			}
			equal(t, "quota", strings.Join(got, " "), want)
			equal(t, "status", explanation.Status, status)
		}
	}
	left("spec.rateLimit.local.rules[0]=2 spec.limits.all=3", 0, "User: ann")
	p.want("200 200 429", "/", "User: ann")
	left("spec.rateLimit.local.rules[0]=0 spec.limits.all=1", http.StatusTooManyRequests, "User: ann")
	left("spec.rateLimit.local.rules[0]=2 spec.limits.all=1", 0, "User: bob")
	p.want("200 429", "/")
	left("spec.limits.all=0", http.StatusTooManyRequests)
}

func TestExplainShowsHealth(t *testing.T) {
	backends := newBackends(t, 2)
	p := newExplainingProxy(t, backends...).serve(
		traffic(routeA, `healthCheck: {panicThreshold: 0, active: {type: HTTP, interval: 20ms, timeout: 30s, unhealthyThreshold: 1, http: {path: /health}}}`))
	health := func(path string, b *backend) string {
		endpoints := p.explain(path).Backends[0].Endpoints
		return endpoints[slices.IndexFunc(endpoints, func(e agentapi.ExplainedEndpoint) bool { return e.Address.String() == b.address })].Health
	}
	backends[0].health.Store(http.StatusServiceUnavailable)
	eventually(t, "one endpoint to be unhealthy", func() bool { return health("/", backends[0]) == agentapi.EndpointUnhealthy })
	equal(t, "the other", health("/", backends[1]), agentapi.EndpointHealthy)
	equal(t, "on a route with no check", health("/b", backends[0]), agentapi.EndpointUnchecked)
	backends[1].health.Store(http.StatusServiceUnavailable)
	eventually(t, "a refusal", func() bool { return p.explain("/").Status == http.StatusServiceUnavailable })
	p.want("503", "/")
}
