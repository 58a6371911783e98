package policytest

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
	"github.com/weftnet/weft/test/testenv"
)

const infra = "gateway-conformance-infra"

func inNamespace(namespace, manifest string) string {
	return strings.Replace(manifest, "metadata: {", "metadata: {namespace: "+namespace+", ", 1)
}

func openGateway(namespace, name, listener string) string {
	return inNamespace(namespace, gatewayAPI("Gateway", name, "gatewayClassName: weft, listeners: [{name: "+listener+
		", protocol: HTTP, port: $SPARE0, allowedRoutes: {namespaces: {from: All}}}]"))
}

// routed gives a fragment the route that it targets, in the default namespace.
func routed(namespace, gateway, listener, route, backend, rule string) []string {
	return []string{openGateway(namespace, gateway, listener), gatewayAPI("HTTPRoute", route, fmt.Sprintf(
		"parentRefs: [{name: %s, namespace: %s}], rules: [{%s backendRefs: [{name: %s, port: 80}]}]", gateway, namespace, rule, backend))}
}

func target(route string) []string { return routed("default", "edge", "http", route, "web", "") }

// sample is what a file is expected to be and to do.
type sample struct {
	// verdict lists its findings, other than references to objects that it does not hold.
	verdict string
	// around is what it presumes. The default is the conformance suite's Gateway.
	around []string
	// behaves gets a proxy with two backends behind each Service.
	behaves func(p *proxy)
}

func answers(statuses, line string, headers ...string) func(*proxy) {
	return func(p *proxy) { p.want(statuses, line, headers...) }
}

func all(steps ...func(*proxy)) func(*proxy) {
	return func(p *proxy) {
		for _, step := range steps {
			step(p)
		}
	}
}

// allows sends requests until one is refused, and expects n before it. It lets a window end meanwhile, once.
func allows(n int, line string, headers ...string) func(*proxy) {
	return func(p *proxy) {
		p.t.Helper()
		p.want(strings.Repeat("200 ", n-1)+"200", line, headers...)
		for extra := 0; p.get(line, headers...).StatusCode != http.StatusTooManyRequests; extra++ {
			if extra == 2*n || extra == 0 && !p.windowMayHaveEnded() {
				p.t.Fatalf("%s %v: more than %d were allowed", line, headers, n)
			}
		}
	}
}

// windowMayHaveEnded knows the corpus's windows: ten seconds or more from the first request, or a whole hour.
func (p *proxy) windowMayHaveEnded() bool {
	return time.Since(p.started) >= 10*time.Second || !time.Now().Truncate(time.Hour).Before(p.started)
}

func free(line string, headers ...string) func(*proxy) {
	return answers("200 200 200 200 200 200 200", line, headers...)
}

const inert = "RateLimitPolicy Unsupported"

