package e2e

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

const lanIPs = "10.30.0.254,fd00:10:30::fe"

func addressPair(text string) (addrs []netip.Addr) {
	for part := range strings.SplitSeq(text, ",") {
		addrs = append(addrs, netip.MustParseAddr(part))
	}
	return addrs
}

// natObject creates an object of a kubeovn.io kind, given its spec in YAML's flow style.
func natObject(c *Cluster, kind, name, spec string, args ...any) *unstructured.Unstructured {
	c.T.Helper()
	return c.Apply("", fmt.Sprintf("---\n{apiVersion: kubeovn.io/v1, kind: %s, metadata: {name: %s}, spec: {%s}}",
		kind, c.Name(name), fmt.Sprintf(spec, args...)))[0]
}

func awaitReady(c *Cluster, objects ...*unstructured.Unstructured) {
	c.T.Helper()
	for _, object := range objects {
		c.AwaitCondition(object, "Ready", metav1.ConditionTrue)
	}
}

// inboundScene has three pods that serve port 80. The first has the floating address. The second is behind port 8888 of
// the shared one, from which it also leaves. The third has no rule.
type inboundScene struct {
	c                *Cluster
	tenant           Tenant
	external         *External
	pods             []*Pod
	floating, shared []netip.Addr
	// gateway is what "weft egress" calls the one that has the addresses.
	gateway string
}

func newInboundScene(c *Cluster) *inboundScene {
	s := &inboundScene{c: c, tenant: c.Tenant("inbound", egressCIDR), external: c.External().Declare()}
	s.floating, s.shared = addressPair(s.external.Address(11)), addressPair(s.external.Address(12))
	s.pods = egressPods(c, s.tenant.Name, 3, lab.Nodes...)
	for _, pod := range s.pods {
		pod.Serve(80)
	}
	return s
}

// callFromAfar has lab.Outside call the scene's addresses from beyond the external network.
func (s *inboundScene) callFromAfar() {
	outside := s.c.Host(lab.Outside)
	for family, source := range Internet {
		for _, addr := range []netip.Addr{s.floating[family], s.shared[family]} {
			device := regexp.MustCompile(`dev (\S+)`).FindStringSubmatch(outside.Run("ip", "route", "get", addr.String()))[1]
			outside.Run("ip", "route", "replace", addr.String(), "dev", device, "src", source.String())
			s.c.T.Cleanup(func() { outside.Run("ip", "route", "del", addr.String()) })
		}
	}
}

// addNatGateway serves the scene with a VpcNatGateway, and returns that, its two addresses and its rules.
func (s *inboundScene) addNatGateway(spec string) []*unstructured.Unstructured {
	c, lan := s.c, addressPair(lanIPs)
	s.gateway = c.Name("nat")
	c.Update(s.tenant.Vpc, func() {
		s.tenant.Vpc.Spec.StaticRoutes = []kubeovnv1.StaticRoute{
			{CIDR: "0.0.0.0/0", NextHopIP: lan[0].String()}, {CIDR: "::/0", NextHopIP: lan[1].String()},
		}
	})
	const eip, dnat = "natGwDp: %s, v4ip: %s, v6ip: '%s'", "eip: %s, protocol: %s, externalPort: '8888', internalPort: '80', internalIp: '%s,%s'"
	first, second, shared := s.pods[0], s.pods[1], c.Name("shared")
	objects := []*unstructured.Unstructured{
		natObject(c, "VpcNatGateway", "nat", "vpc: %s, subnet: %s, lanIp: '%s', externalSubnets: [%s], %s",
			s.tenant.Name, s.tenant.Subnet.Name, lanIPs, s.external.Subnet, spec),
		natObject(c, "IptablesEIP", "floating", eip, s.gateway, s.floating[0], s.floating[1]),
		natObject(c, "IptablesEIP", "shared", eip, s.gateway, s.shared[0], s.shared[1]),
		natObject(c, "IptablesFIPRule", "fip", "eip: %s, internalIp: '%s,%s'", c.Name("floating"), first.IPv4, first.IPv6),
		natObject(c, "IptablesDnatRule", "tcp", dnat, shared, "tcp", second.IPv4, second.IPv6),
		natObject(c, "IptablesDnatRule", "udp", dnat, shared, "udp", second.IPv4, second.IPv6),
		natObject(c, "IptablesSnatRule", "snat", "eip: %s, internalCIDR: '%s,%s'", shared, second.IPv4, second.IPv6),
	}
	awaitReady(c, objects...)
	return objects
}

