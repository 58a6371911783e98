package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/weftnet/weft/test/lab"
)

// This file reads the manual's "Access rules" one packet at a time, and shares no code with Weft.

// modelRule is an ACL or a policy route. It always names a server's port, so it never matches a reply.
type modelRule struct {
	priority int
	drops    bool
	// from and to are invalid for any address.
	from, to netip.Prefix
	protocol corev1.Protocol
	port     int32
}

func (r modelRule) match() string {
	terms := []string{fmt.Sprintf("%s.dst == %d", strings.ToLower(string(r.protocol)), r.port)}
	for i, prefix := range []netip.Prefix{r.from, r.to} {
		if prefix.IsValid() {
			terms = append(terms, fmt.Sprintf("%s.%s == %s", map[int]string{32: "ip4", 128: "ip6"}[prefix.Addr().BitLen()], []string{"src", "dst"}[i], prefix))
		}
	}
	return strings.Join(terms, " && ")
}

// modelRules has the highest priority first.
type modelRules []modelRule

func (rules modelRules) first(a attempt) (rule modelRule, found bool) {
	within := func(p netip.Prefix, end *modelPod) bool { return !p.IsValid() || p.Contains(end.addresses[a.family]) }
	for _, r := range rules {
		if r.protocol == a.protocol && r.port == a.port && within(r.from, a.from) && within(r.to, a.to) {
			return r, true
		}
	}
	return rule, false
}

func (rules modelRules) pass(a attempt) bool {
	rule, _ := rules.first(a)
	return !rule.drops
}

// namingSources leaves out the drops that apply to everyone.
func (rules modelRules) namingSources() modelRules {
	return slices.DeleteFunc(slices.Clone(rules), func(r modelRule) bool { return r.drops && !r.from.IsValid() })
}

type modelVpc struct {
	isDefault bool
	policies  modelRules
	// relay is a node, as the VPC's pods see it.
	relay *modelPod
}

type modelSubnet struct {
	vpc      *modelVpc
	prefixes []netip.Prefix
	private  bool
	out, in  modelRules
}

// crosses judges a packet between a pod and the router. It meets the ACLs of both directions, whichever way it goes.
// insider says whether a private Subnet admits it by itself.
func (s *modelSubnet) crosses(a attempt, insider bool) bool {
	const privatePriority = 1000
	rule, matched := s.in.first(a)
	return s.out.pass(a) && !rule.drops && (!s.private || insider || matched && rule.priority > privatePriority)
}

// party is a pod, or with no Subnet a host or a Gateway.
type party struct {
	*modelPod
	subnet *modelSubnet
}

// call is an attempt with its ends' places.
type call struct {
	attempt
	client, server party
	policies       policySet
}

func (c call) as(other *modelPod) attempt {
	c.from = other
	return c.attempt
}

func (c call) policyLetsOut() bool {
	return c.policies.lets(c.attempt, networkingv1.PolicyTypeEgress, c.client.modelPod, c.server.modelPod)
}

func (c call) policyLetsIn(client *modelPod) bool {
	return c.policies.lets(c.attempt, networkingv1.PolicyTypeIngress, c.server.modelPod, client)
}

// leaves is about the client's own side, up to and through its router.
func (c call) leaves() bool {
	return c.policyLetsOut() && c.client.subnet.crosses(c.attempt, false) && c.client.subnet.vpc.policies.pass(c.attempt)
}

// arrivesAsItself is about the server's side, where it sees the client's address. No two pods share a Subnet.
func (c call) arrivesAsItself() bool {
	return c.policyLetsIn(c.client.modelPod) && c.server.subnet.crosses(c.attempt, false)
}

// passesAsNode is about the administrator's rules, which see the node of a relayed connection.
func (c call) passesAsNode() bool {
	vpc := c.server.subnet.vpc
	return vpc.policies.pass(c.as(vpc.relay)) && c.server.subnet.crosses(c.as(vpc.relay), vpc.isDefault)
}

// arrivesRelayed is about the server's side, where it sees a node.
func (c call) arrivesRelayed() bool {
	server := c.server.subnet
	if home := c.client.subnet; home != nil && home.vpc == server.vpc {
		return c.passesAsNode() && home.crosses(c.attempt, false) && c.arrivesAsItself()
	}
	if c.client.name == string(lab.Outside) && server.vpc.isDefault {
		return c.passesAsNode() && server.vpc.policies.pass(c.attempt) && c.arrivesAsItself()
	}
	dropsByName := func(rules modelRules) bool { return !rules.namingSources().pass(c.attempt) }
	named := slices.ContainsFunc([]modelRules{server.in, server.out, server.vpc.policies}, dropsByName)
	return c.passesAsNode() && !named && c.policyLetsIn(c.client.modelPod)
}

// translatedAtClient is a pod's call to another's own address, a ClusterIP, a LoadBalancer address, or a port of its own node.
func (c call) translatedAtClient() bool {
	home := c.client.subnet
	if home.vpc == c.server.subnet.vpc {
		return c.leaves() && c.arrivesAsItself()
	}
	return c.policyLetsOut() && home.out.pass(c.attempt) && home.vpc.policies.pass(c.attempt) && c.arrivesRelayed()
}

// byAnotherNode is a pod's call to a port of a node that is not its own. Its egress policies see that node.
func (c call) byAnotherNode(node *modelPod, port int32) bool {
	first := attempt{c.client.modelPod, node, c.family, c.protocol, port}
	return c.policies.lets(first, networkingv1.PolicyTypeEgress, c.client.modelPod, node) && c.client.subnet.crosses(first, false) && c.arrivesRelayed()
}

// keepingSource is an outsider's call to a host port or a Local node port. A custom VPC's rules see the node, whatever its pod sees.
func (c call) keepingSource() bool {
	if c.server.subnet.vpc.isDefault {
		return c.arrivesAsItself()
	}
	return c.arrivesRelayed()
}

// byOwnProcess is a node's call to its own node port.
func (c call) byOwnProcess(hostsServer bool, join *modelPod) bool {
	admitted := hostsServer || c.policyLetsIn(join) || !c.server.subnet.vpc.isDefault && c.policyLetsIn(c.client.modelPod)
	return admitted && c.passesAsNode()
}

// byGateway has the Gateway for its client.
func (c call) byGateway() bool { return c.policyLetsIn(c.client.modelPod) && c.passesAsNode() }

// rules makes up to three. Their sources are among from, and their destinations among to.
func (g policyGenerator) rules(from, to []netip.Prefix) (rules modelRules) {
	some := func(prefixes []netip.Prefix, family int) netip.Prefix {
		return oneOf(g, netip.Prefix{}, prefixes[2*g.IntN(len(prefixes)/2)+family])
	}
	for _, priority := range []int{2500, 1005, 100} {
		if family := g.IntN(2); g.IntN(3) > 0 {
			rules = append(rules, modelRule{
				priority: priority, drops: priority < 2000 || g.IntN(2) == 0, from: some(from, family), to: some(to, family),
				protocol: oneOf(g, matrixProtocols...), port: oneOf(g, matrixPorts...),
			})
		}
	}
	return rules
}
