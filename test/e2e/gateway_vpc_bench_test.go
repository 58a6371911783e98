package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weftnet/weft/test/bench"
	"github.com/weftnet/weft/test/lab"
)

// TestBenchGatewayToVPC times requests from outside the cluster, through one Gateway, to a pod of a custom VPC
// and to one of the default VPC. Both pods are on one node, so their requests cross the same links.
func TestBenchGatewayToVPC(t *testing.T) {
	bench.Select(t, "proxy")
	const clients = 16
	startLabForGatewayBench(t)
	c := Disruptive(t)
	g := newTestGateway(c)
	transport := &http.Transport{DialContext: lab.Outside.Netns().DialContext, MaxIdleConnsPerHost: clients}
	t.Cleanup(transport.CloseIdleConnections)
	g.client = &http.Client{Timeout: Patience, Transport: transport}

	targets := []struct {
		key, namespace    string
		median, p99, rate []float64
	}{
		{key: "proxy_default_vpc", namespace: c.Namespace("plain")},
		{key: "proxy_custom_vpc", namespace: c.Tenant("tenant", "10.77.0.0/24").Name},
	}
	for _, target := range targets {
		gatewayBackend(c.Pod(target.namespace, "web", On(lab.Node2), Labelled("app", "web")))
		g.expose(target.namespace)
		g.await(g.ipv4, target.namespace, "200")
		g.timeRequests(target.namespace, clients) // which opens the connections
	}
	for range bench.Runs(t, 5) {
		for i := range targets {
			target := &targets[i]
			alone, _ := g.timeRequests(target.namespace, 1)
			_, rate := g.timeRequests(target.namespace, clients)
			target.median = append(target.median, bench.Median(alone))
			target.p99 = append(target.p99, alone[len(alone)*99/100])
			target.rate = append(target.rate, rate)
		}
	}
	for _, target := range targets {
		bench.Record(t, target.key+"_us", bench.Median(target.median))
		bench.Record(t, target.key+"_p99_us", bench.Median(target.p99))
		bench.Record(t, target.key+"_rps", bench.Median(target.rate))
	}
}

// timeRequests keeps clients asking a namespace's pod for a second. It returns each request's microseconds, sorted, and their rate.
func (g *testGateway) timeRequests(namespace string, clients int) (took []float64, perSecond float64) {
	g.c.T.Helper()
	var group errgroup.Group
	each, start := make([][]float64, clients), time.Now()
	for i := range each {
		group.Go(func() error {
			for sent := time.Now(); sent.Sub(start) < time.Second; sent = time.Now() {
				if got := g.get(g.ipv4, namespace, "/"); !strings.HasPrefix(got, "200 "+namespace+"/web ") {
					return fmt.Errorf("%s.test answered %q", namespace, got)
				}
				each[i] = append(each[i], time.Since(sent).Seconds()*1e6)
			}
			return nil
		})
	}
	g.c.Must(group.Wait())
	elapsed := time.Since(start)
	took = slices.Concat(each...)
	slices.Sort(took)
	return took, float64(len(took)) / elapsed.Seconds()
}
