package egress

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

var centralTimers = plan.Timers{MinRXMillis: 300, MinTXMillis: 300, Multiplier: 3}

// A centralized Subnet's gateway has replicas on the join Subnet that forward
// nothing. Its egress IPs are only next hops, with no address of their own. The
// replicas elect a holder for each, which tells the router that the next hop is at
// its node's port. The node then routes and masquerades as it does for its own pods.

func resolveCentrals(model *network.Model, nodes []*corev1.Node) (centrals []*gateway) {
	vpc := model.Vpcs[network.DefaultVpc]
	for _, s := range vpc.Subnets {
		if s.Central == nil {
			continue
		}
		g := &gateway{
			object: syntheticGateway(s.Name, "central:"+s.Name+":"+string(s.Object.UID)),
			vpc:    vpc, central: s, ipCount: 1, timers: centralTimers,
			nodes: nodeRules{terms: []nodeTerm{namedNodes(s.Central.Nodes...)}, preferred: s.Central.Nodes, anyTaint: true},
		}
		for _, selector := range s.Central.Selectors {
			g.nodes.terms = append(g.nodes.terms, nodeTerm{labels: selector})
		}
		if s.Central.ECMP {
			chosen := slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return !g.nodes.selects(node) })
			g.ipCount = min(max(len(chosen), 1), maxEgressIPs)
		}
		centrals = append(centrals, g)
	}
	return centrals
}

func namedNodes(names ...string) nodeTerm {
	isNamed := corev1.NodeSelectorRequirement{Operator: corev1.NodeSelectorOpIn, Values: names}
	return nodeTerm{labels: labels.Everything(), names: []corev1.NodeSelectorRequirement{isNamed}}
}

func (r *Round) planCentral(g *gateway, grant Grant, load map[string]int) *plan.Plan {
	p, previous := r.newPlan(g), r.previousPlan(g)
	reported := r.previous(g.storeName()).Reports
	p.Outside.ViaNode = true
	join := r.Model.Subnets[network.JoinSubnet]
	if join == nil || !r.planInside(g, p, join) {
		return p
	}
	macs := map[string]plan.MAC{}
	joined := slices.DeleteFunc(slices.Clone(r.Nodes), func(node *corev1.Node) bool {
		record, _ := grant(network.NodeRecordName(node.Name))
		if record != nil {
			macs[node.Name] = plan.MAC(record.MAC.String())
		}
		return record == nil
	})
	placed := placer{gateway: g, previous: previous, reports: reported, load: load}.place(joined)
	for index, home := range placed.homes {
		p.EgressIPs = append(p.EgressIPs, plan.EgressIP{Index: index, Home: home})
	}
	for _, replica := range placed.replicas {
		replica.NodeMAC = macs[replica.Node]
		p.Replicas = append(p.Replicas, replica)
	}
	p.Buckets = spreadBuckets(previous.Buckets, servingEgressIPs(p.EgressIPs, previous.Buckets, reported))
	return p
}

// centralRows reroutes the traffic that would otherwise leave through the sender's node, or drops it while no node runs the gateway.
func centralRows(g *gateway, p *plan.Plan) *northbound.Unit {
	u := northbound.NewUnit(g.ref())
	if len(p.Replicas) > 0 {
		addPorts(u, p, p.RouterPortName())
	}
	for _, prefix := range g.central.Prefixes() {
		family := prefix.Addr()
		match := fmt.Sprintf("%s.src == %s && outport == %q", network.MatchFamily(family), prefix, northbound.UnroutedPort(g.vpc.Name))
		u.AddExit(g.vpc.Name, northbound.Policy{
			Priority: plan.PriorityCentralDrop, Match: match, Action: kubeovnv1.ActionDrop,
			ExternalIDs: northbound.From("spec.gatewayType"),
		})
		for _, egressIP := range p.EgressIPs {
			if buckets, serving := bucketMatch(p.Buckets, egressIP.Index, family); serving && len(p.Replicas) > 0 {
				hop := ipnet.FirstOfFamily(p.Inside.Hops.NextHops(egressIP.Index), family)
				u.AddExit(g.vpc.Name, northbound.Policy{
					Priority: network.PriorityCentralGateway, Match: match + buckets, Action: kubeovnv1.ActionReroute,
					NextHops: []string{hop.String()}, ExternalIDs: northbound.From("spec.gatewayType"),
				})
			}
		}
	}
	return u
}

// centralProblems says why a centralized gateway is not ready. While some node holds every next hop, that is only a warning.
func (r *Round) centralProblems(g *gateway) problem.List {
	d := r.after[g.storeName()]
	field := g.central.Central.Field
	report := g.report().Unresolved
	if len(heldEgressIPs(d)) == g.ipCount {
		report = g.report().Warning
	}
	for _, name := range g.nodes.preferred {
		if !slices.ContainsFunc(r.Nodes, func(node *corev1.Node) bool { return node.Name == name }) {
			g.report().Warning(field, "NodeNotFound", "there is no node %q; correct the name", name)
		}
	}
	switch ready := r.readiness(g, d); {
	case ready.Reason == reasonNoEligibleNode:
		report(field, ready.Reason, "too few of the nodes that it chooses are ready and not cordoned; mend one, or choose others")
	case ready.Status != metav1.ConditionTrue:
		report(field, ready.Reason, "the centralized gateway is not in place: %s", ready.Message)
	}
	return g.problems
}

// ActiveGateways returns the active node of each centralized Subnet without ECMP. Call it after Translate.
func (r *Round) ActiveGateways() map[string]string {
	active := map[string]string{}
	for _, g := range r.centrals {
		if d := r.after[g.storeName()]; !g.central.Central.ECMP && len(heldEgressIPs(d)) > 0 {
			active[g.central.Name] = d.Reports.Holder(0)
		}
	}
	return active
}
