package ovn

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/northbound"
)

// Priorities below every user's. 0 is taken by ovn-northd's own default.
const (
	priorityUnrouted    = 1
	prioritySourceRoute = 2
	lowestUserPriority  = 3
	// In the default VPC a source route must also outrank the way out through the node.
	priorityNodeFallback = network.PriorityOwnNode
)

func addPolicies(u *northbound.Unit, cfg network.Config, v *network.Vpc) {
	sourcePriority := prioritySourceRoute
	if v.IsDefault() {
		sourcePriority = network.PriorityNodeGateway
	}
	detours := sourceRoutes(cfg, v)
	for _, d := range detours {
		u.AddPolicy(v.Name, reroute(sourcePriority, d.match, d.nextHops, d.field))
	}
	// "allow" keeps the routing decision, which includes the source routes,
	// so they are repeated just above each allow that would hide them.
	hidesDetours := func(p network.Policy) bool {
		return p.Action == kubeovnv1.ActionAllow && len(detours) > 0 && (!v.IsDefault() || p.Priority > sourcePriority)
	}
	policies := slices.Clone(v.Policies)
	slices.SortStableFunc(policies, func(a, b network.Policy) int { return cmp.Compare(a.Priority, b.Priority) })
	// A policy keeps its own priority unless the levels below it need the room.
	level, nextFree := 0, lowestUserPriority
	for i, p := range policies {
		if i == 0 || p.Priority != policies[i-1].Priority {
			level = min(max(p.Priority, nextFree), network.MaxPriority)
			nextFree = level + 1
		}
		if p.Action == kubeovnv1.ActionReroute {
			match := fmt.Sprintf("%s && (%s)", network.MatchFamily(p.NextHops[0]), p.Match)
			u.AddPolicy(v.Name, reroute(level, match, p.NextHops, p.Field))
			continue
		}
		allowLevel := level
		if hidesDetours(p) {
			allowLevel, nextFree = min(level, network.MaxPriority-1), level+2
			for _, d := range detours {
				u.AddPolicy(v.Name, reroute(allowLevel+1, fmt.Sprintf("(%s) && %s", p.Match, d.match), d.nextHops, d.field))
			}
		}
		u.AddPolicy(v.Name, northbound.Policy{Priority: allowLevel, Match: p.Match, Action: p.Action, ExternalIDs: northbound.From(p.Field)})
	}
}

func reroute(priority int, match string, nextHops []netip.Addr, field string) northbound.Policy {
	return northbound.Policy{
		Priority: priority, Match: match, Action: kubeovnv1.ActionReroute,
		NextHops: network.Strings(nextHops), ExternalIDs: northbound.From(field),
	}
}
