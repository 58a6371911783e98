package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/test/lab"
)

// editVpc changes a Vpc's spec and waits until it is in OVN, or until it is refused with each of the words.
func editVpc(c *Cluster, vpc *kubeovnv1.Vpc, edit func(*kubeovnv1.VpcSpec), refusal ...string) {
	c.T.Helper()
	c.Update(vpc, func() { edit(&vpc.Spec) })
	if len(refusal) > 0 {
		c.AwaitCondition(vpc, "Ready", metav1.ConditionFalse, refusal...)
	} else {
		c.AwaitCondition(vpc, "Ready", metav1.ConditionTrue)
	}
}

// awaitAnswerFrom waits until a TCP probe of addr is answered by server.
func awaitAnswerFrom(c *Cluster, from Place, addr netip.Addr, server *Pod) {
	c.T.Helper()
	c.Eventually(fmt.Sprintf("%s to answer %s at %s", server.Name, from.Name, addr), func() error {
		reply, err := from.Probe("tcp", addr, 80)
		if err == nil && reply.Server != server.Name {
			err = fmt.Errorf("%s answered", reply.Server)
		}
		return err
	})
}

// servingPod waits for a pod, and has it answer probes on port 80.
func servingPod(c *Cluster, namespace, name string) *Pod {
	c.T.Helper()
	pod := c.AwaitPod(namespace, name)
	pod.Serve(80)
	return pod
}

func atAddress(addresses string) PodOption { return Annotated(network.AnnotationIPAddress, addresses) }

func peerWith(remote, local string, routes ...string) func(*kubeovnv1.VpcSpec) {
	return func(spec *kubeovnv1.VpcSpec) {
		spec.VpcPeerings = append(spec.VpcPeerings, kubeovnv1.VpcPeering{RemoteVpc: remote, LocalConnectIP: local})
		for _, route := range routes {
			cidr, hop, _ := strings.Cut(route, " via ")
			spec.StaticRoutes = append(spec.StaticRoutes, kubeovnv1.StaticRoute{CIDR: cidr, NextHopIP: hop})
		}
	}
}

func TestVpcsStayApartUntilPeered(t *testing.T) {
	c := New(t)
	const shared = "10.31.0.0/24,fd00:31::/64"
	blue, red, green := c.Tenant("blue", shared), c.Tenant("red", shared), c.Tenant("green", "10.32.0.0/24,fd00:32::/64")
	c.CreatePod(blue.Name, "server", On(lab.Node1), atAddress("10.31.0.10,fd00:31::10"))
	c.CreatePod(red.Name, "server", On(lab.Node1), atAddress("10.31.0.10,fd00:31::10"))
	c.CreatePod(red.Name, "client", On(lab.Node2))
	c.CreatePod(green.Name, "client", On(lab.Node2))
	blueServer, redServer := servingPod(c, blue.Name, "server"), servingPod(c, red.Name, "server")
	redClient, greenClient := c.AwaitPod(red.Name, "client"), servingPod(c, green.Name, "client")
	for _, addr := range redServer.Addresses() {
		awaitAnswerFrom(c, redClient.Place, addr, redServer)
	}

	// Link-local addresses with long prefixes, and routes with host bits, as published manifests have them.
	editVpc(c, green.Vpc, peerWith(blue.Name, "169.254.255.248/16,fe80::2/10", "10.31.0.1/24 via 169.254.255.249", "fd00:31::1/64 via fe80::3"),
		"spec.vpcPeerings[0]", "no valid peering back")
	c.AwaitEvent(green.Vpc, "no valid peering back")
	greenClient.Blocked("tcp", blueServer.IPv4, 80)
	editVpc(c, blue.Vpc, peerWith(green.Name, "169.254.255.249/16,fe80::3/10", "10.32.0.1/24 via 169.254.255.248", "fd00:32::1/64 via fe80::2"))
	c.AwaitCondition(green.Vpc, "Ready", metav1.ConditionTrue)
	for _, addr := range blueServer.Addresses() {
		awaitAnswerFrom(c, greenClient.Place, addr, blueServer)
	}
	redClient.Blocked("tcp", greenClient.IPv4, 80)

	// A second peering, on unique-local addresses, while the first is withdrawn from one side.
	editVpc(c, blue.Vpc, func(spec *kubeovnv1.VpcSpec) { spec.VpcPeerings, spec.StaticRoutes = nil, nil })
	c.Update(green.Vpc, func() {
		peerWith(red.Name, "192.168.255.1/30,fd00:ff::1/126", "10.31.0.0/24 via 192.168.255.2", "fd00:31::/64 via fd00:ff::2")(&green.Vpc.Spec)
	})
	editVpc(c, red.Vpc, peerWith(green.Name, "192.168.255.2/30,fd00:ff::2/126", "10.32.0.0/24 via 192.168.255.1", "fd00:32::/64 via fd00:ff::1"))
	for _, addr := range redServer.Addresses() {
		awaitAnswerFrom(c, greenClient.Place, addr, redServer)
	}

	editVpc(c, blue.Vpc, peerWith(red.Name, "192.168.255.5/30"), "no valid peering back")
	editVpc(c, red.Vpc, peerWith(blue.Name, "192.168.255.6/30"))
	c.AwaitCondition(red.Vpc, "Warning", metav1.ConditionTrue, "spec.vpcPeerings[1]", "overlaps", blue.Subnet.Name)
	awaitAnswerFrom(c, greenClient.Place, redServer.IPv4, redServer)
}

