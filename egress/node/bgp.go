package node

import (
	"net/netip"
	"slices"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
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
	// Announce replaces what owner tells the neighbours in own, or else those of a BgpConf, or else the node's.
	Announce(owner, conf string, own *kubeovnv1.BgpConfSpec, routes []Route)
	Withdraw(owner string)
	// Err says why no neighbour hears owner.
	Err(owner string) error
}

// bgpRoutes lists what the holder of some egress IPs announces: their addresses, and the sources that keep their own.
func bgpRoutes(p *plan.Plan, held []int) (routes []Route) {
	// Once the external address is itself a BGP route, FRR may not install a route that leads to it.
	// So Via is the preferred next hop.
	var hops []netip.Addr
	for _, egressIP := range p.EgressIPs {
		if !slices.Contains(held, egressIP.Index) {
			continue
		}
		hops = slices.Concat(hops, egressIP.Via, egressIP.External)
		for _, addr := range egressIP.External {
			if via := ipnet.FirstOfFamily(egressIP.Via, addr); via.IsValid() && p.BGPConf != "" {
				routes = append(routes, Route{ipnet.Host(addr), via})
			}
		}
	}
	for _, addr := range p.Announced {
		if via := ipnet.FirstOfFamily(hops, addr); via.IsValid() && via != addr {
			routes = append(routes, Route{ipnet.Host(addr), via})
		}
	}
	for _, source := range p.Routed {
		if via := ipnet.FirstOfFamily(hops, source.Addr()); via.IsValid() && !ipnet.IsDefaultRoute(source) {
			routes = append(routes, Route{source, via})
		}
	}
	return routes
}

// announceRoutes tells BGP every replica's routes. A standby announces an empty list, so that its sessions are up before it takes over.
func (r *Runner) announceRoutes() {
	announced := map[string]bool{}
	for _, inst := range r.instances {
		if p := inst.document.Gateway; inst.replica != nil && p.UsesBGP() {
			owner, status := inst.document.Owner().String(), inst.replica.Status()
			r.config.BGP.Announce(owner, p.BGPConf, p.Speaker, bgpRoutes(p, slices.Concat(status.Held, status.Covered)))
			announced[owner] = true
		}
	}
	for owner := range r.announced {
		if !announced[owner] {
			r.config.BGP.Withdraw(owner)
		}
	}
	r.announced = announced
}
