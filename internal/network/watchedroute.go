package network

import (
	"net/netip"
	"slices"

	"github.com/weftnet/weft/internal/problem"
)

// maxWatchedHops bounds the BFD sessions that one Vpc's routes can ask for.
const maxWatchedHops = 256

// watchRoute returns the next hop of a route with a bfdId if the bfdPort or an external port can watch it.
func (r *resolver) watchRoute(v *Vpc, route Route, field string, report problem.Reporter) (watched netip.Addr) {
	const unwatched = "is not acted on, and the route stays in place: "
	hop, field := route.NextHop, field+".bfdId"
	switch {
	case route.Via.Peer != "":
		report.Unsupported(field, unwatched+"a peer's router cannot fail by itself, and holds no sessions")
	case route.Via.External != "" && !v.Object.Spec.EnableBFD:
		report.Unsupported(field, unwatched+"set spec.enableBfd to watch the external gateway")
	case route.Via.External != "" || slices.Contains(v.WatchedHops, hop):
		return hop
	case v.BFDPort == nil || !slices.ContainsFunc(v.BFDPort.Addrs, func(addr netip.Addr) bool { return SameFamily(addr, hop) }):
		report.Unsupported(field, unwatched+"enable spec.bfdPort, with an address in the family of %s", hop)
	case len(v.WatchedHops) == maxWatchedHops:
		report.Unsupported(field, unwatched+"a Vpc watches at most %d next hops", maxWatchedHops)
	default:
		v.WatchedHops = append(v.WatchedHops, hop)
		return hop
	}
	return netip.Addr{}
}