func TestVpcStatusAndDeletion(t *testing.T) {
	c := New(t)
	name := c.Name("status")
	vpc := &kubeovnv1.Vpc{
		ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: []string{"kubeovn.io/kube-ovn-controller"}},
		Spec: kubeovnv1.VpcSpec{
			Namespaces: []string{name}, DefaultSubnet: name + "-net",
			PolicyRoutes: []kubeovnv1.PolicyRoute{{Priority: 5, Action: "drop", Match: "ip4.dst == 192.0.2.1"}},
		},
	}
	subnet := &kubeovnv1.Subnet{
		ObjectMeta: metav1.ObjectMeta{Name: name + "-net"},
		Spec:       kubeovnv1.SubnetSpec{Vpc: name, CIDRBlock: "10.33.0.0/28", ExcludeIPs: []string{"10.33.0.2..10.33.0.4"}, EnableDHCP: true},
	}
	c.Create(vpc)
	c.AwaitCondition(vpc, "Ready", metav1.ConditionFalse, "spec.defaultSubnet", subnet.Name)

	// A pod waits for its VPC's Subnet rather than land in the default VPC.
	c.ExactNamespace(name)
	early := c.CreatePod(name, "early")
	c.AwaitEvent(early, subnet.Name, "does not exist")
	c.Create(subnet)
	if pod := c.AwaitPod(name, "early"); pod.IPv4.String() != "10.33.0.5" {
		t.Errorf("the pod has %s, want the first address after the exclusions", pod.IPv4)
	}
	c.AwaitCondition(vpc, "Ready", metav1.ConditionTrue)
	if s := vpc.Status; !s.Standby || s.Default || s.Router != name || s.DefaultLogicalSwitch != subnet.Name || !slices.Equal(s.Subnets, []string{subnet.Name}) {
		t.Errorf("status = %+v", s)
	}
	status, attached := vpc.Status, c.Nbctl("--bare", "--columns=load_balancer", "list", "Logical_Switch", subnet.Name)
	for _, balancer := range []string{
		status.TCPLoadBalancer, status.UDPLoadBalancer, status.SCTPLoadBalancer,
		status.TCPSessionLoadBalancer, status.UDPSessionLoadBalancer, status.SCTPSessionLoadBalancer,
	} {
		if !strings.Contains(attached, strings.TrimSpace(c.Nbctl("get", "Load_Balancer", balancer, "_uuid"))) {
			t.Errorf("%s is not attached to the Subnet", balancer)
		}
	}
	c.AwaitCondition(subnet, "Supported", metav1.ConditionFalse, "spec.enableDHCP")
	c.Await(subnet, func() error {
		got := fmt.Sprintln(subnet.Spec.Protocol, subnet.Spec.Gateway, subnet.Status.V4UsingIPRange, subnet.Status.V4AvailableIPs, subnet.Status.V4AvailableIPRange)
		if got != "IPv4 10.33.0.1 10.33.0.5 9 10.33.0.6-10.33.0.14\n" {
			return fmt.Errorf("the Subnet says %s", got)
		}
		return nil
	})

	c.Update(subnet, func() { subnet.Spec.CIDRBlock = "10.34.0.0/28" })
	c.AwaitCondition(subnet, "Ready", metav1.ConditionFalse, "spec.cidrBlock", "in use")
	c.Must(c.AwaitPod(name, "early").Ping(netip.MustParseAddr("10.33.0.1")))
	c.Update(subnet, func() { subnet.Spec.CIDRBlock = "10.33.0.0/28" })

	c.Must(c.Client.Delete(c.Context(), vpc))
	c.Must(c.Client.Delete(c.Context(), subnet))
	c.AwaitCondition(vpc, "Ready", metav1.ConditionFalse, "deletion waits")
	c.AwaitCondition(subnet, "Ready", metav1.ConditionFalse, "deletion waits")
	c.Must(c.AwaitPod(name, "early").Ping(netip.MustParseAddr("10.33.0.1")))
	c.Delete(early, subnet, vpc)
	c.Eventually("the rows to go", func() error {
		var list []string
		for _, table := range northbound.Tables {
			list = append(list, "--", "--columns=external_ids", "list", table.Name)
		}
		if rows := c.Nbctl(list...); strings.Contains(rows, name) {
			return fmt.Errorf("rows of %s remain:\n%s", name, rows)
		}
		return nil
	})
}

