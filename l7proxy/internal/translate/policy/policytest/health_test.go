package policytest

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"testing"
	"time"
)

const roundRobin = "loadBalancer: {type: RoundRobin}, "

// awaitServing waits until two rounds of requests go to just these backends.
func (p *proxy) awaitServing(path string, backends ...*backend) {
	p.t.Helper()
	eventually(p.t, fmt.Sprint(len(backends), " backends to serve"), func() bool {
		counts := p.spread(2*len(p.backends), path)
		for _, b := range backends {
			if counts[b.address] == 0 {
				return false
			}
		}
		return len(counts) == len(backends)
	})
}

func TestActiveHTTPCheckAndPanic(t *testing.T) {
	t.Parallel()
	web := newBackends(t, 3)
	const active = `active: {type: HTTP, interval: 20ms, timeout: 30s, initialJitter: 10ms,
		http: {path: /health, method: POST, hostname: probe.test, expectedStatuses: [200, 202]}}`
	p := newProxy(t, web...).serve(traffic(routeA, roundRobin+"healthCheck: {"+active+"}"),
		traffic(routeB, roundRobin+"healthCheck: {panicThreshold: 0, "+active+"}"))
	web[0].health.Store(http.StatusServiceUnavailable)
	web[1].health.Store(http.StatusAccepted)
	p.awaitServing("/", web[1], web[2])
	probe := web[0].probed()[0]
	equal(t, "probe", probe.Method+" "+probe.Host, "POST probe.test")

	web[1].health.Store(http.StatusNoContent)
	p.awaitServing("/b", web[2])
	p.awaitServing("/", web...) // a third is healthy, which is below the default threshold
	web[2].health.Store(http.StatusNotFound)
	eventually(t, "no endpoint to be left", func() bool { return p.get("/b").StatusCode == http.StatusServiceUnavailable })
	web[0].health.Store(http.StatusOK)
	p.awaitServing("/b", web[0])
}

func TestInitialJitterDelaysTheFirstProbe(t *testing.T) {
	t.Parallel()
	probing := func(jitter string) string {
		return "healthCheck: {active: {type: HTTP, interval: 20ms, timeout: 30s, initialJitter: " + jitter + ", http: {path: /health}}}"
	}
	late := newBackends(t, 1)[0]
	p := newProxy(t).serve(traffic(routeA, probing("0s")), routeTo("/c", "late", "", late), traffic("HTTPRoute/c", probing("99999h")))
	eventually(t, "probes without jitter", func() bool { return len(p.backends[0].probed()) > 5 })
	equal(t, "probes with years of it", len(late.probed()), 0)
}

func TestExpectedResponse(t *testing.T) {
	t.Parallel()
	web := newBackends(t, 2)
	p := newProxy(t, web...)
	for i, payload := range []string{
		fmt.Sprintf(`{type: Text, text: "%s,"}`, web[0].address), "{type: Binary, binary: " + inBase64(web[1].address+",") + "}",
	} {
		p.serve(traffic(routeA, roundRobin+"healthCheck: {active: {type: HTTP, timeout: 30s, http: {path: /health, expectedResponse: "+payload+"}}}"))
		p.awaitServing("/", web[i])
	}
}

func TestRoutesShareProbesWhichUseTheirHostname(t *testing.T) {
	t.Parallel()
	web := newBackends(t, 1)
	documents := []string{service("default", "shop", "", web...), envoy("BackendTrafficPolicy", "probe",
		"targetRefs: ["+reference("HTTPRoute/r0")+", "+reference("HTTPRoute/r1")+", "+reference("HTTPRoute/r2")+
			"], healthCheck: {active: {type: HTTP, interval: 1h, timeout: 30s, http: {path: /health}}}")}
	p := newProxy(t)
	for i := range 3 {
		documents = append(documents, gatewayAPI("HTTPRoute", fmt.Sprint("r", i), fmt.Sprintf(
			"parentRefs: [{name: gw}], hostnames: [shop.test], rules: [{matches: [{path: {value: /%d}}], backendRefs: [{name: shop, port: 80}]}]", i)))
		p.serve(documents...).want("200", fmt.Sprint("/", i), "Host: shop.test")
		eventually(t, "a probe", func() bool { return len(web[0].probed()) > 0 })
	}
	equal(t, "probes", len(web[0].probed()), 1)
	equal(t, "Host", web[0].probed()[0].Host, "shop.test")
}

