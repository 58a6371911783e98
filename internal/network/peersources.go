package network

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"go4.org/netipx"

	"github.com/weftnet/weft/internal/ipnet"
)

// An address is contested if several of the VPCs that peerings join, directly or not, have it in a Subnet.
// A router takes packets from such an address only from the peer to which it would send the replies.

// PeerFilter drops packets from a peer whose replies would reach someone else.
type PeerFilter struct {
	// Field is the peering's.
	Field, Peer string
	Sources     []netip.Prefix
	// Destinations is empty for all. It is set where route tables differ in where they send the replies.
	Destinations []netip.Prefix
}

// NodeSources returns the addresses from which nodes send into v. ACLs trust them, so they may come in by no other way.
func (v *Vpc) NodeSources(cfg Config) (prefixes []netip.Prefix) {
	for _, reserved := range cfg.Reserved {
		prefixes = append(prefixes, netip.PrefixFrom(reserved.Addr(), reserved.Bits()+1)) // The upper half is for egress.
	}
	for _, s := range v.Subnets {
		if s.Name == JoinSubnet {
			prefixes = append(prefixes, s.Prefixes()...)
		}
	}
	return prefixes
}

// findContested gives each peering the contested addresses that lie behind it.
func (r *resolver) findContested(vpcs []*Vpc) {
	seen := map[*Vpc]bool{}
	for _, start := range vpcs {
		if seen[start] || len(start.Peerings) == 0 {
			continue
		}
		joined := r.model.reachable(start, seen)
		contested := contestedAmong(joined)
		if len(contested.Ranges()) == 0 {
			continue
		}
		for _, v := range joined {
			r.shareOutContested(v, contested)
		}
	}
}

// reachable returns start and the Vpcs that peerings lead to from it, by way of none that is in seen, and adds them to that.
func (m *Model) reachable(start *Vpc, seen map[*Vpc]bool) []*Vpc {
	found := []*Vpc{start}
	seen[start] = true
	for i := 0; i < len(found); i++ {
		for _, p := range found[i].Peerings {
			if peer := m.Vpcs[p.Remote]; !seen[peer] {
				seen[peer], found = true, append(found, peer)
			}
		}
	}
	return found
}

func prefixesOf(vpcs ...*Vpc) (prefixes []netip.Prefix) {
	for _, v := range vpcs {
		for _, s := range v.Subnets {
			prefixes = append(prefixes, s.Prefixes()...)
		}
	}
	return prefixes
}

func setOf(prefixes []netip.Prefix) *netipx.IPSetBuilder {
	var set netipx.IPSetBuilder
	for _, prefix := range prefixes {
		set.AddPrefix(prefix)
	}
	return &set
}

// contestedAmong relies on the Subnets of one VPC not overlapping.
func contestedAmong(vpcs []*Vpc) *netipx.IPSet {
	prefixes := prefixesOf(vpcs...)
	slices.SortFunc(prefixes, func(a, b netip.Prefix) int { return cmp.Or(a.Addr().Compare(b.Addr()), a.Bits()-b.Bits()) })
	var contested netipx.IPSetBuilder
	var outer netip.Prefix
	for _, prefix := range prefixes {
		if outer.Overlaps(prefix) {
			contested.AddPrefix(prefix)
		} else {
			outer = prefix
		}
	}
	return Build(&contested)
}

func (r *resolver) shareOutContested(v *Vpc, contested *netipx.IPSet) {
	if len(v.Peerings) == 1 {
		v.Peerings[0].contested = contested
		return
	}
	seen, behind := map[*Vpc]bool{v: true}, map[string]*netipx.IPSet{}
	for i, p := range v.Peerings {
		if behind[p.Remote] == nil {
			side := r.model.reachable(r.model.Vpcs[p.Remote], seen)
			own := setOf(prefixesOf(side...))
			own.Intersect(contested)
			set := Build(own)
			for _, member := range side {
				behind[member.Name] = set
			}
		}
		v.Peerings[i].contested = behind[p.Remote]
	}
}

