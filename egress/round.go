package egress

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

// Snapshot is the part of the cluster that one round of planning sees. Gateways in different VPCs do not
// affect each other, so a round may have only one VPC's. The external ports share OvnEips, and come all together.
type Snapshot struct {
	Objects
	Model *network.Model
	// Vpcs are those whose bfdPorts and centralized Subnets are planned. All of their gateways must be among the Objects.
	Vpcs []*network.Vpc
	// ExternalPorts says whether the Vpcs' external ports are planned.
	ExternalPorts bool
	// Nodes are ordered by name.
	Nodes   []*corev1.Node
	History History
	// Load counts, by node, the egress IPs of the gateways that are outside this round.
	Load map[string]int
	// AgentsDown holds the nodes whose agent has stopped working, and whose reports are therefore stale.
	AgentsDown map[string]bool
	// FormerPods names a pod that Kube-OVN still has for a gateway, by the gateway's UID.
	FormerPods map[types.UID]string
}

// StoreLabel is on each ConfigMap that holds a plan.
const StoreLabel = store.Label

// History is what earlier rounds decided, with the nodes' latest reports. A Round reads it only up to the end of Translate.
type History interface {
	// Document is zero for a new name.
	Document(name string) store.Document
	// Blocks returns those of the reserved range that a VPC's plans use.
	Blocks(vpc string) []int
}

// Documents are by ConfigMap name. They are a History.
type Documents map[string]store.Document

func (all Documents) Document(name string) store.Document { return all[name] }

func (all Documents) Blocks(vpc string) (blocks []int) {
	for _, d := range all {
		if d.Gateway != nil && d.Gateway.VPC == vpc {
			blocks = append(blocks, d.Gateway.Inside.Block)
		}
	}
	return blocks
}

// Grant answers a Claim by its name. Both results are nil while the answer is being stored, and both
// are set for a refused Claim that keeps its addresses.
type Grant func(name string) (*network.Record, error)

// Round is one planning. Call Translate once, and then the methods that give its results.
type Round struct {
	Snapshot
	gateways []*gateway
	// ports are the Vpcs' external ports, and centrals the centralized Subnets' gateways.
	ports, centrals []*gateway
	eips            []*eip
	ovnRules        ovnRules
	natGateways     []*gateway
	natEIPs         []*eip
	natRules        natGatewayRules
	// before is what was in force as the round began, and after what it has decided.
	before, after Documents
}

// Begin checks the gateways.
func Begin(s Snapshot) *Round {
	r := &Round{Snapshot: s, before: Documents{}, after: Documents{}}
	for _, object := range oldestFirst(s.Gateways) {
		g := r.resolve(object)
		r.awaitFormerPods(g)
		r.findRetiring(g)
		r.gateways = append(r.gateways, g)
	}
	limitShares(r.gateways)
	r.natGateways = resolveNatGateways(s.Model, s.Objects)
	for _, g := range r.natGateways {
		r.awaitFormerNatPod(g)
	}
	r.natEIPs = resolveNatEIPs(s.Model, s.Objects, r.natGateways)
	if s.ExternalPorts {
		r.ports = resolveExternalPorts(s.Model, s.Objects)
		r.eips = resolveOvnEips(s.Model, s.EIPs, r.ports)
	}
	if slices.ContainsFunc(s.Vpcs, (*network.Vpc).IsDefault) {
		r.centrals = resolveCentrals(s.Model, s.Nodes)
	}
	return r
}

// VpcOf returns the name of the Vpc that a gateway runs in, which is empty if that does not exist.
func VpcOf(s Snapshot, object *kubeovnv1.VpcEgressGateway) string {
	r := &Round{Snapshot: s, before: Documents{}}
	if g := r.resolve(object); g.vpc != nil {
		return g.vpc.Name
	}
	return ""
}

func (r *Round) previous(name string) store.Document {
	d, known := r.before[name]
	if !known {
		d = r.History.Document(name)
		r.before[name] = d
	}
	return d
}

