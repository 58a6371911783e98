package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/test/lab"
)

func TestEgressRouteFollowsItsNextHopsBFD(t *testing.T) {
	c := New(t)
	tenant := c.Tenant("watched", egressCIDR)
	pods := egressPods(c, tenant.Name, 3, lab.Nodes...)
	client, preferred, fallback := pods[0], pods[1], pods[2]
	far, port := netip.MustParseAddr("203.0.113.9"), netip.MustParseAddr("10.255.255.255")
	for _, hop := range pods[1:] {
		hop.Run("ip", "address", "add", far.String(), "dev", "lo")
		hop.Serve(80)
	}
	routedTo := func(hop *Pod) {
		t.Helper()
		c.Eventually("traffic to go to "+hop.Name, func() error {
			reply, err := client.Probe("tcp", far, 80)
			if err == nil && reply.Server != hop.Name {
				return fmt.Errorf("%s answered", reply.Server)
			}
			return err
		})
	}
	endpoint := bfd.NewEndpoint(bfd.Config{Listen: func(_ string, open func() (net.PacketConn, error)) (conn net.PacketConn, err error) {
		err = preferred.Netns.Do(func() (err error) {
			conn, err = open()
			return err
		})
		return conn, err
	}})
	defer endpoint.Close()
	speak := func() *bfd.Session {
		session, err := endpoint.Open(bfd.SessionConfig{
			Path:   bfd.Path{Local: preferred.IPv4, Peer: port, Multihop: true},
			Timers: bfd.Timers{MinTX: 300 * time.Millisecond, MinRX: 300 * time.Millisecond, Multiplier: 5},
		})
		c.Must(err)
		return session
	}
	session := speak()
	c.Update(tenant.Vpc, func() {
		tenant.Vpc.Spec.BFDPort = &kubeovnv1.BFDPort{Enabled: true, IP: port.String()}
		tenant.Vpc.Spec.StaticRoutes = []kubeovnv1.StaticRoute{
			{CIDR: "203.0.113.0/24", NextHopIP: preferred.IPv4.String(), BFDID: "any"}, {CIDR: "0.0.0.0/0", NextHopIP: fallback.IPv4.String()},
		}
	})
	egressAwaitSessions(c, tenant.Name, 1, lab.Nodes...)
	routedTo(preferred)
	session.Detach(0)
	routedTo(fallback)
	c.AwaitCondition(tenant.Vpc, "Warning", metav1.ConditionTrue, "spec.staticRoutes[0].bfdId", "withdrawn")
	if routes := c.Weft(lab.Node1, "routes", tenant.Name); !strings.Contains(routes, preferred.IPv4.String()+" (withdrawn") {
		t.Errorf("weft routes shows:\n%s", routes)
	}
	speak()
	routedTo(preferred)

	// Equal routes share the connections.
	c.Update(tenant.Vpc, func() {
		routes := tenant.Vpc.Spec.StaticRoutes
		routes[0].ECMPMode, routes[1].ECMPMode, routes[1].CIDR = "ecmp", "ecmp", routes[0].CIDR
	})
	routedTo(fallback)
	routedTo(preferred)
}

// labelExternalGateways lets the nodes host external ports until the test ends.
func labelExternalGateways(c *Cluster, nodes ...string) {
	const label = "ovn.kubernetes.io/external-gw"
	c.T.Cleanup(func() { c.Kubectl(slices.Concat([]string{"label", "nodes"}, nodes, []string{label + "-"})...) })
	c.Kubectl(slices.Concat([]string{"label", "--overwrite", "nodes"}, nodes, []string{label + "=true"})...)
}