// resolvePeerFilters follows the routes and the policies.
func (r *resolver) resolvePeerFilters(v *Vpc) {
	if len(v.Peerings) == 0 || v.Peerings[0].contested == nil {
		return
	}
	users := map[string][]netip.Prefix{"": nil}
	var others netipx.IPSetBuilder
	others.Complement()
	for _, s := range v.Subnets {
		for _, prefix := range s.Prefixes() {
			if s.RouteTable != "" {
				users[s.RouteTable] = append(users[s.RouteTable], prefix)
				others.RemovePrefix(prefix)
			}
		}
	}
	// What comes in from a peer or a gateway is looked up in the main table too.
	if len(users) > 1 {
		users[""] = Build(&others).Prefixes()
	}
	ways := newPeerWays(v)
	for _, p := range v.Peerings {
		var filters []PeerFilter
		for _, table := range slices.Sorted(maps.Keys(users)) {
			filters = append(filters, PeerFilter{p.Field, p.Remote, ways.misdirected(p, table), users[table]})
		}
		if !slices.ContainsFunc(filters, func(f PeerFilter) bool { return !slices.Equal(f.Sources, filters[0].Sources) }) {
			filters = []PeerFilter{{p.Field, p.Remote, filters[0].Sources, nil}}
			r.warnOfFilter(v, filters[0])
		}
		v.PeerFilters = append(v.PeerFilters, slices.DeleteFunc(filters, func(f PeerFilter) bool { return len(f.Sources) == 0 })...)
	}
}

// warnOfFilter leaves v's own Subnets to warnOfOverlap.
func (r *resolver) warnOfFilter(v *Vpc, f PeerFilter) {
	sources, own, found := FirstOverlap(f.Sources, prefixesOf(r.model.Vpcs[f.Peer]))
	shared := narrower(sources, own)
	if found && !slices.ContainsFunc(prefixesOf(v), shared.Overlaps) {
		r.report("Vpc", v.Name).Warning(f.Field, reasonPeersOverlap,
			"packets that Vpc %q sends from %s are dropped, since the replies would go to another peer; renumber that Subnet",
			f.Peer, shared)
	}
}

// peerWays are the ways by which a Vpc may send packets to its peers.
type peerWays struct {
	own *netipx.IPSet
	// routes are by destination and not by default, with the longest prefixes last.
	routes []Route
	// reroutes are those that take a whole prefix from the routes, lowest first.
	reroutes []peerClaim
	// claims holds, by peer, the contested addresses behind it for which any route or policy leads there.
	claims map[string]*netipx.IPSet
}

func newPeerWays(v *Vpc) peerWays {
	ways, claimed := peerWays{own: Build(setOf(prefixesOf(v))), claims: map[string]*netipx.IPSet{}}, map[string][]netip.Prefix{}
	for _, route := range v.Routes {
		claimed[route.Via.Peer] = append(claimed[route.Via.Peer], route.claim().prefix)
		if !route.Source && !ipnet.IsDefaultRoute(route.Prefix) {
			ways.routes = append(ways.routes, route)
		}
	}
	slices.SortStableFunc(ways.routes, func(a, b Route) int { return a.Prefix.Bits() - b.Prefix.Bits() })
	for _, claim := range v.rerouteClaims() {
		claimed[claim.peer] = append(claimed[claim.peer], claim.prefix)
		if claim.whole {
			ways.reroutes = append(ways.reroutes, claim)
		}
	}
	for _, p := range v.Peerings {
		if prefixes := claimed[p.Remote]; len(prefixes) > 0 {
			set := setOf(prefixes)
			set.Intersect(p.contested)
			ways.claims[p.Remote] = Build(set)
		}
	}
	return ways
}

// misdirected returns the contested addresses behind p that a route table may not send back to it. Where no
// route of the table leads to a peer, the packet may still get to one by a policy or by way of a router pod.
func (w peerWays) misdirected(p Peering, table string) []netip.Prefix {
	var lost netipx.IPSetBuilder
	for peer, claimed := range w.claims {
		if peer != p.Remote && claimed.Overlaps(p.contested) {
			lost.AddSet(claimed)
		}
	}
	elsewhere := map[netip.Prefix]bool{}
	for _, route := range w.routes {
		switch {
		case route.Table != table || route.Via.Peer == "" || !p.contested.OverlapsPrefix(route.Prefix):
		case route.Via.Peer != p.Remote:
			elsewhere[route.Prefix] = true
			lost.AddPrefix(route.Prefix)
		case !elsewhere[route.Prefix]:
			lost.RemovePrefix(route.Prefix)
		}
	}
	for _, reroute := range w.reroutes {
		if reroute.peer == p.Remote {
			lost.RemovePrefix(reroute.prefix)
		} else {
			lost.AddPrefix(reroute.prefix)
		}
	}
	lost.AddSet(w.own)
	lost.Intersect(p.contested)
	return Build(&lost).Prefixes()
}
