package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/test/bench"
	"github.com/weftnet/weft/test/lab"
)

const (
	idleSettling = 15 * time.Second
	idleWindow   = time.Minute
	probeRuns    = 5
)

// idleNode reads the CPU time of a node and of Weft's pods on it.
type idleNode struct {
	c    *Cluster
	host lab.Host
	pods []corev1.Pod
}

type cpuReading struct {
	at time.Time
	// inside is Weft's pods, and outside the rest of the node.
	inside, outside time.Duration
	containers      map[string]time.Duration
}

// TestBenchNodeIdle measures what Weft's pods cost a node on which nothing happens, and reports the busiest node.
func TestBenchNodeIdle(t *testing.T) {
	bench.Select(t, "scale", "idle")
	startLabForGatewayBench(t)
	c := Disruptive(t)
	var nodes []idleNode
	for _, host := range lab.Nodes {
		n := idleNode{c: c, host: host}
		for _, daemonSet := range []string{"weft-agent", "weft-ovs"} {
			c.awaitDaemon(daemonSet, host, func(corev1.Pod) bool { return true })
			pods, err := c.daemonPods(daemonSet, host)
			c.Must(err)
			n.pods = append(n.pods, pods...)
		}
		leaders, err := c.daemonPods("weft-leader", host)
		c.Must(err)
		n.pods = append(n.pods, leaders...)
		nodes = append(nodes, n)
	}
	readAll := func(after time.Duration) (readings []cpuReading) {
		time.Sleep(after)
		for _, n := range nodes {
			readings = append(readings, n.read())
		}
		return readings
	}
	first := readAll(idleSettling)
	last := readAll(idleWindow)

	var totals []float64
	for i, n := range nodes {
		window := last[i].at.Sub(first[i].at)
		share := func(used time.Duration) float64 { return used.Seconds() / window.Seconds() }
		probes := n.probeShare(share(last[i].outside - first[i].outside))
		totals = append(totals, 100*(share(last[i].inside-first[i].inside)+probes))
		var split []string
		for _, name := range slices.Sorted(maps.Keys(last[i].containers)) {
			split = append(split, fmt.Sprintf("%s %.2f", name, 100*share(last[i].containers[name]-first[i].containers[name])))
		}
		t.Logf("%s uses %.2f%% of a core: %s, probes outside the pods %.2f", n.host, totals[i], strings.Join(split, ", "), 100*probes)
	}
	bench.Record(t, "node_idle_cpu_percent", slices.Max(totals))
}

func (n idleNode) read() cpuReading {
	used := func(cgroup string) time.Duration {
		total, err := n.c.Lab.CPUTime(n.host, cgroup)
		n.c.Must(err)
		return total
	}
	reading := cpuReading{containers: map[string]time.Duration{}}
	for _, pod := range n.pods {
		reading.inside += used("pod" + string(pod.UID))
		for _, container := range pod.Status.ContainerStatuses {
			reading.containers[container.Name] = used(strings.TrimPrefix(container.ContainerID, "containerd://"))
		}
	}
	reading.at, reading.outside = time.Now(), used(string(n.host))-reading.inside
	return reading
}

// probeShare returns the share of a core that kubelet, containerd and runc spend on the recurring probes. It runs
// each through kubelet, and takes off the share that the node uses anyway. The streams make that dearer than a probe.
func (n idleNode) probeShare(background float64) (share float64) {
	for _, pod := range n.pods {
		for _, container := range pod.Spec.Containers {
			for _, probe := range []*corev1.Probe{container.ReadinessProbe, container.LivenessProbe} {
				if probe == nil {
					continue
				}
				if probe.Exec == nil {
					n.c.T.Fatalf("%s has a probe that is no command, which this benchmark cannot price", container.Name)
				}
				command := probe.Exec.Command
				if command[0] == "rm" {
					command = append(slices.Clone(command), "--force") // the file comes back only once a second
				}
				before := n.read()
				for range probeRuns {
					n.c.Kubectl(append([]string{"exec", "--namespace", lab.Namespace, pod.Name, "--container", container.Name, "--"}, command...)...)
				}
				after := n.read()
				spent := (after.outside - before.outside).Seconds() - background*after.at.Sub(before.at).Seconds()
				share += max(0, spent) / probeRuns / float64(probe.PeriodSeconds)
			}
		}
	}
	return share
}
