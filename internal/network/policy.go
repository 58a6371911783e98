package network

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/problem"
)

// MaxPriority is the highest priority of a policy or an ACL.
const MaxPriority = 32767

// Priorities of generated policies, against which users rank their reroutes and allows. Most are Kube-OVN's.
const (
	// PriorityOwnSubnets lets traffic between a VPC's Subnets pass.
	PriorityOwnSubnets = 31000
	// PriorityNodePortsOnly drops what nodes' ports into a VPC send to anything but its Subnets.
	PriorityNodePortsOnly = PriorityOwnSubnets - 1
	// PriorityNodeAddress sends traffic for a node's address to its join address.
	PriorityNodeAddress = 30000
	// PriorityRoutedReplies takes replies to connections that came in through another node past the egress gateways.
	PriorityRoutedReplies = PriorityGatewayLocal + 1
	// PriorityGatewayLocal and PriorityGateway send an egress gateway's sources to a replica, and PriorityGatewayDrop drops the rest.
	PriorityGatewayLocal = 29150
	PriorityGateway      = 29100
	PriorityGatewayDrop  = 29090
)

// Priorities of the policies that complete the routes, which come after all others.
const (
	PrioritySourceRoute = 29000
	// PriorityPastNAT takes replies to connections that came in through another node past the NAT kinds' policies, which are below it.
	PriorityPastNAT = PrioritySourceRoute - 10
	// PriorityCentralGateway sends a centralized Subnet's unrouted traffic to its gateway, and the priority below drops it.
	PriorityCentralGateway = PrioritySourceRoute - 1
	// PriorityOwnNode sends the rest to the sender's node.
	PriorityOwnNode = PrioritySourceRoute - 3
)

// matchAll replaces a match that was refused, where leaving the rule out would let forbidden traffic pass.
const matchAll = "ip"

const reasonPoliciesHeld = "PoliciesHeld"

// Effect is the Action, except that a reroute with no next hop left drops what it would have taken.
func (p Policy) Effect() string {
	if p.Action == kubeovnv1.ActionReroute && len(p.NextHops) == 0 {
		return kubeovnv1.ActionDrop
	}
	return p.Action
}

// RankedPolicies returns v's policies, highest first. Of one priority the drops come first, then the reroutes, then the allows.
func (v *Vpc) RankedPolicies() []Policy {
	actions := []string{kubeovnv1.ActionDrop, kubeovnv1.ActionReroute, kubeovnv1.ActionAllow}
	return slices.SortedStableFunc(slices.Values(v.Policies), func(a, b Policy) int {
		return cmp.Or(b.Priority-a.Priority, slices.Index(actions, a.Action)-slices.Index(actions, b.Action))
	})
}

// resolvePolicies applies the spec's policies, unless a drop or a reroute in
// them is broken: then the last good list stays. With no such list, the broken
// entry drops everything that reaches its priority.
func (r *resolver) resolvePolicies(v *Vpc) {
	report := r.report("Vpc", v.Name)
	applied, policies, intact := r.parsePolicies(v, v.Object.Spec.PolicyRoutes, "spec.policyRoutes", report)
	v.AppliedPolicies, v.Policies = applied, policies
	if intact {
		return
	}
	if last, known := r.lastGoodPolicies(v); known && !slices.Equal(last, applied) {
		var ignored problem.List
		if applied, policies, intact := r.parsePolicies(v, last, "status.appliedPolicyRoutes", ignored.For(problem.Ref{})); intact {
			v.AppliedPolicies, v.Policies, v.PoliciesHeld = applied, policies, true
		}
	}
	report.Warning("spec.policyRoutes", reasonPoliciesHeld,
		"an entry that restricts traffic is refused, so status.appliedPolicyRoutes is in force; correct that entry")
}

func (r *resolver) lastGoodPolicies(v *Vpc) ([]kubeovnv1.PolicyRoute, bool) {
	if old := r.in.Previous.Vpcs[v.Name]; old != nil && old.Object.UID == v.Object.UID {
		return old.AppliedPolicies, true
	}
	return StoredPolicies(v.Object)
}

// StoredPolicies returns the last good policies that a Vpc's status holds. Resolve reads only those and AppliedPeerRoutes.
func StoredPolicies(vpc *kubeovnv1.Vpc) (policies []kubeovnv1.PolicyRoute, known bool) {
	// Kube-OVN sets standby too, but writes no conditions, and its status says nothing of policies.
	status := vpc.Status
	return status.AppliedPolicyRoutes, len(status.AppliedPolicyRoutes) > 0 || status.Standby && len(status.Conditions) > 0
}

