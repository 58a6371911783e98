package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

const (
	fastPathPort     = 7000
	fastPathPatience = 2 * time.Minute
)

// fastPathTenant has a client, and on another Subnet a server on its node and one on the next. All have the same addresses.
type fastPathTenant struct {
	Tenant
	client  *Pod
	servers []*Pod
}

func newFastPathTenant(c *Cluster, base string) fastPathTenant {
	c.T.Helper()
	t := fastPathTenant{Tenant: c.Tenant(base, "10.61.1.0/24,fd00:61:1::/112")}
	servers := &kubeovnv1.Subnet{
		ObjectMeta: metav1.ObjectMeta{Name: t.Name + "-servers"},
		Spec:       kubeovnv1.SubnetSpec{Vpc: t.Name, CIDRBlock: "10.61.2.0/24,fd00:61:2::/112"},
	}
	c.Create(servers)
	c.AwaitCondition(servers, "Ready", metav1.ConditionTrue)
	create := func(name string, node lab.Host, subnet *kubeovnv1.Subnet, addresses string) {
		c.CreatePod(t.Name, name, On(node), Annotated(network.AnnotationLogicalSwitch, subnet.Name), Annotated(network.AnnotationIPAddress, addresses))
	}
	create("client", lab.Node1, t.Subnet, "10.61.1.10,fd00:61:1::10")
	create("near", lab.Node1, servers, "10.61.2.10,fd00:61:2::10")
	create("far", lab.Node2, servers, "10.61.2.20,fd00:61:2::20")
	t.client, t.servers = c.AwaitPod(t.Name, "client"), []*Pod{c.AwaitPod(t.Name, "near"), c.AwaitPod(t.Name, "far")}
	for _, server := range t.servers {
		server.Serve(fastPathPort)
	}
	return t
}

func fastPathOf(c *Cluster, pod *Pod) agentapi.FastPathPort {
	c.T.Helper()
	ports := WeftJSON[agentapi.FastPath](c, pod.Node, "fastpath", "status").Ports
	name := pod.Object.Name + "." + pod.Object.Namespace
	i := slices.IndexFunc(ports, func(port agentapi.FastPathPort) bool { return port.Name == name })
	if i < 0 {
		c.T.Fatalf("'weft fastpath status' on %s lacks port %s", pod.Node, name)
	}
	return ports[i]
}

// fastPathShare returns the least share of fast bytes, over both directions at both pods, while run runs.
func fastPathShare(c *Cluster, a, b *Pod, run func()) float64 {
	c.T.Helper()
	before := []agentapi.FastPathPort{fastPathOf(c, a), fastPathOf(c, b)}
	run()
	share := 1.0
	for i, pod := range []*Pod{a, b} {
		after := fastPathOf(c, pod)
		share = min(share, after.Sent.Since(before[i].Sent).FastShare(), after.Received.Since(before[i].Received).FastShare())
	}
	return share
}

func awaitFastPathShare(c *Cluster, client, server *Pod, least float64, run func()) (share float64) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("over %.0f%% of the bytes to take the fast path", 100*least), func() error {
		share = fastPathShare(c, client, server, run)
		if share <= least {
			c.T.Logf("only %.3f%% of the bytes were fast", 100*share)
			return fmt.Errorf("the share is %.4f", share)
		}
		return nil
	})
	return share
}

// fastPathFlow is datagrams both ways between fixed ports.
type fastPathFlow struct {
	client, server *Pod
	lastArrival    atomic.Int64 // at the server
	foreign        atomic.Int64
}

func startFastPathFlow(c *Cluster, client, server *Pod, port uint16, payload string) *fastPathFlow {
	c.T.Helper()
	f := &fastPathFlow{client: client, server: server}
	var tasks sync.WaitGroup
	c.T.Cleanup(tasks.Wait)
	for pod, other := range map[*Pod]*Pod{client: server, server: client} {
		conn := pod.In(c).ListenUDP(port)
		tasks.Go(func() {
			for ; ; time.Sleep(5 * time.Millisecond) {
				if _, err := conn.WriteToUDPAddrPort([]byte(payload), netip.AddrPortFrom(other.IPv4, port)); errors.Is(err, net.ErrClosed) {
					return
				}
			}
		})
		tasks.Go(func() {
			buffer := make([]byte, 2000)
			for n, err := conn.Read(buffer); err == nil; n, err = conn.Read(buffer) {
				if !bytes.Equal(buffer[:n], []byte(payload)) {
					f.foreign.Add(1)
				} else if pod == server {
					f.lastArrival.Store(time.Now().UnixNano())
				}
			}
		})
	}
	return f
}

func (f *fastPathFlow) awaitFast(c *Cluster) {
	c.T.Helper()
	for _, pod := range []*Pod{f.client, f.server} {
		before := fastPathOf(c, pod)
		c.Eventually(pod.Name+" to send and receive on the fast path", func() error {
			now := fastPathOf(c, pod)
			if min(now.Sent.Since(before.Sent).Fast.Packets, now.Received.Since(before.Received).Fast.Packets) < 50 {
				return fmt.Errorf("its counters went from %+v to %+v", before, now)
			}
			return nil
		})
	}
}

// awaitSilence waits until nothing has arrived for longer than a lease.
func (f *fastPathFlow) awaitSilence(c *Cluster) (last time.Time) {
	c.T.Helper()
	c.Eventually("the flow to "+f.server.Name+" to stop", func() error {
		last = time.Unix(0, f.lastArrival.Load())
		if time.Since(last) < 2*time.Second {
			return errors.New("datagrams still arrive")
		}
		return nil
	})
	return last
}

