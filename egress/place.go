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

// maxReplicas bounds how many nodes are tried in search of one whose uplink works.
const maxReplicas = 16

// placement is where one gateway runs.
type placement struct {
	// homes has a node, or "", for each egress IP.
	homes    []string
	replicas []plan.Replica
	// shortage explains an egress IP without a home.
	shortage string
}

// placer holds the inputs of one gateway's placement.
type placer struct {
	*gateway
	previous *plan.Plan
	reports  store.Reports
	// load counts the egress IPs that each node is home to, over all gateways.
	load map[string]int
}

// place gives each egress IP a home, moving as little as it can.
func (p placer) place(nodes []*corev1.Node) placement {
	if p.ipCount == 0 {
		return placement{}
	}
	usable, broken, objections := p.sortNodes(nodes)
	result := placement{homes: p.chooseHomes(usable)}
	homeless := slices.Contains(result.homes, "")
	if homeless {
		result.shortage = describeShortage(len(usable), objections)
	}

	running := map[string]bool{}
	for _, node := range slices.Concat(result.homes, broken) { // a broken replica keeps running, to report its recovery
		running[node] = true
	}
	// A lone replica gets a standby, so that it too can fail over without the leader.
	if spare := slices.IndexFunc(usable, func(node string) bool { return !running[node] }); p.ipCount == 1 && spare >= 0 {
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
		case wasThere && p.holdsEgressIP(node.Name):
			// The replica stays until its egress IPs have moved. Each moves to its new home node when that is ready.
			// If one has no home node, the replica yields to any peer.
			retired := !slices.Contains(usable, node.Name) && slices.ContainsFunc(p.retiring, func(egressIP plan.EgressIP) bool {
				return p.reports.Holder(egressIP.Index) == node.Name
			})
			result.replicas = append(result.replicas, plan.Replica{Node: node.Name, Uplink: old.Uplink, Yield: homeless || retired})
		}
	}
	return result
}

func (p placer) holdsEgressIP(node string) bool {
	return slices.ContainsFunc(p.indexes(), func(egressIP int) bool { return p.reports.Holder(egressIP) == node })
}

// sortNodes returns the nodes that can be home nodes, best first; those whose replica cannot be set up;
// and the remaining nodes, grouped by why they are excluded.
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
		return cmp.Or(
			cmp.Compare(newcomer(a), newcomer(b)),
			cmp.Compare(rank(a), rank(b)),
			cmp.Compare(p.load[a], p.load[b]),
			cmp.Compare(a, b),
		)
	})
	return usable, broken, objections
}

func (p placer) chooseHomes(usable []string) []string {
	homes, homed := make([]string, p.ipCount), map[string]int{}
	// settle makes node an egress IP's home, unless the IP has one or the node is already home to limit of them.
	settle := func(egressIP int, node string, limit int) {
		if homes[egressIP] == "" && slices.Contains(usable, node) && homed[node] < limit {
			homes[egressIP] = node
			homed[node]++
		}
	}
	previousHomes := make([]string, p.ipCount)
	for _, egressIP := range p.previous.EgressIPs {
		if egressIP.Index < p.ipCount {
			previousHomes[egressIP.Index] = egressIP.Home
		}
	}
	// A standby that has taken over keeps the egress IP, which spares its connections a second move.
	for egressIP := range homes {
		if holder := p.reports.Holder(egressIP); !slices.Contains(previousHomes, holder) {
			settle(egressIP, holder, 1)
		}
	}
	for limit := 1; limit == 1 || (p.nodes.share && limit <= p.ipCount); limit++ {
		for egressIP, home := range previousHomes {
			settle(egressIP, home, limit)
		}
		for egressIP := range homes {
			for _, node := range usable {
				settle(egressIP, node, limit)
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
