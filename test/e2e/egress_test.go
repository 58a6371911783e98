package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

const (
	egressCIDR = "10.30.0.0/24,fd00:10:30::/64"
	// egressTimers are slow enough for a busy machine.
	egressTimers = "minRX: 300, minTX: 300, multiplier: 5"
	// egressWholeTenant takes the Vpc's name and, twice, the Subnet's.
	egressWholeTenant = "vpc: %s, internalSubnet: %[2]s, policies: [{snat: true, subnets: [%[2]s]}], "
)

// egressPods starts pods at consecutive addresses, and so in consecutive buckets, going round the nodes.
func egressPods(c *Cluster, namespace string, count int, nodes ...lab.Host) (pods []*Pod) {
	c.T.Helper()
	for i := range count {
		address := fmt.Sprintf("10.30.0.%d,fd00:10:30::%x", 0x80+i, 0x80+i)
		c.CreatePod(namespace, fmt.Sprint("pod", i), On(nodes[i%len(nodes)]), Annotated("ovn.kubernetes.io/ip_address", address))
	}
	for i := range count {
		pods = append(pods, c.AwaitPod(namespace, fmt.Sprint("pod", i)))
	}
	return pods
}

func egressEcho(c *Cluster, streams ...*Stream) {
	c.T.Helper()
	for _, stream := range streams {
		if err := stream.Echo(4000, Patience); err != nil {
			c.T.Fatalf("the connection from %s, seen as %s: %v", stream.LocalAddr(), stream.Client, err)
		}
	}
}

func egressOnlyFrom(c *Cluster, sources *Sources, entries ...string) {
	c.T.Helper()
	if unexpected := sources.Unexpected(entries...); len(unexpected) > 0 || len(sources.Seen()) == 0 {
		c.T.Errorf("the outside saw packets from %v, and may see only %v", sources.Seen(), entries)
	}
}

func TestEgressInCustomVpc(t *testing.T) {
	c := New(t)
	tenant, external := c.Tenant("egress", egressCIDR), c.External().Declare()
	c.Update(tenant.Vpc, func() { tenant.Vpc.Spec.BFDPort = &kubeovnv1.BFDPort{Enabled: true, IP: "10.255.255.255,fd00:ffff::1"} })
	addresses, sources := []string{external.Address(1), external.Address(2), external.Address(3)}, external.Record()
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant+"replicas: 2, externalIPs: [%q, %q, %q], bfd: {enabled: true, %s}",
		tenant.Name, tenant.Subnet.Name, addresses[0], addresses[1], addresses[2], egressTimers)
	pods := egressPods(c, tenant.Name, 2, lab.Node1, lab.Node2)
	c.AwaitGateway(g)
	if s := g.Status; !s.Ready || s.Phase != "Completed" || !slices.Equal(s.ExternalIPs, addresses[:2]) || len(s.InternalIPs) != 2 || len(s.Workload.Nodes) != 2 {
		t.Errorf("status = %+v", s)
	}

	if routes := c.Weft(lab.Node3, "routes", tenant.Name); !strings.Contains(routes, "out by "+addresses[1]) {
		t.Errorf("weft routes shows:\n%s", routes)
	}

	var streams []*Stream
	for i, pod := range pods {
		external.SeenAs(pod, addresses[i])
		for family, server := range Internet {
			streams = append(streams, pod.Stream(server, external.Port))
			if reply := pod.Reach("udp", ExternalRouter[family], external.Port); reply.Client != streams[len(streams)-1].Client {
				t.Errorf("%s has two addresses: %s and %s", pod.Name, reply.Client, streams[len(streams)-1].Client)
			}
			// The reply outgrows the tunnels' MTU, so the replica must fragment it or say so.
			c.Eventually("a large ping", func() error {
				_, err := pod.Try("ping", "-n", "-c1", "-W1", "-s1450", server.String())
				return err
			})
		}
	}
	for _, stream := range streams {
		c.Must(stream.Echo(1<<20, Patience))
	}
	for Full() && len(streams) < 200 {
		streams = append(streams, pods[len(streams)%2].Stream(Internet[len(streams)/2%2], external.Port))
	}
	internal, err := network.ParseAddrPair(g.Status.InternalIPs[0])
	c.Must(err)
	for _, addr := range internal {
		c.Eventually("the replica to answer at "+addr.String(), func() error { return pods[0].Ping(addr) })
	}

	c.Run("the bfdPort holds a session with each replica in each family", func(c *Cluster) {
		c.Get(tenant.Vpc)
		if port := tenant.Vpc.Status.BFDPort; port.Name != "bfd@"+tenant.Name || port.IP != "10.255.255.255,fd00:ffff::1" || len(port.Nodes) != 3 {
			c.T.Errorf("status.bfdPort = %+v", port)
		}
		egressAwaitSessions(c, tenant.Name, 8, lab.Nodes...)
	})

	// Buckets 0 and 1 stay with their egress IPs when a third is added.
	for _, replicas := range []int{3, 2} {
		c.Kubectl("scale", "--namespace", g.Namespace, "vpc-egress-gateways", g.Name, fmt.Sprint("--replicas=", replicas))
		c.AwaitGateway(g)
		if !slices.Equal(g.Status.ExternalIPs, addresses[:replicas]) {
			t.Errorf("with %d replicas, status.externalIPs = %v", replicas, g.Status.ExternalIPs)
		}
		egressEcho(c, streams...)
	}
	c.Update(g, func() {
		g.Spec.Policies = append(g.Spec.Policies, kubeovnv1.EgressPolicy{IPBlocks: []string{"10.99.0.0/16"}})
		g.Spec.BFD.MinTX = 400
	})
	c.AwaitGateway(g)
	egressEcho(c, streams...)

	c.Update(g, func() { g.Spec.Policies[0].Subnets, g.Spec.ExternalSubnet = []string{"misspelt"}, "absent" })
	c.AwaitCondition(g, "Warning", metav1.ConditionTrue, "stays in force")
	external.SeenAs(pods[0], addresses[0])
	egressEcho(c, streams...)
	egressOnlyFrom(c, sources, addresses...)

	c.Delete(g)
	pods[0].Blocked("tcp", Internet[0], external.Port)
	egressLeavesNothing(c, g)
}

