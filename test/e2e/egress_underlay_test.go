package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/test/lab"
	"github.com/weftnet/weft/test/testenv/frrtest"
)

// trunk is a router whose switch has a cable to the interface "vlan" of node2 and of node3.
type trunk struct {
	Place
	host *nstest.Host
}

// The router's addresses on VLAN 204, without a tag, and beyond both.
var (
	trunkTagged   = netip.MustParseAddr("10.5.204.254")
	trunkUntagged = netip.MustParseAddr("10.10.204.254")
	trunkBeyond   = netip.MustParseAddr("203.0.113.204")
)

const trunkPort = 7204

// newTrunk switches with Open vSwitch, since the kernel may not know VLANs. On node3 the cable is in an administrator's bridge.
func newTrunk(c *Cluster) trunk {
	host := nstest.NewHost(c.T)
	vswitch := ovntest.Start(c.T, ovntest.Newest).Chassis("trunk", host.Path)
	vswitch.Controller.Stop()
	vswitch.Run("ovs-vsctl", "add-br", "br0", "--", "set", "Bridge", "br0", "datapath_type=netdev", "--", "add-port", "br0", "tagged", "tag=204", "--", "set", "Interface", "tagged", "type=internal")
	host.IP("link set br0 up\nlink set tagged up\naddr add %s/24 dev tagged\naddr add %s/24 dev br0\naddr add %s dev lo", trunkTagged, trunkUntagged, trunkBeyond)
	for _, node := range []lab.Host{lab.Node2, lab.Node3} {
		// Without ARP the kernel's stack leaves a switch port's frames to the switch.
		host.IP("link add %s up arp off type veth peer vlan netns %s", node, node.Netns())
		c.T.Cleanup(func() { host.IP("link del %s", node) })
		vswitch.Run("ovs-vsctl", "add-port", "br0", string(node))
		c.Host(node).Run("sh", "-ec", "ip link set vlan up; ethtool -K vlan tx off")
	}
	c.T.Cleanup(func() { c.Host(lab.Node3).Run("ovs-vsctl", "--if-exists", "del-br", "br-admin") })
	c.Host(lab.Node3).Run("ovs-vsctl", "add-br", "br-admin", "--", "set", "Bridge", "br-admin", "datapath_type=netdev", "--", "add-port", "br-admin", "vlan")
	t := trunk{Place{Name: "trunk", Netns: lab.Netns(host.Path), c: c}, host}
	t.Serve(trunkPort)
	return t
}

// awaitProviderPorts waits until a node has so many ports and bridges for its replicas' uplinks.
func awaitProviderPorts(c *Cluster, node lab.Host, ports, bridges int) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("%d uplink ports and %d bridges on %s", ports, bridges, node), func() error {
		for table, want := range map[string]int{"Interface": ports, "Bridge": bridges} {
			if names := c.Host(node).Run("ovs-vsctl", "--bare", "--columns=name", "find", table, "external_ids:weft-provider=true"); len(strings.Fields(names)) != want {
				return fmt.Errorf("its table %s has %q", table, names)
			}
		}
		return nil
	})
}

