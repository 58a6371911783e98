package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

// localTenant has one pod on node1 behind a Local LoadBalancer. Every such pod has the same addresses.
type localTenant struct {
	Tenant
	pod     *Pod
	service *corev1.Service
	// ways are its node ports and its LoadBalancer addresses.
	ways []netip.AddrPort
}

func newLocalTenant(c *Cluster, name string) localTenant {
	l := localTenant{Tenant: c.Tenant(name, "10.47.0.0/24,fd00:47::/64")}
	createBackend(c, l.Name, "web", On(lab.Node1), Labelled("app", "web"), atAddress("10.47.0.10,fd00:47::10"))
	l.service = serviceSite{namespace: l.Name}.service(c, "web", asLoadBalancer, externallyLocal)
	l.pod = awaitBackend(c, l.Name, "web")
	l.ways = slices.Concat(nodePortsOf(l.service, c.Host(lab.Node1)), ingressOf(c, l.service))
	return l
}

func (l localTenant) awaitShown(c *Cluster, what string) {
	c.T.Helper()
	outside := c.Host(lab.Outside)
	awaitCalls(c, what, servedBy(l.pod).seeing(outside), l.ways, outside)
}

// confirmTraces compares the source in traces from outside with the one that the pod sees.
func (l localTenant) confirmTraces(c *Cluster, words ...string) {
	outside := c.Host(lab.Outside)
	for i, to := range nodePortsOf(l.service, c.Host(lab.Node1)) {
		// Without --vpc, an address that a tenant's pod has too would mean that pod.
		command := fmt.Sprintf("--vpc %s %s %s", network.DefaultVpc, outside.Addresses()[i], to)
		trace := awaitTrace(c, lab.Node1, command, agentapi.TraceDelivered, words...)
		confirmTrace(c, outside, trace, l.pod.Place)
	}
}

// nodesPort is node1 as a custom VPC's pods see it.
func nodesPort(c *Cluster) Place {
	port := c.Host(lab.Node1)
	port.IPv4, port.IPv6 = netip.MustParseAddr("100.127.64.2"), netip.MustParseAddr("fd77:6566:7400:0:4000::2")
	return port
}

func TestALocalServiceShowsATenantTheRealClient(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	red, blue := newLocalTenant(c, "client-red"), newLocalTenant(c, "client-blue")
	red.awaitShown(c, "red")
	blue.awaitShown(c, "blue, with the same addresses")
	red.confirmTraces(c, "eBPF gives it the source", "Path:     slow")
	c.Run("NodesAndPods", red.testClusterStaysHidden)
	c.Run("Policies", red.testPoliciesJudgeTheClient)
	c.Run("Flows", red.testFlowsNameTheClient)
	c.Run("LargePackets", red.testLargePackets)
	c.Run("ClientInsideASubnet", blue.testClientInsideASubnet)
	c.Run("Changes", red.testOpenConnectionsLast)
}

func (l localTenant) testClusterStaysHidden(c *Cluster) {
	pod := c.Pod(c.Namespace("client-plain"), "client", On(lab.Node2))
	awaitCalls(c, "from the cluster", servedBy(l.pod).seeing(nodesPort(c)), nodePortsOf(l.service, c.Host(lab.Node1)),
		pod.Place, c.Host(lab.Node1), c.Host(lab.Node2))
}

func (l localTenant) testPoliciesJudgeTheClient(c *Cluster) {
	outside := c.Host(lab.Outside)
	admit := func(ipv4, ipv6 any) {
		c.Apply(l.Name, fmt.Sprintf(`
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress: [{from: [{ipBlock: {cidr: "%s"}}, {ipBlock: {cidr: "%s"}}]}]`, ipv4, ipv6))
	}
	for _, open := range [][]netip.Prefix{{ipnet.Host(outside.IPv4), ipnet.Host(outside.IPv6)}, network.DefaultConfig().Reserved} {
		admit("203.0.113.0/24", "2001:db8:99::/64")
		awaitCalls(c, "a policy for others", callDropped, l.ways, outside)
		admit(open[0], open[1])
		l.awaitShown(c, fmt.Sprint("a policy for ", open))
	}

	match := fmt.Sprintf("ip4.src == %s || ip6.src == %s", outside.IPv4, outside.IPv6)
	c.Update(l.Subnet, func() {
		l.Subnet.Spec.ACLs = []kubeovnv1.ACL{{Direction: "to-lport", Priority: 2000, Match: match, Action: "drop"}}
	})
	awaitCalls(c, "an ACL that names the client", callDropped, l.ways, outside)
	c.Update(l.Subnet, func() { l.Subnet.Spec.ACLs = nil })
	l.awaitShown(c, "no ACL")
	c.Update(l.Vpc, func() {
		l.Vpc.Spec.PolicyRoutes = []kubeovnv1.PolicyRoute{{Priority: 32000, Match: match, Action: "drop"}}
	})
	awaitCalls(c, "a drop that names the client", callDropped, l.ways, outside)
	c.Update(l.Vpc, func() { l.Vpc.Spec.PolicyRoutes = nil })
	l.awaitShown(c, "no drop")
}

