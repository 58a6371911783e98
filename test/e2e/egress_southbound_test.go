package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
)

// awaitOverrides waits until a node overrides just so many of OVN's next hops.
func awaitOverrides(c *Cluster, node lab.Host, want int) {
	c.T.Helper()
	c.Eventually(fmt.Sprint(want, " overridden next hops on ", node), func() error {
		rules := c.Host(node).Run("ovs-ofctl", "-O", "OpenFlow15", "dump-flows", "br-int", "cookie=0x7765667400000000/-1")
		if strings.Count(rules, "actions=") != want {
			return fmt.Errorf("it has:\n%s", rules)
		}
		return nil
	})
}

// addExternalPort gives a tenant a port on node2 and node3 that translates to the share's nth address, and returns it as 'weft egress' names it.
func addExternalPort(c *Cluster, tenant Tenant, external *External, n int) *kubeovnv1.VpcEgressGateway {
	labelExternalGateways(c, "node2", "node3")
	v4, v6, _ := strings.Cut(external.Address(n), ",")
	named := metav1.ObjectMeta{Name: tenant.Name + "-" + external.Subnet}
	c.Create(&kubeovnv1.OvnEip{ObjectMeta: named, Spec: kubeovnv1.OvnEipSpec{ExternalSubnet: external.Subnet, V4IP: v4, V6IP: v6}})
	c.Update(tenant.Vpc, func() {
		tenant.Vpc.Spec.EnableExternal, tenant.Vpc.Spec.ExtraExternalSubnets = true, []string{external.Subnet}
		tenant.Vpc.Spec.StaticRoutes = []kubeovnv1.StaticRoute{
			{CIDR: "0.0.0.0/0", NextHopIP: ExternalRouter[0].String()}, {CIDR: "::/0", NextHopIP: ExternalRouter[1].String()},
		}
	})
	rule := &kubeovnv1.OvnSnatRule{ObjectMeta: named, Spec: kubeovnv1.OvnSnatRuleSpec{OvnEip: named.Name, VpcSubnet: tenant.Subnet.Name}}
	c.Create(rule)
	c.AwaitCondition(rule, "Ready", metav1.ConditionTrue)
	return &kubeovnv1.VpcEgressGateway{ObjectMeta: metav1.ObjectMeta{Name: tenant.Name + ":" + external.Subnet}}
}

// The pods are on node1, which runs no replica. The gateway and the centralized Subnet have the same next hops, in two VPCs.
func TestFailoverWithoutTheSouthboundDatabase(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	external := c.External().Declare()
	gated, routed, central := c.Tenant("gated", egressCIDR), c.Tenant("routed", egressCIDR), c.Namespace("central")
	gateway := external.Gateway(gated.Name, "gateway", egressWholeTenant+"replicas: 2, externalIPs: [%q, %q], "+
		"nodeSelector: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [node2, node3]}]}]",
		gated.Name, gated.Subnet.Name, external.Address(1), external.Address(2))
	port := addExternalPort(c, routed, external, 3)
	pods := append(egressPods(c, gated.Name, 2, lab.Node1), egressPods(c, routed.Name, 1, lab.Node1)...)
	c.AwaitGateway(gateway)
	c.AwaitCondition(routed.Vpc, "Ready", metav1.ConditionTrue)

	victim, survivor := lab.Node2, lab.Node3
	if c.EgressView(lab.Node2, port).Addresses[0].Home != string(victim) {
		victim, survivor = survivor, victim
	}
	subnet := &kubeovnv1.Subnet{ObjectMeta: metav1.ObjectMeta{Name: central}, Spec: kubeovnv1.SubnetSpec{
		CIDRBlock: egressCIDR, Namespaces: []string{central}, NATOutgoing: true,
		GatewayType: "centralized", GatewayNode: fmt.Sprint(victim, ",", survivor),
	}}
	c.Create(subnet)
	pods = append(pods, egressPods(c, central, 1, lab.Node1)...)
	awaitActiveGateway(c, subnet, victim)
	allLeave := func(centralNode lab.Host) {
		t.Helper()
		for i, entry := range []string{external.Address(1), external.Address(2), external.Address(3), nodeAddresses(centralNode)} {
			external.SeenAs(pods[i], entry)
		}
	}
	allLeave(victim)
	awaitOverrides(c, lab.Node1, 0)

	t.Log("the holder's node dies while the database is frozen")
	thawDatabase := c.Freeze(lab.Control, Southbound)
	start := c.StopNode(victim)
	t.Cleanup(thawDatabase) // the node cannot start without it
	allLeave(survivor)
	const moved = 3 * 2 // in each family
	awaitOverrides(c, lab.Node1, moved)

	t.Log("the database learns of the moves before node1 does")
	thawNode := c.Freeze(lab.Node1, OVNController)
	thawDatabase()
	awaitOverrides(c, survivor, 0)
	awaitTrace(c, lab.Node1, fmt.Sprint(pods[2].Name, " ", netip.AddrPortFrom(Internet[0], external.Port)),
		"delivered", "its next hop has moved")
	thawNode()
	awaitOverrides(c, lab.Node1, 0)
	allLeave(survivor)
	start()
}
