package e2e

import (
	"fmt"
	"net/netip"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

// farAddress returns one of the addresses that a routerPod answers for.
func farAddress(host byte) netip.Addr { return netip.AddrFrom4([4]byte{203, 0, 113, host}) }

var farAddressV6 = netip.MustParseAddr("2001:db8:203::1")

// routerPod waits for a pod and has it stand in for everything behind it, so that its answer shows which way a packet went.
func routerPod(c *Cluster, namespace, name string) *Pod {
	c.T.Helper()
	pod := servingPod(c, namespace, name)
	pod.Run("ip", "route", "add", "local", "203.0.113.0/24", "dev", "lo")
	pod.Run("ip", "address", "add", farAddressV6.String(), "dev", "lo")
	return pod
}

// awaitSharing waits until connections to many far addresses have been answered by both routers.
func awaitSharing(c *Cluster, client, one, other *Pod) {
	c.T.Helper()
	seen, host := map[string]bool{}, byte(0)
	c.Eventually("both next hops to answer", func() error {
		host++
		if reply, err := client.Probe("tcp", farAddress(host), 80); err == nil {
			seen[reply.Server] = true
		}
		if !seen[one.Name] || !seen[other.Name] {
			return fmt.Errorf("only %v answered", seen)
		}
		return nil
	})
}

func TestVpcRoutesAndPolicies(t *testing.T) {
	c := New(t)
	tenant := c.Tenant("routes", "10.41.0.0/24,fd00:41::/64")
	side := &kubeovnv1.Subnet{
		ObjectMeta: metav1.ObjectMeta{Name: tenant.Name + "-side"},
		Spec:       kubeovnv1.SubnetSpec{Vpc: tenant.Name, CIDRBlock: "10.42.0.0/24,fd00:42::/64"},
	}
	c.Create(side)
	const hop1, hop2 = "10.42.0.11", "10.42.0.12"
	onSide := Annotated(network.AnnotationLogicalSwitch, side.Name)
	c.CreatePod(tenant.Name, "client", On(lab.Node1))
	c.CreatePod(tenant.Name, "r1", On(lab.Node1), onSide, atAddress(hop1+",fd00:42::11"))
	c.CreatePod(tenant.Name, "r2", On(lab.Node3), onSide, atAddress(hop2+",fd00:42::12"))
	client, r1, r2 := c.AwaitPod(tenant.Name, "client"), routerPod(c, tenant.Name, "r1"), routerPod(c, tenant.Name, "r2")
	type routes = []kubeovnv1.StaticRoute
	type policies = []kubeovnv1.PolicyRoute
	set := func(r routes, p policies, refusal ...string) {
		t.Helper()
		editVpc(c, tenant.Vpc, func(spec *kubeovnv1.VpcSpec) { spec.StaticRoutes, spec.PolicyRoutes = r, p }, refusal...)
	}

	t.Log("a destination route beats a longer source route")
	set(routes{
		{CIDR: "203.0.0.0/16", NextHopIP: hop1},
		{CIDR: "10.41.0.0/24", NextHopIP: hop2, Policy: "policySrc"},
		{CIDR: "fd00:41::/64", NextHopIP: "fd00:42::12", Policy: "policySrc"},
	}, nil)
	awaitAnswerFrom(c, client.Place, farAddressV6, r2)
	awaitAnswerFrom(c, client.Place, farAddress(1), r1)

	t.Log("the source route takes the rest, also under an allow policy")
	set(routes{{CIDR: "10.41.0.0/24", NextHopIP: hop2, Policy: "policySrc"}}, policies{
		{Priority: 2, Action: "allow", Match: "ip4.dst == 203.0.113.1"},
		{Priority: 1, Action: "drop", Match: "ip4.dst == 203.0.113.0/24"},
	})
	awaitAnswerFrom(c, client.Place, farAddress(1), r2)
	client.Blocked("tcp", farAddress(2), 80)

	t.Log("a Subnet with a route table sees only that table")
	set(routes{{CIDR: "0.0.0.0/0", NextHopIP: hop2}, {CIDR: "203.0.113.1", NextHopIP: hop1, RouteTable: "own"}}, nil)
	awaitAnswerFrom(c, client.Place, farAddress(2), r2)
	c.Update(tenant.Subnet, func() { tenant.Subnet.Spec.RouteTable = "own" })
	awaitAnswerFrom(c, client.Place, farAddress(1), r1)
	client.Blocked("tcp", farAddress(2), 80)
	c.Update(tenant.Subnet, func() { tenant.Subnet.Spec.RouteTable = "" })

	t.Log("a repeated prefix and a reroute to several hops share traffic")
	set(routes{{CIDR: "0.0.0.0/0", NextHopIP: hop1}}, nil)
	awaitAnswerFrom(c, client.Place, farAddress(2), r1)
	set(routes{{CIDR: "0.0.0.0/0", NextHopIP: hop1}, {CIDR: "0.0.0.0/0", NextHopIP: hop2}}, nil)
	awaitSharing(c, client, r1, r2)
	set(nil, policies{{Priority: 10, Action: "reroute", Match: "ip6.src == fd00:41::/64", NextHopIP: "fd00:42::11"}})
	awaitAnswerFrom(c, client.Place, farAddressV6, r1)
	both := kubeovnv1.PolicyRoute{Priority: 10, Action: "reroute", Match: "ip4.src == 10.41.0.0/24", NextHopIP: hop1 + "," + hop2}
	set(nil, policies{both})
	awaitSharing(c, client, r1, r2)

	t.Log("an edit that breaks a drop leaves the last good policies")
	client.Reach("tcp", farAddress(9), 80)
	set(nil, policies{both, {Priority: 20, Action: "drop", Match: "ip4.dst == 203.0.113.9"}})
	client.Blocked("tcp", farAddress(9), 80)
	set(nil, policies{both, {Priority: 20, Action: "drop", Match: "ip4.dts == 203.0.113.9"}}, "spec.policyRoutes[1].match", "ip4.dts")
	client.Reach("tcp", farAddress(8), 80)
	neverAnswered(c, client.Place, farAddress(9))
}

// neverAnswered fails if one of a few probes, sent after OVN has settled, gets through.
func neverAnswered(c *Cluster, from Place, addr netip.Addr) {
	c.T.Helper()
	c.Nbctl("--wait=hv", "sync")
	for range 2 {
		if reply, err := from.Probe("tcp", addr, 80); err == nil {
			c.T.Errorf("%s reached %s at %s", from.Name, reply.Server, addr)
		}
	}
}

// The generated catch-all route must never displace the user's default route.
func TestVpcDefaultRouteSurvivesRestarts(t *testing.T) {
	c := Disruptive(t)
	tenant := c.Tenant("restarts", "10.43.0.0/24")
	editVpc(c, tenant.Vpc, func(spec *kubeovnv1.VpcSpec) {
		spec.StaticRoutes = []kubeovnv1.StaticRoute{{CIDR: "0.0.0.0/0", NextHopIP: "10.43.0.254"}}
	})
	c.CreatePod(tenant.Name, "client", On(lab.Node1))
	c.CreatePod(tenant.Name, "router", On(lab.Node2), atAddress("10.43.0.254"))
	client, router := c.AwaitPod(tenant.Name, "client"), routerPod(c, tenant.Name, "router")
	awaitAnswerFrom(c, client.Place, farAddress(1), router)
	stop := probeWithoutLoss(c, client.Place, farAddress(1), 80, router.Name)
	rounds := 1
	if Full() {
		rounds = 10
	}
	for round := range rounds {
		c.RestartAgents(leaderNode(c))
		c.StopCentral()()
		// An accepted edit shows that the new leader has written to the new database.
		editVpc(c, tenant.Vpc, func(spec *kubeovnv1.VpcSpec) {
			spec.PolicyRoutes = []kubeovnv1.PolicyRoute{{Priority: 100 + round, Action: "drop", Match: "ip4.dst == 192.0.2.1"}}
		})
		c.Nbctl("--wait=hv", "sync")
	}
	stop()
}
