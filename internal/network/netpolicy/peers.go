package netpolicy

import (
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// scope is where a policy's selectors are read: one namespace, seen from one VPC.
type scope struct {
	cluster   *Cluster
	vpc       *network.Vpc
	namespace string
	report    problem.Reporter
}

// sees reports whether pod's addresses mean that pod inside s's VPC. Another
// tenant's may be those of a different pod here.
func (s scope) sees(pod Pod) bool {
	r := pod.Record
	if r.Vpc == s.vpc.Name {
		return true
	}
	holds := func(v *network.Vpc) bool {
		return slices.ContainsFunc(v.Subnets, func(subnet *network.Subnet) bool {
			_, _, overlaps := network.FirstOverlap(subnet.Prefixes(), r.Addresses)
			return overlaps
		})
	}
	peered := false
	for _, p := range s.vpc.Peerings {
		if p.Remote == r.Vpc {
			peered = true
		} else if holds(s.cluster.Model.Vpcs[p.Remote]) {
			return false
		}
	}
	return peered && !holds(s.vpc)
}

func (s scope) allPods() []Pod {
	var pods []Pod
	for _, ns := range s.cluster.Namespaces {
		for _, pod := range ns.Pods {
			if s.sees(pod) {
				pods = append(pods, pod)
			}
		}
	}
	return pods
}

func (s scope) rule(field, peersField string, peers []networkingv1.NetworkPolicyPeer) Rule {
	rule := Rule{Field: field, AnyPeer: len(peers) == 0}
	for i, peer := range peers {
		at := fmt.Sprintf("%s.%s[%d]", field, peersField, i)
		if peer.IPBlock != nil {
			rule.Peers = append(rule.Peers, s.block(peer.IPBlock, at+".ipBlock")...)
		} else {
			rule.Peers = append(rule.Peers, s.selected(peer, at)...)
		}
	}
	slices.SortFunc(rule.Peers, netipx.ComparePrefix)
	rule.Peers = slices.Compact(rule.Peers)
	return rule
}

// block returns an ipBlock without its exceptions, or nothing if any part cannot be read.
func (s scope) block(block *networkingv1.IPBlock, field string) []netip.Prefix {
	var set netipx.IPSetBuilder
	for i, text := range append([]string{block.CIDR}, block.Except...) {
		prefix, err := network.ParsePrefix(text)
		switch {
		case err != nil:
			s.report.Invalid(field, "InvalidCIDR", "%v", err)
			return nil
		case i == 0:
			set.AddPrefix(prefix.Masked())
		default:
			set.RemovePrefix(prefix.Masked())
		}
	}
	return network.Build(&set).Prefixes()
}

func (s scope) selected(peer networkingv1.NetworkPolicyPeer, field string) []netip.Prefix {
	pods, podsOK := parseSelector(peer.PodSelector, field+".podSelector", s.report)
	namespaces, namespacesOK := parseSelector(peer.NamespaceSelector, field+".namespaceSelector", s.report)
	if !podsOK || !namespacesOK {
		return nil
	}
	var hosts []netip.Prefix
	for name, ns := range s.cluster.Namespaces {
		if peer.NamespaceSelector == nil && name != s.namespace || !namespaces.Matches(ns.Labels) {
			continue
		}
		for _, pod := range ns.Pods {
			if pods.Matches(pod.Labels) && s.sees(pod) {
				for _, addr := range pod.Record.Addrs() {
					hosts = append(hosts, ipnet.Host(addr))
				}
			}
		}
	}
	return hosts
}
