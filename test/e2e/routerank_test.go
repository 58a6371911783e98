package e2e

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

func TestDropsOutrankGatewaysAndOwnSubnets(t *testing.T) {
	c := New(t)
	tenant, external := c.Tenant("rank", "10.44.0.0/24,fd00:44::/64"), c.External().Declare()
	side := &kubeovnv1.Subnet{
		ObjectMeta: metav1.ObjectMeta{Name: tenant.Name + "-side"},
		Spec:       kubeovnv1.SubnetSpec{Vpc: tenant.Name, CIDRBlock: "10.44.1.0/24,fd00:44:1::/64"},
	}
	c.Create(side)
	// The Vpc has neither a default Subnet nor a bfdPort.
	g := external.Gateway(tenant.Name, "out", "vpc: %s, policies: [{snat: true, subnets: [%s]}], bfd: {enabled: true}", tenant.Name, tenant.Subnet.Name)
	c.CreatePod(tenant.Name, "server", On(lab.Node2), Annotated(network.AnnotationLogicalSwitch, side.Name))
	client, server := c.Pod(tenant.Name, "client", On(lab.Node1)), servingPod(c, tenant.Name, "server")
	c.AwaitGateway(g)
	set := func(policies ...kubeovnv1.PolicyRoute) {
		editVpc(c, tenant.Vpc, func(spec *kubeovnv1.VpcSpec) { spec.PolicyRoutes = policies })
	}
	drop := func(match string) kubeovnv1.PolicyRoute {
		return kubeovnv1.PolicyRoute{Priority: 100, Action: "drop", Match: match}
	}

	t.Log("a drop of sources is a default")
	set(drop("ip4.src == 10.44.0.0/24 || ip6.src == fd00:44::/64"))
	c.AwaitCondition(tenant.Vpc, "Warning", metav1.ConditionTrue, "spares")
	c.Nbctl("--wait=hv", "sync")
	external.SeenAs(client, g.Status.ExternalIPs...)
	streams := []*Stream{client.Stream(server.IPv4, 80), client.Stream(Internet[1], external.Port)}
	for _, stream := range streams {
		c.Must(stream.Echo(1<<18, Patience))
	}
	if routes := c.Weft(lab.Node1, "routes", tenant.Name); !strings.Contains(routes, "(spares traffic to the Vpc's own Subnets, and") {
		t.Errorf("weft routes shows:\n%s", routes)
	}

	t.Log("other drops close open connections too, and an allow above one keeps the gateway")
	set(drop(fmt.Sprint("tcp.dst == ", external.Port)), drop("ip4.dst == 10.44.1.0/24 || ip6.dst == fd00:44:1::/64"),
		kubeovnv1.PolicyRoute{Priority: 101, Action: "allow", Match: "ip4.dst == " + ExternalRouter[0].String()})
	for i, addr := range server.Addresses() {
		client.Blocked("tcp", Internet[i], external.Port)
		client.Blocked("udp", addr, 80)
	}
	for _, stream := range streams {
		if stream.Echo(1, probeTimeout) == nil {
			t.Errorf("the connection to %s goes on", stream.Server)
		}
	}
	if seen := client.Reach("tcp", ExternalRouter[0], external.Port).Client; !strings.HasPrefix(g.Status.ExternalIPs[0], seen.String()+",") {
		t.Errorf("the allowed connection left from %s", seen)
	}
	awaitTrace(c, lab.Node1, fmt.Sprintf("%s %s:%d", client.Name, Internet[0], external.Port), "dropped", "spec.policyRoutes[0]")
}

func TestAHubKeepsOverlappingPeersApart(t *testing.T) {
	c := New(t)
	const shared, twin = "10.45.0.0/24", "10.45.0.10"
	hub, first, second := c.Tenant("hub", "10.45.1.0/24"), c.Tenant("first", shared), c.Tenant("second", shared)
	c.CreatePod(hub.Name, "server", On(lab.Node3))
	c.CreatePod(first.Name, "twin", On(lab.Node1), atAddress(twin))
	c.CreatePod(second.Name, "twin", On(lab.Node2), atAddress(twin))
	c.Update(first.Vpc, func() { peerWith(hub.Name, "169.254.0.2/30", "10.45.1.0/24 via 169.254.0.1")(&first.Vpc.Spec) })
	c.Update(second.Vpc, func() { peerWith(hub.Name, "169.254.0.6/30", "10.45.1.0/24 via 169.254.0.5")(&second.Vpc.Spec) })
	editVpc(c, hub.Vpc, func(spec *kubeovnv1.VpcSpec) {
		peerWith(first.Name, "169.254.0.1/30", shared+" via 169.254.0.2")(spec)
		peerWith(second.Name, "169.254.0.5/30")(spec)
	})
	editVpc(c, hub.Vpc, func(spec *kubeovnv1.VpcSpec) {
		spec.StaticRoutes = append([]kubeovnv1.StaticRoute{{CIDR: shared, NextHopIP: "169.254.0.6"}}, spec.StaticRoutes...)
	}, "spec.staticRoutes[0]", first.Name)

	server, heard, unheard := servingPod(c, hub.Name, "server"), servingPod(c, first.Name, "twin"), servingPod(c, second.Name, "twin")
	heard.Reach("udp", server.IPv4, 80)
	for range 8 {
		if reply := server.Reach("udp", netip.MustParseAddr(twin), 80); reply.Server != heard.Name {
			t.Fatalf("%s answered the hub", reply.Server)
		}
	}
	const port = 7245
	box := server.ListenUDP(port)
	_, _ = unheard.Probe("udp", server.IPv4, port)
	heard.Run("bash", "-c", fmt.Sprintf("echo first >/dev/udp/%s/%d", server.IPv4, port))
	c.Must(box.SetReadDeadline(time.Now().Add(Patience)))
	text := make([]byte, 16)
	if n, _, err := box.ReadFrom(text); string(text[:n]) != "first\n" {
		t.Errorf("the hub got %q, %v; its reply would have gone to the other peer", text[:n], err)
	}
	expectTraced(c, lab.Node1, heard.Name, netip.AddrPortFrom(server.IPv4, 80), server)
	expectTraced(c, lab.Node2, unheard.Name, netip.AddrPortFrom(server.IPv4, 80), nil)
}