func TestEgressOnTaggedVlan(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	router, tenant, meta := newTrunk(c), c.Tenant("tagged", egressCIDR), metav1.ObjectMeta{Name: c.Name("vlan204")}
	own := netip.MustParseAddr("10.10.204.12")
	c.Host(lab.Node2).Run("ip", "address", "add", own.String()+"/24", "dev", "vlan")
	c.Host(lab.Node2).Serve(trunkPort)
	c.Create(
		&kubeovnv1.ProviderNetwork{ObjectMeta: meta, Spec: kubeovnv1.ProviderNetworkSpec{DefaultInterface: "vlan", ExcludeNodes: []string{"node1"}}},
		&kubeovnv1.Vlan{ObjectMeta: meta, Spec: kubeovnv1.VlanSpec{ID: 204, Provider: meta.Name}},
		&kubeovnv1.Subnet{ObjectMeta: meta, Spec: kubeovnv1.SubnetSpec{Vlan: meta.Name, CIDRBlock: "10.5.204.0/24", Gateway: trunkTagged.String()}})
	external := External{Subnet: meta.Name, c: c}
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant+"replicas: 2, externalIPs: [10.5.204.1, 10.5.204.2]", tenant.Name, tenant.Subnet.Name)
	pods := egressPods(c, tenant.Name, 2, lab.Node1)
	c.AwaitGateway(g)
	awaitProviderPorts(c, lab.Node3, 1, 0)
	var streams []*Stream
	for i, pod := range pods {
		stream := pod.Stream(trunkBeyond, trunkPort)
		streams = append(streams, stream)
		if stream.Client.String() != g.Status.ExternalIPs[i] {
			t.Errorf("%s is seen as %s", pod.Name, stream.Client)
		}
		c.Must(stream.Echo(1<<18, Patience))
	}
	// The node goes on using the interface itself.
	router.Reach("tcp", own, trunkPort)

	// Each node sets its replica up again every five seconds, and reports when that fails.
	for until := time.Now().Add(25 * time.Second); time.Now().Before(until); time.Sleep(time.Second) {
		if ready := c.Kubectl("get", "veg", "-n", g.Namespace, g.Name, "--output=jsonpath={.status.ready}"); ready != "true" {
			t.Fatalf("Ready does not last: %s", c.Kubectl("get", "veg", "-n", g.Namespace, g.Name, "--output=jsonpath={.status.conditions}"))
		}
	}

	router.host.IP("link set node3 down")
	egressEcho(c, streams...)
	c.Delete(g)
	awaitProviderPorts(c, lab.Node2, 0, 0)
	awaitProviderPorts(c, lab.Node3, 0, 0)
}

func TestEgressOnTheNodesOwnInterface(t *testing.T) {
	c := New(t)
	const address = "172.18.200.1,fd00:172:18::200:1"
	tenant, external := c.Tenant("own", egressCIDR), c.External()
	meta := metav1.ObjectMeta{Name: external.Subnet}
	c.Create(
		&kubeovnv1.ProviderNetwork{ObjectMeta: meta, Spec: kubeovnv1.ProviderNetworkSpec{DefaultInterface: "eth0"}},
		&kubeovnv1.Vlan{ObjectMeta: meta, Spec: kubeovnv1.VlanSpec{Provider: meta.Name}},
		&kubeovnv1.Subnet{ObjectMeta: meta, Spec: kubeovnv1.SubnetSpec{Vlan: meta.Name, CIDRBlock: "172.18.0.0/16,fd00:172:18::/64"}})
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant+"externalIPs: [%q], nodeSelector: [{matchLabels: {kubernetes.io/hostname: node2}}]",
		tenant.Name, tenant.Subnet.Name, nodeAddresses(lab.Node3))
	c.AwaitCondition(g, "Ready", metav1.ConditionFalse, "spec.externalIPs", "belongs to node node3")
	c.Update(g, func() { g.Spec.ExternalIPs = []string{address} })
	// The pod's packets reach the replica through a tunnel on that same interface.
	pod := c.Pod(tenant.Name, "pod", On(lab.Node1))
	external.SeenAs(pod, address)
	c.AwaitGateway(g)
	for host, closed := range map[lab.Host]uint16{lab.Control: southboundPort, lab.Node1: healthPort} {
		c.Host(host).Serve(external.Port)
		pod.Reach("tcp", host.IPv4(), external.Port)
		c.Eventually("the port to answer a host", func() error { return connects(c.Host(lab.Outside), host.IPv4(), closed) })
		if connects(pod.Place, host.IPv4(), closed) == nil {
			t.Errorf("a tenant reached port %d of %s through its gateway", closed, host)
		}
	}
	node := c.Host(lab.Node2)
	node.Serve(external.Port)
	for _, addr := range node.Addresses() {
		c.Host(lab.Outside).Reach("tcp", addr, external.Port)
	}
}

