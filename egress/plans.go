package egress

import (
	"crypto/rand"
	"net/netip"
	"reflect"
	"slices"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

// previousPlan is empty for a new gateway.
func (r *Round) previousPlan(g *gateway) *plan.Plan {
	if previous := r.previous(g.storeName()).Gateway; previous != nil {
		return previous
	}
	return &plan.Plan{}
}

func (r *Round) newPlan(g *gateway) *plan.Plan {
	p := &plan.Plan{
		Format: plan.Format, Namespace: g.object.Namespace, Name: g.object.Name, UID: string(g.object.UID),
		Generation: g.object.Generation, Key: r.previousPlan(g).Key, Timers: g.timers, BGPConf: g.spec.BgpConf,
	}
	p.Bandwidth = g.bandwidth
	if p.Key == nil {
		p.Key = []byte(rand.Text())
	}
	if g.vpc != nil {
		p.VPC = g.vpc.Name
	}
	return p
}

func (r *Round) plan(g *gateway, grant Grant, load map[string]int) *plan.Plan {
	p, previous, reported := r.newPlan(g), r.previousPlan(g), r.previous(g.storeName()).Reports
	if g.link != nil {
		p.Inside = plan.Inside{Subnet: northbound.ExternalPort(g.vpc.Name, g.link.Subnet.Name), Hops: g.link.Hops}
	}
	if g.natObject != nil {
		p.Kind, p.RulesOnly = plan.KindNatGateway, true
	}
	if g.nat != nil {
		p.Translations, p.Inbound, p.Generation = g.nat.translations(), g.nat.Inbound, previous.Generation
		if !slices.Equal(p.Translations, previous.Translations) || !reflect.DeepEqual(p.Inbound, previous.Inbound) {
			p.Generation++
		}
	}
	if g.blocked || (g.link == nil && !r.planInside(g, p, g.internal.subnet)) {
		return p
	}
	outside := g.external.subnet
	p.Outside = plan.Outside{Subnet: outside.Name, Prefixes: outside.Prefixes(), Gateways: outside.Gateways(), MAC: g.mac}
	p.Outside.BFD = g.link != nil && g.link.BFD
	placed := placer{gateway: g, previous: previous, reports: reported, load: load}.place(r.Nodes)
	g.shortage = placed.shortage
	for i, replica := range placed.replicas {
		if e := g.nodeEIPs[replica.Node]; e != nil && e.gateway == g {
			placed.replicas[i].Addrs, placed.replicas[i].MAC = e.addrs, e.mac
		}
	}
	// New egress IPs start together. The first to be stored would otherwise get every bucket, and then lose some.
	unanswered := slices.ContainsFunc(g.claims(), func(claim controlplane.Claim) bool {
		record, err := grant(claim.Name)
		return err == nil && (record == nil || record.Subnet != claim.Subnet)
	})
	for index, home := range placed.homes {
		isNew := !slices.ContainsFunc(previous.EgressIPs, func(s plan.EgressIP) bool { return s.Index == index })
		egressIP := plan.EgressIP{Index: index, Home: home}
		egressIP.Internal = g.granted(g.internal, index, grant)
		egressIP.External = g.granted(g.external, index, grant)
		egressIP.Via = g.granted(g.via, index, grant)
		if (egressIP.Internal != nil || g.link != nil) && egressIP.External != nil && (!isNew || !unanswered) {
			p.EgressIPs = append(p.EgressIPs, egressIP)
		}
		if isNew {
			load[home]++
		}
	}
	if len(p.EgressIPs) > 0 && g.natObject != nil {
		p.Inside.LAN, p.EgressIPs[0].Internal = p.EgressIPs[0].Internal, nil
	}
	if len(p.EgressIPs) > 0 {
		p.Replicas = placed.replicas
		p.Buckets = spreadBuckets(previous.Buckets, servingEgressIPs(p.EgressIPs, previous.Buckets, reported))
		p.EgressIPs = append(p.EgressIPs, g.stillGranted(grant)...)
	}
	p.Routed, p.Local = g.sources.routed.Prefixes(), g.spec.TrafficPolicy == kubeovnv1.TrafficPolicyLocal
	if g.nat != nil {
		p.AnswerOnly = g.answerOnly(p)
	}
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
		case g.natObject != nil && s.name == g.internal.name:
			field = "spec.lanIp"
		case g.natObject != nil:
			field = "spec.externalSubnets"
		case len(s.fixed) > 0:
			field = "spec." + s.name + "IPs"
		case g.claim(s, egressIP).Inherited:
			field = "status." + s.name + "IPs"
			what = "address; free the one that it had under Kube-OVN, or list others in spec." + s.name + "IPs"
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
		g.report().Unresolved("spec.vpc", "TooManyGateways",
			"the reserved range has no room for another gateway in Vpc %q; delete one, or widen --reserved-cidr", g.vpc.Name)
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
	for _, block := range slices.Concat(r.History.Blocks(g.vpc.Name), r.after.Blocks(g.vpc.Name)) {
		taken[block] = true
	}
	block := firstGatewayBlock
	for taken[block] {
		block++
	}
	return block
}