// egressAwaitSessions waits until the nodes have so many BFD sessions of a tenant up, counting both ends.
func egressAwaitSessions(c *Cluster, tenant string, want int, nodes ...lab.Host) {
	c.T.Helper()
	c.Eventually(fmt.Sprint(want, " ends of BFD sessions to be up"), func() error {
		var up []agentapi.BFDSession
		for _, node := range nodes {
			up = append(up, WeftJSON[[]agentapi.BFDSession](c, node, "bfd")...)
		}
		up = slices.DeleteFunc(up, func(s agentapi.BFDSession) bool { return s.State != "Up" || !strings.Contains(s.Owner, tenant) })
		if len(up) != want {
			return fmt.Errorf("up: %+v", up)
		}
		return nil
	})
}

func egressLeavesNothing(c *Cluster, g *kubeovnv1.VpcEgressGateway) {
	c.T.Helper()
	c.Eventually("the gateway's rows, plan and replicas to go", func() error {
		places := map[string]string{"ConfigMaps": c.Kubectl("get", "configmaps", "--namespace", lab.Namespace, "-o", "jsonpath={..data.gateway}")}
		for _, table := range []string{"Logical_Router_Policy", "Logical_Router_Port", "Logical_Switch_Port", "Address_Set"} {
			places[table] = c.Nbctl("--columns=external_ids", "list", table)
		}
		for _, node := range lab.Nodes {
			places[string(node)] = c.Host(node).Run("ovs-vsctl", "--columns=external_ids", "list", "Interface")
		}
		for place, text := range places {
			for _, trace := range []string{string(g.UID), g.Namespace + "/" + g.Name, g.Namespace + ":" + g.Name} {
				if strings.Contains(text, trace) {
					return fmt.Errorf("%s still has %s", place, trace)
				}
			}
		}
		return nil
	})
}

func TestEgressSelectorsInDefaultVpc(t *testing.T) {
	c := New(t)
	namespace, external := c.Namespace("egress"), c.External().Declare()
	const selector = "selectors: [{namespaceSelector: {matchLabels: {egress: %s}}, podSelector: {matchLabels: {egress: 'yes'}}}], externalIPs: [%q]"
	older := external.Gateway(namespace, "a-older", selector, namespace, external.Address(1))
	pod := c.Pod(namespace, "pod", On(lab.Node3), Labelled("egress", "yes"))
	asNode := network.Join([]netip.Addr{lab.Node3.IPv4(), lab.Node3.IPv6()})
	c.AwaitGateway(older) // it selects nothing yet
	external.SeenAs(pod, asNode)

	namespaceObject := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}
	c.Update(namespaceObject, func() { namespaceObject.Labels["egress"] = namespace })
	external.SeenAs(pod, external.Address(1))
	c.Update(pod.Object, func() { pod.Object.Labels["egress"] = "no" })
	external.SeenAs(pod, asNode)
	c.Update(pod.Object, func() { pod.Object.Labels["egress"] = "yes" })

	younger := external.Gateway(namespace, "b-younger", selector, namespace, external.Address(2))
	c.AwaitGateway(younger)
	c.AwaitCondition(younger, "Warning", metav1.ConditionTrue, "older gateway", older.Name)
	external.SeenAs(pod, external.Address(1))
	c.Delete(older)
	external.SeenAs(pod, external.Address(2))

	// The cluster itself stays within reach.
	pod.Run("bash", "-c", "exec 3<>/dev/tcp/"+lab.DNSAddress+"/53")
	c.Eventually("a node to answer", func() error { return pod.Ping(lab.Node1.IPv4()) })

	c.Update(younger, func() { younger.Spec.Replicas = new(int32(0)) })
	c.AwaitCondition(younger, "Ready", metav1.ConditionTrue, "dropped")
	for _, server := range Internet {
		pod.Blocked("tcp", server, external.Port)
	}
}

