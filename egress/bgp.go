package egress

import (
	"maps"
	"net/netip"
	"slices"

	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
)

// Route is a prefix to announce.
type Route struct {
	Prefix  netip.Prefix
	NextHop netip.Addr
}

// BGP is the node's speaker.
type BGP interface {
	// Announce replaces what owner tells the neighbours of a BgpConf.
	Announce(owner, conf string, routes []Route)
	Withdraw(owner string)
	// Err says why no neighbour hears owner.
	Err(owner string) error
}

// sideVia names the addresses that serve as BGP next hops. A router refuses a route whose next hop is its own destination.
const sideVia = "via"

func (g *gateway) resolveBGP(objects Objects) {
	const field = "spec.bgpConf"
	name := g.spec.BgpConf
	if name == "" {
		return
	}
	g.via = side{name: sideVia, subnet: g.external.subnet}
	if conf, ok := named(objects.BgpConfs, "", name); !ok {
		g.report().Unresolved(field, "BgpConfNotFound", "BgpConf %q does not exist; create it or correct the name", name)
	} else if _, problems := bgpconf.Parse(conf); len(problems) > 0 {
		g.report().Unresolved(field, "InvalidBgpConf", "BgpConf %q is refused: %s", name, problems[0].Detail())
	}
	if slices.ContainsFunc(g.sources.routed.Prefixes(), isDefaultRoute) {
		g.report().Warning(field, "DefaultRouteNotAnnounced", "a policy without snat covers every address, which is not announced; list the sources' own prefixes")
	}
}

func isDefaultRoute(prefix netip.Prefix) bool { return prefix.Bits() == 0 }

func (g *gateway) reportBGP(d document) {
	for _, node := range slices.Sorted(maps.Keys(d.reports)) {
		if fault := d.reports[node].BGPFault; fault != "" && g.spec.BgpConf != "" && d.runsOn(node) {
			g.report().Warning("spec.bgpConf", "BgpSessionDown", "node %s: %s", node, fault)
		}
	}
}

// bgpRoutes lists what the holder of some seats announces: their addresses, and the sources that keep their own.
func bgpRoutes(p *plan.Plan, held []int) (routes []Route) {
	// Once the external address is itself a BGP route, FRR may not install a route that leads to it. So the second one goes first.
	var hops []netip.Addr
	for _, seat := range p.Seats {
		if !slices.Contains(held, seat.Index) {
			continue
		}
		hops = slices.Concat(hops, seat.Via, seat.External)
		for _, addr := range seat.External {
			if via := ipnet.SameFamily(seat.Via, addr); via.IsValid() {
				routes = append(routes, Route{ipnet.Host(addr), via})
			}
		}
	}
	for _, source := range p.Routed {
		if via := ipnet.SameFamily(hops, source.Addr()); via.IsValid() && !isDefaultRoute(source) {
			routes = append(routes, Route{source, via})
		}
	}
	return routes
}

// announceRoutes also covers a replica that holds nothing, so that its sessions are up before it takes over.
func (n *Node) announceRoutes() {
	announced := map[string]bool{}
	for _, m := range n.members {
		if p := m.document.gateway; m.replica != nil && p.BGPConf != "" {
			owner := m.document.owner().String()
			n.config.BGP.Announce(owner, p.BGPConf, bgpRoutes(p, m.replica.Status().Held))
			announced[owner] = true
		}
	}
	for owner := range n.announced {
		if !announced[owner] {
			n.config.BGP.Withdraw(owner)
		}
	}
	n.announced = announced
}