// The subtests share a roll of the agents.
func TestEgressChartSettings(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	c.Run("11 without its setting", func(c *Cluster) {
		c.Apply("", c.Corpus("vpc/11-enable-external-vlan.yaml"))
		c.AwaitCondition(corpusVpc1(), "Ready", metav1.ConditionFalse, "network.externalSubnet")
	})
	c.SetValues("network.externalSubnet=external204", "egress.confineToNamespace=true")
	c.Run("confined", testConfinedGateway)
	c.Run("corpus", func(c *Cluster) {
		router := newTrunk(c)
		c.Run("11 and 13", func(c *Cluster) { corpusExternalWithBFD(c, router) })
		c.Run("12", corpusExtraExternal)
	})
}

func testConfinedGateway(c *Cluster) {
	own, other, external := c.Namespace("own"), c.Namespace("other"), c.External().Declare()
	c.CreatePod(other, "pod", On(lab.Node3), Labelled("app", "x"))
	mine, theirs := c.Pod(own, "pod", On(lab.Node3), Labelled("app", "x")), c.AwaitPod(other, "pod")
	g := external.Gateway(own, "gateway", "externalIPs: [%q], policies: [{snat: true, subnets: [ovn-default]}], selectors: [{podSelector: {matchLabels: {app: x}}}]",
		external.Address(1))
	external.SeenAs(mine, external.Address(1))
	external.SeenAs(theirs, lab.Node3.IPv4().String()+","+lab.Node3.IPv6().String())
	c.Delete(g)

	tenant := c.Tenant("tenant", egressCIDR)
	intruder := external.Gateway(own, "intruder", egressWholeTenant+"externalIPs: [%q]", tenant.Name, tenant.Subnet.Name, external.Address(2))
	c.AwaitCondition(intruder, "Ready", metav1.ConditionFalse, "spec.vpc", "confined")
	external.Gateway(tenant.Name, "younger", egressWholeTenant+"externalIPs: [%q]", tenant.Name, tenant.Subnet.Name, external.Address(3))
	external.SeenAs(c.Pod(tenant.Name, "pod"), external.Address(3))
}

func corpusVpc1() *kubeovnv1.Vpc { return &kubeovnv1.Vpc{ObjectMeta: metav1.ObjectMeta{Name: "vpc1"}} }