func (s *inboundScene) expect(from Place, protocol string, addr netip.Addr, port uint16, server *Pod, client netip.Addr) {
	s.c.T.Helper()
	if reply := from.Reach(protocol, addr, port); reply.Server != server.Name || reply.Client != client {
		s.c.T.Errorf("%s calling %s port %d over %s got %+v, want %s to see %s", from.Name, addr, port, protocol, reply, server.Name, client)
	}
}

// expectForwarding checks both addresses from the outside, which calls from clients.
func (s *inboundScene) expectForwarding(clients []netip.Addr) {
	s.c.T.Helper()
	outside := s.c.Host(lab.Outside)
	for family, client := range clients {
		for _, protocol := range []string{"tcp", "udp"} {
			s.expect(outside, protocol, s.floating[family], 80, s.pods[0], client)
			s.expect(outside, protocol, s.shared[family], 8888, s.pods[1], client)
		}
	}
}

// expectOwnAddress has the first pod leave from its floating address, and call it.
func (s *inboundScene) expectOwnAddress() {
	s.external.SeenAs(s.pods[0], s.external.Address(11))
	for family, floating := range s.floating {
		s.expect(s.pods[0].Place, "tcp", floating, 80, s.pods[0], floating)
		s.expect(s.pods[0].Place, "udp", s.shared[family], 8888, s.pods[1], floating)
	}
}

// expectPolicyToJudgeTheClient admits one of the outside's addresses, and then only others.
func (s *inboundScene) expectPolicyToJudgeTheClient() {
	c, outside := s.c, s.c.Host(lab.Outside)
	admit := func(clients []netip.Addr) *unstructured.Unstructured {
		return c.Apply(s.tenant.Name, fmt.Sprintf(`---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: clients}, spec: {podSelector: {},
  ingress: [{from: [{ipBlock: {cidr: %s/32}}, {ipBlock: {cidr: '%s/128'}}]}]}}`, clients[0], clients[1]))[0]
	}
	admit(ExternalRouter)
	for family, floating := range s.floating {
		outside.Blocked("tcp", floating, 80)
		awaitTrace(c, lab.Node1, fmt.Sprint(Internet[family], " ", netip.AddrPortFrom(s.shared[family], 8888)), "dropped", "NetworkPolicy")
	}
	policy := admit(Internet)
	s.expectForwarding(Internet)
	c.Delete(policy)
}

func (s *inboundScene) expectCommandsToKnow(fipKind, dnatKind string) {
	c, outside := s.c, s.c.Host(lab.Outside)
	for family, client := range Internet {
		port := netip.AddrPortFrom(s.shared[family], 8888)
		confirmTrace(c, outside, awaitTrace(c, lab.Node1, fmt.Sprint(client, " ", port), "delivered", dnatKind), s.pods[1].Place)
		own := fmt.Sprint(s.pods[0].Name, " ", netip.AddrPortFrom(s.floating[family], 80))
		confirmTrace(c, s.pods[0].Place, awaitTrace(c, lab.Node2, own, "delivered", fipKind), s.pods[0].Place)
		awaitTrace(c, lab.Node1, fmt.Sprint(client, " ", netip.AddrPortFrom(s.shared[family], 80)), "dropped", "no rule for tcp port 80")
		for _, command := range [][]string{{"egress", s.gateway}, {"topology", "--vpc", s.tenant.Name}} {
			if text := c.Weft(lab.Node1, command...); !containsAll(text, []string{fipKind, dnatKind, port.String() + "/udp"}) {
				c.T.Errorf("weft %s shows:\n%s", command[0], text)
			}
		}
	}
}

// expectFlowsToName has the first pod call the forwarded port.
func (s *inboundScene) expectFlowsToName(kind string) {
	c, stream := s.c, s.pods[0].Stream(s.shared[0], 8888)
	keepTrying(c, func() { _ = stream.Echo(1000, 5*time.Second) })
	c.Eventually("weft flows to name the rule", func() error {
		flows := WeftJSON[agentapi.FlowReport](c, lab.Node1, "flows", "--pod", s.pods[0].Name).Flows
		if !slices.ContainsFunc(flows, func(f agentapi.Flow) bool { return f.Server.Object.Kind == kind && f.Verdict == agentapi.FlowForwarded }) {
			return fmt.Errorf("it shows %+v", flows)
		}
		return nil
	})
}

