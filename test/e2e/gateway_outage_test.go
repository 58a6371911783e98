package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weftnet/weft/test/bench"
	"github.com/weftnet/weft/test/lab"
)

// servedGateway returns a Gateway that routes the namespace, and a client for it that gives up quickly and keeps no connection.
func servedGateway(c *Cluster) (g *testGateway, namespace string) {
	g, namespace, web := policyFixture(c)
	gatewayBackend(web)
	g.await(g.ipv4, namespace, "200")
	g.await(g.ipv6, namespace, "200")
	g.client = &http.Client{Timeout: time.Second, Transport: &http.Transport{DialContext: lab.Outside.Netns().DialContext, DisableKeepAlives: true}}
	return g, namespace
}

func proxyRestarts(c *Cluster, node lab.Host) (restarts int32) {
	pods, err := c.daemonPods("weft-agent", node)
	c.Must(err)
	for _, status := range pods[0].Status.ContainerStatuses {
		if status.Name == "proxy" {
			restarts = status.RestartCount
		}
	}
	return restarts
}

func TestAHungProxyLosesItsAddressesAndIsRestarted(t *testing.T) {
	c := Disruptive(t)
	g, namespace := servedGateway(c)
	holder, _ := g.holder()
	restarts := proxyRestarts(c, holder)

	c.Signal(holder, Proxy, "STOP")
	g.await(g.ipv4, namespace, "200")
	g.await(g.ipv6, namespace, "200")
	if next, _ := g.holder(); next == holder {
		t.Errorf("%s still holds the address", holder)
	}

	c.Eventually("the proxy to be restarted", func() error {
		if proxyRestarts(c, holder) == restarts {
			return errors.New("it was not")
		}
		return nil
	})
	g.through(holder).await(g.ipv4, namespace, "200")
}

// TestBenchProxyFailover times a Gateway's silence after its proxy hangs, with a new connection every 20 ms.
func TestBenchProxyFailover(t *testing.T) {
	bench.Select(t, "neighbours", "proxy-failover")
	startLabForGatewayBench(t)
	c := Disruptive(t)
	g, namespace := servedGateway(c)
	var gaps []float64
	for range bench.Runs(t, 7) {
		holder, _ := g.holder()
		thaw := c.Freeze(holder, Proxy)
		frozen, answered := time.Now(), make(chan time.Time, 1)
		for pace := time.Tick(20 * time.Millisecond); len(answered) == 0 && time.Since(frozen) < Patience; <-pace {
			go func() {
				if strings.HasPrefix(g.get(g.ipv4, namespace, "/"), "200") {
					select {
					case answered <- time.Now():
					default:
					}
				}
			}()
		}
		if len(answered) == 0 {
			t.Fatal("the address did not move")
		}
		gaps = append(gaps, float64((<-answered).Sub(frozen).Milliseconds()))
		thaw()
		time.Sleep(3 * time.Second) // until the election has settled
	}
	t.Logf("ms: %v", gaps)
	bench.Record(t, "proxy_failover_ms", bench.Median(gaps))
}

func TestAServiceWithAPolicyIsClosedWhileItsProxyIsDown(t *testing.T) {
	c := Disruptive(t)
	guarded, open := c.Namespace("guarded"), c.Namespace("open")
	for _, namespace := range []string{guarded, open} {
		c.Apply(namespace, meshServices+"---"+markingRoute(namespace, "routed"))
		c.CreatePod(namespace, "web", On(lab.Node2), Labelled("app", "web"))
	}
	requireMesh(c, guarded)
	c.Apply(guarded, policyOn(trafficPolicyKind, "web", "rateLimit: {local: {rules: [{limit: {requests: 1, unit: Hour}}]}}"))
	client := c.Pod(open, "client", On(lab.Node1))
	for namespace, want := range map[string]string{guarded: "429", open: "200 [routed]"} {
		meshBackend(c.AwaitPod(namespace, "web"))
		awaitAnswer(c, client, webAddresses(c, namespace, 80)[0], "/", want)
	}
	closed, plain := webAddresses(c, guarded, 80), webAddresses(c, open, 80)[0]

	// With the kubelet frozen, nothing starts the proxy again.
	thaw := c.Freeze(lab.Node1, Kubelet)
	c.Signal(lab.Node1, Proxy, "KILL")
	awaitAnswer(c, client, plain, "/", "200 [] ")
	for _, address := range closed {
		if err := refusal(client, address); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Errorf("a connection to %s: got %v, want it refused", address, err)
		}
	}
	thaw()
	awaitAnswer(c, client, closed[0], "/", "429")
}

func refusal(from *Pod, to netip.AddrPort) error {
	response, err := from.HTTPClient().Get("http://" + to.String())
	if err != nil {
		return err
	}
	return errors.Join(fmt.Errorf("status %d", response.StatusCode), response.Body.Close())
}
