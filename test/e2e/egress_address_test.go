package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
)

func TestEgressWithOnlyIPv6AndChosenAddresses(t *testing.T) {
	c := New(t)
	const internal = "fd00:10:33::99"
	tenant, external := c.Tenant("six", "fd00:10:33::/64"), c.External()
	subnet := external.SubnetObject()
	subnet.Spec.CIDRBlock, subnet.Spec.ExcludeIPs = "fd00:172:17::/64", subnet.Spec.ExcludeIPs[2:]
	_, pooled, _ := strings.Cut(external.Address(77), ",")
	c.Apply("", external.AttachmentYAML("eth1"))
	c.Create(subnet, &kubeovnv1.IPPool{ObjectMeta: metav1.ObjectMeta{Name: tenant.Name}, Spec: kubeovnv1.IPPoolSpec{Subnet: subnet.Name, IPs: []string{pooled}}})
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant+"internalIPs: [%q], externalIPPool: %[1]s",
		tenant.Name, tenant.Subnet.Name, internal)
	pod := c.Pod(tenant.Name, "pod")
	c.AwaitGateway(g)
	if s := g.Status; !slices.Equal(s.InternalIPs, []string{internal}) || !slices.Equal(s.ExternalIPs, []string{pooled}) {
		t.Errorf("status = %+v", s)
	}
	if seen := pod.Reach("tcp", lab.InternetIPv6, external.Port).Client; seen.String() != pooled {
		t.Errorf("the pod is seen as %s, not as %s", seen, pooled)
	}
	c.Eventually("the replica to answer inside", func() error { return pod.Ping(netip.MustParseAddr(internal)) })
}

func TestEgressKeepsItsAddressUntilTheNewOneIsFree(t *testing.T) {
	c := New(t)
	tenant, other, external := c.Tenant("edited", egressCIDR), c.Tenant("holder", egressCIDR), c.External().Declare()
	first, spare, taken, free := external.Address(1), external.Address(2), external.Address(20), external.Address(21)
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant+"externalIPs: [%q, %q]", tenant.Name, tenant.Subnet.Name, first, spare)
	pod := c.Pod(tenant.Name, "pod")
	external.SeenAs(pod, first)

	holder := external.Gateway(other.Name, "gateway", egressWholeTenant, other.Name, other.Subnet.Name)
	c.AwaitGateway(holder)
	if drawn := holder.Status.ExternalIPs[0]; drawn != external.Address(3) {
		t.Errorf("a gateway with no list drew %s, and not the first address after the other's list", drawn)
	}
	moveTo := func(g *kubeovnv1.VpcEgressGateway, address string) {
		c.Update(g, func() { g.Spec.ExternalIPs = []string{address} })
	}
	moveTo(holder, taken)
	c.AwaitGateway(holder)

	moveTo(g, taken)
	c.AwaitCondition(g, "Ready", metav1.ConditionFalse, "spec.externalIPs", "keeps "+first)
	external.SeenAs(pod, first)
	moveTo(holder, free)
	c.AwaitGateway(g)
	external.SeenAs(pod, taken)
}

func TestEgressScalingMovesOnlyItsBucketsAndTooManySourcesAreRefused(t *testing.T) {
	c := New(t)
	tenant, external := c.Tenant("scaled", egressCIDR), c.External().Declare()
	addresses, sources := []string{external.Address(1), external.Address(2)}, external.Record()
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant+"replicas: 2, externalIPs: [%q, %q]",
		tenant.Name, tenant.Subnet.Name, addresses[0], addresses[1])
	pods := egressPods(c, tenant.Name, 2, lab.Node1)
	c.AwaitGateway(g)
	external.SeenAs(pods[0], addresses[0])
	external.SeenAs(pods[1], addresses[1])
	staying := pods[0].Stream(Internet[0], external.Port)

	c.Update(g, func() { g.Spec.Replicas = new(int32(1)) })
	external.SeenAs(pods[1], addresses[0])
	c.AwaitGateway(g)
	moved := pods[1].Stream(Internet[1], external.Port)
	egressEcho(c, staying, moved)

	excess := kubeovnv1.EgressPolicy{SNAT: true}
	for i := range 4096 {
		excess.IPBlocks = append(excess.IPBlocks, fmt.Sprintf("10.200.%d.%d", i/128, i%128*2))
	}
	c.Update(g, func() { g.Spec.Policies = append(g.Spec.Policies, excess) })
	c.AwaitCondition(g, "Ready", metav1.ConditionFalse, "spec.policies[1]", "at most 4096")
	egressEcho(c, staying, moved)
	c.Update(g, func() { g.Spec.Policies = g.Spec.Policies[:1] })
	c.AwaitGateway(g)
	egressEcho(c, staying, moved)
	egressOnlyFrom(c, sources, addresses...)
}