// asEgressGateway names the scene's gateway for the helpers that read an agent's view.
func (s *inboundScene) asEgressGateway() *kubeovnv1.VpcEgressGateway {
	return &kubeovnv1.VpcEgressGateway{ObjectMeta: metav1.ObjectMeta{Name: s.gateway}}
}

// expectFailover cuts the holder's uplink under open connections.
func (s *inboundScene) expectFailover(clients []netip.Addr) {
	c, outside := s.c, s.c.Host(lab.Outside)
	var streams []*Stream
	for family, floating := range s.floating {
		streams = append(streams, outside.Stream(floating, 80), outside.Stream(s.shared[family], 8888))
		streams = append(streams, s.pods[0].Stream(Internet[family], s.external.Port), s.pods[0].Stream(floating, 80))
	}
	g := s.asEgressGateway()
	holder := c.EgressView(lab.Node1, g).Addresses[0].Holder
	if forwards := egressMetric(c, lab.Host(holder), "inbound_forwards", g); forwards != 6 {
		c.T.Errorf("the metric counts %v forwards, want three in each family", forwards)
	}
	plug := c.Unplug(lab.Host(holder), "eth1")
	defer plug()
	cut := time.Now()
	egressEcho(c, streams...)
	c.T.Logf("every connection has echoed %v after the cut", time.Since(cut))
	s.expectForwarding(clients)
}

func TestInboundThroughNatGateway(t *testing.T) {
	s := newInboundScene(New(t))
	c, outside := s.c, s.c.Host(lab.Outside)
	objects := s.addNatGateway("")
	s.callFromAfar()
	s.expectForwarding(Internet)
	s.expectOwnAddress()
	s.external.SeenAs(s.pods[1], s.external.Address(12))
	for family, lan := range addressPair(lanIPs) {
		c.Eventually("lanIp to answer a ping", func() error { return s.pods[2].Ping(lan) })
		s.pods[2].Blocked("tcp", Internet[family], s.external.Port)
	}
	awaitTrace(c, lab.Node1, fmt.Sprint(s.pods[2].Name, " ", netip.AddrPortFrom(Internet[0], 80)), "dropped", "IptablesSnatRule")
	s.expectCommandsToKnow("IptablesFIPRule", "IptablesDnatRule")
	s.expectPolicyToJudgeTheClient()

	c.Delete(objects[4])
	outside.Blocked("tcp", s.shared[0], 8888)
	outside.Reach("udp", s.shared[0], 8888)
}

// The Vpc has no route to the outside, so only the rules lead the replies back.
func TestInboundThroughExternalPort(t *testing.T) {
	Slow(t)
	s := newInboundScene(Disruptive(t))
	c := s.c
	s.gateway = s.tenant.Name + ":" + s.external.Subnet
	labelExternalGateways(c, "node2", "node3")
	c.Update(s.tenant.Vpc, func() {
		s.tenant.Vpc.Spec.EnableExternal, s.tenant.Vpc.Spec.ExtraExternalSubnets = true, []string{s.external.Subnet}
	})
	const eip, dnat = "externalSubnet: %s, v4Ip: %s, v6Ip: '%s'", "ovnEip: %s, externalPort: '8888', internalPort: '80', "
	floating := natObject(c, "OvnEip", "floating", eip, s.external.Subnet, s.floating[0], s.floating[1])
	awaitReady(c, floating,
		natObject(c, "OvnEip", "shared", eip, s.external.Subnet, s.shared[0], s.shared[1]),
		natObject(c, "OvnFip", "fip", "ovnEip: %s, ipName: pod0.%s", c.Name("floating"), s.tenant.Name),
		natObject(c, "OvnDnatRule", "tcp", dnat+"ipName: pod1.%s", c.Name("shared"), s.tenant.Name),
		natObject(c, "OvnDnatRule", "udp", dnat+"protocol: udp, vpc: %s, v4Ip: %s, v6Ip: '%s'",
			c.Name("shared"), s.tenant.Name, s.pods[1].IPv4, s.pods[1].IPv6))
	s.callFromAfar()
	s.expectForwarding(Internet)
	s.expectOwnAddress()
	s.expectCommandsToKnow("OvnFip", "OvnDnatRule")
	s.expectPolicyToJudgeTheClient()
	s.expectFailover(Internet)

	// The nodes' own neighbours hear of an address that asks for it.
	frr := egressRouter(c)
	natObject(c, "BgpConf", "conf", "localASN: 65002, peerASN: 65001, neighbours: [%s], ebgpMultiHop: true, connectTime: 1s", lab.Outside.IPv4())
	t.Cleanup(func() {
		c.Kubectl("label", "nodes", "node2", "node3", "ovn.kubernetes.io/bgp-", "weftnet.io/bgp-conf-")
	})
	c.Kubectl("label", "nodes", "node2", "node3", "ovn.kubernetes.io/bgp=true", "weftnet.io/bgp-conf="+c.Name("conf"))
	c.Kubectl("annotate", "ovn-eips", floating.GetName(), "ovn.kubernetes.io/bgp=true")
	frr.AwaitRoutes(s.floatingRoutes()...)
}

