package policytest

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

// abort makes a policy's presence visible in the status code.
func abort(status int) string {
	return fmt.Sprintf("faultInjection: {abort: {httpStatus: %d}}", status)
}

// wantAt checks the statuses of route a's two rules and of route b.
func (p *proxy) wantAt(rest, admin, b string) {
	p.t.Helper()
	p.want(rest, "/")
	p.want(admin, "/admin")
	p.want(b, "/b")
}

func created(year int, manifest string) string {
	return strings.Replace(manifest, "metadata: {", fmt.Sprintf(`metadata: {creationTimestamp: "%d-01-01T00:00:00Z", `, year), 1)
}

func TestTheMostSpecificPolicyAppliesWhole(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	p.serve(traffic(gateway, abort(401))).wantAt("401", "401", "401")
	p.serve(traffic(gateway, abort(401)), traffic(listener, abort(402)), traffic(routeA, abort(403)), traffic(adminRule, abort(404))).wantAt("403", "404", "402")
	p.serve(traffic(gateway, abort(401)), traffic(routeA, "retry: {}")).wantAt("200", "200", "401")
	p.serve(created(2021, renamed("a", traffic(routeA, abort(401)))), created(2020, renamed("z", traffic(routeA, abort(402))))).wantAt("402", "402", "200")
	p.serve(renamed("z", traffic(routeA, abort(401))), renamed("a", traffic(routeA, abort(402)))).wantAt("402", "402", "200")
}

func TestWaysToAttach(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	for spec, want := range map[string][3]string{
		"targetRef: " + reference(adminRule):                                                                    {"200", "418", "200"},
		"targetRefs: [" + reference(adminRule) + ", " + reference(routeB) + "]":                                 {"200", "418", "418"},
		"targetRefs: [" + reference("HTTPRoute/absent") + "]":                                                   {"200", "200", "200"},
		"targetSelectors: [{group: gateway.networking.k8s.io, kind: HTTPRoute, matchLabels: {team: red}}]":      {"418", "418", "200"},
		"targetSelectors: [{kind: HTTPRoute, matchExpressions: [{key: team, operator: NotIn, values: [red]}]}]": {"200", "200", "418"},
	} {
		p.serve(envoy("BackendTrafficPolicy", "p", spec+", "+abort(418))).wantAt(want[0], want[1], want[2])
	}
	p.serve(inNamespace("other", traffic(routeA, abort(418)))).wantAt("200", "200", "200")
}

func TestMerging(t *testing.T) {
	t.Parallel()
	rule := func(method string) string {
		return limits("local", "{clientSelectors: [{methods: [{value: "+method+"}]}], limit: {requests: 1, unit: Year}, shared: true}")
	}
	parent := traffic(gateway, "compressor: [{type: Gzip}], retry: {numRetries: 1, retryOn: {httpStatusCodes: [500]}}, "+rule("PUT"))
	for how, inherited := range map[string][2]string{"StrategicMerge": {"gzip", "429"}, "JSONMerge": {"", "200"}} {
		p := newProxy(t).serve(parent, traffic(routeA, "mergeType: "+how+", compressor: [{type: Brotli}], retry: {numRetries: 3}, "+rule("POST")))
		p.want("200", "/?status=500,500,500,200")
		equal(t, how+": its own coding", p.get("/", "Accept-Encoding: br").Header.Get("Content-Encoding"), "br")
		equal(t, how+": the parent's coding", p.get("/", "Accept-Encoding: gzip").Header.Get("Content-Encoding"), inherited[0])
		p.want("200 429", "POST /")
		p.want("200", "PUT /b")
		p.want(inherited[1], "PUT /") // the parent's rule keeps the parent's counter
	}
}

func TestAnEmptyListClearsTheParentsLimits(t *testing.T) {
	eachHalf(t, func(t *testing.T, half string) {
		newProxy(t).serve(traffic(gateway, limits(half, "{limit: {requests: 0, unit: Year}}")),
			traffic(adminRule, "mergeType: JSONMerge, "+limits(half, "")), traffic(routeB, "mergeType: JSONMerge, rateLimit: {"+half+": {}}"),
		).wantAt("429", "200", "429")
	})
}

func TestAPolicyMergesIntoOneParentOnly(t *testing.T) {
	t.Parallel()
	p, child := newProxy(t), traffic(adminRule, "mergeType: JSONMerge, loadBalancer: {type: Random}")
	p.serve(child, traffic(routeA, abort(403)), traffic(gateway, abort(401))).wantAt("403", "401", "401")
	p.serve(child, traffic(listener, "loadBalancer: {type: ConsistentHash, consistentHash: {type: SourceIP}}"), traffic(gateway, abort(401))).wantAt("200", "200", "200")
	p.serve(child, traffic(routeA, "retry: {}"), traffic(gateway, abort(99))).wantAt("200", "500", "500")
}

const brokenPattern = `rateLimit: {local: {rules: [{clientSelectors: [{headers: [{name: x, type: RegularExpression, value: "*"}]}], limit: {requests: 1, unit: Hour}}]}}`

