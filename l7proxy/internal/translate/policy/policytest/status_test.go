package policytest

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/l7proxy/internal/source/files"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

func translate(t *testing.T, settings policy.Settings, documents ...string) *gatewayapi.Result {
	t.Helper()
	text := strings.Join(append([]string{fixture, service("default", "web", "", &backend{address: "192.0.2.1:80"})}, documents...), "\n---\n")
	file := filepath.Join(t.TempDir(), "proxy.yaml")
	check(t, os.WriteFile(file, []byte(strings.NewReplacer("$PORT", "1", "$MARKER", "2", "$VERSION", "1", "$SPARE0", "3", "$SPARE1", "4").Replace(text)), 0o600))
	translator := gatewayapi.New(gatewayapi.Settings{Address: netip.IPv4Unspecified(), Policy: settings})
	_, result, err := files.Open([]string{file}, translator, slog.New(slog.DiscardHandler))
	check(t, err)
	return result
}

// statuses gives each policy's conditions as "ancestor: Type=Status/Reason ...", and all their messages.
func statuses(result *gatewayapi.Result) (byName map[string]string, messages string) {
	byName = map[string]string{}
	for verdict := range result.Verdicts(nil) {
		if !strings.HasSuffix(verdict.Ref.Kind, "Policy") {
			continue
		}
		var words []string
		add := func(conditions []metav1.Condition) {
			for _, c := range conditions {
				words = append(words, fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason))
				messages += c.Message + "\n"
			}
		}
		status := verdict.Status()
		add(status.Conditions)
		for _, ancestor := range status.Ancestors {
			name := string(ancestor.AncestorRef.Name)
			if section := ancestor.AncestorRef.SectionName; section != nil {
				name += "/" + string(*section)
			}
			words = append(words, name+":")
			add(ancestor.Conditions)
		}
		byName[verdict.Ref.Name] = strings.Join(words, " ")
	}
	return byName, messages
}

const (
	accepted = "Accepted=True/Accepted"
	enforced = accepted + " Enforced=True/Enforced Available=True/HTTPRouteProtected"
	idle     = accepted + " Enforced=False/Unknown Available=True/HTTPRouteProtected"
	warned   = " Warning=True/UnsupportedField"
)

func refused(reason string) string {
	return "Accepted=False/" + reason + " Enforced=False/Unknown Available=False/ReconcilliationError" // Kuadrant's spelling
}

