package egress

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
)

// maxReplicas bounds the search for a node whose uplink works.
const maxReplicas = 16

// placement is where one gateway runs.
type placement struct {
	// homes has a node, or "", for each seat.
	homes    []string
	replicas []plan.Replica
	// shortage explains a seat without a home.
	shortage string
}

// placer holds the inputs of one gateway's placement.
type placer struct {
	*gateway
	previous *plan.Plan
	reports  store.Reports
	// load counts the seats that each node is home to, over all gateways.
	load map[string]int
}

// place gives each seat a home, moving as little as it can.
func (p placer) place(nodes []*corev1.Node) placement {
	if p.seats == 0 {
		return placement{}
	}
	usable, broken, objections := p.sortNodes(nodes)
	result := placement{homes: p.chooseHomes(usable)}
	homeless := slices.Contains(result.homes, "")
	if homeless {
		result.shortage = describeShortage(len(usable), objections)
	}

	running := map[string]bool{}
	for _, node := range slices.Concat(result.homes, broken) { // a broken replica stays to say when it is mended
		running[node] = true
	}
	// A lone replica gets a standby, so that it too can fail over without the leader.
	if spare := slices.IndexFunc(usable, func(node string) bool { return !running[node] }); p.seats == 1 && spare >= 0 {
		running[usable[spare]] = true
	}
	for _, node := range usable {
		running[node] = running[node] || p.nodeEIPs[node] != nil
	}
	for _, node := range nodes {
		uplink, _ := p.uplinks.on(node)
		old, wasThere := p.previous.Replica(node.Name)
		switch {
		case running[node.Name]:
			result.replicas = append(result.replicas, plan.Replica{Node: node.Name, Uplink: uplink})
		case wasThere && p.holdsSeat(node.Name):
			// It leaves once its seats have moved. Those that have a home go there when that is ready.
			result.replicas = append(result.replicas, plan.Replica{Node: node.Name, Uplink: old.Uplink, Yield: homeless})
		}
	}
	return result
}

func (p placer) holdsSeat(node string) bool {
	for seat := range p.seats {
		if p.reports.Holder(seat) == node {
			return true
		}
	}
	return false
}

// sortNodes returns the nodes that can be homes, best first, those whose replica cannot be set up, and why the rest are out.
func (p placer) sortNodes(nodes []*corev1.Node) (usable, broken []string, objections map[string][]string) {
	objections = map[string][]string{}
	for _, node := range nodes {
		_, there := p.previous.Replica(node.Name)
		objection := p.nodes.objection(node, there)
		if _, attached := p.uplinks.on(node); !attached {
			objection = "not on the ProviderNetwork"
		}
		switch {
		case objection != "":
			objections[objection] = append(objections[objection], node.Name)
		case there && p.reports.Broken(node.Name):
			broken = append(broken, node.Name)
		case there || len(p.previous.Replicas) < maxReplicas:
			usable = append(usable, node.Name)
		}
	}
	newcomer := func(node string) int {
		if _, there := p.previous.Replica(node); there {
			return 0
		}
		return 1
	}
	rank := func(node string) int { return slices.Index(p.nodes.preferred, node) }
	slices.SortFunc(usable, func(a, b string) int {
		return cmp.Or(cmp.Compare(newcomer(a), newcomer(b)), cmp.Compare(rank(a), rank(b)), cmp.Compare(p.load[a], p.load[b]), cmp.Compare(a, b))
	})
	return usable, broken, objections
}

func (p placer) chooseHomes(usable []string) []string {
	homes, homed := make([]string, p.seats), map[string]int{}
	settle := func(seat int, node string, limit int) {
		if homes[seat] == "" && slices.Contains(usable, node) && homed[node] < limit {
			homes[seat] = node
			homed[node]++
		}
	}
	previousHomes := make([]string, p.seats)
	for _, seat := range p.previous.Seats {
		if seat.Index < p.seats {
			previousHomes[seat.Index] = seat.Home
		}
	}
	// A standby that has taken over keeps the seat, which spares its connections a second move.
	for seat := range homes {
		if holder := p.reports.Holder(seat); !slices.Contains(previousHomes, holder) {
			settle(seat, holder, 1)
		}
	}
	for limit := 1; limit == 1 || (p.nodes.share && limit <= p.seats); limit++ {
		for seat, home := range previousHomes {
			settle(seat, home, limit)
		}
		for seat := range homes {
			for _, node := range usable {
				settle(seat, node, limit)
			}
		}
	}
	return homes
}

func describeShortage(usable int, objections map[string][]string) string {
	parts := []string{fmt.Sprintf("%d usable", usable)}
	for _, objection := range slices.Sorted(maps.Keys(objections)) {
		nodes := objections[objection]
		if len(nodes) > 3 {
			nodes = []string{fmt.Sprintf("%d nodes", len(nodes))}
		}
		parts = append(parts, strings.Join(nodes, ", ")+" "+objection)
	}
	return strings.Join(parts, "; ")
}
