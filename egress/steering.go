package egress

import (
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go4.org/netipx"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

var families = []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}

// steer returns a gateway's rows. With no egress IPs in the plan they only drop its sources' traffic.
func (r *Round) steer(g *gateway, p *plan.Plan) *northbound.Unit {
	u := northbound.NewUnit(g.ref())
	if g.vpc == nil {
		return u
	}
	if len(p.EgressIPs) > 0 {
		addPorts(u, p, p.RouterPortName())
		r.guardRouterPort(u, g, p)
	}
	peers := peerDestinations(r.Model, g.vpc)
	for _, family := range families {
		sets := addressSets{u, g, family}
		sources := sets.match("src", "sources", g.sources.captured)
		outside := sets.except("outside", peers)
		match := sources + outside
		if len(g.sources.doubtful) > 0 {
			u.AddRouting(g.vpc.Name, northbound.Policy{
				Priority: network.PriorityGatewayDrop, Match: sets.match("src", "held", g.sources.held) + outside,
				Action: kubeovnv1.ActionDrop, ExternalIDs: northbound.From("spec.selectors"),
			})
		}
		if g.vpc.SparesGateways() {
			spared := sources + sets.except("spared", r.withNodes(g.vpc, peers))
			u.AddPolicy(g.vpc.Name, northbound.Jump(northbound.PriorityToGateways, spared, northbound.ChainGateways))
		}
		u.AddRouting(g.vpc.Name, northbound.Policy{Priority: network.PriorityGatewayDrop, Match: match, Action: kubeovnv1.ActionDrop})
		for _, egressIP := range p.EgressIPs {
			if !ipnet.FirstOfFamily(egressIP.External, family).IsValid() {
				continue
			}
			hop := ipnet.FirstOfFamily(p.Inside.Hops.NextHops(egressIP.Index), family)
			reroute := func(priority int, match string) {
				u.AddRouting(g.vpc.Name, northbound.Policy{
					Priority: priority, Match: match, Action: kubeovnv1.ActionReroute, NextHops: []string{hop.String()},
				})
			}
			if buckets, serving := bucketMatch(p.Buckets, egressIP.Index, family); serving {
				reroute(network.PriorityGateway, match+buckets)
				// OVN routes a packet on the sender's node, so this matches only senders on the replica's node.
				if plan.IsLocalChoice(p, egressIP) {
					reroute(network.PriorityGatewayLocal, fmt.Sprintf("%s && is_chassis_resident(%q)", match, p.PortName(egressIP.Home)))
				}
			}
		}
	}
	return u
}

func addPorts(u *northbound.Unit, p *plan.Plan, routerPort string) {
	u.Connect(p.VPC, p.Inside.Subnet, northbound.RouterPort{
		Name: routerPort, MAC: p.RouterMAC().String(), Networks: routerNetworks(p.Inside.Hops),
	})
	for _, replica := range p.Replicas {
		id := plan.ReplicaID(replica.Node)
		// There is no port security. A replica forwards the outside's addresses and takes over
		// its peers' next hops, and with MACs alone pinned OVN 23.03 drops its neighbour advertisements.
		addresses := []string{p.InternalMAC(id).String()}
		for _, egressIP := range p.EgressIPs {
			entry := []string{p.NextHopMAC(id, egressIP.Index).String()}
			if egressIP.Home == replica.Node {
				entry = append(entry, network.Strings(egressIP.Internal)...)
			}
			addresses = append(addresses, strings.Join(entry, " "))
		}
		u.AddSwitchPort(p.Inside.Subnet, northbound.SwitchPort{
			Name: p.PortName(replica.Node), Addresses: addresses,
			Options: map[string]string{"requested-chassis": replica.Node},
		})
	}
}

func routerNetworks(blocks []netip.Prefix) (networks []string) {
	for _, block := range blocks {
		networks = append(networks, netip.PrefixFrom(block.Addr().Next(), block.Bits()).String())
	}
	return networks
}

// guardRouterPort keeps the outside from posing as a node at the replicas' port on the router. It also keeps out
// the pods of the internal Subnet, which would get past their route table and every drop that names their own port.
func (r *Round) guardRouterPort(u *northbound.Unit, g *gateway, p *plan.Plan) {
	var foreign netipx.IPSetBuilder
	for _, prefix := range slices.Concat(g.internal.subnet.Prefixes(), g.vpc.NodeSources(r.Model.Config)) {
		foreign.AddPrefix(prefix)
	}
	if g.natObject != nil {
		foreign.AddSet(r.podSources(g, p))
	}
	for _, addr := range p.Inside.LAN {
		foreign.Remove(addr)
	}
	for _, egressIP := range p.EgressIPs {
		for _, addr := range egressIP.Internal {
			foreign.Remove(addr)
		}
	}
	for _, family := range families {
		sources := addressSets{u, g, family}.match("src", "foreign", network.Build(&foreign).Prefixes())
		u.AddPolicy(g.vpc.Name, northbound.Policy{
			Priority: northbound.PriorityForeignSource, Action: kubeovnv1.ActionDrop,
			Match: fmt.Sprintf("inport == %q && %s", p.RouterPortName(), sources),
		})
		// A replica lets the outside in to whole blocks, which may hold others' pods, or the nodes.
		if len(p.Routed) > 0 {
			barred := addressSets{u, g, family}.match("dst", "barred", slices.Concat(g.sources.barred, g.vpc.NodeSources(r.Model.Config)))
			u.AddPolicy(g.vpc.Name, northbound.Policy{
				Priority: northbound.PriorityForeignSource, Action: kubeovnv1.ActionDrop,
				Match: fmt.Sprintf("inport == %q && %s", p.RouterPortName(), barred), ExternalIDs: northbound.From("spec.policies"),
			})
		}
	}
}

