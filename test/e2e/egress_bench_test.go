package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/bench"
	"github.com/weftnet/weft/test/lab"
)

// failoverFlows are open through the replica that fails.
var failoverFlows = FlowCounts{Downloads: 500, Uploads: 500, Idle: 7000, UDP: 2000}

// Once the probes have recovered, a connection counts as lost if data sent on it does not arrive in this time.
const failoverPatience = 3 * time.Second

const fastTimers = "bfd: {enabled: true, minRX: 20, minTX: 20, multiplier: 3}, "

// failoverFault is one way to lose a replica. cause undoes it when its subtest ends, without waiting for the result.
type failoverFault struct {
	name string
	// onLeader puts the replica, and the bfdPort, on the leader's node.
	onLeader bool
	cause    func(c *Cluster, victim lab.Host, netns string)
}

var failoverFaults = []failoverFault{
	{name: "replica", cause: killReplica},
	{name: "node", cause: cutPower},
	{name: "no_api", cause: func(c *Cluster, victim lab.Host, _ string) {
		thaw := c.Freeze(lab.Control, APIServer)
		cutPower(c, victim, "")
		c.T.Cleanup(thaw)
	}},
	{name: "uplink", cause: func(c *Cluster, victim lab.Host, _ string) { c.Unplug(victim, "eth1") }},
	{name: "leader", onLeader: true, cause: cutPower},
}

func cutPower(c *Cluster, victim lab.Host, _ string) {
	c.T.Cleanup(func() { c.Must(c.Lab.Start(c.Context(), victim)) })
	c.Must(c.Lab.Stop(c.Context(), victim))
}

// killReplica cuts both interfaces and, in the same shell, stops the agent that would mend them.
// Stopping the agent first would start the peers' clocks while the kernel still forwards.
func killReplica(c *Cluster, victim lab.Host, netns string) {
	agent := strings.TrimSpace(c.Host(victim).Run("pgrep", "--delimiter", " ", "--full", string(Agent)))
	inReplica := func(script string) string { return c.Host(victim).Run("nsenter", "--net="+netns, "sh", "-ec", script) }
	const setInterfaces = "printf 'link set inside %[1]s\\nlink set outside %[1]s\\n' | ip -batch -; kill -s %[2]s %[3]s"
	inReplica(fmt.Sprintf(setInterfaces, "down", "STOP", agent))
	c.T.Cleanup(func() {
		if up := inReplica("ip -brief link show up"); strings.Contains(up, "\ninside") || strings.Contains(up, "\noutside") {
			c.T.Errorf("the replica was mended, so no death was measured:\n%s", up)
		}
		inReplica(fmt.Sprintf(setInterfaces, "up", "CONT", agent))
	})
}

// failoverBench is a gateway on two nodes, with a pod for each of its addresses on the third.
type failoverBench struct {
	tenant   Tenant
	external *External
	gateway  *kubeovnv1.VpcEgressGateway
	client   lab.Host
	pods     []*Pod
	// bfd is the gateway's block, or empty.
	bfd string
	// kept holds each kind of connection's share that survives, as the lowest of the faults' medians.
	kept map[string]float64
}

func newFailoverBench(t *testing.T) (*Cluster, *failoverBench) {
	bench.Select(t, "failover")
	if _, err := lab.Open(); err != nil {
		start := exec.CommandContext(t.Context(), "sh", "-c", "hack/tools.sh lab && bin/weft-lab up")
		start.Dir, start.Stdout, start.Stderr = "../..", t.Output(), t.Output()
		if err := start.Run(); err != nil {
			t.Fatal(err)
		}
	}
	c := Disruptive(t)
	return c, &failoverBench{tenant: c.Tenant("failover", egressCIDR), external: c.External().Declare(), kept: map[string]float64{}}
}

// TestBenchFailover is joined by two outside the lab: one loses the southbound database's leader, and one times the copying.
func TestBenchFailover(t *testing.T) {
	c, b := newFailoverBench(t)
	sources := b.external.Record()
	gap := b.worstGap(c, "egress_failover_")
	bench.Record(t, "egress_failover_default_ms", gap)
	bench.Record(t, "egress_failover_ms", gap)
	b.bfd, b.client = fastTimers, ""
	bench.Record(t, "egress_failover_fast_ms", b.worstGap(c, "egress_failover_fast_"))
	egressOnlyFrom(c, sources, b.external.Address(1), b.external.Address(2))
	for kind, share := range b.kept {
		bench.Record(t, "egress_"+kind+"_kept", share)
	}
}

