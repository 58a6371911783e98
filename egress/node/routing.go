package node

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
)

// Steering returns the policies that gateways add to a VPC, in words, and its watched next hops that are down.
func (r *Runner) Steering(vpc string) (policies []agentapi.Policy, silent []netip.Addr) {
	stored := r.plans.List()
	for _, object := range stored {
		d, _ := store.Decode(object) // sync has logged the error
		switch p := d.Gateway; {
		case p == nil || p.VPC != vpc:
		case p.Kind == "" && d.Owner().Kind != "Vpc":
			policies = append(policies, describePolicies(d)...)
		case len(p.Forwards) > 0 && len(p.EgressIPs) > 0:
			policies = append(policies, agentapi.Policy{
				Last: true, Action: kubeovnv1.ActionReroute, Match: "from its floating addresses and forwarded ports, with no route",
				NextHops: p.Inside.Hops.NextHops(0), Origin: agentapi.Origin{Object: d.Owner()},
			})
		}
	}
	return policies, store.SilentHops(stored)[vpc]
}

func describePolicies(d store.Document) (policies []agentapi.Policy) {
	p, origin := d.Gateway, agentapi.Origin{Object: d.Owner(), Field: "spec"}
	sources := "from its sources, except to peers"
	reroute, drop := network.PriorityGateway, network.PriorityGatewayDrop
	if p.Outside.ViaNode {
		sources = "from its pods, with no route"
		reroute, drop = 0, 0
		origin.Field = "spec.gatewayType"
	}
	add := func(priority int, action, match string, hops []netip.Addr) {
		policies = append(policies, agentapi.Policy{
			Priority: priority, Last: p.Outside.ViaNode, Action: action, Match: match, NextHops: hops, Origin: origin,
		})
	}
	for _, egressIP := range p.EgressIPs {
		var hops []netip.Addr
		for _, hop := range p.Inside.Hops.NextHops(egressIP.Index) {
			if ipnet.FirstOfFamily(egressIP.External, hop).IsValid() || p.Outside.ViaNode {
				hops = append(hops, hop)
			}
		}
		buckets := plan.BucketsOf(p.Buckets, egressIP.Index)
		to := cmp.Or(network.Join(egressIP.External), "node "+cmp.Or(d.Reports.Holder(egressIP.Index), "(none)"))
		switch len(buckets) {
		case 0:
			continue
		case plan.BucketCount:
			add(reroute, kubeovnv1.ActionReroute, fmt.Sprintf("%s: out by %s", sources, to), hops)
		default:
			add(reroute, kubeovnv1.ActionReroute,
				fmt.Sprintf("%s, in buckets %s: out by %s", sources, strings.Join(buckets, ","), to), hops)
		}
		if plan.IsLocalChoice(p, egressIP) {
			add(network.PriorityGatewayLocal, kubeovnv1.ActionReroute,
				fmt.Sprintf("%s, on node %s: out by %s", sources, egressIP.Home, to), hops)
		}
	}
	add(drop, kubeovnv1.ActionDrop, sources, nil)
	return policies
}
