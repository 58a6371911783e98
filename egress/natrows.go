package egress

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

// Priorities in the fallback chain, below the source routes.
const (
	// The ways back of forwarded ports and of floating addresses, first at external ports and then at VpcNatGateways.
	priorityPortBack = network.PriorityPastNAT - 1 - iota
	priorityFloatingBack
	priorityNatPortBack
	priorityNatFloatingBack
	priorityNatSources
	// The ways back of fragments and ICMP errors take only what would be dropped.
	priorityPortlessBack
	priorityNatPortlessBack
)

// natGatewayRows attaches a VpcNatGateway's replicas. While it has none, the sources that it lists are dropped.
func (r *Round) natGatewayRows(g *gateway, p *plan.Plan) *northbound.Unit {
	u := northbound.NewUnit(g.ref())
	if g.vpc == nil {
		return u
	}
	if len(p.EgressIPs) > 0 {
		addPorts(u, p, p.RouterPortName())
		r.guardRouterPort(u, g, p)
		addWayBack(u, g, p)
	}
	tables := byRouteTable(g.vpc, g.sources.captured)
	for _, table := range slices.Sorted(maps.Keys(tables)) {
		addNatSources(u, g, p, table, tables[table])
	}
	return u
}

// byRouteTable splits sources by their Subnets' route tables. Those in no Subnet have the main one.
func byRouteTable(vpc *network.Vpc, sources []netip.Prefix) map[string][]netip.Prefix {
	var rest netipx.IPSetBuilder
	for _, prefix := range sources {
		rest.AddPrefix(prefix)
	}
	all, tables := network.Build(&rest), map[string][]netip.Prefix{}
	for _, subnet := range vpc.Subnets {
		if subnet.RouteTable == "" {
			continue
		}
		var own netipx.IPSetBuilder
		for _, prefix := range subnet.Prefixes() {
			own.AddPrefix(prefix)
			rest.RemovePrefix(prefix)
		}
		tables[subnet.RouteTable] = append(tables[subnet.RouteTable], intersection(all, network.Build(&own)).Prefixes()...)
	}
	tables[""] = network.Build(&rest).Prefixes()
	return tables
}

// addNatSources takes what sources send, unless their table has a narrower route for it than the default.
func addNatSources(u *northbound.Unit, g *gateway, p *plan.Plan, table string, sources []netip.Prefix) {
	var routed netipx.IPSetBuilder
	for _, route := range g.vpc.Routes {
		if route.Table == table && !route.Source && !ipnet.IsDefaultRoute(route.Prefix) {
			routed.AddPrefix(route.Prefix)
		}
	}
	for _, family := range families {
		if _, listed := network.OfFamily(sources, family); !listed {
			continue
		}
		sets, suffix := addressSets{u, g, family}, "_"+northbound.Digest(table)
		policy := northbound.Policy{
			Priority: priorityNatSources, Action: kubeovnv1.ActionDrop, ExternalIDs: northbound.From("spec.internalSubnets"),
			Match: sets.match("src", "sources"+suffix, sources) + sets.except("outside"+suffix, network.Build(&routed)),
		}
		if len(p.EgressIPs) > 0 {
			policy.Action, policy.NextHops = kubeovnv1.ActionReroute, onlyHop(p, family)
		}
		u.AddFallback(g.vpc.Name, policy)
	}
}

func onlyHop(p *plan.Plan, family netip.Addr) []string {
	return []string{ipnet.FirstOfFamily(p.Inside.Hops.NextHops(0), family).String()}
}

// addWayBack leads to the replica what has no route, and comes from a pod with a floating address or from a forwarded port.
func addWayBack(u *northbound.Unit, g *gateway, p *plan.Plan) {
	ports, floating, portless := priorityPortBack, priorityFloatingBack, priorityPortlessBack
	if g.natObject != nil {
		ports, floating, portless = priorityNatPortBack, priorityNatFloatingBack, priorityNatPortlessBack
	}
	for _, family := range families {
		// The senders are by priority, and then by the rest of their match.
		senders := map[int]map[string][]string{ports: {}, floating: {}, portless: {}}
		add := func(priority int, addr netip.Addr, clause string) {
			if network.SameFamily(addr, family) {
				senders[priority][clause] = append(senders[priority][clause], addr.String())
			}
		}
		for _, s := range g.nat.senders {
			if s.protocol == 0 {
				add(floating, s.addr, "")
			} else {
				add(ports, s.addr, fmt.Sprintf(" && %s.src == %d", s.protocol, s.port))
			}
		}
		// Only the replica can tell whether these belong to a forwarded connection.
		for _, addr := range g.nat.portless {
			if !g.vpc.IsDefault() && slices.Contains(p.AnswerOnly.Sources, addr) {
				add(portless, addr, " && ip.is_frag")
				add(portless, addr, " && "+icmpErrors(family))
			}
		}
		for _, priority := range []int{ports, floating, portless} {
			var terms []string
			for _, clause := range slices.Sorted(maps.Keys(senders[priority])) {
				addrs := strings.Join(senders[priority][clause], ", ")
				terms = append(terms, fmt.Sprintf("(%s.src == {%s}%s)", network.MatchFamily(family), addrs, clause))
			}
			if terms != nil {
				u.AddFallback(p.VPC, northbound.Policy{
					Priority: priority, Action: kubeovnv1.ActionReroute, NextHops: onlyHop(p, family),
					Match: fmt.Sprintf("outport == %q && (%s)", northbound.UnroutedPort(p.VPC), strings.Join(terms, " || ")),
				})
			}
		}
	}
}

func icmpErrors(family netip.Addr) string {
	if family.Is4() {
		return "icmp4.type == {3, 11, 12}"
	}
	return "icmp6.type == {1, 2, 3, 4}"
}
