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

// Priorities in the fallback chain, above the source routes and their exceptions.
const (
	priorityNatSources = network.PrioritySourceRoute + 2
	// priorityWayBack is for VpcNatGateways. Each of a Vpc's external ports has one of those above it.
	priorityWayBack = priorityNatSources + 1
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
		addWayBack(u, p, priorityWayBack)
	}
	var routed netipx.IPSetBuilder
	for _, route := range g.vpc.Routes {
		if !route.Source && !ipnet.IsDefaultRoute(route.Prefix) {
			routed.AddPrefix(route.Prefix)
		}
	}
	for _, family := range families {
		if _, listed := network.OfFamily(g.sources.captured, family); !listed {
			continue
		}
		sets := addressSets{u, g, family}
		policy := northbound.Policy{
			Priority: priorityNatSources, Action: kubeovnv1.ActionDrop, ExternalIDs: northbound.From("spec.internalSubnets"),
			Match: sets.match("src", "sources", g.sources.captured) + sets.except("outside", network.Build(&routed)),
		}
		if len(p.EgressIPs) > 0 {
			policy.Action, policy.NextHops = kubeovnv1.ActionReroute, onlyHop(p, family)
		}
		u.AddFallback(g.vpc.Name, policy)
	}
	return u
}

func onlyHop(p *plan.Plan, family netip.Addr) []string {
	return []string{ipnet.FirstOfFamily(p.Inside.Hops.NextHops(0), family).String()}
}

// addWayBack leads to the replica what has no route, and comes from a pod with a floating address or from a forwarded port.
func addWayBack(u *northbound.Unit, p *plan.Plan, priority int) {
	for _, family := range families {
		ip := network.MatchFamily(family)
		senders := map[string][]string{}
		for _, f := range p.Forwards {
			if !network.SameFamily(f.To, family) {
				continue
			}
			port := ""
			if f.Protocol != 0 {
				port = fmt.Sprintf(" && %s.src == %d", f.Protocol, f.ToPort)
			}
			if !slices.Contains(senders[port], f.To.String()) {
				senders[port] = append(senders[port], f.To.String())
			}
		}
		var terms []string
		for _, port := range slices.Sorted(maps.Keys(senders)) {
			terms = append(terms, fmt.Sprintf("(%s.src == {%s}%s)", ip, strings.Join(senders[port], ", "), port))
		}
		if terms != nil {
			u.AddFallback(p.VPC, northbound.Policy{
				Priority: priority, Action: kubeovnv1.ActionReroute, NextHops: onlyHop(p, family),
				Match: fmt.Sprintf("outport == %q && (%s)", northbound.UnroutedPort(p.VPC), strings.Join(terms, " || ")),
			})
		}
	}
}
