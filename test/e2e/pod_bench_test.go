package e2e

import (
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/weftnet/weft/test/bench"
	"github.com/weftnet/weft/test/lab"
)

// TestBenchPodReady times pods, one at a time, from the request that creates each
// until its CNI ADD is answered, by when every node can reach it.
func TestBenchPodReady(t *testing.T) {
	bench.Select(t, "scale")
	startLabForGatewayBench(t)
	c := Disruptive(t)
	tenant := c.Tenant("starts", "10.0.0.0/24")
	// A node's first pod in a VPC also brings that VPC's flows.
	var peers []*Pod
	for _, node := range lab.Nodes {
		peers = append(peers, c.Pod(tenant.Name, string(node), On(node)))
	}
	var whole, add []float64
	for i := range bench.Runs(t, 21) {
		name, node, peer := fmt.Sprint("pod-", i), lab.Nodes[i%len(peers)], peers[(i+1)%len(peers)]
		began := time.Now()
		c.Must(peer.Ping(c.Pod(tenant.Name, name, On(node)).IPv4))
		answered, took := loggedAdd(c, node, tenant.Name+"/"+name)
		whole, add = append(whole, answered.Sub(began).Seconds()*1000), append(add, took.Seconds()*1000)
	}
	t.Logf("the pods took %.0f ms, of which ADD %.0f ms", whole, add)
	bench.Record(t, "pod_ready_ms", bench.Median(whole))
	bench.Record(t, "pod_cni_add_ms", bench.Median(add))
}

// loggedAdd reads from the agent's log when it answered a pod's ADD, and how long it took. The lab has one clock.
func loggedAdd(c *Cluster, node lab.Host, pod string) (answered time.Time, took time.Duration) {
	agents, err := c.daemonPods("weft-agent", node)
	if err != nil || len(agents) != 1 {
		c.T.Fatalf("%s has %d agents: %v", node, len(agents), err)
	}
	log := c.Kubectl("logs", "--namespace", lab.Namespace, agents[0].Name, "--container", "agent")
	match := regexp.MustCompile(`time=(\S+) .*msg="CNI ADD" .*pod=` + pod + ` .*took=(\S+)`).FindStringSubmatch(log)
	if match == nil {
		c.T.Fatalf("the agent of %s has logged no ADD of %s", node, pod)
	}
	answered, err = time.Parse(time.RFC3339, match[1])
	c.Must(err)
	took, err = time.ParseDuration(match[2])
	c.Must(err)
	return answered, took
}
