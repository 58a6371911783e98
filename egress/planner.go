package egress

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

// Snapshot is the cluster as one round of planning sees it.
type Snapshot struct {
	Objects
	Model *network.Model
	// Nodes are ordered by name.
	Nodes []*corev1.Node
	// Stored are the ConfigMaps with StoreLabel.
	Stored []*corev1.ConfigMap
	// AgentsDown holds the nodes whose agent has stopped working, and whose reports are therefore stale.
	AgentsDown map[string]bool
	// FormerPods names a pod that Kube-OVN still has for a gateway, by the gateway's UID.
	FormerPods map[types.UID]string
}

// StoreLabel is on each ConfigMap that holds a plan.
const StoreLabel = store.Label

// Grant answers a Claim by its name. Both results are nil while the answer is being stored, and both
// are set for a refused Claim that keeps its addresses.
type Grant func(name string) (*network.Record, error)

// Planner decides for all gateways, for one term of a leader. The zero value is ready to use.
type Planner struct {
	// committed holds what earlier rounds decided, by ConfigMap name. The stored copies may lag behind it.
	committed map[string]store.Document
	// rows keeps each Unit while its inputs stay the same, which spares the applier a comparison.
	rows map[string]steering
}

type steering struct {
	model    *network.Model
	captured []netip.Prefix
	plan     *plan.Plan
	unit     *northbound.Unit
}

// Round is one pass. Call Claims, Translate and, once OVN has the rows, Commit; and last of all Statuses.
type Round struct {
	Snapshot
	planner  *Planner
	gateways []*gateway
	// ports are the Vpcs' external ports, and centrals the centralized Subnets' gateways.
	ports, centrals []*gateway
	eips            []*eip
	rules           []*snatRule
	// before is what was in force as the round began, and after what it has decided.
	before, after map[string]store.Document
	// shortages explains, for each gateway, an egress IP that has no home.
	shortages map[*gateway]string
}

// Begin checks the gateways.
func (p *Planner) Begin(s Snapshot) *Round {
	r := &Round{Snapshot: s, planner: p, before: map[string]store.Document{}, after: map[string]store.Document{}, shortages: map[*gateway]string{}}
	maps.Copy(r.before, p.committed)
	for _, object := range s.Stored {
		stored, _ := store.Decode(object) // one that cannot be read is replaced
		if decided, ok := p.committed[object.Name]; ok {
			decided.Reports = stored.Reports
			stored = decided
		}
		r.before[object.Name] = stored
	}
	for _, object := range oldestFirst(s.Gateways) {
		g := r.resolve(object)
		r.awaitFormerPods(g)
		r.gateways = append(r.gateways, g)
	}
	r.ports = resolveExternalPorts(s.Model, s.Objects)
	r.centrals = resolveCentrals(s.Model, s.Nodes)
	r.eips = resolveEIPs(s.Model, s.EIPs, r.ports)
	return r
}

// resolve falls back on the last good spec, so that a slip in an edit neither stops traffic nor lets it out another way.
func (r *Round) resolve(object *kubeovnv1.VpcEgressGateway) *gateway {
	edited := resolve(r.Model, r.Objects, object, object.Spec)
	goodSpec := r.before[edited.storeName()].GoodSpec
	if !edited.failed() || goodSpec == nil || equality.Semantic.DeepEqual(*goodSpec, object.Spec) {
		return edited
	}
	good := resolve(r.Model, r.Objects, object, *goodSpec)
	if good.blocked && !edited.blocked {
		return edited
	}
	if good.vpc == edited.vpc {
		good.sources.widen(edited.sources)
	}
	good.problems = edited.problems
	good.report().Warning("spec", "EditRefused", "the last spec without faults stays in force until this one is mended; sources that this one adds are taken meanwhile, with SNAT")
	return good
}

func (g *gateway) storeName() string { return store.Name(string(g.object.UID)) }

func (g *gateway) claimName(s addressRequest, egressIP int) string {
	return fmt.Sprintf("egress-%s-%s-%d", plan.Tag(string(g.object.UID)), s.name, egressIP)
}