// worstGap records each fault's median gap, and returns the longest.
func (b *failoverBench) worstGap(c *Cluster, prefix string) (worst float64) {
	for _, fault := range failoverFaults {
		var gaps []float64
		kept, all := map[string][]float64{}, failoverFlows
		for run := range bench.Runs(c.T, 5) {
			victim, survivor := b.arrange(c, fault)
			c.Run(fmt.Sprint(prefix, fault.name, "-", run), func(c *Cluster) {
				gap, alive := b.measure(c, fault, victim, survivor)
				c.T.Logf("the gap is %v, and %+v are alive", gap, alive)
				gaps = append(gaps, float64(gap.Milliseconds()))
				for kind, n := range map[string][2]int{
					"connections": {alive.Total(), all.Total()}, "downloads": {alive.Downloads, all.Downloads},
					"idle": {alive.Idle, all.Idle}, "udp": {alive.UDP, all.UDP},
				} {
					kept[kind] = append(kept[kind], float64(n[0])/float64(n[1]))
				}
			})
			if c.T.Failed() {
				c.T.FailNow()
			}
		}
		for kind, shares := range kept {
			if lowest, measured := b.kept[kind]; !measured || bench.Median(shares) < lowest {
				b.kept[kind] = bench.Median(shares)
			}
		}
		bench.Record(c.T, prefix+fault.name+"_ms", bench.Median(gaps))
		worst = max(worst, bench.Median(gaps))
	}
	return worst
}

// TestBenchFalseFailovers keeps every core busy, from inside both replicas' nodes.
func TestBenchFalseFailovers(t *testing.T) {
	const duration, loopsPerCore = 10 * time.Minute, 4
	c, b := newFailoverBench(t)
	victim, survivor := b.arrange(c, failoverFault{})
	pod, _ := b.podOf(c, victim)
	flows := pod.OpenFlows(failoverFlows)
	takeovers := func() float64 {
		return egressMetric(c, victim, "takeovers_total", b.gateway) + egressMetric(c, survivor, "takeovers_total", b.gateway)
	}
	before := takeovers()
	var loops errgroup.Group
	for i := range loopsPerCore * runtime.NumCPU() {
		loop := c.Host([]lab.Host{victim, survivor}[i%2]).Command("timeout", "--preserve-status", fmt.Sprint(duration.Seconds()),
			"sh", "-c", "trap 'exit 0' TERM; while :; do :; done")
		loops.Go(loop.Run)
	}
	c.Must(loops.Wait())
	bench.Record(t, "egress_false_failovers", takeovers()-before)
	flows.Expect()
}

// livingLeader waits for the lease to be renewed, since it goes on naming a leader that has died.
func livingLeader(c *Cluster) (leader lab.Host) {
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: lab.Namespace, Name: "weft-leader"}}
	c.Get(lease)
	before := lease.ResourceVersion
	c.Await(lease, func() error {
		at := slices.IndexFunc(lab.Nodes, func(node lab.Host) bool {
			return lease.Spec.HolderIdentity != nil && strings.HasPrefix(*lease.Spec.HolderIdentity, string(node))
		})
		if at < 0 || lease.ResourceVersion == before {
			return errors.New("it has not been renewed")
		}
		leader = lab.Nodes[at]
		return nil
	})
	return leader
}

// arrange picks the victim and waits until all is well. It keeps the gateway and the pods unless the victim is their node.
func (b *failoverBench) arrange(c *Cluster, fault failoverFault) (victim, survivor lab.Host) {
	except := func(nodes ...lab.Host) []lab.Host {
		return slices.DeleteFunc(slices.Clone(lab.Nodes), func(node lab.Host) bool { return slices.Contains(nodes, node) })
	}
	leader := livingLeader(c)
	if b.client == "" || fault.onLeader && b.client == leader {
		c.Must(c.Lab.WaitReady(c.Context()))
		b.client = except(leader)[0]
		b.build(c, except(b.client))
	}
	victim, portNode := except(b.client, leader)[0], b.client
	if fault.onLeader {
		victim, portNode = leader, leader
	}
	survivor = except(b.client, victim)[0]
	c.Update(b.tenant.Vpc, func() {
		there := &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelHostname: string(portNode)}}
		b.tenant.Vpc.Spec.BFDPort = &kubeovnv1.BFDPort{Enabled: true, IP: "10.255.255.255", NodeSelector: there}
	})
	// A node that is still booting has no agent to ask.
	c.Eventually("every agent to be ready", func() (err error) {
		for _, node := range lab.Nodes {
			_, unready := c.Host(node).Try("weft", "egress", b.gateway.Name)
			err = errors.Join(err, unready)
		}
		return err
	})
	b.awaitHolders(c, victim, "")
	b.awaitHolders(c, survivor, "")
	// The port has a session with each replica, and a replica has its own end of one.
	if b.bfd != "" {
		egressAwaitSessions(c, b.tenant.Name, map[bool]int{false: 2, true: 3}[fault.onLeader], portNode)
	}
	return victim, survivor
}