var samples = map[string]sample{
	"btp-backend-panic-threshold": {behaves: func(p *proxy) {
		eventually(p.t, "probes", func() bool { return len(p.backends[0].seen()) > 0 && len(p.backends[1].seen()) > 0 })
		equal(p.t, "probe", p.backends[0].last().URL.Path, "/status/418")
		p.want("200 200 200", "/ping")
	}},
	"btp-circuitbreaker": {behaves: answers("503", "/circuitbreaker")},
	"btp-compression": {behaves: func(p *proxy) {
		for _, coding := range []string{"br", "gzip", "zstd"} {
			equal(p.t, "coding", p.get("/compression", "Accept-Encoding: "+coding).Header.Get("Content-Encoding"), coding)
			equal(p.t, "coding", p.get("/no-compression", "Accept-Encoding: "+coding).Header.Get("Content-Encoding"), "")
		}
	}},
	"btp-docs-connect-tunnel": {around: routed("default", "connect-proxy", "http", "c", "web", ""), behaves: func(p *proxy) {
		p.backends[0].status.Store(http.StatusTeapot)
		p.backends[1].status.Store(http.StatusTeapot)
		p.tunnel(connect, http.StatusTeapot)
	}},
	"btp-docs-passive-health": {around: target("ha-example"), behaves: func(p *proxy) {
		p.backends[0].status.Store(http.StatusInternalServerError)
		eventually(p.t, "an ejection", func() bool { return p.spread(30, "/")[p.backends[1].address] == 30 })
	}},
	"btp-docs-request-buffer": {around: target("foo"), behaves: func(p *proxy) {
		equal(p.t, "statuses", fmt.Sprint(p.do(p.request("POST /", "four")).StatusCode, p.do(p.request("POST /", "five!")).StatusCode), "200 413")
	}},
	"btp-fault-injection": {behaves: all(answers("501", "/abort"), answers("500", "/delayandabort"), func(p *proxy) {
		equal(p.t, "delayed", time.Since(p.started) >= 2*time.Second, true)
	})},
	"btp-load-balancing-consistent-hash-cookie": {behaves: func(p *proxy) {
		first := p.want("200", "/cookie")
		equal(p.t, "sticky", p.spread(10, "/cookie", "Cookie: Lb-Test-Cookie="+first.Cookies()[0].Value)[first.backend()], 10)
	}},
	"btp-load-balancing-endpoint-override": {behaves: func(p *proxy) {
		address := p.backends[1].address
		equal(p.t, "overridden", p.spread(4, "/endpoint-override-header", "x-custom-host: "+address)[address], 4)
	}},
	"btp-local-ratelimit": {verdict: "ClientTrafficPolicy Unsupported", behaves: all(
		allows(3, "/ratelimit-specific-user", "x-user-id: john"), allows(7, "/ratelimit-specific-user"), allows(3, "/ratelimit-all-traffic"), free("/no-ratelimit"),
		free("/ratelimit-invert-match", "x-user-id: one", "x-org-id: test"), allows(3, "/ratelimit-invert-match", "x-user-id: one"),
		free("/ratelimit-path-match/bar"), allows(3, "/ratelimit-path-match/foo"), free("POST /ratelimit-method-match"), allows(3, "/ratelimit-method-match"),
	)},
	"btp-ratelimit-header-invert-match-global": {behaves: all(free("/get", "x-user-name: admin"), allows(3, "/get", "x-user-name: a"), allows(3, "/get", "x-user-name: b"))},
	"btp-ratelimit-method-match":               {behaves: all(free("/get"), allows(3, "DELETE /get"))},
	"btp-ratelimit-multiple-listeners": {around: []string{}, behaves: func(p *proxy) {
		p.want("200", "/")
		allows(2, "/")(p.on(p.spare[1])) // the route has one counter, whichever the listener
	}},
	"btp-ratelimit-path-match": {behaves: all(free("/get/specific-path-2"), allows(3, "/get/specific-path/sub"))},
	"btp-response-override": {behaves: func(p *proxy) {
		equal(p.t, "inline", p.want("404", "/status/404").text, "404 Oops! Your request is not found.")
		equal(p.t, "header", p.want("404", "/status/403").Header.Get("X-Set-Header"), "set-403")
		contains(p.t, "ConfigMap", p.want("502", "/status/502").text, `"Internal Server Error"`)
		equal(p.t, "redirect", p.want("301", "/status/401").Header.Get("Location"), "https://www.redirect.com:8443/status/301")
	}},
	"btp-retry": {behaves: func(p *proxy) {
		// Under load a try may outlast its 250 ms, which this policy does not retry.
		n := 0
		eventually(p.t, "a 500 to be retried", func() bool { n++; return p.get(fmt.Sprint("/status?status=500,200&n=", n)).StatusCode == http.StatusOK })
	}},
	"btp-timeout":            {behaves: answers("504", "/btp-timeout?status=hold")},
	"btp-translation-failed": {verdict: "BackendTrafficPolicy Invalid, HTTPRoute Warning", behaves: answers("500", "/myapp", "Host: www.example.com")},
	"btp-use-client-protocol": {behaves: func(p *proxy) {
		p.client = newClient(p.t, "127.0.0.1", true)
		p.want("200", "/http11")
		equal(p.t, "protocol", slices.Concat(p.backends[0].seen(), p.backends[1].seen())[0].Proto, "HTTP/2.0")
	}},
	"btp-v1.9-local-ratelimit-query-parameters": {
		verdict: "ClientTrafficPolicy Unsupported", behaves: all(free("/query-ratelimit?user=bob"), allows(3, "/query-ratelimit?user=alice")),
	},
	"btp-v1.9-ratelimit-global-shared-gateway-cost": {around: []string{}, behaves: func(p *proxy) {
		all(answers("200", "/foo", "x-user-id: cost-test"), allows(1, "/bar", "x-user-id: cost-test"))(p.on(p.spare[1]))
	}},
	"btp-v1.9-response-override-source": {
		verdict: "HTTPRoute Warning, SecurityPolicy Unsupported", behaves: all(answers("500", "/local"), answers("500", "/backend")),
	},
	"btp-zone-aware-routing-btp-force-local-zone": {behaves: func(p *proxy) {
		equal(p.t, "in the zone", p.spread(10, "/btp-force-local-zone")[p.backends[0].address], 10)
	}},

	"rlp-v1-diff-section":   {around: routed("default", "environment", "external", "c", "web", ""), behaves: allows(2, "/")},
	"rlp-v1-simple-section": {around: routed("default", "edge", "http", "toystore", "web", "name: create-toy,"), behaves: all(free("/"), allows(5, "POST /"))},
	"rlp-v1-toystore-gateway": {
		verdict: inert, around: routed("gateway-system", "kuadrant-ingressgateway", "http", "c", "web", ""), behaves: all(free("/"), allows(2, "POST /")),
	},
	"rlp-v1-toystore-httproute":    {verdict: inert, around: target("toystore"), behaves: allows(5, "/toy")},
	"rlp-v1beta2-gateway-operator": {around: routed("default", "external", "http", "c", "web", ""), behaves: allows(5, "/")},
	"rlp-v1beta2-per-user":         {verdict: inert, around: target("toystore"), behaves: free("/")},
	"rlp-v1beta2-simple-route-selectors": {
		around:  routed("default", "edge", "http", "toystore", "web", "matches: [{method: POST, path: {type: Exact, value: /toys}}],"),
		behaves: allows(5, "POST /toys"),
	},
	"rlp-v1beta2-toystore-gateway": {
		verdict: inert, around: routed("istio-system", "istio-ingressgateway", "http", "c", "web", ""), behaves: all(free("/"), allows(2, "POST /")),
	},

	"xbtp-budget-and-cookie": {around: routed("default", "edge", "http", "c", "echo", ""), behaves: func(p *proxy) {
		first := p.want("200", "/")
		equal(p.t, "sticky", p.spread(10, "/", "Cookie: foo="+first.Cookies()[0].Value)[first.backend()], 10)
	}},
	// It has two TLS policies for one Service. The winner's CA bundle is absent, and plaintext is no substitute.
	"xbtp-with-backend-tls": {verdict: "BackendTLSPolicy Invalid", around: routed("default", "edge", "http", "c", "echo", ""), behaves: answers("500", "/")},

	"httproute-toystore": {around: []string{openGateway("istio-system", "istio-ingressgateway", "http")}, behaves: all(
		answers("200", "POST /admin/toy", "Host: a.toystore.com"), answers("404", "PUT /admin/toy", "Host: a.toystore.com"),
	)},
	// The conformance suite shows how the rest behave. Three hold objects that are invalid on purpose.
	"btls-conflict-resolution":        {verdict: "BackendTLSPolicy Invalid"},
	"btls-invalid-ca-certificate-ref": {verdict: "BackendTLSPolicy Invalid"},
	"httproute-hostname-intersection": {verdict: "HTTPRoute Invalid"},

	"btls-basic": {}, "btls-san": {}, "btls-v1alpha3-ca-certs": {}, "btls-v1alpha3-system-certs": {},
	"httproute-backend-protocol-websocket": {}, "httproute-matching-across-routes": {},
	"httproute-redirect-port-and-scheme": {}, "httproute-request-percentage-mirror": {}, "httproute-response-header-modifier": {},
	"httproute-retry": {}, "httproute-rewrite-path": {}, "httproute-timeout-backend-request": {}, "httproute-weight": {},
}

