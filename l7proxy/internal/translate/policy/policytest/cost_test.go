package policytest

import (
	"fmt"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

// errorsOf lists each object that has an error, as "NAMESPACE/NAME REASON".
func errorsOf(result *gatewayapi.Result) string {
	var found []string
	for _, p := range result.Problems() {
		if p.Class == problem.Invalid {
			found = append(found, p.Object.Namespace+"/"+p.Object.Name+" "+p.Reason)
		}
	}
	return strings.Join(found, ", ")
}

func repeated(n int, format string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(format, "#", fmt.Sprint(i))
	}
	return strings.Join(items, ", ")
}

func madeIn(year int, manifest string) string {
	return strings.Replace(manifest, "metadata: {", fmt.Sprintf(`metadata: {creationTimestamp: "%d-01-01T00:00:00Z", `, year), 1)
}

// heavy takes a little under a sixteenth of an object's budget.
const heavy = "(?:abc){1000}x{100}"

// regexpRoute has a rule with n expressions for the path, in which # is a number, and then the other rules.
func regexpRoute(name string, n int, expression string, others ...string) string {
	rule := "{matches: [" + repeated(n, "{path: {type: RegularExpression, value: '"+expression+"'}}") + "], backendRefs: [{name: web, port: 80}]}"
	return gatewayAPI("HTTPRoute", name, "parentRefs: [{name: gw}], rules: ["+strings.Join(append([]string{rule}, others...), ", ")+"]")
}

func predicate(source string) string {
	return fmt.Sprintf("limits: {one: {%s, when: [{predicate: %q}]}}", onePerDay, source)
}

func page(body string) string {
	return "responseOverride: [{match: {statusCodes: [{value: 404}]}, response: {body: " + body + "}}]"
}

func TestWhatCostsTooMuchIsRefusedWithItsFieldAndARemedy(t *testing.T) {
	t.Parallel()
	const (
		huge     = "type: RegularExpression, value: '/.{1000}.{1000}.{1000}.{1000}.{1000}z'"
		half     = "'.{1000}.{1000}.{1000}'"
		counts   = "use * or + in place of large counts"
		growth   = "request.path.replace('a', request.path)"
		match    = "spec.rules[0].matches[0]."
		selector = "spec.rateLimit.local.rules[0].clientSelectors[0]."
	)
	route := func(kind, match string) string {
		return gatewayAPI(kind, "c", "parentRefs: [{name: gw}], hostnames: [c.test], rules: [{matches: [{"+match+"}]}]")
	}
	selecting := func(selector string) string {
		return traffic(routeA, limits("local", "{clientSelectors: [{"+selector+"}], limit: {requests: 1, unit: Year}}"))
	}
	for _, test := range []struct{ document, field, remedy string }{
		{route("HTTPRoute", "path: {type: RegularExpression, value: '/"+strings.Repeat("(?:.*){1000}", 80)+"z'}"), match + "path.value", counts},
		{route("HTTPRoute", "headers: [{name: a, "+huge+"}]"), match + "headers[0].value", counts},
		{route("HTTPRoute", "queryParams: [{name: a, "+huge+"}]"), match + "queryParams[0].value", counts},
		{route("GRPCRoute", "headers: [{name: a, "+huge+"}]"), match + "headers[0].value", counts},
		{route("GRPCRoute", "method: {"+strings.Replace(huge, "value", "service", 1)+"}"), match + "method.service", counts},
		{route("GRPCRoute", "method: {"+strings.Replace(huge, "value", "method", 1)+"}"), match + "method.method", counts},
		{route("GRPCRoute", "method: {type: RegularExpression, service: "+half+", method: "+half+"}"), match + "method", counts},
		{selecting("path: {" + huge + "}"), selector + "path.value", counts},
		{selecting("headers: [{name: a, " + huge + "}]"), selector + "headers[0].value", counts},
		{selecting("queryParams: [{name: a, " + huge + "}]"), selector + "queryParams[0].value", counts},
		{rateLimit("v1", routeA, predicate("request.path.matches('(abcdef){1000}')")), "spec.limits.one.when[0].predicate", counts},
		{rateLimit("v1", routeA, predicate(growth+".size() > 0")), "spec.limits.one.when[0].predicate", "give it a constant argument"},
		{
			rateLimit("v1", routeA, `limits: {one: {`+onePerDay+`, counters: [{expression: "`+growth+`"}]}}`),
			"spec.limits.one.counters[0]", "give it a constant argument",
		},
		{
			rateLimit("v1beta2", routeA, "limits: {one: {"+legacyOnePerDay+", when: [{selector: request.path, operator: matches, value: '"+
				strings.Repeat("a*", 2000)+"'}]}}"),
			"spec.limits.one.when[0].value", "the limit is 5000",
		},
		{traffic(routeA, page("{inline: '"+strings.Repeat("%PROTOCOL% ", 1001)+"'}")), "spec.responseOverride[0].response.body", "use fewer"},
		{regexpRoute("c", 20, "/#"+heavy), "spec.rules[0].matches[16].path.value", "spread them over several objects"},
		{
			rateLimit("v1", routeA, "limits: {one: {"+onePerDay+", when: ["+repeated(20, `{predicate: "request.path.matches('#`+heavy+`')"}`)+"]}}"),
			"spec.limits.one.when[1", "spread them over several objects",
		},
	} {
		problems := slices.DeleteFunc(slices.Clone(translate(t, policy.Settings{}, test.document).Problems()),
			func(p problem.Problem) bool { return p.Object.Name == "a" }) // it only points to its policy
		if len(problems) != 1 || problems[0].Class != problem.Invalid {
			t.Errorf("%s: the problems are %v", test.field, problems)
			continue
		}
		contains(t, "the document", test.document, "kind: "+problems[0].Object.Kind, "name: "+problems[0].Object.Name)
		contains(t, "the problem", problems[0].Detail(), test.field, test.remedy)
	}
}

