package network

import (
	"cmp"
	"net/netip"
	"slices"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/match"
)

// This file says what Subnets' ACLs and Vpcs' policies would do with a relayed connection if OVN saw its real ends.
// A drop that reads anything but addresses, the protocol, the destination port and the pod's own port is left to OVN.

// Closure is a rule, with the sources whose connections to one backend it drops.
type Closure struct {
	Object  problem.Ref
	Field   string
	Sources *netipx.IPSet
	// Who says whose addresses those are.
	Who Callers
}

// Callers tells apart those who may have the same address.
type Callers int

// Callers are anyone, the pods of a rule's own VPC, or those who are neither pods nor nodes.
const (
	Anyone Callers = iota
	OwnPods
	Outsiders
)

// Backend is where a node relays a connection to.
type Backend struct {
	Vpc      string
	Protocol corev1.Protocol
	Address  netip.AddrPort
}

// rankedRule is an ACL or a policy, in a list whose first match decides.
type rankedRule struct {
	object       problem.Ref
	field, match string
	drops        bool
}

// HasDrops reports whether any of v's policies, or of its Subnets' ACLs, drops.
func (v *Vpc) HasDrops() bool {
	return slices.ContainsFunc(v.Policies, func(p Policy) bool { return p.Effect() == kubeovnv1.ActionDrop }) ||
		slices.ContainsFunc(v.Subnets, func(s *Subnet) bool { return slices.ContainsFunc(s.ACLs, ACL.drops) })
}

func (a ACL) drops() bool { return !slices.Contains(aclAllows, a.Action) }

// rankedACLs returns two lists, both of which a packet must pass: the user's ACLs, and a private Subnet's with those that outrank them.
func (s *Subnet) rankedACLs(direction string) [][]rankedRule {
	var users, private []rankedRule
	dropsFirst := map[bool]int{true: 0, false: 1}
	for _, a := range slices.SortedStableFunc(slices.Values(s.ACLs), func(a, b ACL) int {
		return cmp.Or(b.Priority-a.Priority, dropsFirst[a.drops()]-dropsFirst[b.drops()])
	}) {
		rule := rankedRule{problem.Ref{Kind: "Subnet", Name: s.Name}, a.Field, a.Match, a.drops()}
		if a.Direction == direction && !a.Private {
			users = append(users, rule)
		}
		if a.Direction == direction && s.Private && (a.Private || a.Priority > PriorityPrivate && !a.drops()) {
			private = append(private, rule)
		}
	}
	return [][]rankedRule{users, private}
}

// rankedPolicies leaves out the drops that spare a destination inside the cluster.
func (v *Vpc) rankedPolicies(to netip.Addr) (rules []rankedRule) {
	for _, p := range v.RankedPolicies() {
		// A reroute that has lost its next hops ranks as it did with them.
		drops := p.Action == kubeovnv1.ActionDrop || p.Effect() == kubeovnv1.ActionDrop && p.Priority >= PriorityOwnSubnets
		if !p.Spares.Inside || ipnet.Covers(p.Spares.Named, to) {
			rules = append(rules, rankedRule{problem.Ref{Kind: "Vpc", Name: v.Name}, p.Field, p.Match, drops})
		}
	}
	return rules
}

// closures walks each list with the packets from some sources.
func (m *Model) closures(packet match.Packet, from *netipx.IPSet, lists ...[]rankedRule) (closures []Closure) {
	env := match.Env{Members: map[string][]string{}}
	for _, pool := range m.Pools {
		if pool.AddressSet != "" {
			env.Members[pool.AddressSet] = Strings(pool.Addresses.Prefixes())
		}
	}
	sources := func(rule rankedRule) *netipx.IPSet {
		packet.Doubt = !rule.drops
		return match.Sources(rule.match, env, packet)
	}
	for _, rules := range lists {
		var undecided netipx.IPSetBuilder
		undecided.AddSet(from)
		// The allows are read only once a drop below them matches, which for most backends none does.
		var allows []rankedRule
		for _, rule := range rules {
			if !rule.drops {
				allows = append(allows, rule)
				continue
			}
			matched := sources(rule)
			if !matched.Overlaps(from) {
				continue
			}
			for _, allow := range allows {
				undecided.RemoveSet(sources(allow))
			}
			allows = nil
			taken := undecided.Clone()
			taken.Intersect(matched)
			undecided.RemoveSet(matched)
			if dropped := Build(taken); len(dropped.Ranges()) > 0 {
				closures = append(closures, Closure{Object: rule.object, Field: rule.field, Sources: dropped})
			}
		}
	}
	return closures
}

