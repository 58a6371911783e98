package scale

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/bench"
)

const (
	smallTenants, largeTenants = 20, 200
	idleTime                   = 30 * time.Second
)

// cost is what a cold start took of the leader.
type cost struct{ seconds, cpuSeconds, peakMiB float64 }

func TestBenchScale(t *testing.T) {
	bench.Select(t, "scale")
	var small, large cost
	t.Run("small", func(t *testing.T) { small = measure(newCluster(t, smallTenants), "_1k") })
	t.Run("large", func(t *testing.T) { large = measure(newCluster(t, largeTenants), "") })
	if !t.Failed() && small.seconds > 0 && large.seconds > 0 {
		bench.Record(t, "scale_growth", max(large.seconds/small.seconds, large.cpuSeconds/small.cpuSeconds, large.peakMiB/small.peakMiB))
	}
}

func measure(c *cluster, suffix string) cost {
	record := func(name string, value float64) { bench.Record(c.t, name+suffix, value) }
	load, _ := os.ReadFile("/proc/loadavg")
	c.t.Logf("load average %.14s", load)

	cold := c.coldStart()
	record("cold_start_s", cold.seconds)
	record("cold_start_cpu_s", cold.cpuSeconds)
	record("leader_peak_rss_mib", cold.peakMiB)
	c.eachTenant(tenant.publishEndpoints)
	c.settle()

	routes := c.monitor("Logical_Router_Static_Route", "ip_prefix")
	routes.committed("192.168.0.0/24")
	c.timeChanges(record, "route_edit", func(i int, t tenant) time.Time {
		prefix := fmt.Sprintf("172.20.%d.%d/32", i/256, i%256)
		must(c.t, t.editRoute(prefix))
		return routes.committed(prefix)
	})
	ports := c.monitor("Logical_Switch_Port", "name")
	ports.committed(network.NodeRecordName(c.leader.name))
	c.timeChanges(record, "pod_port", func(i int, t tenant) time.Time {
		must(c.t, t.createPod(podsPerTenant+i, nodeName(c.nodes-1)))
		return ports.committed(network.PodRecordName(t.name(), podName(podsPerTenant+i)))
	})
	c.idle(record)
	resident := c.follower.mebibytes("VmRSS")
	record("agent_peak_rss_mib", c.follower.mebibytes("VmHWM"))

	received, requests := c.follower.received(), len(c.api.log())
	record("restart_s", c.restart().Seconds())
	record("agent_rss_mib", max(resident, c.follower.mebibytes("VmRSS")))
	record("agent_start_kib", (c.follower.received()-received)/1024)
	record("agent_watches", float64(count(c.api.log()[requests:], func(r request) bool {
		return r.User.Username == c.follower.name && r.Verb == "watch" && r.Stage == "ResponseStarted" && r.ResponseStatus.Code == 200
	})))
	return cold
}

// coldStart runs from an empty OVN and no addresses, until every pod has its port and its annotations.
func (c *cluster) coldStart() cost {
	ports := c.monitor("Logical_Switch_Port", "name")
	began := time.Now()
	c.startAgents()
	for _, t := range c.tenants {
		for i := range podsPerTenant {
			ports.committed(network.PodRecordName(t.name(), podName(i)))
		}
	}
	c.leader.await("the pods' annotations", func() error {
		annotated := count(c.api.log(), func(r request) bool {
			return r.isWrite() && r.ObjectRef.Resource == "pods" && r.ResponseStatus.Code == 200
		})
		if annotated < len(c.tenants)*podsPerTenant {
			return fmt.Errorf("%d have them", annotated)
		}
		return nil
	})
	took, cpu := time.Since(began), c.leader.cpuTime()
	c.settle()
	return cost{took.Seconds(), cpu.Seconds(), c.leader.mebibytes("VmHWM")}
}

// timeChanges makes one change at a time, each to another tenant of a quiet cluster. change returns when OVN had it.
func (c *cluster) timeChanges(record func(string, float64), name string, change func(int, tenant) time.Time) {
	var delays, compiled, leaderCPU, followerCPU, received, writes []float64
	for i := range bench.Runs(c.t, 21) {
		t := c.tenants[i%len(c.tenants)]
		leaderBefore, followerBefore, bytes, requests := c.leader.cpuTime(), c.follower.cpuTime(), c.follower.received(), len(c.api.log())
		began := time.Now()
		delays = append(delays, milliseconds(change(i, t).Sub(began)))
		c.ovn.Nbctl("--wait=hv", "sync")
		compiled = append(compiled, milliseconds(time.Since(began)))
		c.leader.await(t.name(), t.reported)
		leaderCPU = append(leaderCPU, milliseconds(c.leader.cpuTime()-leaderBefore))
		followerCPU = append(followerCPU, milliseconds(c.follower.cpuTime()-followerBefore))
		received, writes = append(received, c.follower.received()-bytes), append(writes, float64(count(c.api.log()[requests:], request.isWrite)))
	}
	c.t.Logf("%s took %.0f ms", name, delays)
	record(name+"_ms", bench.Median(delays))
	record(name+"_chassis_ms", bench.Median(compiled))
	record(name+"_leader_cpu_ms", bench.Median(leaderCPU))
	record(name+"_agent_cpu_ms", bench.Median(followerCPU))
	record(name+"_agent_bytes", bench.Median(received))
	record(name+"_writes", bench.Median(writes))
}

func (c *cluster) idle(record func(string, float64)) {
	leaderBefore, followerBefore, bytes, requests := c.leader.cpuTime(), c.follower.cpuTime(), c.follower.received(), len(c.api.log())
	time.Sleep(idleTime)
	record("leader_idle_cpu_percent", 100*(c.leader.cpuTime()-leaderBefore).Seconds()/idleTime.Seconds())
	record("agent_idle_cpu_percent", 100*(c.follower.cpuTime()-followerBefore).Seconds()/idleTime.Seconds())
	record("agent_idle_bytes_per_s", (c.follower.received()-bytes)/idleTime.Seconds())
	made := c.api.log()[requests:]
	record("agent_idle_requests_per_s", float64(count(made, func(r request) bool { return r.User.Username == c.follower.name }))/idleTime.Seconds())
	if writes := count(made, request.isWrite); writes > 0 {
		c.t.Errorf("idle agents made %d writes", writes)
	}
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