func (b *failoverBench) build(c *Cluster, nodes []lab.Host) {
	if b.gateway != nil {
		c.Delete(b.gateway, b.pods[0].Object, b.pods[1].Object)
	}
	b.gateway = b.external.Gateway(b.tenant.Name, b.tenant.Name, egressWholeTenant+"replicas: 2, externalIPs: [%q, %q], "+
		b.bfd+"nodeSelector: [{matchFields: [{key: metadata.name, operator: In, values: [%s, %s]}]}]",
		b.tenant.Name, b.tenant.Subnet.Name, b.external.Address(1), b.external.Address(2), nodes[0], nodes[1])
	b.pods = egressPods(c, b.tenant.Name, 2, b.client)
}

// awaitHolders waits until a node sees both addresses with holder or, if that is empty, at their homes with both replicas well.
func (b *failoverBench) awaitHolders(c *Cluster, node, holder lab.Host) (view agentapi.EgressGateway) {
	c.Eventually(fmt.Sprint("the addresses to settle, as seen by ", node), func() error {
		view = c.EgressView(node, b.gateway)
		misplaced := func(a agentapi.EgressAddress) bool {
			return a.Holder == "" || len(a.Buckets) == 0 || a.Holder != cmp.Or(string(holder), a.Home)
		}
		unwell := func(r agentapi.EgressReplica) bool {
			return holder == "" && (r.State != "Active" || r.Message != "" || r.CatchingUp)
		}
		if len(view.Addresses) != 2 || slices.ContainsFunc(view.Addresses, misplaced) || slices.ContainsFunc(view.Replicas, unwell) {
			return fmt.Errorf("it sees %+v", view)
		}
		return nil
	})
	return view
}

// podOf returns the pod whose egress IP a node is home to, and the namespace of that node's replica.
func (b *failoverBench) podOf(c *Cluster, node lab.Host) (pod Place, netns string) {
	view := b.awaitHolders(c, node, "")
	address := view.Addresses[slices.IndexFunc(view.Addresses, func(a agentapi.EgressAddress) bool { return a.Home == string(node) })]
	chosen := b.pods[slices.IndexFunc(b.pods, func(p *Pod) bool { return slices.Contains(address.Buckets, int(p.IPv4.As4()[3]%16)) })]
	b.external.In(c).SeenAs(chosen, network.Join(address.External))
	return chosen.In(c), view.Replicas[slices.IndexFunc(view.Replicas, func(r agentapi.EgressReplica) bool { return r.Netns != "" })].Netns
}

// measure returns the longer of the two families' gaps.
func (b *failoverBench) measure(c *Cluster, fault failoverFault, victim, survivor lab.Host) (gap time.Duration, alive FlowCounts) {
	pod, netns := b.podOf(c, victim)
	flows := pod.OpenFlows(failoverFlows)
	ctx, cancel := context.WithTimeout(c.Context(), Patience)
	defer cancel()
	var meters []*lab.GapMeter
	for _, router := range ExternalRouter {
		meter, err := lab.StartGapMeter(ctx, pod.Netns, netip.AddrPortFrom(router, b.external.Port))
		c.Must(err)
		defer meter.Close()
		meters = append(meters, meter)
	}
	longest := func() (gap time.Duration) {
		for _, meter := range meters {
			own, err := meter.Longest(ctx)
			c.Must(err)
			gap = max(gap, own)
		}
		return gap
	}
	longest()
	b.awaitHolders(c, victim, "") // a fault must not find that the address has already left
	fault.cause(c, victim, netns)
	gap, alive = longest(), flows.Alive(failoverPatience)
	b.awaitHolders(c, survivor, survivor)
	return gap, alive
}