func corpusExternalWithBFD(c *Cluster, router trunk) {
	const mac = "02:00:0a:05:cc:32"
	vpc, own := corpusVpc1(), netip.MustParseAddr("10.5.204.50")
	c.Apply("", c.Corpus("vpc/11-enable-external-vlan.yaml"))
	c.AwaitCondition(vpc, "Ready", metav1.ConditionFalse, "external-gw=true")
	eip := &kubeovnv1.OvnEip{ObjectMeta: metav1.ObjectMeta{Name: "vpc1-external204"}, Spec: kubeovnv1.OvnEipSpec{V4IP: own.String(), MACAddress: mac}}
	c.Create(eip, &kubeovnv1.OvnSnatRule{ObjectMeta: metav1.ObjectMeta{Name: "vpc1"}, Spec: kubeovnv1.OvnSnatRuleSpec{OvnEip: eip.Name, VpcSubnet: "vpc1-subnet1"}})
	pod := c.Pod("vpc1", "pod", On(lab.Node1))
	leavesAsOwn := func(c *Cluster) *Stream {
		stream := pod.In(c).Stream(trunkBeyond, trunkPort)
		if neighbour := router.host.IP("neigh show %s dev tagged", own); stream.Client != own || !strings.Contains(neighbour, mac) {
			c.T.Errorf("the pod is seen as %s, and the router knows %q", stream.Client, neighbour)
		}
		return stream
	}
	c.Run("11", func(c *Cluster) {
		labelExternalGateways(c, "node2")
		c.AwaitCondition(eip, "Ready", metav1.ConditionTrue)
		c.AwaitCondition(vpc, "Ready", metav1.ConditionTrue)
		leavesAsOwn(c)
		if eip.Status.MACAddress != mac {
			c.T.Errorf("status = %+v", eip.Status)
		}
	})

	// File 13 has no static route.
	c.Apply("", c.Corpus("vpc/13-enable-bfd-ecmp.yaml"))
	c.AwaitCondition(vpc, "Ready", metav1.ConditionFalse, "OvnEip of type lsp")
	for _, node := range []string{"node2", "node3"} {
		c.Create(&kubeovnv1.OvnEip{ObjectMeta: metav1.ObjectMeta{Name: node}, Spec: kubeovnv1.OvnEipSpec{ExternalSubnet: "external204", Type: "lsp"}})
	}
	c.AwaitCondition(vpc, "Ready", metav1.ConditionTrue)
	if !vpc.Status.EnableBFD || len(vpc.Spec.StaticRoutes) > 0 {
		c.T.Errorf("spec = %+v, status = %+v", vpc.Spec, vpc.Status)
	}
	stream := leavesAsOwn(c)
	for _, node := range []string{"node2", "node3"} {
		lsp := &kubeovnv1.OvnEip{ObjectMeta: metav1.ObjectMeta{Name: node}}
		c.AwaitCondition(lsp, "Ready", metav1.ConditionTrue)
		c.Eventually(node+" to answer at its own address", func() error {
			return router.Netns.Do(func() error { return exec.Command("ping", "-n", "-c1", "-W1", lsp.Status.V4IP).Run() })
		})
	}

	c.AwaitCondition(vpc, "Warning", metav1.ConditionTrue, "spec.enableBfd", trunkTagged.String())
	frr := frrtest.Start(c.T, router.host.NS, fmt.Sprintf("bfd\n peer %s\n  detect-multiplier 5", own), "")
	holder := func() (node lab.Host) {
		egressAwaitSessions(c, "vpc1", 1, lab.Nodes...)
		return lab.Host(c.EgressView(lab.Node2, &kubeovnv1.VpcEgressGateway{ObjectMeta: metav1.ObjectMeta{Name: "vpc1:external204"}}).Addresses[0].Holder)
	}
	standby := map[lab.Host]lab.Host{lab.Node2: lab.Node3, lab.Node3: lab.Node2}[holder()]
	frr.Signal("bfdd", syscall.SIGSTOP)
	c.Eventually("the standby to try the gateway", func() error {
		if len(WeftJSON[[]agentapi.BFDSession](c, standby, "bfd")) == 0 {
			return errors.New("it has no session")
		}
		return nil
	})
	frr.Signal("bfdd", syscall.SIGCONT)
	egressEcho(c, stream)
	holder()
}

// File 12 has only the networks and the Vpc, and Kube-OVN's manual adds the rest as here.
func corpusExtraExternal(c *Cluster) {
	vpc := corpusVpc1()
	c.Apply("", c.Corpus("vpc/12-extra-external-subnets.yaml"))
	c.AwaitCondition(vpc, "Ready", metav1.ConditionFalse, "external-gw=true")
	labelExternalGateways(c, "node3")
	c.ExactNamespace("vpc1")
	subnet := &kubeovnv1.Subnet{ObjectMeta: metav1.ObjectMeta{Name: c.Name("inside")}, Spec: kubeovnv1.SubnetSpec{Vpc: "vpc1", CIDRBlock: "192.168.0.0/24", Default: true}}
	rule := &kubeovnv1.OvnSnatRule{ObjectMeta: metav1.ObjectMeta{Name: "vpc1"}, Spec: kubeovnv1.OvnSnatRuleSpec{OvnEip: "vpc1-extra", VpcSubnet: subnet.Name}}
	c.Create(subnet, rule)
	pod := c.Pod("vpc1", "pod", On(lab.Node1))
	c.AwaitCondition(rule, "Ready", metav1.ConditionTrue)
	if reply := pod.Reach("tcp", trunkUntagged, trunkPort); reply.Client.String() != rule.Status.V4Eip {
		c.T.Errorf("the pod is seen as %s, not as %s", reply.Client, rule.Status.V4Eip)
	}
	c.Get(vpc)
	if fmt.Sprint(vpc.Status.ExtraExternalSubnets) != "[extra]" {
		c.T.Errorf("status = %+v", vpc.Status)
	}
}
