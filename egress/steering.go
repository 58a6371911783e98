package egress

import (
	"fmt"
	"math/bits"
	"net/netip"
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
func steer(model *network.Model, g *gateway, p *plan.Plan) *northbound.Unit {
	u := northbound.NewUnit(g.ref())
	if g.vpc == nil {
		return u
	}
	if len(p.EgressIPs) > 0 {
		addPorts(u, p, p.RouterPortName())
	}
	peers := peerDestinations(model, g.vpc)
	for _, family := range families {
		match := captureMatch(u, g, peers, family)
		u.AddPolicy(g.vpc.Name, northbound.Policy{Priority: plan.PriorityDrop, Match: match, Action: kubeovnv1.ActionDrop})
		for _, egressIP := range p.EgressIPs {
			if !ipnet.FirstOfFamily(egressIP.External, family).IsValid() {
				continue
			}
			hop := ipnet.FirstOfFamily(p.Inside.Hops.NextHops(egressIP.Index), family)
			reroute := func(priority int, match string) {
				u.AddPolicy(g.vpc.Name, northbound.Policy{
					Priority: priority, Match: match, Action: kubeovnv1.ActionReroute, NextHops: []string{hop.String()},
				})
			}
			if buckets, serving := bucketMatch(p.Buckets, egressIP.Index, family); serving {
				reroute(plan.PriorityCluster, match+buckets)
				// OVN routes a packet on the sender's node, so this matches only senders on the replica's node.
				if plan.IsLocalChoice(p, egressIP) {
					reroute(plan.PriorityLocal, fmt.Sprintf("%s && is_chassis_resident(%q)", match, p.PortName(egressIP.Home)))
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

// captureMatch adds the address sets for one family and returns the match that uses them.
func captureMatch(u *northbound.Unit, g *gateway, peers *netipx.IPSet, family netip.Addr) string {
	ip := network.MatchFamily(family)
	addSet := func(role string, prefixes []netip.Prefix) string {
		set := northbound.AddressSet{Name: "weft_egress_" + northbound.Digest(g.ref().String()) + "_" + role + "_" + ip}
		for _, prefix := range prefixes {
			if network.SameFamily(prefix.Addr(), family) {
				set.Addresses = append(set.Addresses, strings.TrimSuffix(prefix.String(), "/"+strconv.Itoa(family.BitLen())))
			}
		}
		u.AddAddressSet(set)
		return set.Name
	}
	match := fmt.Sprintf("%s.src == $%s", ip, addSet("sources", g.sources.captured))
	// The peers are left out by listing everything else. A policy that allowed
	// them would override the user's own, and "!=" multiplies OVN's flows.
	if peers.OverlapsPrefix(netip.PrefixFrom(family, 0)) {
		var rest netipx.IPSetBuilder
		rest.AddSet(peers)
		rest.Complement()
		match += fmt.Sprintf(" && %s.dst == $%s", ip, addSet("outside", network.Build(&rest).Prefixes()))
	}
	return match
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
