package netpolicy

import (
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// A cost is a number of OpenFlow rules on the busiest node. Work that makes no rule counts as rules that take about as long.
const (
	// rowCost is that of a port group or an ACL, apart from its lists. An ACL's includes the rule that joins them.
	rowCost = 8
	// selectorCost is that of a peer's selector, which the leader tries on pods.
	selectorCost = 8
	// remotePodsPerRule is how many of a policy's pods on other nodes count as one rule. ovn-controller expands them, and installs nothing.
	remotePodsPerRule = 16
)

// Cost returns what the Policy costs ovn-controller, which repeats each ACL for every Subnet with one of the Policy's pods.
func (p Policy) Cost() int {
	type place struct{ subnet, node string }
	onNode, busiest := map[place]int{}, map[string]int{}
	for _, pod := range p.Pods {
		at := place{pod.Record.Subnet, pod.Record.Node}
		onNode[at]++
		busiest[at.subnet] = max(busiest[at.subnet], onNode[at])
	}
	remote := len(p.Pods) / remotePodsPerRule
	pods := remote
	for _, count := range busiest {
		pods += count
	}
	cost := rowCost + remote
	for _, d := range []*Direction{p.Ingress, p.Egress} {
		if d == nil {
			continue
		}
		for _, c := range d.Clauses {
			cost += pods + len(busiest)*(rowCost+c.Peers.size()+c.Receivers.size()+len(c.Ports))
		}
	}
	return cost
}

// SpecCost returns what a NetworkPolicy costs if each of its selectors selects one dual-stack pod. It needs no cluster.
func SpecCost(object *networkingv1.NetworkPolicy) int { return specCost(object, new(problem.List)) }

// Price is SpecCost that also reports the entries which cannot be read.
func Price(object *networkingv1.NetworkPolicy, problems *problem.List) Priced {
	return Priced{object, specCost(object, problems)}
}

func specCost(object *networkingv1.NetworkPolicy, problems *problem.List) (cost int) {
	object = object.DeepCopy()
	least := 0
	prepare := func(peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) {
		for _, peer := range peers {
			if peer.IPBlock == nil {
				cost += selectorCost
			} else if least <= MaxPolicyCost {
				block, _ := parseBlock(peer.IPBlock) // Resolve reports the error.
				least += len(block.Prefixes)
			}
		}
		least += rowCost
		numberNamedPorts(ports)
	}
	if slices.Contains(object.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
		for _, rule := range object.Spec.Ingress {
			prepare(rule.From, rule.Ports)
		}
	}
	if slices.Contains(object.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
		for _, rule := range object.Spec.Egress {
			prepare(rule.To, rule.Ports)
		}
	}
	// A policy that is plainly too large is not built. Exceptions can split a block into millions of prefixes.
	if cost+least > MaxPolicyCost {
		return cost + least
	}
	return cost + totalCost(Resolve(onePod{object.Namespace}, object, problems))
}

func totalCost(policies []Policy) (cost int) {
	for _, p := range policies {
		cost += p.Cost()
	}
	return cost
}

// numberNamedPorts gives the names numbers that do not adjoin, so that each costs a rule.
func numberNamedPorts(ports []networkingv1.NetworkPolicyPort) {
	const oddPorts = 1 << 15
	for i, port := range ports {
		if port.Port != nil && port.Port.StrVal != "" {
			ports[i].Port = new(intstr.FromInt(2*(i%oddPorts) + 1))
		}
	}
}

// onePod is a Cluster in which every selector finds the same pod.
type onePod struct{ namespace string }

var onePodAddresses = []netip.Prefix{netip.MustParsePrefix("192.0.2.2/24"), netip.MustParsePrefix("2001:db8::2/64")}

func (onePod) Vpc(name string) *network.Vpc {
	subnet := &network.Subnet{}
	for _, address := range onePodAddresses {
		subnet.Ranges = append(subnet.Ranges, network.Range{Prefix: address.Masked()})
	}
	return &network.Vpc{Name: name, Subnets: []*network.Subnet{subnet}}
}

func (onePod) VpcsOf(string) []string { return []string{network.DefaultVpc} }

func (c onePod) Namespaces(string, func(network.Namespace) bool) []network.Namespace {
	return []network.Namespace{{Name: c.namespace}}
}

func (onePod) Pods(string, string, labels.Selector) []network.Pod {
	return []network.Pod{{Record: &network.Record{Addresses: onePodAddresses}}}
}
