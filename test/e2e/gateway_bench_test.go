package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/test/bench"
	"github.com/weftnet/weft/test/lab"
)

// TestBenchRoutePropagation times a new route, beside 5,000 others, from the API
// server's answer to the first 200 that a client outside the cluster gets.
func TestBenchRoutePropagation(t *testing.T) {
	bench.Select(t, "proxy")
	const standing, samples = 5000, 41
	startLabForGatewayBench(t)
	c := Disruptive(t)
	g, namespace := newTestGateway(c), c.Namespace("routes")
	g.client = &http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: lab.Outside.Netns().DialContext}}
	gatewayBackend(c.Pod(namespace, "web", Labelled("app", "web")))
	g.expose(namespace)
	g.await(g.ipv4, namespace, "200")

	template := &gatewayv1.HTTPRoute{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"}}
	c.Get(template)
	create := func(name string) (*gatewayv1.HTTPRoute, error) {
		route := &gatewayv1.HTTPRoute{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: *template.Spec.DeepCopy()}
		route.Spec.Hostnames = []gatewayv1.Hostname{gatewayv1.Hostname(name + ".test")}
		return route, c.Client.Create(c.Context(), route)
	}
	awaitStatus := func(route *gatewayv1.HTTPRoute) {
		c.Await(route, func() error {
			if len(route.Status.Parents) == 0 {
				return errors.New("it has no status")
			}
			return nil
		})
	}
	t.Cleanup(func() {
		// The API server gives one request a minute, which may not be enough for so many.
		c.Eventually("the routes to be deleted", func() error { return c.Client.DeleteAllOf(c.Context(), template, client.InNamespace(namespace)) })
	})
	var group errgroup.Group
	group.SetLimit(4)
	for i := range standing - 2 {
		group.Go(func() error { _, err := create(fmt.Sprint("r", i)); return err })
	}
	c.Must(group.Wait())
	last, err := create("z")
	c.Must(err)
	awaitStatus(last) // Statuses are written oldest first.

	var delays []float64
	for i := range samples {
		route, err := create(fmt.Sprint("new", i))
		c.Must(err)
		accepted := time.Now()
		for !strings.HasPrefix(g.get(g.ipv4, route.Name, "/"), "200") {
			if time.Since(accepted) > Patience {
				t.Fatalf("%s never served", route.Name)
			}
			time.Sleep(time.Millisecond)
		}
		delays = append(delays, time.Since(accepted).Seconds()*1000)
		awaitStatus(route)
	}
	bench.Record(t, "route_propagation_ms", bench.Median(delays))

	var largest float64
	for _, node := range lab.Nodes {
		var kib float64
		_, err := fmt.Sscan(c.Host(node).Run("sh", "-c", `ps -o rss= -p "$(pgrep -nf '^weft proxy --')"`), &kib)
		c.Must(err)
		largest = max(largest, kib/1024)
	}
	bench.Record(t, "proxy_cluster_rss_mib_5k", largest)
}

// startLabForGatewayBench leaves the machine as it found it, since other benchmarks want it idle.
func startLabForGatewayBench(t *testing.T) {
	if _, err := lab.Open(); err == nil || os.Geteuid() != 0 {
		return
	}
	run := func(program string, args ...string) {
		source, err := lab.FindSource()
		if err == nil {
			_, err = lab.Output(exec.Command(filepath.Join(source.Root, program), args...))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	run("hack/tools.sh", "lab")
	t.Cleanup(func() { run("bin/weft-lab", "down") })
	run("bin/weft-lab", "up")
	connect = sync.OnceValues(newClient) // An earlier benchmark's lab had other keys.
}
