// Package controller is the leader's part of egress. It runs an egress.Round for each VPC that has gateways,
// and one for all external ports, whenever something that the round read has changed.
//
// It reads and writes the API server: the gateways' kinds, and the ConfigMaps that hold the plans.
package controller

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	nadv1 "github.com/weftnet/weft/api/nad/v1"
	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
)

func init() { utilruntime.Must(nadv1.AddToScheme(kube.Scheme)) }

// scope says what one round plans: a VPC's gateways, or the external ports. The zero
// value has the gateways whose Vpc does not exist.
type scope struct {
	vpc           string
	externalPorts bool
}

// Settings say which gateways are trusted with more than their own namespace.
type Settings struct {
	// ConfineAll confines even those without egress.LabelConfined.
	ConfineAll bool
	// RequireAdmission refuses their new specs while egress.AdmissionPolicy is missing.
	RequireAdmission bool
}

type controller struct {
	Settings
	*inputs
	term  *controlplane.Term
	plans *plans
	// namespace is Weft's own.
	namespace string
	// unguarded is true while the admission policy is required and missing.
	unguarded memo.Value[bool]

	// gatewaysIn files the gateways by the scope that they run in.
	gatewaysIn *memo.Index[scope, types.NamespacedName, *kubeovnv1.VpcEgressGateway]
	natIn      natIndex
	rounds     *memo.Table[scope, *egress.Round]
	// load counts each node's egress IPs. It only guides new placements, so no Rule follows it.
	load map[string]int
}

// Feature returns the leader's part of the egress gateways, which keeps its plans in namespace.
func Feature(namespace string, settings Settings) controlplane.Feature {
	return func(ctx context.Context, t *controlplane.Term) error {
		in, err := watchInputs(ctx, t, namespace)
		if err != nil {
			return err
		}
		plans, err := startPlans(ctx, t, namespace)
		if err != nil {
			return err
		}
		c := &controller{
			inputs: in, term: t, plans: plans, namespace: namespace, Settings: settings, load: map[string]int{},
			unguarded:  memo.NewValue(memo.Identical[bool]),
			gatewaysIn: memo.NewIndex[scope, types.NamespacedName](memo.Identical[*kubeovnv1.VpcEgressGateway]),
			rounds:     memo.NewTable[scope](memo.Never[*egress.Round]),
		}
		if settings.RequireAdmission {
			if err := followAdmission(ctx, t, c.unguarded); err != nil {
				return err
			}
		}
		memo.Each(t.Graph, controlplane.StageClaim, in.gateways, c.file)
		c.natIn = fileNat(t, in)
		c.forEachScope(controlplane.StageClaim, c.claim)
		c.forEachScope(controlplane.StageTranslate, c.translate)
		memo.Each(t.Graph, controlplane.StageReport, c.rounds, c.reportRound)
		memo.Run(t.Graph, controlplane.StageReport, c.reportUnderlay)
		return nil
	}
}

func (c *controller) file(r *memo.Reader, key types.NamespacedName, object *kubeovnv1.VpcEgressGateway) {
	c.gatewaysIn.Put(r, scope{vpc: egress.VpcOf(c.common(r), object)}, key, object)
}

// forEachScope calls compute with a new Round for each scope that has something to plan.
func (c *controller) forEachScope(stage memo.Stage, compute func(*memo.Reader, scope, *egress.Round)) {
	rule := memo.NewRule(c.term.Graph, stage, func(r *memo.Reader, s scope) {
		if snapshot, needed := c.snapshot(r, s); needed {
			compute(r, s, egress.Begin(snapshot))
		}
	})
	rule.Mark(scope{externalPorts: true})
	nat := c.natIn
	rule.FollowKeys(c.gatewaysIn.Groups, nat.gateways.Groups, nat.eips.Groups, nat.fips.Groups, nat.dnatRules.Groups, nat.snatRules.Groups)
	memo.Follow(rule, c.term.Networks.Vpcs, func(name string, _ *network.Vpc) (scope, bool) { return scope{vpc: name}, true })
	memo.Follow(rule, c.term.Networks.Vpcs, func(_ string, v *network.Vpc) (scope, bool) {
		return scope{externalPorts: true}, v != nil && len(v.Externals) > 0
	})
}

