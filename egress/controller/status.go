package controller

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/problem"
)

func (c *controller) reportRound(r *memo.Reader, _ scope, round *egress.Round) {
	conflictsOf := func(ref problem.Ref) problem.List {
		own, _ := c.term.Conflicts.Get(r, ref)
		return own
	}
	var conflicts problem.List
	for _, g := range round.Gateways {
		conflicts = append(conflicts, conflictsOf(problem.Ref{Kind: store.GatewayKind, Namespace: g.Namespace, Name: g.Name})...)
	}
	round.CompareWith(func(vpc string, ports bool) *egress.Round {
		s := scope{vpc: vpc}
		if ports {
			s = scope{externalPorts: true}
		}
		other, _ := c.rounds.Get(r, s)
		return other
	})
	now := metav1.Now()
	report(c.term, r, resourceGateways, round.Statuses(conflicts, c.term.CommitError.Get(r), now))
	report(c.term, r, resourceEIPs, round.EIPStatuses(now))
	report(c.term, r, resourceSnatRules, round.SnatStatuses(now))
	report(c.term, r, resourceFips, round.FipStatuses(now))
	report(c.term, r, resourceDnatRules, round.DnatStatuses(now))
	report(c.term, r, resourceNatGateways, round.NatGatewayStatuses(conflictsOf, now))
	report(c.term, r, resourceNatEIPs, round.NatEIPStatuses(now))
	report(c.term, r, resourceNatFips, round.NatFipStatuses(now))
	report(c.term, r, resourceNatDnatRules, round.NatDnatStatuses(now))
	report(c.term, r, resourceNatSnatRules, round.NatSnatStatuses(now))
}

func (c *controller) reportUnderlay(r *memo.Reader) {
	objects, now := c.underlay.Get(r), metav1.Now()
	objects.ProviderNetworks = kube.Sorted(c.providers.All(r))
	objects.Vlans = kube.Sorted(c.vlans.All(r))
	objects.BgpConfs = kube.Sorted(c.bgpConfs.All(r))
	report(c.term, r, resourceProviders, objects.ProviderStatuses(now))
	report(c.term, r, resourceVlans, objects.VlanStatuses(c.term.Networks.Topology(r), now))
	report(c.term, r, resourceBgpConfs, objects.BgpConfStatuses(now))
}

// report writes the statuses that changed, and announces new problems.
func report[T any, P pointerTo[T]](t *controlplane.Term, r *memo.Reader, resource string, verdicts []egress.Verdict[P]) {
	for _, v := range verdicts {
		client := kube.Typed[T, P](t.Kube.KubeOVN, resource, v.Object.GetNamespace())
		if controlplane.Update(t.Loop, r, resource, client.UpdateStatus, v.Object, v.Edited) {
			t.Announce(r, v.Object, v.Problems)
		} else {
			t.Remember(r, v.Object, v.Problems)
		}
	}
}
