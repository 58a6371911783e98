package ovn

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"go4.org/netipx"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

// sourcePolicy is a source route written as a policy's match.
//
// Stock OVN picks the longest prefix across source and destination routes, so
// a source /24 would beat a peering's /16. Kube-OVN ranks source routes below
// all destination routes, except that a single source address beats a default
// route. Policies give that order, and no two of them match one packet.
type sourcePolicy struct {
	field    string
	match    string
	nextHops []netip.Addr
}

func sourceRoutes(cfg network.Config, v *network.Vpc) []sourcePolicy {
	var sourcePolicies []sourcePolicy
	for _, table := range routeTables(v) {
		var routes []network.Route
		for _, r := range v.Routes {
			if r.Source && r.Table == table {
				routes = append(routes, r)
			}
		}
		ports := portsUsing(v, table)
		for i, r := range routes {
			samePrefix := func(o network.Route) bool { return o.Prefix == r.Prefix }
			if len(ports) == 0 || slices.ContainsFunc(routes[:i], samePrefix) {
				continue
			}
			senders, unclaimed := ownSenders(r.Prefix, routes), unclaimedTraffic(cfg, v, r)
			if len(senders) == 0 || unclaimed == "" {
				continue
			}
			d := sourcePolicy{field: r.Field, match: fmt.Sprintf("inport == %s && %s.src == %s && %s",
				anyOf(ports), network.MatchFamily(r.NextHop), anyOf(network.Strings(senders)), unclaimed)}
			for _, o := range routes[i:] {
				if samePrefix(o) {
					d.nextHops = append(d.nextHops, o.NextHop)
				}
			}
			sourcePolicies = append(sourcePolicies, d)
		}
	}
	return sourcePolicies
}

// portsUsing returns the quoted names of the ports whose packets are looked up in table.
func portsUsing(v *network.Vpc, table string) []string {
	var ports []string
	for _, s := range v.Subnets {
		if s.RouteTable == table {
			ports = append(ports, strconv.Quote(northbound.SubnetPort(s.Name)))
		}
	}
	if table == "" {
		for _, p := range v.Peerings {
			ports = append(ports, strconv.Quote(northbound.PeerPort(v.Name, p.Remote)))
		}
	}
	slices.SortFunc(ports, strings.Compare)
	return ports
}

// ownSenders returns the part of prefix that no more specific source route covers.
func ownSenders(prefix netip.Prefix, routes []network.Route) []netip.Prefix {
	var senders netipx.IPSetBuilder
	senders.AddPrefix(prefix)
	for _, other := range routes {
		if other.Prefix.Bits() > prefix.Bits() {
			senders.RemovePrefix(other.Prefix)
		}
	}
	return network.Build(&senders).Prefixes()
}

// unclaimedTraffic matches the packets that no destination route takes from r, or is empty if there are none.
func unclaimedTraffic(cfg network.Config, v *network.Vpc, r network.Route) string {
	if !hasDefaultRoute(v, r.Table, r.NextHop) {
		return isUnrouted(v.Name)
	}
	if !r.Prefix.IsSingleIP() {
		return ""
	}
	var rest netipx.IPSetBuilder
	rest.AddPrefix(netip.PrefixFrom(r.NextHop, 0).Masked())
	claimed := slices.Clone(cfg.Reserved)
	for _, s := range v.Subnets {
		claimed = append(claimed, s.Prefixes()...)
	}
	for _, p := range v.Peerings {
		claimed = append(claimed, p.Local...)
	}
	for _, o := range v.Routes {
		if !o.Source && o.Table == r.Table && o.Prefix.Bits() > 0 {
			claimed = append(claimed, o.Prefix)
		}
	}
	for _, p := range claimed {
		rest.RemovePrefix(p.Masked())
	}
	destinations := network.Build(&rest).Prefixes()
	if len(destinations) == 0 {
		return ""
	}
	return network.MatchFamily(r.NextHop) + ".dst == " + anyOf(network.Strings(destinations))
}