// common returns what every scope sees. Of the Vpcs' routes a round reads only its own scope's, which its Rule follows.
func (c *controller) common(r *memo.Reader) egress.Snapshot {
	s := egress.Snapshot{Objects: c.underlay.Get(r), Model: c.term.Networks.Topology(r), History: history{c.plans, r}}
	s.ConfineAll, s.Unguarded = c.ConfineAll, c.unguarded.Get(r)
	s.Namespace = func(name string) network.Namespace {
		// One that has not been seen yet has no labels, and so is admitted to less.
		namespace, _ := c.term.Namespace(r, name)
		return namespace
	}
	return s
}

func (c *controller) snapshot(r *memo.Reader, s scope) (snapshot egress.Snapshot, needed bool) {
	v, _ := c.term.Networks.Vpcs.Peek(s.vpc)
	_, hasGateways := c.gatewaysIn.Groups.Peek(s)
	hasPorts := v != nil && (v.IsDefault() || v.BFDPort != nil)
	if !s.externalPorts && !hasGateways && !hasPorts && !c.natIn.has(s) {
		return snapshot, false
	}
	snapshot = c.common(r)
	snapshot.Nodes, snapshot.AgentsDown = c.term.NodeList.Get(r), c.agentsDown.Get(r)
	if s.externalPorts {
		snapshot.ExternalPorts = true
		snapshot.EIPs, snapshot.SnatRules = kube.Sorted(c.eips.All(r)), kube.Sorted(c.snatRules.All(r))
		snapshot.Fips, snapshot.DnatRules = kube.Sorted(c.fips.All(r)), kube.Sorted(c.dnatRules.All(r))
		return snapshot, true
	}
	snapshot.Gateways = c.gatewaysIn.Group(r, s)
	c.natIn.read(r, s, &snapshot.Objects)
	formerPods := func() []*corev1.Pod { return kube.Sorted(c.formerPods.All(r)) }
	snapshot.FormerPods = kubeovn.NatGatewayPods(snapshot.NatGateways, c.namespace, formerPods)
	maps.Copy(snapshot.FormerPods, kubeovn.GatewayPods(snapshot.Gateways, formerPods))
	if v != nil {
		snapshot.Vpcs = []*network.Vpc{v}
	}
	return snapshot, true
}

func (c *controller) claim(r *memo.Reader, _ scope, round *egress.Round) {
	for _, claim := range round.Claims() {
		c.term.Claims.Put(r, claim.Name, claim)
	}
}

func (c *controller) translate(r *memo.Reader, s scope, round *egress.Round) {
	var pods []egress.Pod
	if round.NeedsPods() {
		pods = c.podsIn(r, s.vpc)
	}
	round.Load = c.load
	c.term.Want(r, round.Translate(pods, func(name string) (*network.Record, error) {
		record, _ := c.term.Records.Get(r, name)
		refusal, _ := c.term.Refusals.Get(r, name)
		return record, refusal
	})...)

	for name, d := range round.Documents() {
		c.plans.decided.Put(r, name, d)
		if d.Gateway != nil {
			c.addLoad(d.Gateway, 1)
			r.Undo(func() { c.addLoad(d.Gateway, -1) })
		}
	}
	problems := round.NetworkProblems()
	for ref, list := range problems.ByObject() {
		c.term.Problems.Put(r, ref, "egress", list)
	}
	for subnet, node := range round.ActiveGateways() {
		c.term.ActiveGateways.Put(r, subnet, node)
	}
	c.rounds.Put(r, s, round)
}

func (c *controller) podsIn(r *memo.Reader, vpc string) (pods []egress.Pod) {
	for _, ns := range c.term.Tenancy.Namespaces(r, vpc, func(network.Namespace) bool { return true }) {
		for _, pod := range c.term.Tenancy.Pods(r, vpc, ns.Name, labels.Everything()) {
			pods = append(pods, egress.Pod{
				Vpc: vpc, Namespace: ns.Name, Labels: pod.Labels, NamespaceLabels: ns.Labels, Addrs: pod.Record.Addrs(),
			})
		}
	}
	return pods
}

func (c *controller) addLoad(p *plan.Plan, each int) {
	for _, egressIP := range p.EgressIPs {
		c.load[egressIP.Home] += each
		if c.load[egressIP.Home] == 0 {
			delete(c.load, egressIP.Home)
		}
	}
}
