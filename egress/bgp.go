package egress

import (
	"maps"
	"slices"

	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/problem"
)

// roleVia names the addresses that serve as BGP next hops. An egress IP cannot be its own
// next hop, because a router refuses a route whose next hop is that route's destination.
const roleVia = "via"

func (g *gateway) resolveBGP(objects Objects) {
	const field = "spec.bgpConf"
	name := g.spec.BgpConf
	if name == "" {
		return
	}
	g.via = addressRequest{name: roleVia, subnet: g.external.subnet}
	if conf, ok := named(objects.BgpConfs, "", name); !ok {
		g.report().Unresolved(field, "BgpConfNotFound", "BgpConf %q does not exist; create it or correct the name", name)
	} else if _, problems := bgpconf.Parse(conf); len(problems) > 0 {
		g.report().Unresolved(field, "InvalidBgpConf", "BgpConf %q is refused: %s", name, problems[0].Detail())
	}
	if slices.ContainsFunc(g.sources.routed.Prefixes(), ipnet.IsDefaultRoute) {
		g.report().Warning(field, "DefaultRouteNotAnnounced",
			"a policy without snat covers every address, which is not announced; list the sources' own prefixes")
	}
}

// reportBGPFaults warns, against the field that asks for BGP, of the replicas that no neighbour hears.
func reportBGPFaults(d store.Document, field string, report problem.Reporter) {
	for _, node := range slices.Sorted(maps.Keys(d.Reports)) {
		if fault := d.Reports[node].BGPFault; fault != "" && d.RunsOn(node) && d.Gateway.UsesBGP() {
			report.Warning(field, "BgpSessionDown", "node %s: %s", node, fault)
		}
	}
}