// The pod's port is closed, so the connection is in doubt and is traced. No rule drops it.
func (l localTenant) testFlowsNameTheClient(c *Cluster) {
	outside := c.Host(lab.Outside)
	closed := serviceSite{namespace: l.Name}.service(c, "closed", asNodePort, externallyLocal, func(s *corev1.Service) {
		s.Spec.Ports = []corev1.ServicePort{{Port: backendPort + 2}}
	})
	for i, to := range nodePortsOf(closed, c.Host(lab.Node1)) {
		keepTrying(c, func() { _, _ = outside.Probe("tcp", to.Addr(), to.Port()) })
		c.Eventually("the flow of "+to.String(), func() error {
			flows := WeftJSON[agentapi.FlowReport](c, lab.Node1, "flows", "--vpc", l.Name).Flows
			if !slices.ContainsFunc(flows, func(f agentapi.Flow) bool {
				return f.Client.Address == outside.Addresses()[i] && f.Server.Port == backendPort+2 && f.Verdict == agentapi.FlowRefused
			}) {
				return fmt.Errorf("the flows are %+v", flows)
			}
			return nil
		})
	}
}

func (l localTenant) testLargePackets(c *Cluster) {
	const echoPort, size = backendPort + 1, 5000
	outside := c.Host(lab.Outside)
	echoDatagrams(l.pod.In(c).ListenUDP(echoPort), size)
	s := serviceSite{namespace: l.Name}.service(c, "large", asNodePort, externallyLocal, func(s *corev1.Service) {
		s.Spec.Ports[1].TargetPort.IntVal = echoPort
	})
	for _, to := range nodePortsOf(s, c.Host(lab.Node1)) {
		conn := dialFromPort(c, outside, "udp", 0, to)
		c.Eventually("fragments to be echoed by "+to.String(), func() error { return echoDatagram(conn, size) })
	}
}

func (l localTenant) testClientInsideASubnet(c *Cluster) {
	outside := c.Host(lab.Outside)
	overlapping := &kubeovnv1.Subnet{Spec: kubeovnv1.SubnetSpec{
		Vpc: l.Name, Gateway: "172.18.0.254," + outside.IPv6.Next().String(),
		CIDRBlock: network.Join([]netip.Prefix{netip.PrefixFrom(outside.IPv4, 24).Masked(), netip.PrefixFrom(outside.IPv6, 64).Masked()}),
	}}
	overlapping.Name = l.Name + "-overlap"
	c.Create(overlapping)
	twin := c.Pod(l.Name, "twin", On(lab.Node2), Annotated("ovn.kubernetes.io/logical_switch", overlapping.Name),
		atAddress(network.Join(outside.Addresses())))
	var calls serviceCalls
	calls.add("from outside", servedBy(l.pod).seeing(nodesPort(c)), l.ways, outside)
	calls.add("from the pod with that address", servedBy(l.pod).seeing(twin.Place), withPort(backendPort, l.pod.Addresses()...), twin.Place)
	calls.await(c)
	l.confirmTraces(c, "means something else inside Vpc")
}

func (l localTenant) testOpenConnectionsLast(c *Cluster) {
	outside, external := c.Host(lab.Outside), c.External().Declare()
	var streams []*Stream
	var flows []net.Conn
	for _, to := range l.ways {
		streams, flows = append(streams, outside.Stream(to.Addr(), to.Port())), append(flows, dialFromPort(c, outside, "udp", 0, to))
	}
	check := func(what string) {
		c.T.Helper()
		c.T.Log(what)
		for i, flow := range flows {
			c.Must(streams[i].Echo(1<<20, Patience))
			c.Eventually("an answer to "+flow.LocalAddr().String(), func() error {
				return servedBy(l.pod).seeing(outside)(func() (Reply, error) { return readGreeting(flow, time.Now().Add(probeTimeout)) })
			})
		}
		l.awaitShown(c, what)
	}
	check("at first")

	g := external.Gateway(l.Name, "out", "vpc: %s, internalSubnet: %s, policies: [{snat: true, subnets: [%[2]s]}]", l.Name, l.Subnet.Name)
	c.AwaitGateway(g)
	external.SeenAs(l.pod, g.Status.ExternalIPs...)
	check("with an egress gateway")

	c.Update(l.Vpc, func() {
		l.Vpc.Spec.PolicyRoutes = []kubeovnv1.PolicyRoute{
			{Priority: 32000, Match: "ip4.src == 10.47.0.10", Action: "reroute", NextHopIP: "10.47.0.99"},
			{Priority: 32000, Match: "ip6.src == fd00:47::10", Action: "reroute", NextHopIP: "fd00:47::99"},
		}
	})
	c.AwaitCondition(l.Vpc, "Ready", metav1.ConditionTrue)
	check("with all that the pod sends rerouted")

	c.RestartAgents(lab.Node1)
	check("after a restart")
	c.Weft(lab.Node1, "fastpath", "off")
	c.T.Cleanup(func() { c.Weft(lab.Node1, "fastpath", "on") })
	check("with the fast path off")
}