func TestEgressThroughExternalPort(t *testing.T) {
	c := New(t)
	tenant, external := c.Tenant("port", egressCIDR), c.External().Declare()
	eip := func(name, addresses string) *kubeovnv1.OvnEip {
		v4, v6, _ := strings.Cut(addresses, ",")
		return &kubeovnv1.OvnEip{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: kubeovnv1.OvnEipSpec{ExternalSubnet: external.Subnet, V4IP: v4, V6IP: v6}}
	}
	own, shared := eip(tenant.Name+"-"+external.Subnet, external.Address(1)), eip(c.Name("shared"), external.Address(2))
	c.Create(own, shared)
	c.Update(tenant.Vpc, func() {
		tenant.Vpc.Spec.EnableExternal, tenant.Vpc.Spec.ExtraExternalSubnets = true, []string{external.Subnet}
		tenant.Vpc.Spec.StaticRoutes = []kubeovnv1.StaticRoute{{CIDR: "0.0.0.0/0", NextHopIP: "172.17.0.1"}, {CIDR: "::/0", NextHopIP: "fd00:172:17::1"}}
	})
	c.AwaitCondition(tenant.Vpc, "Ready", metav1.ConditionFalse, "external-gw=true")
	labelExternalGateways(c, "node2", "node3")
	pods := egressPods(c, tenant.Name, 2, lab.Node1)
	c.AwaitCondition(tenant.Vpc, "Ready", metav1.ConditionTrue)
	if s := tenant.Vpc.Status; !s.EnableExternal || !slices.Equal(s.ExtraExternalSubnets, []string{external.Subnet}) {
		t.Errorf("status = %+v", s)
	}

	// Without a rule nothing is translated, and the outside can route in.
	outside := c.Host(lab.Outside)
	pods[0].Serve(80)
	for i, via := range strings.Split(external.Address(1), ",") {
		outside.Run("ip", "route", "replace", pods[0].Addresses()[i].String(), "via", via)
		t.Cleanup(func() { outside.Run("ip", "route", "del", pods[0].Addresses()[i].String()) })
		outside.Reach("tcp", pods[0].Addresses()[i], 80)
	}
	external.SeenAs(pods[0], pods[0].IPv4.String()+","+pods[0].IPv6.String())

	rule := func(name string, spec kubeovnv1.OvnSnatRuleSpec) *kubeovnv1.OvnSnatRule {
		rule := &kubeovnv1.OvnSnatRule{ObjectMeta: metav1.ObjectMeta{Name: c.Name(name)}, Spec: spec}
		c.Create(rule)
		c.AwaitCondition(rule, "Ready", metav1.ConditionTrue)
		return rule
	}
	rule("subnet", kubeovnv1.OvnSnatRuleSpec{OvnEip: shared.Name, VpcSubnet: tenant.Subnet.Name})
	narrow := rule("pod", kubeovnv1.OvnSnatRuleSpec{OvnEip: own.Name, IPName: "pod1." + tenant.Name})
	external.SeenAs(pods[0], external.Address(2))
	external.SeenAs(pods[1], external.Address(1))
	pods[1].Reach("tcp", ExternalRouter[0], external.Port)
	for i, pod := range pods {
		confirmTrace(c, pod.Place, awaitTrace(c, lab.Node1, pod.Name+" "+netip.AddrPortFrom(Internet[i], external.Port).String(), "delivered"), outside)
	}
	c.Get(shared)
	if !shared.Status.Ready || shared.Status.V4IP != shared.Spec.V4IP || shared.Status.NAT != "snat" || narrow.Status.Vpc != tenant.Name {
		t.Errorf("statuses = %+v and %+v", shared.Status, narrow.Status)
	}
	c.Delete(narrow)
	external.SeenAs(pods[1], external.Address(2))

	// The standby takes the port, with every address.
	holder := c.EgressView(lab.Node2, &kubeovnv1.VpcEgressGateway{ObjectMeta: metav1.ObjectMeta{Name: tenant.Name + ":" + external.Subnet}}).Addresses[0].Holder
	stream := pods[0].Stream(lab.InternetIPv4, external.Port)
	c.Kubectl("label", "node", holder, "ovn.kubernetes.io/external-gw-")
	c.Eventually(holder+" to give up the port", func() error {
		if view := c.Weft(lab.Node1, "egress", tenant.Name+":"+external.Subnet); strings.Contains(view, holder) {
			return fmt.Errorf("weft egress shows:\n%s", view)
		}
		return nil
	})
	egressEcho(c, stream)
}