func TestAnInvalidPolicyHarmsOnlyItsOwnRoutes(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	for broken, why := range map[string]string{
		traffic(routeA, brokenPattern):                                                                                  "headers[0].value",
		traffic(routeA, "retry: {numRetries: many}"):                                                                    "spec.retry",
		rateLimit("v1", routeA, `limits: {x: {`+onePerDay+`, when: [{predicate: "1 +"}]}}`):                             "when[0].predicate",
		rateLimit("v1", routeA, `When: [{predicate: "false"}], limits: {x: {`+onePerDay+`}}`):                           "spec.When",
		rateLimit("v1beta2", routeA, `limits: {x: {`+legacyOnePerDay+`, counters: [request.host], routeSelector: []}}`): "x.routeSelector",
	} {
		p.serve(broken).wantAt("500", "500", "200")
		contains(t, "body", p.get("/").text, "Policy default/httproute-a is invalid", why)
		p.serve(broken, traffic(routeB, abort(418))).wantAt("500", "500", "418")
	}
	p.serve(backendPolicy("retryConstraint: {budget: {percent: 101}}"), routeTo("/c", "other", "", p.backends...)).wantAt("500", "500", "500")
	p.want("200", "/c")
}

func security(target, spec string) string {
	return envoy("SecurityPolicy", nameFor(target), "targetRefs: ["+reference(target)+"], "+spec)
}

func extensions(target, spec string) string {
	return envoy("EnvoyExtensionPolicy", nameFor(target), "targetRefs: ["+reference(target)+"], "+spec)
}

func clientTraffic(target, spec string) string {
	return envoy("ClientTrafficPolicy", nameFor(target), "targetRef: "+reference(target)+", "+spec)
}

func TestGuardedRoutesAreNeverServedOpen(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	roaming := inNamespace("other", envoy("SecurityPolicy", "far", "targetSelectors: [{kind: HTTPRoute, matchLabels: {team: red}, namespaces: {from: All}}], jwt: {}"))
	grant := gatewayAPI("ReferenceGrant", "far",
		"from: [{group: gateway.envoyproxy.io, kind: SecurityPolicy, namespace: other}], to: [{group: gateway.networking.k8s.io, kind: HTTPRoute}]")
	for _, test := range []struct {
		want      string
		documents []string
	}{
		{"500 500 200", []string{security(routeA, "jwt: {providers: []}")}},
		{"200 500 200", []string{security(adminRule, "basicAuth: {users: {name: x}}")}},
		{"200 200 500", []string{security(routeB, "basicAuht: {}"), traffic(routeB, "responseOverride: [{match: {statusCodes: [{value: 500}]}, response: {statusCode: 200}}]")}},
		{"500 500 500", []string{security(gateway, "authorization: {defaultAction: Deny}"), security(routeA, "cors: {}")}},
		{"200 200 500", []string{envoy("SecurityPolicy", "p", "targetSelectors: [{kind: HTTPRoute, matchLabels: {team: blue}}], oidc: {}")}},
		{"500 500 500", []string{envoy("SecurityPolicy", "p", "targetRefs: "+reference(routeA)+", extAuth: {}")}},
		{"500 500 500", []string{clientTraffic(listener, "tls: {clientValidation: {caCertificateRefs: []}}")}},
		{"500 500 200", []string{object("kuadrant.io/v1", "AuthPolicy", "p", "targetRef: "+reference(routeA)+", rules: {authentication: {}}")}},
		{"500 500 500", []string{object("kuadrant.io/v1beta2", "AuthPolicy", "p", "targetRef: "+reference(gateway)+", defaults: {}")}},
		{"500 500 200", []string{extensions(routeA, "lua: [{type: Inline, inline: x}]")}},
		{"500 500 500", []string{extensions(gateway, "wasm: [{failOpen: true}], extProc: [{failOpen: true}, {}]")}},
		{"200 200 200", []string{extensions(gateway, "wasm: [{failOpen: true}]")}},
		{"200 200 200", []string{strings.Replace(extensions(gateway, "wasm: [{}]"), "metadata: {", "metadata: {labels: {kuadrant.io/managed: 'true'}, ", 1)}},
		{"500 500 200", []string{roaming, grant}},
		{"200 200 200", []string{roaming}},
		{"200 200 200", []string{security(routeA, "cors: {allowOrigins: []}"), clientTraffic(gateway, "tls: {minVersion: '1.3'}, path: {}")}},
	} {
		want, before := strings.Fields(test.want), len(p.backends[0].seen())
		p.serve(test.documents...).wantAt(want[0], want[1], want[2])
		equal(t, "requests forwarded", len(p.backends[0].seen())-before, strings.Count(test.want, "200"))
	}
	contains(t, "body", p.serve(security(routeA, "jwt: {}")).get("/").text, "SecurityPolicy default/httproute-a", "jwt", "does not implement")
}

func TestTCPRoutesInheritAndCanBeGuarded(t *testing.T) {
	t.Parallel()
	documents := []string{
		service("default", "raw", "", rawBackend(t, echo)),
		gatewayAPI("Gateway", "tcp", "gatewayClassName: weft, listeners: [{name: tcp, protocol: TCP, port: $SPARE0}]"),
		gatewayAPI("TCPRoute", "raw", "parentRefs: [{name: tcp}], rules: [{backendRefs: [{name: raw, port: 80}]}]"),
		traffic("Gateway/tcp", "proxyProtocol: {version: V1}"), traffic("TCPRoute/raw", roundRobin),
	}
	p := newProxy(t)
	greeting := func() string {
		text, _ := io.ReadAll(io.LimitReader(p.on(p.spare[0]).dial(), 10)) // a refused connection may be reset
		return string(text)
	}
	p.serve(documents...)
	equal(t, "the echoed preamble", greeting(), "PROXY TCP4")
	p.serve(append(documents, security("TCPRoute/raw", "authorization: {defaultAction: Deny}"))...)
	equal(t, "what a guarded route says", greeting(), "")
}
