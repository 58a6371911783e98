package ovn

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/netpolicy"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

// ACL priorities of NetworkPolicy. The first two are Kube-OVN's, since Subnets' ACLs are numbered around them.
const (
	priorityIsolate      = 2000
	priorityPolicyAllow  = 2001
	priorityStillPrivate = 2002
	priorityOwnNode      = 2003
)

// isolatedGroup holds the default VPC's pods whose ingress some policy restricts.
const isolatedGroup = "weft_isolated"

var families = []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}

// IsolatesFromNodes reports whether a policy would shut out its pods' own nodes, and so needs the two Units below.
func IsolatesFromNodes(p netpolicy.Policy) bool {
	return p.Ingress != nil && p.Vpc == network.DefaultVpc
}

// TranslateIsolatedGroup returns the port group that such policies put their pods in.
func TranslateIsolatedGroup() *northbound.Unit {
	u := northbound.NewUnit(problem.Ref{Kind: "Vpc", Name: network.DefaultVpc})
	u.AddPortGroup(northbound.PortGroup{Name: isolatedGroup})
	return u
}

// TranslateOwnNodeAccess lets a node reach its own pods in that group, as Kubernetes does for the kubelet's probes.
func TranslateOwnNodeAccess(join *network.Record) *northbound.Unit {
	u := northbound.NewUnit(problem.Ref{Kind: "Vpc", Name: network.DefaultVpc})
	for _, addr := range join.Addrs() {
		u.AddACL(northbound.GroupHasACL, isolatedGroup, northbound.ACL{
			Direction: network.ToPod, Priority: priorityOwnNode, Action: network.ACLAllowRelated,
			Match: fmt.Sprintf("outport == @%[1]s && %[2]s.dst == $%[3]s_%[2]s && %[2]s.src == %[4]s",
				isolatedGroup, network.MatchFamily(addr), northbound.NodeGroup(join.Node), addr),
		})
	}
	return u
}

// aclWriter writes the ACLs for one direction of a policy.
type aclWriter struct {
	unit  *northbound.Unit
	group string
	// direction is the ACLs'; port and peer are the fields that hold the policy's pod and the other end.
	direction, port, peer string
	options               map[string]string
}

// TranslateNetworkPolicy returns the rows of a policy in one VPC.
func TranslateNetworkPolicy(m *network.Model, p netpolicy.Policy) *northbound.Unit {
	u := northbound.NewUnit(p.Object)
	group := "weft_policy_" + northbound.Digest(p.Object.String(), p.Vpc)
	u.AddPortGroup(northbound.PortGroup{Name: group})
	for _, pod := range p.Pods {
		u.Link(northbound.GroupHasPort, group, pod.Record.Name)
		if IsolatesFromNodes(p) {
			u.Link(northbound.GroupHasPort, isolatedGroup, pod.Record.Name)
		}
	}
	if p.Ingress != nil {
		ingress := aclWriter{unit: u, group: group, direction: network.ToPod, port: "outport", peer: "src"}
		ingress.addRules(p.Ingress)
		ingress.keepPrivate(m.Vpcs[p.Vpc])
		if p.Vpc != network.DefaultVpc {
			ingress.admitProbes(m.Config)
		}
	}
	if p.Egress != nil {
		// Egress rules match a Service's backend, not its ClusterIP.
		afterBalancing := map[string]string{"apply-after-lb": "true"}
		aclWriter{
			unit: u, group: group, direction: network.FromPod, port: "inport", peer: "dst", options: afterBalancing,
		}.addRules(p.Egress)
	}
	return u
}

func (w aclWriter) add(field string, priority int, action string, terms ...string) {
	w.unit.AddACL(northbound.GroupHasACL, w.group, northbound.ACL{
		Direction: w.direction, Priority: priority, Action: action, Options: w.options, ExternalIDs: northbound.From(field),
		Match: w.port + " == @" + w.group + " && " + strings.Join(terms, " && "),
	})
}

func (w aclWriter) addRules(d *netpolicy.Direction) {
	w.add("spec.policyTypes", priorityIsolate, network.ACLDrop, "ip")
	// Besides neighbour discovery, this makes the switch track connections, so that replies pass.
	w.add("spec.policyTypes", priorityPolicyAllow, network.ACLAllowRelated, "nd")
	for _, rule := range d.Rules {
		for _, family := range families {
			peers := network.MatchFamily(family)
			if !rule.AnyPeer {
				peers = w.inSet(w.peer, family, rule.Peers, rule.Field)
			}
			if rule.AnyPort {
				w.add(rule.Field, priorityPolicyAllow, network.ACLAllowRelated, peers)
			}
			for i, port := range rule.Ports {
				terms := []string{peers, portMatch(port)}
				if port.Only != nil {
					terms = append(terms, w.inSet("dst", family, hostPrefixes(port.Only), rule.Field+strconv.Itoa(i)))
				}
				w.add(rule.Field, priorityPolicyAllow, network.ACLAllowRelated, terms...)
			}
		}
	}
}

// admitProbes lets the kubelet through in a tenant's VPC. A node sends from these addresses only to its own pods.
func (w aclWriter) admitProbes(ranges network.Config) {
	for _, reserved := range ranges.Reserved {
		w.add("", priorityOwnNode, network.ACLAllowRelated,
			network.MatchFamily(reserved.Addr())+".src == "+network.ProbeBlock(reserved).String())
	}
}

// inSet adds an address set of one family's prefixes, and matches a field against it.
// Pods then come and go without a change to any ACL.
func (w aclWriter) inSet(field string, family netip.Addr, prefixes []netip.Prefix, key string) string {
	name := "weft_peers_" + northbound.Digest(w.group, key, network.MatchFamily(family))
	var members []string
	for _, p := range prefixes {
		if network.SameFamily(p.Addr(), family) {
			members = append(members, p.String())
		}
	}
	w.unit.AddAddressSet(northbound.AddressSet{Name: name, Addresses: slices.Compact(slices.Sorted(slices.Values(members)))})
	return network.MatchFamily(family) + "." + field + " == $" + name
}

func hostPrefixes(addrs []netip.Addr) []netip.Prefix {
	hosts := make([]netip.Prefix, len(addrs))
	for i, addr := range addrs {
		hosts[i] = netip.PrefixFrom(addr, addr.BitLen())
	}
	return hosts
}

func portMatch(port netpolicy.Port) string {
	protocol := strings.ToLower(string(port.Protocol))
	switch port.Last {
	case 0:
		return protocol
	case port.First:
		return fmt.Sprintf("%s.dst == %d", protocol, port.First)
	default:
		return fmt.Sprintf("%d <= %s.dst <= %d", port.First, protocol, port.Last)
	}
}

// keepPrivate stops a policy's allow, which outranks a private Subnet's drop, from opening that Subnet.
func (w aclWriter) keepPrivate(v *network.Vpc) {
	for _, subnet := range v.Subnets {
		if subnet.PrivateTo == nil {
			continue
		}
		// OVN multiplies out "!=" over several prefixes, so the forbidden sources are listed instead.
		var forbidden netipx.IPSetBuilder
		for _, allowed := range subnet.PrivateTo {
			forbidden.AddPrefix(allowed)
		}
		forbidden.Complement()
		for _, own := range subnet.Prefixes() {
			w.add("", priorityStillPrivate, network.ACLDrop, network.MatchFamily(own.Addr())+".dst == "+own.String(),
				w.inSet("src", own.Addr(), network.Build(&forbidden).Prefixes(), "private "+subnet.Name))
		}
	}
}