// Each pod connects as its first act, so a packet that beat the steering rows would leave with its node's address.
func TestEgressFromTheFirstPacket(t *testing.T) {
	c := New(t)
	count := 4
	if Full() {
		count = 100
	}
	namespace, external := c.Namespace("egress"), c.External().Declare()
	addresses, sources := []string{external.Address(1), external.Address(2)}, external.Record()
	g := external.Gateway(namespace, "gateway", "replicas: 2, externalIPs: [%q, %q], selectors: [{podSelector: {matchLabels: {first: %s}}}]",
		addresses[0], addresses[1], namespace)
	start := func(batch string) (pods []*Pod) {
		connect := func(pod *corev1.Pod) {
			script := fmt.Sprintf("for to in %s %s; do busybox nc -w 1 $to %d </dev/null & done; exec catatonit -P", Internet[0], Internet[1], external.Port)
			pod.Spec.Containers[0].Command = []string{"sh", "-c", script}
		}
		for i := range count {
			c.CreatePod(namespace, fmt.Sprint(batch, i), Labelled("first", namespace), connect)
		}
		for i := range count {
			pods = append(pods, c.AwaitPod(namespace, fmt.Sprint(batch, i)))
		}
		return pods
	}
	c.AwaitGateway(g)
	pods := start("served")
	c.Eventually("the pods' own connections to arrive", func() error {
		packets := 0
		for _, n := range sources.Seen() {
			packets += n
		}
		if packets < 2*count {
			return fmt.Errorf("%d packets so far", packets)
		}
		return nil
	})
	for _, pod := range pods {
		for _, server := range Internet {
			pod.Reach("tcp", server, external.Port)
		}
	}
	c.Update(g, func() { g.Spec.Replicas = new(int32(0)) })
	c.AwaitGateway(g)
	start("dropped")[count-1].Blocked("tcp", Internet[0], external.Port)
	egressOnlyFrom(c, sources, addresses...)
}

func TestEgressLocalRoutedAndPeered(t *testing.T) {
	c := New(t)
	const routed = "10.31.0.9,fd00:10:31::9"
	tenant, peer := c.Tenant("egress", egressCIDR), c.Tenant("peer", "10.31.0.0/24,fd00:10:31::/64")
	link := func(from, to Tenant, near, far int) {
		c.Update(from.Vpc, func() {
			from.Vpc.Spec.VpcPeerings = []kubeovnv1.VpcPeering{{RemoteVpc: to.Name, LocalConnectIP: fmt.Sprintf("169.254.0.%[1]d/30,fd00:169::%[1]d/126", near)}}
			v4, v6, _ := strings.Cut(to.Subnet.Spec.CIDRBlock, ",")
			from.Vpc.Spec.StaticRoutes = []kubeovnv1.StaticRoute{
				{CIDR: v4, NextHopIP: fmt.Sprint("169.254.0.", far)}, {CIDR: v6, NextHopIP: fmt.Sprint("fd00:169::", far)},
			}
		})
	}
	link(tenant, peer, 1, 2)
	link(peer, tenant, 2, 1)
	external := c.External().Declare()
	local := external.Gateway(tenant.Name, "local", egressWholeTenant+"replicas: 2, trafficPolicy: Local, "+
		"nodeSelector: [{matchFields: [{key: metadata.name, operator: NotIn, values: [node3]}]}]", tenant.Name, tenant.Subnet.Name)
	plain := external.Gateway(peer.Name, "routed", "vpc: %s, internalSubnet: %s, externalIPs: [%q], policies: [{ipBlocks: [%s]}]",
		peer.Name, peer.Subnet.Name, external.Address(200), routed)
	c.CreatePod(peer.Name, "far", Annotated("ovn.kubernetes.io/ip_address", routed))
	// Pods 0 and 1 are in different egress IPs' buckets, and so are 2 and 3.
	pods, far := egressPods(c, tenant.Name, 5, lab.Node1, lab.Node1, lab.Node2, lab.Node2, lab.Node3), c.AwaitPod(peer.Name, "far")
	c.AwaitGateway(local)
	for _, address := range c.EgressView(lab.Node1, local).Addresses {
		for _, pod := range pods {
			if string(pod.Node) == address.Home {
				external.SeenAs(pod, network.Join(address.External))
			}
		}
	}
	external.SeenAs(pods[4], local.Status.ExternalIPs...)

	far.Serve(80)
	for i, addr := range far.Addresses() {
		if reply := pods[0].Reach("tcp", addr, 80); reply.Client != pods[0].Addresses()[i] {
			t.Errorf("the peer saw %s, not the pod's own address", reply.Client)
		}
	}

	c.AwaitGateway(plain)
	outside := c.Host(lab.Outside)
	for i, via := range strings.Split(external.Address(200), ",") {
		outside.Run("ip", "route", "replace", far.Addresses()[i].String(), "via", via)
		t.Cleanup(func() { outside.Run("ip", "route", "del", far.Addresses()[i].String()) })
		outside.Reach("tcp", far.Addresses()[i], 80)
	}
	external.SeenAs(far, routed)
}

