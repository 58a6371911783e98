package bench

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
)

// abuse is one way to make the proxy work or hold memory.
type abuse struct {
	name    string
	objects []string
	logs    bool
	// run never returns. check, meanwhile, makes sure that it has the effect that it is meant to have.
	run   func(n *neighbour)
	check func(t *testing.T, n *neighbour)
}

func abuses() []abuse {
	return []abuse{
		predicates(), expressions(),
		unread("gzip", 40, "/document", "compressor: [{type: Gzip}]"),
		unread("gzip_past", 200, "/document", "compressor: [{type: Gzip}]"),
		unread("page", 35, "/missing", overridePage), unread("page_past", 200, "/missing", overridePage),
		stalled("posts", 11), stalled("posts_past", 80), stalled("sockets", 1100), stalled("sockets_past", 6000),
		unreadLog(),
	}
}

// The neighbour's route NAME has the host NAME.bench.test.
const (
	within = "within.bench.test"
	past   = "past.bench.test"
)

// neighbourRoute has a match for each expression, or else takes everything.
func neighbourRoute(name string, expressions ...string) string {
	var matches []string
	for _, expression := range expressions {
		matches = append(matches, fmt.Sprintf("{path: {type: RegularExpression, value: %q}}", expression))
	}
	if matches == nil {
		matches = []string{"{path: {value: /}}"}
	}
	return fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: %s, namespace: neighbour},
 spec: {parentRefs: [{name: bench, namespace: default}], hostnames: [%[1]s.bench.test],
  rules: [{matches: [%s], backendRefs: [{name: web, port: 80}]}]}}`, name, strings.Join(matches, ", "))
}

func neighbourPolicy(apiVersion, kind, route, spec string) string {
	return fmt.Sprintf(`{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: neighbour},
 spec: {targetRef: {group: gateway.networking.k8s.io, kind: HTTPRoute, name: %[3]s}, %s}}`, apiVersion, kind, route, spec)
}

// wantBusy expects that the neighbour's clients have had answers, which the checks' own requests could not account for.
func wantBusy(t *testing.T, n *neighbour) {
	if answers := n.sum(t, "weft_proxy_requests_total{.*neighbour/") + n.sum(t, "weft_proxy_failures_total"); answers < 100 {
		t.Errorf("the neighbour has had only %.0f answers", answers)
	}
}

func wantStatus(t *testing.T, n *neighbour, host, path string, want int) {
	t.Helper()
	if got := n.status(host, path); got != want {
		t.Errorf("the neighbour's %s%.20s answers %d, want %d", host, path, got, want)
	}
}

// predicates has one that doubles a path, and one that would square it. They get the longest path that a call takes, and longer ones.
func predicates() abuse {
	limit := func(route, replacement string) string {
		return neighbourPolicy("kuadrant.io/v1", "RateLimitPolicy", route, fmt.Sprintf(
			`limits: {all: {rates: [{limit: 0, window: 1h}], when: [{predicate: "request.path.replace('a', %s).size() > 0"}]}}`, replacement))
	}
	long := "/" + strings.Repeat("a", 59_000)
	return abuse{
		name: "cel",
		objects: []string{
			neighbourRoute("within"), limit("within", "'bb'"), neighbourRoute("past"), limit("past", "request.path"),
		},
		run: func(n *neighbour) {
			go n.ask(1, 10*time.Millisecond, get(past, long))
			go n.ask(4, 0, get(within, long))
			n.ask(16, 0, get(within, long[:16<<10]))
		},
		check: func(t *testing.T, n *neighbour) {
			wantBusy(t, n)
			wantStatus(t, n, within, "/a", http.StatusTooManyRequests)
			wantStatus(t, n, past, "/a", http.StatusInternalServerError)
		},
	}
}

// expressions has the slowest one that is allowed, one 80 times as large, and more large ones than a namespace may have.
func expressions() abuse {
	const fillers = 40
	objects := []string{
		neighbourRoute("within", "/(?:.*){1000}(?:.*){600}z"), neighbourRoute("past", "/"+strings.Repeat("(?:.*){1000}", 80)+"z"),
	}
	for i := range fillers {
		var large []string
		for j := range 12 {
			large = append(large, fmt.Sprintf("/(?:f%d-%d|%s)", i, j, strings.Repeat(".{1000}", 4)))
		}
		objects = append(objects, neighbourRoute(fmt.Sprintf("x%02d", i), large...))
	}
	long := "/" + strings.Repeat("a", 8000)
	return abuse{
		name: "regexp", objects: objects,
		run: func(n *neighbour) {
			go n.ask(1, 10*time.Millisecond, get(past, long))
			go func() {
				for i := range fillers {
					n.status(fmt.Sprintf("x%02d.bench.test", i), "/a") // which compiles them
				}
			}()
			n.ask(16, 0, get(within, long))
		},
		check: func(t *testing.T, n *neighbour) {
			wantBusy(t, n)
			wantStatus(t, n, within, "/z", http.StatusOK)
			wantStatus(t, n, past, "/z", http.StatusNotFound)
			wantStatus(t, n, "x00.bench.test", "/f0-0", http.StatusOK)
			wantStatus(t, n, "x39.bench.test", "/f39-0", http.StatusNotFound)
		},
	}
}

const overridePage = `responseOverride: [{match: {statusCodes: [{value: 404}]},
  response: {body: {type: ValueRef, valueRef: {group: "", kind: ConfigMap, name: page}}}}]`

func unread(name string, connections int, path, policy string) abuse {
	return abuse{
		name: name,
		objects: []string{
			neighbourRoute("within"), neighbourPolicy("gateway.envoyproxy.io/v1alpha1", "BackendTrafficPolicy", "within", policy),
			fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: page, namespace: neighbour}, data: {response.body: %s}}",
				strings.Repeat("x", 900_000)),
		},
		run: func(n *neighbour) {
			hold(connections, n.streams(http.MethodGet, within, path))
		},
		check: func(t *testing.T, n *neighbour) { wantHeld(t, n, name) },
	}
}

func stalled(name string, connections int) abuse {
	return abuse{
		name: name, objects: []string{neighbourRoute("within")},
		run: func(n *neighbour) {
			open := n.webSocket(within)
			if strings.HasPrefix(name, "posts") {
				open = n.streams(http.MethodPost, within, "/")
			}
			hold(connections, open)
		},
		check: func(t *testing.T, n *neighbour) {
			wantHeld(t, n, name)
			wantStatus(t, n, within, "/", http.StatusOK)
		},
	}
}

// wantHeld expects much memory in use, and shedding of the neighbour's clients alone.
func wantHeld(t *testing.T, n *neighbour, name string) {
	held := n.sum(t, "weft_proxy_client_memory_bytes") / (1 << 20)
	own := n.sum(t, `weft_proxy_shed_total{namespace="neighbour"`)
	t.Logf("%.0f MiB held, %.0f shed so far", held, own)
	if n.sum(t, `weft_proxy_shed_total{namespace="default"`) > 0 {
		t.Error("another namespace was shed")
	}
	if held < 16 || strings.HasSuffix(name, "_past") && own == n.shed {
		t.Error("the neighbour did not get as far as it was meant to")
	}
	n.shed = own
}

// unreadLog fills the access log's pipe and queue in the first round. The pipe is closed after that.
func unreadLog() abuse {
	return abuse{
		name: "log", objects: []string{neighbourRoute("within")}, logs: true,
		run: func(n *neighbour) {
			n.ask(1, requestEvery, get(within, "/"+strings.Repeat("a", 8000)))
		},
		check: func(t *testing.T, n *neighbour) {
			if n.sum(t, "weft_proxy_log_lines_dropped_total") == 0 {
				t.Error("no line was dropped")
			}
			n.accessLog.Close()
		},
	}
}