func sourcesIn(prefixes []netip.Prefix, except ...netip.Prefix) *netipx.IPSet {
	set := setOf(prefixes)
	for _, p := range except {
		set.RemovePrefix(p)
	}
	return Build(set)
}

func (b Backend) packet() match.Packet {
	return match.Packet{Destination: b.Address, UDP: b.Protocol == corev1.ProtocolUDP}
}

// ClosedFrom returns the rule of a pod's own Subnet or Vpc that drops its connections to a backend in another VPC, if any.
func (m *Model) ClosedFrom(pod *Record, address netip.Addr, b Backend) (Closure, bool) {
	v, subnet := m.Vpcs[pod.Vpc], m.Subnets[pod.Subnet]
	if v == nil || subnet == nil {
		return Closure{}, false
	}
	// In the pod's own rules, an address of its own VPC means that VPC's pod.
	packet := b.packet()
	packet.HidesDestination = slices.ContainsFunc(v.Subnets, func(s *Subnet) bool { return ipnet.Covers(s.Prefixes(), b.Address.Addr()) })
	atSwitch, from := packet, sourcesIn([]netip.Prefix{ipnet.Host(address)})
	atSwitch.Inport = pod.Name
	closures := m.closures(atSwitch, from, subnet.rankedACLs(FromPod)...)
	closures = append(closures, m.closures(packet, from, v.rankedPolicies(b.Address.Addr()))...)
	if len(closures) == 0 {
		return Closure{}, false
	}
	return closures[0], true
}

// ClosedTo returns the rules of a pod's VPC that drop some clients' connections to it, where it is a backend.
// The VPC's own pods are judged as if they had called its ClusterIP. Others are held to the drops that name them, since OVN applies
// the rest to the node's address. A custom VPC's rule admits that address only in order to admit them. The default VPC's must admit
// it for the node's own sake, so there outsiders are judged as if they had called the pod itself.
func (m *Model) ClosedTo(pod *Record, b Backend) (closures []Closure) {
	v, subnet := m.Vpcs[pod.Vpc], m.Subnets[pod.Subnet]
	if v == nil || subnet == nil {
		return nil
	}
	packet, atSwitch := b.packet(), b.packet()
	atSwitch.Outport = pod.Name
	policies, relays := v.rankedPolicies(b.Address.Addr()), m.RelaySources(pod.Vpc)
	// Between a pod and its router a packet meets the ACLs of both directions.
	fromRouter, toPod := subnet.rankedACLs(FromPod), subnet.rankedACLs(ToPod)
	var own []netip.Prefix
	for _, s := range v.Subnets {
		own = append(own, s.Prefixes()...)
		// Only the default VPC's pods can reach a node that relays into their own VPC.
		if !v.IsDefault() || s.Name == JoinSubnet || len(s.ACLs) == 0 {
			continue
		}
		lists := slices.Concat(s.rankedACLs(FromPod), s.rankedACLs(ToPod))
		closures = append(closures, m.closures(packet, sourcesIn(s.Prefixes()), lists...)...)
	}
	if v.IsDefault() {
		pods := sourcesIn(own, relays...)
		closures = slices.Concat(closures, m.closures(packet, pods, policies, fromRouter[0]), m.closures(atSwitch, pods, toPod...))
	}
	closures = about(OwnPods, closures)
	others := sourcesIn([]netip.Prefix{ipnet.Default(b.Address.Addr())}, own...)
	if v.IsDefault() {
		asItself := slices.Concat(m.closures(packet, others, policies, fromRouter[0]), m.closures(atSwitch, others, toPod...))
		closures = append(closures, about(Outsiders, asItself)...)
	}
	naming := func(rules []rankedRule, packet match.Packet) []rankedRule {
		return slices.DeleteFunc(slices.Clone(rules), func(rule rankedRule) bool {
			return rule.drops && slices.ContainsFunc(relays, match.Sources(rule.match, match.Env{}, packet).OverlapsPrefix)
		})
	}
	closures = append(closures, m.closures(packet, others, naming(policies, packet), naming(fromRouter[0], packet))...)
	return append(closures, m.closures(atSwitch, others, naming(toPod[0], atSwitch))...)
}

func about(who Callers, closures []Closure) []Closure {
	for i := range closures {
		closures[i].Who = who
	}
	return closures
}