// floatingRoutes lead to the floating address through the gateway's own.
func (s *inboundScene) floatingRoutes() []string {
	own := s.c.EgressView(lab.Node1, s.asEgressGateway()).Addresses[0].External
	return []string{fmt.Sprintf("%s/32 via %s", s.floating[0], own[0]), fmt.Sprintf("%s/128 via %s", s.floating[1], own[1])}
}

func TestNatGatewayFailsOverWithItsRoutes(t *testing.T) {
	Slow(t)
	s := newInboundScene(Disruptive(t))
	c := s.c
	frr := egressRouter(c)
	objects := s.addNatGateway(fmt.Sprintf("bgpSpeaker: {enabled: true, asn: 65002, remoteAsn: 65001, neighbors: [%s]}", lab.Outside.IPv4()))
	c.Kubectl("annotate", "iptables-eips", objects[1].GetName(), "ovn.kubernetes.io/bgp=true")
	frr.AwaitRoutes(s.floatingRoutes()...)
	s.expectForwarding(ExternalRouter)
	s.expectFlowsToName("IptablesDnatRule")
	s.expectFailover(ExternalRouter)
	frr.AwaitRoutes(s.floatingRoutes()...)
	for _, lan := range addressPair(lanIPs) {
		c.Eventually("lanIp to answer a ping", func() error { return s.pods[2].Ping(lan) })
	}
	c.Delete(objects[0])
	frr.AwaitRoutes()
	c.AwaitCondition(objects[1], "Ready", metav1.ConditionFalse, "spec.natGwDp")
}

// The file's pods have their addresses on second interfaces, so others stand in for them.
func TestCorpusNatGateway(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	const namespace, port = "vpc-nat-gw-ns", 7200
	manifest, _, _ := strings.Cut(c.Corpus("vpc/21-vpc-nat-gateway.yaml"), "---\n# Create pod 1")
	objects := c.Apply("", strings.NewReplacer("<vpc-nat-gw-ext-cidr>", "172.17.0.0/16", "<vpc-nat-gw-ext-gateway>", "172.17.0.1",
		"<vpc-nat-gw-ext-exclude-ip>", "- 172.17.0.1..172.17.0.20").Replace(manifest))
	awaitReady(c, objects[len(objects)-7:]...)
	outside := c.Host(lab.Outside)
	outside.Serve(port)
	for i, address := range []string{"10.101.0.3", "10.101.0.4"} {
		pod := c.Pod(namespace, fmt.Sprint("pod", i+1), Annotated("ovn.kubernetes.io/ip_address", address))
		pod.Serve(80)
		eip := &kubeovnv1.IptablesEIP{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("vpc-nat-gw-eip", i+1)}}
		c.Get(eip)
		public := netip.MustParseAddr(eip.Status.IP)
		in, out := outside.Reach("tcp", public, 8888), pod.Reach("tcp", lab.InternetIPv4, port)
		if in.Server != pod.Name || in.Client != ExternalRouter[0] || out.Client != public || eip.Status.NAT != "dnat,snat" {
			t.Errorf("%s has %+v; the call in got %+v, and the call out %+v", eip.Name, eip.Status, in, out)
		}
	}
}