// heavyRoutes fill a namespace's budget, so that no other of their size fits.
func heavyRoutes() (routes []string) {
	for i := range 8 {
		routes = append(routes, madeIn(2020, regexpRoute(fmt.Sprint("old-", i), 16, "/old#"+heavy)))
	}
	return routes
}

func TestANamespacesNewestRouteIsRefusedAndNoOther(t *testing.T) {
	t.Parallel()
	documents := append(heavyRoutes(), madeIn(2021, regexpRoute("new", 16, "/#"+heavy)), madeIn(2022, regexpRoute("small", 1, "/s.*")),
		inNamespace("other", gatewayAPI("Gateway", "gw", "gatewayClassName: weft, listeners: [{name: http, protocol: HTTP, port: $SPARE0}]")),
		service("other", "web", ""), inNamespace("other", madeIn(2023, regexpRoute("newest", 16, "/#"+heavy))))
	equal(t, "errors", errorsOf(translate(t, policy.Settings{}, documents...)), "default/new NamespaceTooCostly")
	equal(t, "errors without an older route", errorsOf(translate(t, policy.Settings{}, documents[1:]...)), "")
}

func TestANamespacesNewestPolicyIsRefusedAndFailsClosed(t *testing.T) {
	t.Parallel()
	spec := limits("local", repeated(16, "{clientSelectors: [{path: {type: RegularExpression, value: '/#"+heavy+"'}}], limit: {requests: 1, unit: Year}}"))
	documents := []string{madeIn(2021, traffic(routeB, spec)), inNamespace("marker", madeIn(2022, traffic("HTTPRoute/marker", spec)))}
	for i := range 4 {
		name := fmt.Sprint("old-", i)
		documents = append(documents, regexpRoute(name, 1, "/"+name), madeIn(2020, traffic("HTTPRoute/"+name, spec)))
	}
	equal(t, "errors", errorsOf(translate(t, policy.Settings{}, documents...)), "default/httproute-b NamespaceTooCostly")
	p := newProxy(t).serve(documents...)
	p.want("500", "/b")
	p.want("200", "/old-3")
}

func TestARefusedRoutesGuardedRulesFailClosed(t *testing.T) {
	t.Parallel()
	const guarded = `{name: guarded, backendRefs: [{name: web, port: 80}], matches: [{path: {type: RegularExpression, value: "/secret/[0-9]+"}},
		{path: {value: /keyed}, headers: [{name: x-key, type: RegularExpression, value: "k.*"}]}]}`
	const open = "{matches: [{path: {value: /open}}], filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}"
	limit := traffic("HTTPRoute/new/guarded", limits("local", "{limit: {requests: 1, unit: Year}}"))
	for name, documents := range map[string][]string{
		"TooCostly for one expression": {limit, regexpRoute("new", 1, "/#", strings.Replace(guarded, "[0-9]+", "[0-9]+(?:abcdef){0,1000}", 1), open)},
		"TooCostly":                    {limit, regexpRoute("new", 20, "/#"+heavy, guarded, open)},
		"NamespaceTooCostly":           append(heavyRoutes(), limit, madeIn(2021, regexpRoute("new", 16, "/#"+heavy, guarded, open))),
	} {
		t.Run(name, func(t *testing.T) {
			equal(t, "errors", errorsOf(translate(t, policy.Settings{}, documents...)), "default/new "+strings.Fields(name)[0])
			p := newProxy(t).serve(documents...)
			p.want("500", "/secret/1")
			p.want("500", "/keyed", "x-key: key")
			p.want("200", "/keyed")
			p.want("200", "/open")
		})
	}
}

// Not parallel: it counts what the process allocates.
func TestARefusedRoutesGuardStillTakesConnect(t *testing.T) {
	t.Parallel()
	const upgrade, guarded = "httpUpgrade: [{type: CONNECT}]", "{name: guarded, backendRefs: [{name: web, port: 80}], matches: [{method: CONNECT}]}"
	newProxy(t, switching(t, "HTTP/1.1 200 OK")).serve(traffic(routeA, upgrade), regexpRoute("new", 20, "/#"+heavy, guarded),
		traffic("HTTPRoute/new/guarded", upgrade+", "+limits("local", "{limit: {requests: 1, unit: Year}}")),
	).tunnel(connect, http.StatusInternalServerError)
}

func TestThousandsOfOrdinaryExpressionsOnOneHostCostLinearly(t *testing.T) {
	allocations := func(routes int) uint64 {
		var documents []string
		for i := range routes {
			documents = append(documents, regexpRoute(fmt.Sprint("r", i), 50, fmt.Sprintf("/(v[0-9]+)/r%d/m#/[^/]+", i)))
		}
		// One more route shows whether the youngest is served.
		documents = append(documents, regexpRoute("z", 1, "/unused", `{matches: [{path: {type: RegularExpression, value: "/(v1)/z"}}],
			filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}`))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		p := newProxy(t).serve(documents...)
		p.want("302", "/v1/z")
		p.want("200", "/v1/none")
		runtime.ReadMemStats(&after)
		if routes > 10 {
			equal(t, "errors", errorsOf(translate(t, policy.Settings{}, documents...)), "")
		}
		return after.TotalAlloc - before.TotalAlloc
	}
	if few, many := allocations(10), allocations(40); many > 6*few {
		t.Errorf("500 expressions allocate %d bytes, and 2,000 allocate %d", few, many)
	}
}