// resolve falls back on the last good spec, so that a slip in an edit neither stops traffic nor lets it out another way.
func (r *Round) resolve(object *kubeovnv1.VpcEgressGateway) *gateway {
	edited := resolve(r.Model, r.Objects, object, object.Spec)
	previous := r.previous(edited.storeName())
	goodSpec := previous.GoodSpec
	// What was good for a confined gateway stays confined, whatever has become of the label.
	unchanged := goodSpec != nil && equality.Semantic.DeepEqual(*goodSpec, object.Spec) && (edited.confined || !previous.Confined)
	if r.Unguarded && !edited.confined && !unchanged {
		edited.distrust()
	}
	if !edited.failed() || goodSpec == nil || unchanged {
		return edited
	}
	before := object
	if previous.Confined && !edited.confined {
		before = object.DeepCopy()
		metav1.SetMetaDataLabel(&before.ObjectMeta, LabelConfined, "true")
	}
	good := resolve(r.Model, r.Objects, before, *goodSpec)
	good.object = object
	if good.blocked && !edited.blocked {
		return edited
	}
	if good.vpc == edited.vpc {
		good.sources.widen(edited.sources)
	}
	good.problems = edited.problems
	good.report().Warning("spec", "EditRefused",
		"the last spec without faults stays in force until this one is mended; sources that this one adds are taken meanwhile, with SNAT")
	return good
}

func (g *gateway) storeName() string { return store.Name(string(g.object.UID)) }

func (g *gateway) claimName(s addressRequest, egressIP int) string {
	return fmt.Sprintf("egress-%s-%s-%d", plan.Tag(string(g.object.UID)), s.name, egressIP)
}

// Claims lists the addresses that the gateways need. One that cannot run keeps
// those that it can, since they may be on someone's allow list.
func (r *Round) Claims() (claims []controlplane.Claim) {
	for _, e := range slices.Concat(r.eips, r.natEIPs) {
		if e.subnet != nil && !e.own {
			claims = append(claims, e.claim())
		}
	}
	for _, g := range slices.Concat(r.gateways, r.ports, r.natGateways) {
		claims = append(claims, g.claims()...)
	}
	return claims
}

func (g *gateway) claims() (claims []controlplane.Claim) {
	for _, s := range []addressRequest{g.internal, g.external, g.via} {
		if s.subnet == nil || s.refused {
			continue
		}
		for _, egressIP := range g.indexes() {
			claims = append(claims, g.claim(s, egressIP))
		}
	}
	return claims
}

// NeedsPods reports whether Translate looks at its pods.
func (r *Round) NeedsPods() bool {
	return slices.ContainsFunc(r.gateways, func(g *gateway) bool { return g.sources.needPods() })
}

// Translate places the gateways and the bfdPorts, and returns their rows.
func (r *Round) Translate(pods []Pod, grant Grant) (units []*northbound.Unit) {
	shareOutSources(r.gateways, pods)
	load := map[string]int{}
	maps.Copy(load, r.Load)
	for _, g := range slices.Concat(r.gateways, r.ports, r.centrals, r.natGateways) {
		for _, egressIP := range r.previousPlan(g).EgressIPs {
			load[egressIP.Home]++
		}
	}
	for _, g := range r.gateways {
		d := r.previous(g.storeName())
		if !g.failed() {
			d.GoodSpec, d.Confined = new(g.object.Spec), g.confined
		}
		d.Gateway = r.plan(g, grant, load)
		r.after[g.storeName()] = d
		units = append(units, r.steer(g, d.Gateway))
	}
	r.natRules = resolveNatGatewayRules(r.Objects, r.natEIPs, grant)
	for _, g := range r.natGateways {
		d := r.previous(g.storeName())
		d.Gateway = r.plan(g, grant, load)
		r.after[g.storeName()] = d
		units = append(units, r.natGatewayRows(g, d.Gateway))
	}
	r.translateOvnNAT(grant)
	for _, g := range r.ports {
		d := r.previous(g.storeName())
		d.Gateway = r.plan(g, grant, load)
		r.after[g.storeName()] = d
		units = append(units, r.externalRows(g, d.Gateway))
	}
	for _, g := range r.centrals {
		d := r.previous(g.storeName())
		d.Gateway = r.planCentral(g, grant, load)
		r.after[g.storeName()] = d
		units = append(units, centralRows(g, d.Gateway))
	}
	r.CompareWith(func(string, bool) *Round { return r })
	return append(units, r.planPorts()...)
}

// Documents follows Translate, and returns the round's decisions. They are in force once OVN has the rows.
func (r *Round) Documents() Documents { return r.after }
