package egress

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

// A centralized Subnet's gateway has replicas on the join Subnet that forward
// nothing. They only agree who holds each seat, and a holder tells the router
// that the seat's next hop is at its node's port. The node then routes and
// masquerades as it does for its own pods.

func resolveCentrals(model *network.Model, nodes []*corev1.Node) (centrals []*gateway) {
	vpc := model.Vpcs[network.DefaultVpc]
	for _, s := range vpc.Subnets {
		if s.Central == nil {
			continue
		}
		g := &gateway{
			object: &kubeovnv1.VpcEgressGateway{ObjectMeta: metav1.ObjectMeta{Name: s.Name, UID: types.UID("central:" + s.Name + ":" + string(s.Object.UID))}},
			vpc:    vpc, central: s, seats: 1, timers: externalTimers,
			nodes: nodeRules{terms: []nodeTerm{namedNodes(s.Central.Nodes...)}, preferred: s.Central.Nodes, anyTaint: true},
		}
		for _, selector := range s.Central.Selectors {
			g.nodes.terms = append(g.nodes.terms, nodeTerm{labels: selector})
		}
		if s.Central.ECMP {
			chosen := slices.DeleteFunc(slices.Clone(nodes), func(node *corev1.Node) bool { return !g.nodes.selects(node) })
			g.seats = min(max(len(chosen), 1), maxSeats)
		}
		centrals = append(centrals, g)
	}
	return centrals
}

func namedNodes(names ...string) nodeTerm {
	return nodeTerm{labels: labels.Everything(), names: []corev1.NodeSelectorRequirement{{Operator: corev1.NodeSelectorOpIn, Values: names}}}
}

func (r *Round) planCentral(g *gateway, grant Grant, load map[string]int) *plan.Plan {
	p, previous, reported := r.newPlan(g), r.previousPlan(g), r.before[g.storeName()].Reports
	p.Outside.ViaNode = true
	if join := r.Model.Subnets[network.JoinSubnet]; join == nil || !r.planInside(g, p, join) {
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
		p.Seats = append(p.Seats, plan.Seat{Index: index, Home: home})
	}
	for _, replica := range placed.replicas {
		replica.NodeMAC = macs[replica.Node]
		p.Replicas = append(p.Replicas, replica)
	}
	p.Slots = spreadSlots(previous.Slots, servingSeats(p.Seats, previous.Slots, reported))
	return p
}

// centralRows takes what would otherwise leave through the sender's node, and drops it while no node runs the gateway.
func centralRows(g *gateway, p *plan.Plan) *northbound.Unit {
	u := northbound.NewUnit(g.ref())
	if len(p.Replicas) > 0 {
		addPorts(u, p, p.RouterPortName())
	}
	for _, prefix := range g.central.Prefixes() {
		family := prefix.Addr()
		match := fmt.Sprintf("%s.src == %s && outport == %q", network.MatchFamily(family), prefix, northbound.UnroutedPort(g.vpc.Name))
		u.AddPolicy(g.vpc.Name, northbound.Policy{Priority: plan.PriorityCentralDrop, Match: match, Action: kubeovnv1.ActionDrop, ExternalIDs: northbound.From("spec.gatewayType")})
		for _, seat := range p.Seats {
			if slots, serving := slotMatch(p.Slots, seat.Index, family); serving && len(p.Replicas) > 0 {
				hop := ipnet.SameFamily(p.Inside.Hops.NextHops(seat.Index), family)
				u.AddPolicy(g.vpc.Name, northbound.Policy{
					Priority: network.PriorityCentralGateway, Match: match + slots, Action: kubeovnv1.ActionReroute,
					NextHops: []string{hop.String()}, ExternalIDs: northbound.From("spec.gatewayType"),
				})
			}
		}
	}
	return u
}

// centralProblems is only a warning while every seat is held, wherever that is.
func (r *Round) centralProblems(g *gateway) problem.List {
	d, field, report := r.after[g.storeName()], g.central.Central.Field, g.report().Unresolved
	if len(heldSeats(d)) == g.seats {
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

// ActiveGateways follows Translate, and returns the node in use for each centralized Subnet without ECMP.
func (r *Round) ActiveGateways() map[string]string {
	active := map[string]string{}
	for _, g := range r.centrals {
		if d := r.after[g.storeName()]; !g.central.Central.ECMP && len(heldSeats(d)) > 0 {
			active[g.central.Name] = d.Reports.Holder(0)
		}
	}
	return active
}
