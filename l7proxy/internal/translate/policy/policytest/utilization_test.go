package policytest

import (
	"context"
	"net/http"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/orca"
)

const loadField = "Endpoint-Load-Metrics"

func byUtilization(target, settings string) string {
	return traffic(target, "loadBalancer: {type: BackendUtilization, backendUtilization: {weightUpdatePeriod: 100ms, "+settings+"}}")
}

// reporting returns a backend for each load report.
func reporting(t *testing.T, reports ...string) []*backend {
	web := newBackends(t, len(reports))
	for i, b := range web {
		b.load.Store(&reports[i])
	}
	return web
}

// near allows for the unevenness of a short run of weighted turns.
func near(got, want int) bool { return want-4 <= got && got <= want+4 }

func (p *proxy) awaitShare(b *backend, percent int) {
	p.t.Helper()
	eventually(p.t, "the endpoint's share", func() bool { return near(p.spread(100, "/")[b.address], percent) })
}

func TestBackendUtilization(t *testing.T) {
	t.Parallel()
	const named = "metricNamesForComputingUtilization: [named_metrics.queue, mem_utilization]"
	for name, test := range map[string]struct{ settings, first, second string }{
		"processor":   {"", "TEXT cpu_utilization=0.2", `JSON {"cpu_utilization": 0.8}`},
		"rate":        {"", "TEXT cpu_utilization=0.5,rps_fractional=40", "TEXT cpu_utilization=0.5,rps_fractional=10"},
		"application": {named, "TEXT application_utilization=0.2,mem_utilization=1,cpu_utilization=1", "TEXT application_utilization=0.8"},
		"named":       {named, "TEXT named_metrics.queue=0.2,mem_utilization=0.1,cpu_utilization=1", "TEXT named_metrics.queue=0.1,mem_utilization=0.8"},
		"errors":      {"errorUtilizationPenaltyPercent: 200", "TEXT cpu_utilization=0.2,rps_fractional=10", "TEXT cpu_utilization=0.2,rps_fractional=10,eps=3"},
	} {
		t.Run(name, func(t *testing.T) {
			web := reporting(t, test.first, test.second)
			newProxy(t, web...).serve(byUtilization(routeA, "blackoutPeriod: 0s, "+test.settings)).awaitShare(web[0], 80)
		})
	}
}

func TestLoadReportsAreBelievedOnlyInTheirTime(t *testing.T) {
	t.Parallel()
	web := reporting(t, "TEXT cpu_utilization=0.2", "TEXT cpu_utilization=0.8")
	p := newProxy(t, web...).serve(byUtilization(routeA, "blackoutPeriod: 1h"))
	for since := time.Now(); time.Since(since) < 400*time.Millisecond; { // several updates
		equal(t, "even shares in the blackout", near(p.spread(100, "/")[web[0].address], 50), true)
	}
	p.serve(byUtilization(routeA, "blackoutPeriod: 0s, weightExpirationPeriod: 2s")).awaitShare(web[0], 80)
	web[0].load.Store(nil)
	p.awaitShare(web[0], 50)
}

func TestLoadReportsReachClientsOnlyIfKept(t *testing.T) {
	t.Parallel()
	const report, withTrailer = "TEXT cpu_utilization=0.2", "/?trailer=" + loadField + ":TEXT+eps%3D1"
	p := newProxy(t, reporting(t, report)...)
	got := p.serve(byUtilization(routeA, "")).get(withTrailer)
	equal(t, "status", got.StatusCode, http.StatusOK)
	equal(t, "reports", got.Header.Get(loadField)+got.Trailer.Get(loadField), "")
	got = p.serve(byUtilization(routeA, "keepResponseHeaders: true")).get(withTrailer)
	equal(t, "kept header", got.Header.Get(loadField), report)
	equal(t, "kept trailer", got.Trailer.Get(loadField), "TEXT eps=1")
}

func TestGRPCServersReportLoadInTrailers(t *testing.T) {
	t.Parallel()
	loaded := func(utilization float64) *backend {
		metrics := orca.NewServerMetricsRecorder()
		metrics.SetCPUUtilization(utilization)
		return newGRPCBackend(t, orca.CallMetricsServerOption(metrics), grpc.ChainUnaryInterceptor(reportLoad)).backend
	}
	idle, busy := loaded(0.2), loaded(0.8)
	client := newProxy(t).serve(routeTo(grpcPath, "rpc", h2c, idle, busy), byUtilization("HTTPRoute/c", "blackoutPeriod: 0s")).grpc()
	eventually(t, "the idle server's share", func() bool {
		calls := map[string]int{}
		for range 100 {
			_, address := call(t, client, "")
			calls[address]++
		}
		return near(calls[idle.address], 80)
	})
}

// reportLoad asks for the call's recorder, without which a gRPC server sends no report.
func reportLoad(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	orca.CallMetricsRecorderFromContext(ctx)
	return handler(ctx, req)
}