func TestFloatingAddressInTheDefaultVpc(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	namespace, external, outside := c.Namespace("floating"), c.External().Declare(), c.Host(lab.Outside)
	vpc := &kubeovnv1.Vpc{ObjectMeta: metav1.ObjectMeta{Name: network.DefaultVpc}}
	labelExternalGateways(c, "node2")
	t.Cleanup(func() { c.Update(vpc, func() { vpc.Spec.EnableExternal, vpc.Spec.ExtraExternalSubnets = false, nil }) })
	c.Update(vpc, func() { vpc.Spec.EnableExternal, vpc.Spec.ExtraExternalSubnets = true, []string{external.Subnet} })
	pod, floating := c.Pod(namespace, "web", On(lab.Node1)), addressPair(external.Address(11))
	pod.Serve(80)
	awaitReady(c, natObject(c, "OvnEip", "web", "externalSubnet: %s, v4Ip: %s, v6Ip: '%s'", external.Subnet, floating[0], floating[1]),
		natObject(c, "OvnFip", "web", "ovnEip: %s, ipName: web.%s", c.Name("web"), namespace))
	s := &inboundScene{c: c, floating: floating, shared: addressPair(external.Address(12))}
	s.callFromAfar()
	external.SeenAs(pod, external.Address(11))
	node := c.Host(lab.Node3)
	node.Serve(external.Port)
	for family, client := range Internet {
		s.expect(outside, "tcp", floating[family], 80, pod, client)
		s.expect(pod.Place, "tcp", floating[family], 80, pod, floating[family])
		if seen := pod.Reach("tcp", node.Addresses()[family], external.Port).Client; seen == floating[family] {
			t.Errorf("the pod reaches a node by way of the outside, as %s", seen)
		}
	}
}

// Kube-OVN's objects name no external address in their specs here, and the Vpc has no route.
func TestTakingOverANatGateway(t *testing.T) {
	Slow(t)
	s := newInboundScene(Disruptive(t))
	c, tenant := s.c, s.tenant
	resume, k := withdrawAgents(c), &kubeOVN{Cluster: c}
	gateway := &kubeovnv1.VpcNatGateway{ObjectMeta: k.meta("", c.Name("nat")), Spec: kubeovnv1.VpcNatGatewaySpec{
		Vpc: tenant.Name, Subnet: tenant.Subnet.Name, LanIP: lanIPs, ExternalSubnets: []string{s.external.Subnet}, InternalSubnets: []string{tenant.Subnet.Name},
		Namespace: tenant.Name,
	}}
	eip := &kubeovnv1.IptablesEIP{ObjectMeta: k.meta("", c.Name("eip")), Spec: kubeovnv1.IptablesEIPSpec{NatGwDp: gateway.Name}}
	c.Create(gateway, eip)
	gateway.Status, eip.Status = kubeovnv1.VpcNatGatewayStatus{Ready: true, LanIP: lanIPs}, kubeovnv1.IptablesEIPStatus{Ready: true, IP: s.shared[0].String()}
	c.Must(c.Client.Status().Update(c.Context(), gateway))
	c.Must(c.Client.Status().Update(c.Context(), eip))
	rule := natObject(c, "IptablesSnatRule", "all", "eip: %s, internalCIDR: '%s'", eip.Name, egressCIDR)
	former, _ := k.pod(tenant.Name, "vpc-nat-gw-0", lab.Node1, tenant.Subnet.Name, lanIPs, Annotated("ovn.kubernetes.io/vpc_nat_gw", gateway.Name))
	resume()

	c.AwaitCondition(gateway, "Ready", metav1.ConditionFalse, former.Name)
	c.Delete(former)
	awaitReady(c, rule)
	c.Get(gateway)
	c.Get(eip)
	if gateway.Status.LanIP != lanIPs || eip.Status.IP != s.shared[0].String() {
		t.Errorf("the gateway has %+v, and its address %+v", gateway.Status, eip.Status)
	}
	s.external.SeenAs(s.pods[2], eip.Status.IP+","+eip.Status.V6IP)
	c.awaitRoll()
}