// fastPathBulk sends 512 MiB over a new connection, and discards the echo.
func fastPathBulk(c *Cluster, client *Pod, address netip.Addr) {
	c.T.Helper()
	const chunks, chunk = 512, 1 << 20
	stream := client.Stream(address, fastPathPort)
	defer stream.Close()
	c.Must(stream.SetDeadline(time.Now().Add(fastPathPatience)))
	go func() {
		zeros := make([]byte, chunk)
		for range chunks {
			_, _ = stream.Write(zeros) // A failed write fails the read too.
		}
	}()
	buffer := make([]byte, chunk)
	for range chunks {
		_, err := io.ReadFull(stream, buffer)
		c.Must(err)
	}
}

// It runs alone because a starved ovs-vswitchd renews leases late, and the flow is slow meanwhile.
func TestFastPathCarriesBulkFlows(t *testing.T) {
	c := Disruptive(t)
	tenant := newFastPathTenant(c, "bulk")
	for _, server := range tenant.servers {
		for _, address := range server.Addresses() {
			// The share is of the whole connection, from its first packet.
			share := awaitFastPathShare(c, tenant.client, server, 0.99, func() { fastPathBulk(c, tenant.client, address) })
			t.Logf("to %s on %s: %.3f%% of the bytes were fast", address, server.Node, 100*share)
		}
	}

	if status := WeftJSON[agentapi.Status](c, lab.Node1, "status"); status.FastPath != agentapi.FastPathOn {
		t.Errorf("'weft status' says that the fast path is %q", status.FastPath)
	}
	response, err := c.Host(lab.Node1).HTTPClient().Get("http://127.0.0.1:10670/metrics")
	c.Must(err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	c.Must(err)
	const fastBytes = `weft_fastpath_bytes_total{path="fast"} `
	if !strings.Contains(string(metrics), fastBytes) || strings.Contains(string(metrics), fastBytes+"0\n") {
		t.Errorf("the metrics count no fast bytes:\n%s", metrics)
	}
}

func TestFastPathKeepsTenantsApartAndObeysDrops(t *testing.T) {
	c := New(t)
	red, blue := newFastPathTenant(c, "red"), newFastPathTenant(c, "blue")
	flows := map[string][]*fastPathFlow{}
	for _, tenant := range []fastPathTenant{red, blue} {
		for i, server := range tenant.servers {
			flow := startFastPathFlow(c, tenant.client, server, uint16(fastPathPort+1+i), fmt.Sprintf("the same start, %20s", tenant.Name))
			flows[tenant.Name] = append(flows[tenant.Name], flow)
		}
	}
	all := slices.Concat(flows[red.Name], flows[blue.Name])
	for _, flow := range all {
		flow.awaitFast(c)
	}

	c.Update(red.Vpc, func() {
		red.Vpc.Spec.PolicyRoutes = []kubeovnv1.PolicyRoute{{Priority: network.PriorityOwnSubnets + 1, Match: "ip4.dst == 10.61.2.0/24", Action: "drop"}}
	})
	written := time.Now()
	for _, flow := range flows[red.Name] {
		t.Logf("the flow to %s stopped %v after the Vpc was written", flow.server.Name, flow.awaitSilence(c).Sub(written).Round(time.Millisecond))
	}
	for _, flow := range flows[blue.Name] {
		flow.awaitFast(c)
	}
	for _, flow := range all {
		if n := flow.foreign.Load(); n != 0 {
			t.Errorf("the flow to %s received %d datagrams of another tenant", flow.server.Name, n)
		}
	}
}

func TestFastPathSwitchesWithoutBreakingAConnection(t *testing.T) {
	c := Disruptive(t)
	tenant := newFastPathTenant(c, "switch")
	streams := map[*Pod]*Stream{}
	for _, server := range tenant.servers {
		streams[server] = tenant.client.Stream(server.IPv4, fastPathPort)
	}
	expectFast := func() {
		for server, stream := range streams {
			// The lease lapses between echoes, so each one's first window is slow.
			awaitFastPathShare(c, tenant.client, server, 0.5, func() { c.Must(stream.Echo(16<<20, fastPathPatience)) })
		}
	}
	expectSlow := func() {
		before := fastPathOf(c, tenant.client).Sent
		for _, stream := range streams {
			c.Must(stream.Echo(1<<20, fastPathPatience))
		}
		if sent := fastPathOf(c, tenant.client).Sent.Since(before); sent.Fast.Bytes != 0 || sent.Slow.Bytes < 2<<20 {
			t.Errorf("with the fast path off the client sent %+v", sent)
		}
	}
	expectFast()

	switchOn := c.undo(func() { c.Weft(lab.Node1, "fastpath", "on") })
	c.Weft(lab.Node1, "fastpath", "off")
	expectSlow()
	c.RestartAgents(lab.Node1)
	if shown := c.Weft(lab.Node1, "fastpath", "status"); !strings.Contains(shown, "off (set on this node") {
		t.Errorf("after the agent's restart:\n%s", shown)
	}
	expectSlow()
	switchOn()
	expectFast()
}

func TestFastPathFallsBackWhenItsMapIsFull(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	tenant := newFastPathTenant(c, "full")
	c.SetValues("fastPathFlows=1")
	stream := tenant.client.Stream(tenant.servers[0].IPv4, fastPathPort)
	c.Eventually("'weft status' to name the full map", func() error {
		c.Must(stream.Echo(1<<20, fastPathPatience))
		if shown := c.Weft(lab.Node1, "status"); !strings.Contains(shown, "the flow map is full at 1 entries; raise --fast-path-flows") {
			return errors.New(shown)
		}
		return nil
	})
}