func TestSubnetACLs(t *testing.T) {
	c := New(t)
	tenant := c.Tenant("acl", "10.35.0.0/24")
	guarded := &kubeovnv1.Subnet{
		ObjectMeta: metav1.ObjectMeta{Name: tenant.Name + "-private"},
		Spec:       kubeovnv1.SubnetSpec{Vpc: tenant.Name, CIDRBlock: "10.36.0.0/24"},
	}
	c.Create(guarded)
	c.CreatePod(tenant.Name, "client", On(lab.Node2))
	c.CreatePod(tenant.Name, "server", On(lab.Node3), Annotated(network.AnnotationLogicalSwitch, guarded.Name))
	client, server := c.AwaitPod(tenant.Name, "client"), servingPod(c, tenant.Name, "server")
	client.Reach("tcp", server.IPv4, 80)

	c.Update(guarded, func() { guarded.Spec.Private = true })
	client.Blocked("tcp", server.IPv4, 80)
	c.Update(guarded, func() { guarded.Spec.AllowSubnets = []string{"10.35.0.0/24"} })
	client.Reach("tcp", server.IPv4, 80)
	c.Update(guarded, func() {
		guarded.Spec.ACLs = []kubeovnv1.ACL{{Direction: "to-lport", Priority: 1002, Action: "drop", Match: "udp.dst == 80"}}
	})
	client.Blocked("udp", server.IPv4, 80)
	client.Reach("tcp", server.IPv4, 80)

	neighbour := c.Pod(tenant.Name, "neighbour", On(lab.Node2), Annotated(network.AnnotationLogicalSwitch, guarded.Name))
	neighbour.Reach("tcp", server.IPv4, 80)
	neighbour.Blocked("udp", server.IPv4, 80)
	c.Update(guarded, func() { guarded.Spec.AllowEWTraffic = true })
	neighbour.Reach("udp", server.IPv4, 80)
	client.Blocked("udp", server.IPv4, 80)
}