// Claims lists the addresses that the gateways need. One that cannot run keeps
// those that it can, since they may be on someone's allow list.
func (r *Round) Claims() (claims []controlplane.Claim) {
	for _, e := range r.eips {
		if e.subnet != nil && !e.own {
			claims = append(claims, controlplane.Claim{Name: e.claimName(), Subnet: e.subnet.Name, Choices: e.fixed})
		}
	}
	for _, g := range slices.Concat(r.gateways, r.ports) {
		for _, s := range []addressRequest{g.internal, g.external, g.via} {
			for egressIP := 0; s.subnet != nil && !s.refused && egressIP < min(g.ipCount, maxEgressIPs); egressIP++ {
				claims = append(claims, g.claim(s, egressIP))
			}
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
	for _, g := range slices.Concat(r.gateways, r.ports, r.centrals) {
		for _, egressIP := range r.previousPlan(g).EgressIPs {
			load[egressIP.Home]++
		}
	}
	rows := map[string]steering{}
	for _, g := range r.gateways {
		name := g.storeName()
		d := r.before[name]
		if !g.failed() {
			d.GoodSpec = new(g.object.Spec)
		}
		d.Gateway = r.plan(g, grant, load)
		r.after[name] = d

		s := r.planner.rows[name]
		if s.model != r.Model || !slices.Equal(s.captured, g.sources.captured) || !reflect.DeepEqual(s.plan, d.Gateway) {
			s = steering{r.Model, g.sources.captured, d.Gateway, steer(r.Model, g, d.Gateway)}
		}
		rows[name], units = s, append(units, s.unit)
	}
	r.planner.rows = rows
	r.translateNAT(grant)
	for _, g := range r.ports {
		d := r.before[g.storeName()]
		d.Gateway = r.plan(g, grant, load)
		r.after[g.storeName()], units = d, append(units, externalRows(g, d.Gateway))
	}
	for _, g := range r.centrals {
		d := r.before[g.storeName()]
		d.Gateway = r.planCentral(g, grant, load)
		r.after[g.storeName()], units = d, append(units, centralRows(g, d.Gateway))
	}
	return append(units, r.planPorts()...)
}

// previousPlan is empty for a new gateway.
func (r *Round) previousPlan(g *gateway) *plan.Plan {
	if previous := r.before[g.storeName()].Gateway; previous != nil {
		return previous
	}
	return &plan.Plan{}
}

func (r *Round) newPlan(g *gateway) *plan.Plan {
	p := &plan.Plan{
		Format: plan.Format, Namespace: g.object.Namespace, Name: g.object.Name, UID: string(g.object.UID),
		Generation: g.object.Generation, Key: r.previousPlan(g).Key, Timers: g.timers, BGPConf: g.spec.BgpConf,
	}
	if p.Key == nil {
		p.Key = []byte(rand.Text())
	}
	if g.vpc != nil {
		p.VPC = g.vpc.Name
	}
	return p
}

func (r *Round) plan(g *gateway, grant Grant, load map[string]int) *plan.Plan {
	p, previous, reported := r.newPlan(g), r.previousPlan(g), r.before[g.storeName()].Reports
	if g.link != nil {
		p.Inside = plan.Inside{Subnet: northbound.ExternalPort(g.vpc.Name, g.link.Subnet.Name), Hops: g.link.Hops}
		p.Translations, p.Generation = g.translations, previous.Generation
		if !slices.Equal(p.Translations, previous.Translations) {
			p.Generation++
		}
	}
	if g.blocked || (g.link == nil && !r.planInside(g, p, g.internal.subnet)) {
		return p
	}
	outside := g.external.subnet
	p.Outside = plan.Outside{Subnet: outside.Name, Prefixes: outside.Prefixes(), Gateways: outside.Gateways(), BFD: g.link != nil && g.link.BFD, MAC: g.mac}
	placed := placer{gateway: g, previous: previous, reports: reported, load: load}.place(r.Nodes)
	r.shortages[g] = placed.shortage
	for i, replica := range placed.replicas {
		if e := g.nodeEIPs[replica.Node]; e != nil && e.port == g {
			placed.replicas[i].Addrs, placed.replicas[i].MAC = e.addrs, e.mac
		}
	}
	for index, home := range placed.homes {
		egressIP := plan.EgressIP{Index: index, Home: home, Internal: g.granted(g.internal, index, grant), External: g.granted(g.external, index, grant)}
		egressIP.Via = g.granted(g.via, index, grant)
		if (egressIP.Internal != nil || g.link != nil) && egressIP.External != nil {
			p.EgressIPs = append(p.EgressIPs, egressIP)
		}
		if !slices.ContainsFunc(previous.EgressIPs, func(s plan.EgressIP) bool { return s.Index == index }) {
			load[home]++
		}
	}
	if len(p.EgressIPs) > 0 {
		p.Replicas, p.Buckets = placed.replicas, spreadBuckets(previous.Buckets, servingEgressIPs(p.EgressIPs, previous.Buckets, reported))
	}
	p.Routed, p.Local = g.sources.routed.Prefixes(), g.spec.TrafficPolicy == kubeovnv1.TrafficPolicyLocal
	return p
}

func (g *gateway) granted(s addressRequest, egressIP int, grant Grant) []netip.Addr {
	if s.subnet == nil {
		return nil
	}
	record, err := grant(g.claimName(s, egressIP))
	if err != nil {
		field, what := "spec."+s.name+"Subnet", "address"
		switch {
		case g.link != nil:
			field = g.link.Field
		case len(s.fixed) > 0:
			field = "spec." + s.name + "IPs"
		case g.claim(s, egressIP).Inherited:
			field, what = "status."+s.name+"IPs", "address; free the one that it had under Kube-OVN, or list others in spec."+s.name+"IPs"
		case s.name == roleVia:
			field, what = "spec.bgpConf", "second external address to announce as its next hop"
		}
		if record != nil {
			what = "listed address, and keeps " + network.Join(record.Addrs())
		}
		g.report().Unresolved(field, "AddressUnavailable", "replica %d has no %s: %v", egressIP, what, err)
	}
	if record == nil || record.Subnet != s.subnet.Name {
		return nil
	}
	return record.Addrs()
}

func (r *Round) planInside(g *gateway, p *plan.Plan, inside *network.Subnet) bool {
	block := r.chooseBlock(g)
	hops, ok := r.Model.Config.EgressBlock(block)
	if !ok {
		g.report().Unresolved("spec.vpc", "TooManyGateways", "the reserved range has no room for another gateway in Vpc %q; delete one, or widen --reserved-cidr", g.vpc.Name)
		return false
	}
	p.Inside = plan.Inside{
		Subnet: inside.Name, SubnetRouterMAC: network.RouterMAC(northbound.SubnetPort(inside.Name)).String(),
		Block: block, Hops: hops, BFDPort: g.bfdPort,
	}
	return true
}

// Blocks of the reserved range; see network.Config.EgressBlock.
const (
	portBlock         = 0
	firstGatewayBlock = 1 + network.MaxExternalLinks
)

// chooseBlock keeps a gateway's block, or else finds the lowest that is free in its VPC.
func (r *Round) chooseBlock(g *gateway) int {
	if previous := r.previousPlan(g); previous.VPC == g.vpc.Name && previous.Inside.Block >= firstGatewayBlock {
		return previous.Inside.Block
	}
	taken := map[int]bool{}
	for _, documents := range []map[string]store.Document{r.before, r.after} {
		for _, d := range documents {
			if d.Gateway != nil && d.Gateway.VPC == g.vpc.Name {
				taken[d.Gateway.Inside.Block] = true
			}
		}
	}
	block := firstGatewayBlock
	for taken[block] {
		block++
	}
	return block
}

// Commit puts the round's decisions in force. It returns the ConfigMaps to
// write, of which the new ones have no resource version, and those to delete.
func (r *Round) Commit() (changed, obsolete []*corev1.ConfigMap) {
	r.planner.committed = r.after
	stored := map[string]*corev1.ConfigMap{}
	for _, object := range r.Stored {
		if _, wanted := r.after[object.Name]; !wanted {
			obsolete = append(obsolete, object)
		}
		stored[object.Name] = object
	}
	for _, name := range slices.Sorted(maps.Keys(r.after)) {
		if want := r.after[name].Encode(name, stored[name]); stored[name] == nil || !maps.Equal(want.Data, stored[name].Data) {
			changed = append(changed, want)
		}
	}
	return changed, obsolete
}