// corpusPorts moves the files' listeners to ports that a test may bind.
var corpusPorts = regexp.MustCompile(`(protocol: HTTP\s+port: )(80|8080)\b`)

func (s sample) documents(file string, backends []*backend) []string {
	file = corpusPorts.ReplaceAllStringFunc(strings.ReplaceAll(file, "{GATEWAY_CLASS_NAME}", "weft"), func(listener string) string {
		return strings.NewReplacer("8080", "$SPARE1", "80", "$SPARE0").Replace(listener)
	})
	documents := []string{file, service("default", "echo", "", backends...), service("default", "toystore", "", backends...),
		service(infra, "infra-backend-v2", "", backends...),
		strings.Replace(service(infra, "infra-backend-v1", "", backends...), "ports: [", "ports: [{name: c, port: 8081}, {name: d, port: 8082}, ", 1)}
	for name, port := range map[string]string{"lb-backend-cookie": `""`, "lb-backend-endpointoverride": `""`, "btp-force-local-zone": "http11"} {
		for _, b := range backends {
			documents = append(documents, strings.Replace(slice(infra, name, b), "name: a,", "name: "+port+",", 1))
		}
	}
	if s.around == nil {
		return append(documents, openGateway(infra, "same-namespace", "http"))
	}
	return append(documents, s.around...)
}

func TestCorpus(t *testing.T) {
	t.Parallel()
	paths, err := filepath.Glob(filepath.Join(testenv.Corpus(t, "l7"), "*.yaml"))
	check(t, err)
	equal(t, "files", len(paths), len(samples))
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), ".yaml")
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, known := samples[name]
			file, err := os.ReadFile(path)
			check(t, err)
			if !known {
				t.Fatal("this file has no verdict")
			}
			backends := newBackends(t, 2)
			backends[0].zone = "here"
			documents := s.documents(string(file), backends)

			findings := map[string]bool{}
			for _, p := range translate(t, policy.Settings{}, documents...).Problems() {
				if p.Class != problem.Unresolved {
					findings[p.Object.Kind+" "+string(p.Class)] = true
					t.Log(p)
				}
			}
			equal(t, "verdict", strings.Join(slices.Sorted(maps.Keys(findings)), ", "), s.verdict)
			if s.behaves != nil {
				p := newProxy(t, backends...)
				p.config.Zone = "here"
				s.behaves(p.serve(documents...).on(p.spare[0]))
			}
		})
	}
}