func TestStatuses(t *testing.T) {
	t.Parallel()
	type want map[string]string
	all, legacy := "limits: {all: {"+onePerDay+"}}", "limits: {all: {"+legacyOnePerDay+"}}"
	for name, test := range map[string]struct {
		documents []string
		want      want
		says      string
	}{
		"overridden": {
			[]string{traffic(listener, "retry: {}"), traffic(routeA, "retry: {}")},
			want{"gateway-gw-http": "gw/http: " + accepted + " Overridden=True/Overridden", "httproute-a": "gw: " + accepted}, "applies to HTTPRoute/default/a\n",
		},
		"merged": {
			[]string{traffic(gateway, "retry: {}"), traffic(routeA, "mergeType: JSONMerge")},
			want{"gateway-gw": "gw: " + accepted + " Merged=True/Merged", "httproute-a": "gw: " + accepted + " Merged=True/Merged"}, "default/gateway-gw",
		},
		"invalid once merged": {
			[]string{traffic(gateway, "retry: {perRetry: {backOff: {maxInterval: 1s}}}"), traffic(routeA, "mergeType: JSONMerge, retry: {perRetry: {backOff: {baseInterval: 2s}}}")},
			want{"httproute-a": "gw: Accepted=False/Invalid Merged=True/Merged"}, "maxInterval",
		},
		"conflicted": {
			[]string{renamed("x", traffic(routeA, "")), renamed("y", traffic(routeA, "")), renamed("x", backendPolicy("")), renamed("y", backendPolicy(""))},
			want{"x-httproute-a": "gw: " + accepted, "y-httproute-a": "gw: Accepted=False/Conflicted", "x-web": "gw: " + accepted, "y-web": "gw: Accepted=False/Conflicted"},
			"default/x-httproute-a",
		},
		"not found": {
			[]string{traffic("HTTPRoute/none", ""), traffic("HTTPRoute/a/none", ""), traffic("Gateway/gw/none", "")},
			want{"httproute-none": "", "httproute-a-none": "gw: Accepted=False/TargetNotFound", "gateway-gw-none": "gw/none: Accepted=False/TargetNotFound"}, "section none",
		},
		"newer field":   {[]string{traffic(routeA, "timeout: {http: {streamIdleTimeout: 1s}}")}, want{"httproute-a": "gw: " + accepted + warned}, "spec.timeout.http.streamIdleTimeout"},
		"no collector":  {[]string{traffic(routeA, "telemetry: {tracing: {}}")}, want{"httproute-a": "gw: " + accepted + warned}, "--otlp-endpoint"},
		"no priorities": {[]string{traffic(routeA, "retry: {numAttemptsPerPriority: 2}")}, want{"httproute-a": "gw: " + accepted + warned}, "numAttemptsPerPriority"},
		"preconnect with no client": {
			[]string{traffic(routeA, "proxyProtocol: {version: V2}, connection: {preconnect: {perEndpointPercent: 200}}")},
			want{"httproute-a": "gw: " + accepted + warned}, "spec.connection.preconnect",
		},
		"unknown load metric": {
			[]string{byUtilization(routeA, "metricNamesForComputingUtilization: [queue]")}, want{"httproute-a": "gw: " + accepted + warned}, "named_metrics.queue",
		},
		"utilization by zone": {
			[]string{traffic(routeA, "loadBalancer: {type: BackendUtilization, zoneAware: {preferLocal: {}}}")},
			want{"httproute-a": "gw: Accepted=False/Invalid"}, "spec.loadBalancer.zoneAware.preferLocal",
		},
		"module balancer": {
			[]string{traffic(routeA, "loadBalancer: {type: DynamicModule}")}, want{"httproute-a": "gw: " + accepted + warned}, "only Envoy can load a DynamicModule",
		},
		"hash of no parameter": {
			[]string{traffic(routeA, "loadBalancer: {type: ConsistentHash, consistentHash: {type: QueryParams}}")},
			want{"httproute-a": "gw: Accepted=False/Invalid"}, "at least one parameter",
		},
		"unsupplied cost": {
			[]string{traffic(routeA, limits("global", "{limit: {requests: 1, unit: Hour}, cost: {response: {from: Metadata, metadata: {namespace: a.b, key: c}}}}"))},
			want{"httproute-a": "gw: " + accepted + warned}, `metadata.filter_metadata.a\.b.c`,
		},
		"guard": {[]string{security(routeA, "jwt: {}")}, want{"httproute-a": "gw: Accepted=False/Unsupported"}, "spec.jwt"},
		"limits overridden": {
			[]string{rateLimit("v1", gateway, "overrides: {"+all+"}"), rateLimit("v1", routeA, all)},
			want{"gateway-gw": enforced, "httproute-a": accepted + " Enforced=False/Overridden Available=True/HTTPRouteProtected"}, "prevails",
		},
		"limits conflicted": {
			[]string{renamed("x", rateLimit("v1beta2", routeA, legacy)), renamed("y", rateLimit("v1beta2", routeA, legacy))},
			want{"x-httproute-a": enforced, "y-httproute-a": refused("Conflicted")}, "older",
		},
		"limits not found": {[]string{rateLimit("v1", "HTTPRoute/none", all)}, want{"httproute-none": refused("TargetNotFound")}, "HTTPRoute default/none"},
		"bad CEL": {
			[]string{rateLimit("v1", routeA, all+`, when: [{predicate: "'text'"}]`)}, want{"httproute-a": refused("InvalidCelExpression")}, "spec.when[0].predicate",
		},
		"unsupplied attribute": {
			[]string{rateLimit("v1", routeA, "limits: {x: {"+onePerDay+", counters: [{expression: auth.identity.user}]}}")},
			want{"httproute-a": idle + warned}, "nothing supplies the attribute auth.identity.user",
		},
		"no rule selected": {
			[]string{rateLimit("v1beta2", routeA, "limits: {x: {"+legacyOnePerDay+", routeSelectors: [{matches: [{method: PUT}]}]}}")},
			want{"httproute-a": idle + warned}, "selects no rule",
		},
	} {
		got, messages := statuses(translate(t, policy.Settings{}, test.documents...))
		for policyName, conditions := range test.want {
			equal(t, name+": "+policyName, got[policyName], conditions)
		}
		contains(t, name, messages, test.says)
	}
}

func TestCountersPerNodeAreNamed(t *testing.T) {
	t.Parallel()
	got, _ := statuses(translate(t, policy.Settings{PerNode: true},
		traffic(routeA, limits("global", "{limit: {requests: 1, unit: Hour}}")), traffic(routeB, limits("local", "{limit: {requests: 1, unit: Hour}}")),
		rateLimit("v1", gateway, "limits: {all: {"+onePerDay+"}}")))
	const perNode = " Warning=True/CountersPerNode"
	equal(t, "statuses", fmt.Sprint(got), fmt.Sprint(map[string]string{
		"httproute-a": "gw: " + accepted + perNode, "httproute-b": "gw: " + accepted, "gateway-gw": enforced + perNode,
	}))
}