// podSources returns what a NetworkPolicy may take for a pod's address, and a forwarded connection must therefore not have as
// its source. It leaves out the gateway's own addresses, from which pods' calls to them return, and which a replica keeps from the outside.
func (r *Round) podSources(g *gateway, p *plan.Plan) *netipx.IPSet {
	var sources netipx.IPSetBuilder
	sources.AddSet(peerDestinations(r.Model, g.vpc))
	for _, subnet := range g.vpc.Subnets {
		for _, prefix := range subnet.Prefixes() {
			sources.AddPrefix(prefix)
		}
	}
	for _, egressIP := range p.EgressIPs {
		for _, addr := range p.OutsideAddrs(egressIP) {
			sources.Remove(addr)
		}
	}
	return network.Build(&sources)
}

// addressSets adds a gateway's address sets for one family.
type addressSets struct {
	unit    *northbound.Unit
	gateway *gateway
	family  netip.Addr
}

// match adds a set, and returns the match for the packets whose "src" or "dst" is in it.
func (s addressSets) match(end, role string, prefixes []netip.Prefix) string {
	ip := network.MatchFamily(s.family)
	set := northbound.AddressSet{Name: "weft_egress_" + northbound.Digest(s.gateway.ref().String()) + "_" + role + "_" + ip}
	for _, prefix := range prefixes {
		if network.SameFamily(prefix.Addr(), s.family) {
			set.Addresses = append(set.Addresses, strings.TrimSuffix(prefix.String(), "/"+strconv.Itoa(s.family.BitLen())))
		}
	}
	s.unit.AddAddressSet(set)
	return fmt.Sprintf("%s.%s == $%s", ip, end, set.Name)
}

// except returns the clause that leaves destinations out of a match. It lists everything else,
// because a policy that allowed them would override the user's own, and "!=" multiplies OVN's flows.
func (s addressSets) except(role string, destinations *netipx.IPSet) string {
	if !destinations.OverlapsPrefix(netip.PrefixFrom(s.family, 0)) {
		return ""
	}
	var rest netipx.IPSetBuilder
	rest.AddSet(destinations)
	rest.Complement()
	return " && " + s.match("dst", role, network.Build(&rest).Prefixes())
}

// withNodes adds, in the default VPC, the nodes' addresses, which no gateway captures.
func (r *Round) withNodes(vpc *network.Vpc, destinations *netipx.IPSet) *netipx.IPSet {
	if !vpc.IsDefault() {
		return destinations
	}
	var all netipx.IPSetBuilder
	all.AddSet(destinations)
	for _, node := range r.Nodes {
		for _, addr := range network.InternalIPs(node) {
			all.Add(addr)
		}
	}
	return network.Build(&all)
}

// bucketMatch returns the clause that narrows a match to an egress IP's buckets, and whether it has any.
func bucketMatch(buckets []int, egressIP int, family netip.Addr) (clause string, serving bool) {
	mine := plan.BucketsOf(buckets, egressIP)
	if len(mine) == len(buckets) {
		return "", len(mine) > 0
	}
	topBit := bits.Len(plan.BucketCount-1) - 1
	return fmt.Sprintf(" && %s.src[0..%d] == {%s}", network.MatchFamily(family), topBit, strings.Join(mine, ", ")), len(mine) > 0
}

// peerDestinations returns the parts of the peered VPCs' Subnets that a route leads to. Gateways do not capture
// traffic to them. The parts without a route stay captured, or that traffic could leave the VPC by another way.
func peerDestinations(model *network.Model, vpc *network.Vpc) *netipx.IPSet {
	var reached netipx.IPSetBuilder
	for _, peering := range vpc.Peerings {
		var subnets, routed netipx.IPSetBuilder
		for _, subnet := range model.Vpcs[peering.Remote].Subnets {
			for _, prefix := range subnet.Prefixes() {
				subnets.AddPrefix(prefix)
			}
		}
		for _, route := range vpc.Routes {
			switch {
			case route.Via.Peer != peering.Remote:
			case route.Source:
				routed.AddPrefix(netip.PrefixFrom(route.NextHop, 0).Masked())
			default:
				routed.AddPrefix(route.Prefix)
			}
		}
		reached.AddSet(intersection(network.Build(&subnets), network.Build(&routed)))
	}
	return network.Build(&reached)
}