// The backend lets each probe finish only when the test says, so the thresholds are counted exactly.
func TestTCPCheckThresholds(t *testing.T) {
	t.Parallel()
	for _, payloads := range []string{
		`send: {type: Text, text: "ping\n"}, receive: {type: Text, text: pong}`,
		"send: {type: Binary, binary: " + inBase64("ping\n") + "}, receive: {type: Binary, binary: " + inBase64("pong") + "}",
	} {
		waiting, answers := make(chan struct{}, 1), make(chan string)
		b := rawBackend(t, func(conn net.Conn) {
			if line, _ := bufio.NewReader(conn).ReadString('\n'); line != "ping\n" {
				fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
				return
			}
			waiting <- struct{}{}
			fmt.Fprint(conn, <-answers)
		})
		p := newProxy(t, b).serve(traffic(routeA, `healthCheck: {panicThreshold: 0, active: {type: TCP, interval: 1ms, timeout: 1h,
			unhealthyThreshold: 2, healthyThreshold: 3, tcp: {`+payloads+"}}}"))
		<-waiting
		for _, step := range [][2]string{
			{"a pong", "200"}, {"no", "200"}, {"pong", "200"}, {"no", "200"}, {"no", "503"}, {"pong", "503"}, {"pong", "503"}, {"pong", "200"},
		} {
			answers <- step[0]
			<-waiting // the next probe, so the last has been judged
			p.want(step[1], "/")
		}
		close(answers)
	}
}

func TestAProbeThatTimesOutFails(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, "healthCheck: {panicThreshold: 0, active: {type: TCP, timeout: 20ms, tcp: {receive: {type: Text, text: hello}}}}"))
	eventually(t, "the endpoint to be out", func() bool { return p.get("/").StatusCode == http.StatusServiceUnavailable })
}

func TestConsecutiveFailuresEject(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		passive string
		status  int64 // zero resets the connection
		reached int   // of the ten requests that would be its share
	}{
		{"maxEjectionPercent: 50", 500, 5},
		{"maxEjectionPercent: 50, consecutive5XxErrors: 2", 0, 2},
		{"maxEjectionPercent: 50, consecutive5XxErrors: 0, consecutiveGatewayErrors: 3", 502, 3},
		{"maxEjectionPercent: 50, consecutive5XxErrors: 0, consecutiveGatewayErrors: 3", 500, 10},
		{"maxEjectionPercent: 50, consecutive5XxErrors: 1, splitExternalLocalOriginErrors: true, consecutiveLocalOriginFailures: 4", 0, 4},
		{"consecutive5XxErrors: 1", 500, 10},
		{"consecutive5XxErrors: 1, alwaysEjectOneEndpoint: true", 500, 1},
	} {
		web := newBackends(t, 2)
		web[0].status.Store(test.status)
		if test.status == 0 {
			web[0] = rawBackend(t, func(net.Conn) {})
		}
		p := newProxy(t, web...).serve(traffic(routeA, roundRobin+"healthCheck: {passive: {baseEjectionTime: 1h, "+test.passive+"}}"))
		equal(t, fmt.Sprint(test.passive, " with status ", test.status), 20-p.spread(20, "POST /")[web[1].address], test.reached)
	}
}

func TestEjectionsEnd(t *testing.T) {
	t.Parallel()
	const passive = "passive: {interval: 20ms, maxEjectionPercent: 50, consecutive5XxErrors: 1, baseEjectionTime: "
	for _, spec := range []string{passive + "300ms}", passive + "1h}, active: {type: TCP, interval: 300ms, timeout: 30s, tcp: {}}"} {
		web := newBackends(t, 2)
		p := newProxy(t, web...).serve(traffic(routeA, roundRobin+"healthCheck: {"+spec+"}"))
		web[0].status.Store(http.StatusInternalServerError)
		p.awaitServing("/", web[1])
		web[0].status.Store(0)
		p.awaitServing("/", web...)
	}
}

func TestFailurePercentageEjects(t *testing.T) {
	t.Parallel()
	web := newBackends(t, 5)
	p := newProxy(t, web...)
	// With two of five failing, neither is far enough from the mean for the success-rate detector.
	web[0].status.Store(http.StatusInternalServerError)
	web[1].status.Store(http.StatusInternalServerError)
	// A sweep needs 250 requests, so a slow machine gets longer ones.
	for seconds, failures := 1, 1; failures > 0; seconds *= 2 {
		p.serve(traffic(routeA, fmt.Sprintf(roundRobin+`healthCheck: {passive: {interval: %ds, baseEjectionTime: 1h,
			consecutive5XxErrors: 0, failurePercentageThreshold: 90, maxEjectionPercent: 40}}`, seconds)))
		p.spread(250, "/")
		for end := time.Now().Add(time.Duration(seconds+1) * time.Second); failures > 0 && time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
			counts := p.spread(5, "/")
			failures = counts[web[0].address] + counts[web[1].address]
		}
		if failures > 0 && seconds > 16 {
			t.Fatal("the failing endpoints were never ejected")
		}
	}
	p.awaitServing("/", web[2:]...)
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }
