package scale

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/agentapi/cniapi"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/test/bench"
)

// Counts may not grow at all. The heap is noisy, since collections fall anywhere in a round.
const heapTolerance = 1.15

// TestBenchSoak has tenants with ever new names come and go beside a few that stay.
func TestBenchSoak(t *testing.T) {
	bench.Select(t, "soak")
	const standing, warmUp = 2, 5
	rounds := max(3, bench.Runs(t, 90))
	c := newCluster(t, standing)
	c.startAgents()
	c.settle()
	c.eachTenant(tenant.publishEndpoints)
	for i := range warmUp {
		c.churn(tenant{c, standing + i})
	}
	c.settle()

	before, heaps, resident := c.census(), map[*node][]float64{}, map[*node][]float64{}
	t.Logf("before: %v", before)
	for i := range rounds {
		c.churn(tenant{c, standing + warmUp + i})
		for _, n := range c.agents() {
			// The collector's goal is the live heap and a share on top.
			heaps[n] = append(heaps[n], n.metric("go_memstats_next_gc_bytes")/(1+n.metric("go_gc_gogc_percent")/100)/(1<<20))
			resident[n] = append(resident[n], n.mebibytes("VmRSS"))
		}
	}
	nstest.Eventually(t, func() error {
		var grown []error
		after := c.census()
		for _, what := range slices.Sorted(maps.Keys(after)) {
			if after[what] > before[what] {
				grown = append(grown, fmt.Errorf("%s grew from %d to %d", what, before[what], after[what]))
			}
		}
		return errors.Join(grown...)
	})
	for role, n := range map[string]*node{"leader": c.leader, "agent": c.follower} {
		t.Logf("the %s's live heap in MiB: %.1f", role, heaps[n])
		bench.Record(t, "soak_"+role+"_heap_growth", growth(heaps[n]))
		bench.Record(t, "soak_"+role+"_rss_growth", growth(resident[n]))
		if growth(heaps[n]) > heapTolerance {
			t.Errorf("the %s's heap grew", role)
		}
	}
}

// growth compares the last third of the samples with the first.
func growth(samples []float64) float64 {
	third := len(samples) / 3
	return bench.Median(samples[len(samples)-third:]) / bench.Median(samples[:third])
}

// churn takes a tenant through its life, in which a pod on each real node is connected as a runtime would.
func (c *cluster) churn(t tenant) {
	must(c.t, t.create())
	c.leader.await(t.name(), t.reported)
	must(c.t, t.publishEndpoints())
	for _, edited := range []tenant{t, c.tenants[0]} {
		must(c.t, edited.editRoute(fmt.Sprintf("172.20.%d.%d/32", t.number/256, t.number%256)))
	}
	// With two nodes, a tenant's first pods are on one each.
	client, releaseClient := c.agents()[0].connect(t.name(), podName(0))
	server, releaseServer := c.agents()[1].connect(t.name(), podName(1))
	c.talk(t, client, server)
	releaseClient()
	releaseServer()
	must(c.t, t.remove())
	c.leader.await("the end of "+t.name(), func() error {
		if _, err := c.api.client.Vpcs().Get(c.t.Context(), t.name(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("the Vpc is still there"), err)
		}
		return nil
	})
}

// connect returns a pod's namespace, and how to release it.
func (n *node) connect(namespace, pod string) (sandbox *nstest.Host, release func()) {
	sandbox = nstest.NewHost(n.t)
	request := cniapi.Request{
		Attachment: cniapi.Attachment{ContainerID: namespace + pod, Interface: "eth0"}, PodNamespace: namespace, PodName: pod,
		// The agent does not see mounts that are younger than itself.
		Netns: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), int(sandbox.NS)),
	}
	call := func(path string) {
		_, err := agentapi.Call[cniapi.Result](n.t.Context(), agentapi.NewClient(n.dir+cniapi.DefaultSocket), "POST", path, request)
		must(n.t, err)
	}
	call(cniapi.AddPath)
	return sandbox, func() { call(cniapi.DelPath) }
}

// talk returns once packets of the tenant's first two pods have added entries to the maps that packets fill.
func (c *cluster) talk(t tenant, client, server *nstest.Host) {
	service, err := c.api.client.CoreV1().Services(t.name()).Get(c.t.Context(), appOf(1), metav1.GetOptions{})
	must(c.t, err)
	var listener net.Listener
	must(c.t, namespaces.Do(server.NS, func() (err error) { listener, err = net.Listen("tcp", ":80"); return err }))
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { _, _ = io.Copy(conn, conn); conn.Close() }()
		}
	}()
	// Only one of the Service's endpoints exists. The tries that miss it leave entries too.
	var conn net.Conn
	nstest.Eventually(c.t, func() error {
		return namespaces.Do(client.NS, func() (err error) {
			conn, err = net.DialTimeout("tcp", service.Spec.ClusterIP+":80", 50*time.Millisecond)
			return err
		})
	})
	defer conn.Close()
	nstest.Eventually(c.t, func() error {
		buffer := make([]byte, 1)
		for range 8 {
			_, err := conn.Write(buffer)
			must(c.t, errors.Join(err, conn.SetReadDeadline(time.Now().Add(time.Minute))))
			_, err = conn.Read(buffer)
			must(c.t, err)
		}
		if counts := c.agents()[0].mapEntries(); counts["flows"] == 0 || counts["connections"] == 0 {
			return fmt.Errorf("the maps hold %v", counts)
		}
		return nil
	})
}

// census counts everything that a tenant might leave behind.
func (c *cluster) census() map[string]int {
	counts := map[string]int{}
	for _, table := range northbound.Tables {
		counts[table.Name] = len(strings.Fields(c.ovn.Nbctl("--bare", "--columns=_uuid", "list", table.Name)))
	}
	for _, n := range c.agents() {
		counts[n.name+" goroutines"] = int(n.metric("go_goroutines"))
		counts[n.name+" descriptors"] = int(n.metric("process_open_fds"))
		counts[n.name+" Services"] = int(n.metric("weft_services"))
		counts[n.name+" links"] = strings.Count(n.host.IP("link show"), " mtu ")
		counts[n.name+" Open vSwitch ports"] = len(strings.Fields(n.chassis.Run("ovs-vsctl", "list-ports", "br-int")))
		for name, count := range n.mapEntries() {
			counts[n.name+" map "+name] = count
		}
	}
	return counts
}

func (n *node) mapEntries() map[string]int {
	pins, err := filepath.Glob(n.dir + "/sys/fs/bpf/weft/*/maps/*")
	if err != nil || len(pins) == 0 {
		n.t.Fatalf("%s has no pinned maps: %v", n.name, err)
	}
	counts := map[string]int{}
	for _, pin := range pins {
		counts[filepath.Base(pin)] += entries(n.t, pin)
	}
	return counts
}

// entries is 0 for a map whose size is fixed.
func entries(t *testing.T, pin string) (n int) {
	m, err := ebpf.LoadPinnedMap(pin, nil)
	must(t, err)
	defer m.Close()
	if !slices.Contains([]ebpf.MapType{ebpf.Hash, ebpf.LRUHash, ebpf.PerCPUHash, ebpf.LRUCPUHash, ebpf.LPMTrie}, m.Type()) {
		return 0
	}
	key, err := m.NextKeyBytes(nil)
	for ; err == nil && key != nil; n++ {
		key, err = m.NextKeyBytes(key)
	}
	must(t, err)
	return n
}