// parsePolicies returns the entries to apply and their checked form. intact is
// false if one that restricts traffic had to be replaced by a drop of everything.
func (r *resolver) parsePolicies(
	v *Vpc, entries []kubeovnv1.PolicyRoute, path string, report problem.Reporter,
) (applied []kubeovnv1.PolicyRoute, policies []Policy, intact bool) {
	intact = true
	if !r.policiesFit(entries, path, report) {
		entries, intact = []kubeovnv1.PolicyRoute{dropAll(PriorityOwnSubnets - 1)}, false
	}
	type identity struct {
		priority int
		match    string
	}
	seen := map[identity]int{}
	for i, entry := range entries {
		field := fmt.Sprintf("%s[%d]", path, i)
		policy, ok := r.parsePolicy(v, entry, field, report)
		if !ok {
			if entry.Action == kubeovnv1.ActionAllow {
				continue
			}
			entry, intact = dropAll(entry.Priority), false
			policy = Policy{Field: field, Priority: entry.Priority, Match: entry.Match, Action: entry.Action}
		}
		id := identity{entry.Priority, entry.Match}
		at, repeated := seen[id]
		if !repeated {
			seen[id] = len(policies)
			applied, policies = append(applied, entry), append(policies, policy)
			continue
		}
		if ok {
			report.Invalid(field, "DuplicatePolicy",
				"has the priority and match of %s; remove one or change its priority", policies[at].Field)
		}
		if policy.Action == kubeovnv1.ActionDrop {
			applied[at], policies[at] = entry, policy
		}
	}
	return applied, policies, intact
}

func dropAll(priority int) kubeovnv1.PolicyRoute {
	return kubeovnv1.PolicyRoute{Priority: min(max(priority, 0), MaxPriority), Match: matchAll, Action: kubeovnv1.ActionDrop}
}

func (r *resolver) parsePolicy(v *Vpc, entry kubeovnv1.PolicyRoute, field string, report problem.Reporter) (Policy, bool) {
	policy := Policy{Field: field, Priority: entry.Priority, Match: entry.Match, Action: entry.Action}
	if !checkPriority(entry.Priority, field, report) || !r.checkMatch(entry.Match, field, report) {
		return policy, false
	}
	switch entry.Action {
	case kubeovnv1.ActionAllow, kubeovnv1.ActionDrop:
		if entry.NextHopIP != "" {
			report.Unsupported(field+".nextHopIP", "is not acted on: only the action reroute has next hops; remove it")
		}
		if entry.Action == kubeovnv1.ActionDrop {
			policy.Spares = sparedBy(policy, v.ownNetworks(r.model.Config))
		}
		if spared := policy.Spares.Text; spared != "" {
			report.Warning(field, "DropSpares", "as in Kube-OVN, this drop spares %s; to drop that too, name it or use priority %d",
				spared, PriorityOwnSubnets)
		}
	case kubeovnv1.ActionReroute:
		hops, err := parseNextHops(entry.NextHopIP)
		if err != nil {
			report.Invalid(field+".nextHopIP", "InvalidPolicy", "%v", err)
			return policy, false
		}
		// OVN ignores a reroute to a next hop that it cannot reach, which would let traffic bypass a firewall.
		policy.NextHops = reachableHops(v, hops, field, report)
		if len(policy.NextHops) > 0 && r.onlyInOtherFamily(entry.Match, policy.NextHops[0]) {
			report.Invalid(field+".nextHopIP", "InvalidPolicy",
				"%s is not in the match's family, so matching traffic is dropped; use a next hop in that family", policy.NextHops[0])
			policy.NextHops = nil
		}
	default:
		report.Invalid(field+".action", "InvalidPolicy", "%q is unknown; use allow, drop or reroute", entry.Action)
		return policy, false
	}
	return policy, true
}

func checkPriority(priority int, field string, report problem.Reporter) bool {
	if priority < 0 || priority > MaxPriority {
		report.Invalid(field+".priority", "InvalidPriority", "%d is out of range; use 0 to %d", priority, MaxPriority)
		return false
	}
	return true
}

func parseNextHops(text string) ([]netip.Addr, error) {
	if text == "" {
		return nil, errors.New("is empty; a reroute needs one address, or several with commas")
	}
	var hops []netip.Addr
	for part := range strings.SplitSeq(text, ",") {
		hop, err := ParseAddr(part)
		switch {
		case err != nil:
			return nil, err
		case len(hops) > 0 && !SameFamily(hops[0], hop):
			return nil, fmt.Errorf("%q mixes IPv4 and IPv6; write one policy per family", text)
		case isLinkLocal6(hop):
			return nil, fmt.Errorf("%s is link-local, and a policy cannot say on which link; "+
				"use a unique-local address such as fd00::2, or a static route",
				hop)
		}
		hops = append(hops, hop)
	}
	slices.SortFunc(hops, netip.Addr.Compare)
	return slices.Compact(hops), nil
}

func reachableHops(v *Vpc, hops []netip.Addr, field string, report problem.Reporter) []netip.Addr {
	return slices.DeleteFunc(hops, func(hop netip.Addr) bool {
		_, err := v.LinkTo(hop)
		if err != nil {
			report.Unresolved(field+".nextHopIP", "NextHopUnreachable", "%v; with no next hop left, matching traffic is dropped", err)
		}
		return err != nil
	})
}