func TestAncestorsBeyondSixteenAreAggregated(t *testing.T) {
	t.Parallel()
	documents := []string{envoy("BackendTrafficPolicy", "all", "targetSelectors: [{kind: Gateway}]")}
	for i := range 20 {
		documents = append(documents, gatewayAPI("Gateway", fmt.Sprint("g", i), fmt.Sprintf("gatewayClassName: weft, listeners: [{name: l, protocol: HTTP, port: %d}]", 100+i)))
	}
	got, messages := statuses(translate(t, policy.Settings{}, documents...))
	equal(t, "entries", strings.Count(got["all"], ":"), 16)
	contains(t, "messages", messages, "5 more ancestors")
}

func TestInvalidPoliciesNameTheField(t *testing.T) {
	t.Parallel()
	rule := func(fields string) string { return limits("local", "{limit: {requests: 1, unit: Hour}, "+fields+"}") }
	respond := func(fields string) string {
		return "responseOverride: [{match: {statusCodes: [{value: 500}]}, " + fields + "}]"
	}
	invalid := map[string]string{
		traffic(gateway, "mergeType: JSONMerge"):                                                        "spec.mergeType",
		backendPolicy("sessionPersistence: {cookieConfig: {lifetimeType: Permanent}}"):                  "absoluteTimeout",
		backendPolicy("sessionPersistence: {sessionName: 'a;b'}"):                                       "sessionName",
		rateLimit("v1", routeA, "limits: {x: {rates: [{limit: 1, window: 10ms}]}}"):                     "rates[0].window",
		rateLimit("v1", routeA, "limits: {x: {rates: [{limit: 1}]}}"):                                   "rates[0]",
		rateLimit("v1", routeA, "limits: {x: {"+onePerDay+", wen: []}}"):                                "limits.x.wen",
		rateLimit("v1", routeA, "limits: {x: {"+onePerDay+", counters: [7]}}"):                          "a counter must be",
		rateLimit("v1", routeA, "limits: {}, overrides: {}"):                                            "only one of",
		rateLimit("v1", routeA, `limits: {x: {when: [{predicate: "request.path.matches('(')"}]}}`):      "when[0].predicate",
		rateLimit("v1beta2", gateway, "limits: {x: {"+legacyOnePerDay+", routeSelectors: [{}]}}"):       "routeSelectors",
		rateLimit("v1beta2", routeA, "limits: {x: {when: [{selector: request.host, operator: like}]}}"): "when[0].operator",
	}
	for spec, field := range map[string]string{
		brokenPattern: "headers[0].value",
		rule("clientSelectors: [{cookies: [{name: a}]}]"):                                              "clientSelectors[0].cookies",
		rule("clientSelectors: [{}]"):                                                                  "clientSelectors[0]",
		rule("clientSelector: [{methods: [{value: GET}]}]"):                                            "rules[0].clientSelector",
		rule("clientSelectors: [{sourceCIDR: {value: 10.0.0.1}}]"):                                     "sourceCIDR.value",
		rule("cost: {response: {from: Number, number: 1}}"):                                            "cost.response",
		limits("global", "{limit: {requests: -1, unit: Hour}}"):                                        "limit.requests",
		limits("global", "{limit: {requests: 1, unit: Fortnight}}"):                                    "limit.unit",
		limits("global", "{limit: {unit: Hour}}"):                                                      "limit.requests",
		"requestBuffer: {limit: '1e-999999999'}":                                                       "requestBuffer.limit",
		"timeout: {http: {requestTimeout: '5'}}":                                                       "requestTimeout",
		"timeout: {http: {requestTimeout: 5}}":                                                         "requestTimeout",
		"compression: [{type: Gzip}], compressor: [{type: Gzip}]":                                      "spec.compression",
		"healthCheck: {active: {type: HTTP}}":                                                          "http.path",
		"healthCheck: {passive: {interval: 0s}}":                                                       "passive.interval",
		"loadBalancer: {type: Random, slowStart: {window: 1s}}":                                        "slowStart",
		"connection: {preconnect: {predictivePercent: 110}}":                                           "predictivePercent",
		"retry: {retryOn: {triggers: [always]}}":                                                       "triggers[0]",
		"faultInjection: {abort: {httpStatus: 500, grpcStatus: 1}}":                                    "faultInjection.abort",
		respond("response: {header: {remove: [x]}}"):                                                   "header.remove",
		respond("redirect: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}"):                 "redirect.path",
		respond("response: {header: {set: [{name: Content-Length, value: '1'}]}}"):                     "header.set[0].name",
		respond(`response: {body: {type: ValueRef, valueRef: {group: "", kind: ConfigMap, name: x}}}`): "body.valueRef",
		"loadBalancer: {type: ConsistentHash, consistentHash: {type: SourceIP, tableSize: 100}}":       "tableSize",
	} {
		invalid[traffic(routeA, spec)] = field
	}
	for manifest, field := range invalid {
		got, messages := statuses(translate(t, policy.Settings{}, manifest))
		contains(t, manifest, fmt.Sprint(got)+messages, "Accepted=False/Invalid", field)
	}
}
