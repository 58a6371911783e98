package ovn

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

// Priorities below every user's. 0 is taken by ovn-northd's own default.
const (
	priorityUnrouted    = 1
	prioritySourceRoute = 2
	lowestUserPriority  = 3
	// In the default VPC a source route must also outrank the policy that sends unrouted traffic to the node.
	priorityNodeFallback = network.PriorityOwnNode
)

func addPolicies(u *northbound.Unit, cfg network.Config, v *network.Vpc) {
	sourcePriority := prioritySourceRoute
	if v.IsDefault() {
		sourcePriority = network.PriorityNodeGateway
	}
	sourcePolicies := sourceRoutes(cfg, v)
	for _, d := range sourcePolicies {
		u.AddPolicy(v.Name, reroute(sourcePriority, d.match, d.nextHops, d.field))
	}
	// "allow" keeps the routing decision, which includes the source routes,
	// so they are repeated just above each allow that would hide them.
	hidesSourceRoutes := func(p network.Policy) bool {
		return p.Action == kubeovnv1.ActionAllow && len(sourcePolicies) > 0 && (!v.IsDefault() || p.Priority > sourcePriority)
	}
	heights := map[int]int{}
	for _, p := range v.Policies {
		heights[p.Priority] = max(heights[p.Priority], 1)
		if hidesSourceRoutes(p) {
			heights[p.Priority] = 2
		}
	}
	levels := spaceOut(heights, v.IsDefault())
	for _, p := range v.Policies {
		level := levels[p.Priority]
		if p.Action == kubeovnv1.ActionReroute {
			match := fmt.Sprintf("%s && (%s)", network.MatchFamily(p.NextHops[0]), p.Match)
			u.AddPolicy(v.Name, reroute(level, match, p.NextHops, p.Field))
			continue
		}
		if hidesSourceRoutes(p) {
			for _, d := range sourcePolicies {
				u.AddPolicy(v.Name, reroute(level+1, fmt.Sprintf("(%s) && %s", p.Match, d.match), d.nextHops, d.field))
			}
		}
		u.AddPolicy(v.Name, northbound.Policy{Priority: level, Match: p.Match, Action: p.Action, ExternalIDs: northbound.From(p.Field)})
	}
}

// spaceOut maps each of the users' priorities to a priority in OVN. heights says how many consecutive
// priorities each needs, and the result is the lowest of them. A priority changes only if a
// neighbour needs the room, and is never pushed up to that of a generated policy.
func spaceOut(heights map[int]int, defaultVpc bool) map[int]int {
	priorities, levels := slices.Sorted(maps.Keys(heights)), map[int]int{}
	floor := lowestUserPriority
	for _, priority := range priorities {
		levels[priority] = max(priority, floor)
		floor = levels[priority] + heights[priority]
	}
	ceiling := network.MaxPriority + 1
	for _, priority := range slices.Backward(priorities) {
		if priority < network.PriorityOwnSubnets {
			ceiling = min(ceiling, network.PriorityOwnSubnets)
		}
		if defaultVpc && priority < network.PriorityNodeAddress {
			ceiling = min(ceiling, network.PriorityNodeAddress)
		}
		levels[priority] = min(levels[priority], ceiling-heights[priority])
		ceiling = levels[priority]
	}
	return levels
}

func reroute(priority int, match string, nextHops []netip.Addr, field string) northbound.Policy {
	return northbound.Policy{
		Priority: priority, Match: match, Action: kubeovnv1.ActionReroute,
		NextHops: network.Strings(nextHops), ExternalIDs: northbound.From(field),
	}
}
