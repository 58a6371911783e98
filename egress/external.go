package egress

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

// A router's port on an external Subnet, which a Vpc's enableExternal asks for,
// is a gateway with one egress IP. The Vpc's own routes lead to it, it forwards
// every source as it is, and OvnSnatRules, OvnFips and OvnDnatRules add its translations.

// labelExternalGateway set to "true" lets a node host such ports, as in Kube-OVN.
const labelExternalGateway = "ovn.kubernetes.io/external-gw"

// portEIPName is what Kube-OVN calls the OvnEip that holds a router port's own address.
func portEIPName(vpc, subnet string) string { return vpc + "-" + subnet }

func resolveExternalPorts(model *network.Model, objects Objects) (ports []*gateway) {
	for _, vpc := range model.SortedVpcs() {
		for _, link := range vpc.Externals {
			name := vpc.Name + ":" + link.Subnet.Name
			g := &gateway{
				object: syntheticGateway(name, name+":"+string(vpc.Object.UID)),
				vpc:    vpc, link: &link, ipCount: 1, timers: defaultTimers, nat: newNATTable(),
				external: addressRequest{name: "external", subnet: link.Subnet},
				nodes:    nodeRules{terms: []nodeTerm{{labels: labels.Set{labelExternalGateway: "true"}.AsSelector()}}, anyTaint: true},
			}
			g.nodeEIPs = map[string]*eip{}
			var everything netipx.IPSetBuilder
			everything.Complement()
			g.sources.routed = network.Build(&everything)
			g.uplinks = resolveUplinks(objects, link.Subnet, link.Field, g.report())
			g.blocked = g.failed()
			ports = append(ports, g)
		}
	}
	return ports
}

// externalRows connects the router to a switch for the port's replicas. The switch exists even
// when no replica runs, since OVN ignores a reroute to a next hop that is on no router port's network.
func (r *Round) externalRows(g *gateway, p *plan.Plan) *northbound.Unit {
	u := northbound.NewUnit(g.ref())
	u.AddSwitch(northbound.Switch{Name: p.Inside.Subnet})
	addPorts(u, p, northbound.ExternalPort(g.vpc.Name, g.link.Subnet.Name))
	if len(p.EgressIPs) > 0 {
		addWayBack(u, g, p)
	}
	r.guardTargets(u, g, p)
	return u
}

// guardTargets keeps the outside from posing as a pod to the targets of a port's rules. To other pods the port is a plain router.
func (r *Round) guardTargets(u *northbound.Unit, g *gateway, p *plan.Plan) {
	if len(p.Forwards) == 0 {
		return
	}
	var targets netipx.IPSetBuilder
	for _, f := range p.Forwards {
		targets.Add(f.To)
	}
	pods, port := r.podSources(g, p).Prefixes(), northbound.ExternalPort(g.vpc.Name, g.link.Subnet.Name)
	for _, family := range families {
		sets := addressSets{u, g, family}
		from, to := sets.match("src", "foreign", pods), sets.match("dst", "targets", network.Build(&targets).Prefixes())
		u.AddPolicy(g.vpc.Name, northbound.Policy{
			Priority: northbound.PriorityForeignSource, Action: kubeovnv1.ActionDrop,
			Match: fmt.Sprintf("inport == %q && %s && %s", port, from, to),
		})
	}
}

// externalProblems says why a router's external port does not forward.
func (r *Round) externalProblems(g *gateway) problem.List {
	if g.failed() {
		return g.problems
	}
	d := r.after[g.storeName()]
	if _, silent := d.SilentHops(); len(silent) > 0 {
		g.report().Warning("spec.enableBfd", "GatewayBfdDown",
			"%s holds no BFD session with the port on Subnet %q, so only a dead link or node moves the port; set one up on that router",
			network.Join(silent), g.link.Subnet.Name)
	}
	switch ready := r.readiness(g, d); {
	case ready.Reason == reasonNoEligibleNode && g.link.BFD:
		g.report().Unresolved(g.link.Field, ready.Reason,
			"no ready node on the network of Subnet %q has an OvnEip of type lsp named after it, or the label %s=true; "+
				"give two nodes either",
			g.link.Subnet.Name, labelExternalGateway)
	case ready.Reason == reasonNoEligibleNode:
		g.report().Unresolved(g.link.Field, ready.Reason,
			"no ready node on the network of Subnet %q has the label %s=true; label one, or two for a standby",
			g.link.Subnet.Name, labelExternalGateway)
	case ready.Status != metav1.ConditionTrue:
		g.report().Unresolved(g.link.Field, ready.Reason, "the port on Subnet %q does not forward: %s", g.link.Subnet.Name, ready.Message)
	}
	return g.problems
}

// NetworkProblems returns what keeps the Vpcs' external ports and the centralized Subnets from working. Call it after Translate.
func (r *Round) NetworkProblems() (problems problem.List) {
	for _, g := range r.ports {
		problems = append(problems, r.externalProblems(g)...)
	}
	for _, g := range r.centrals {
		problems = append(problems, r.centralProblems(g)...)
	}
	return problems
}

// readyUnless returns the conditions for problems, led by Ready. That is false if one of them is a fault, or if waiting gives a reason.
func readyUnless(problems problem.List, waiting string) []kubeovnv1.Condition {
	conditions := kube.ProblemConditions(problems)
	ready := kubeovnv1.Condition{Type: kube.ConditionReady, Status: metav1.ConditionTrue, Reason: "ReconcileSuccess"}
	if validated := conditions[0]; validated.Status == metav1.ConditionFalse {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, validated.Reason, validated.Message
	} else if waiting != "" {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "Processing", waiting
	}
	return slices.Insert(conditions, 0, ready)
}

// byFamily formats the first value of each family.
func byFamily[T fmt.Stringer](values []T, addr func(T) netip.Addr) (v4, v6 string) {
	for _, value := range slices.Backward(values) {
		if addr(value).Is4() {
			v4 = value.String()
		} else {
			v6 = value.String()
		}
	}
	return v4, v6
}