func TestEgressNamesEachCauseAndRecovers(t *testing.T) {
	c := New(t)
	namespace, external := c.Namespace("egress"), c.External()
	g := external.Gateway(namespace, "gateway", "vpc: %s, externalIPs: [192.0.2.1], image: unused, selectors: [{podSelector: {matchLabels: {app: x}}}]",
		namespace)
	because := func(words ...string) {
		t.Helper()
		c.AwaitCondition(g, "Ready", metav1.ConditionFalse, words...)
	}
	because("spec.vpc", "does not exist")
	c.AwaitCondition(g, "Supported", metav1.ConditionFalse, "spec.image")
	c.Create(&kubeovnv1.Vpc{ObjectMeta: metav1.ObjectMeta{Name: namespace}, Spec: kubeovnv1.VpcSpec{Namespaces: []string{namespace}}})
	because("spec.internalSubnet", "has no Subnet")
	subnet := func(cidr string) *kubeovnv1.Subnet {
		return &kubeovnv1.Subnet{
			ObjectMeta: metav1.ObjectMeta{Name: namespace + "-net"}, Spec: kubeovnv1.SubnetSpec{Vpc: namespace, CIDRBlock: cidr, Default: true},
		}
	}
	first := subnet("10.32.0.0/24")
	c.Create(first)
	because("spec.externalSubnet", external.Subnet, "does not exist")
	c.Create(external.SubnetObject())
	because("NetworkAttachmentDefinition", "does not exist")
	c.Apply("", external.AttachmentYAML("absent0"))
	because("spec.externalIPs[0]", "192.0.2.1", "not a host address")
	c.AwaitEvent(g, "192.0.2.1")
	c.Update(g, func() { g.Spec.ExternalIPs = []string{external.Address(1)} })
	because("node node", `no interface "absent0"`)
	c.Apply("", external.AttachmentYAML("eth1"))
	c.AwaitGateway(g)

	// The gateway does not hold up its Subnet's deletion, and follows it to another CIDR.
	c.Delete(first)
	because("spec.internalSubnet")
	c.Create(subnet(egressCIDR))
	c.AwaitGateway(g)
	external.SeenAs(c.Pod(namespace, "pod", Labelled("app", "x")), external.Address(1))
}

func TestEgressOnProviderNetwork(t *testing.T) {
	c := New(t)
	tenant, external := c.Tenant("egress", egressCIDR), c.External()
	subnet := external.SubnetObject()
	subnet.Spec.Provider, subnet.Spec.Vlan = "", external.Subnet
	meta := metav1.ObjectMeta{Name: external.Subnet}
	c.Create(subnet, &kubeovnv1.Vlan{ObjectMeta: meta, Spec: kubeovnv1.VlanSpec{Provider: meta.Name}}, &kubeovnv1.ProviderNetwork{
		ObjectMeta: meta,
		Spec: kubeovnv1.ProviderNetworkSpec{
			DefaultInterface: "absent0", CustomInterfaces: []kubeovnv1.CustomInterface{{Interface: "eth1", Nodes: []string{"node1", "node3"}}},
			ExcludeNodes: []string{"node1"},
		},
	})
	g := external.Gateway(tenant.Name, "gateway", egressWholeTenant, tenant.Name, tenant.Subnet.Name)
	pod := c.Pod(tenant.Name, "pod", On(lab.Node1))
	c.AwaitGateway(g)
	if !slices.Equal(g.Status.Workload.Nodes, []string{"node3"}) {
		t.Errorf("the replica is on %v, and only node3 has a working uplink", g.Status.Workload.Nodes)
	}
	external.SeenAs(pod, g.Status.ExternalIPs...)
}
