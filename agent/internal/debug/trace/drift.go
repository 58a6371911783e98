package trace

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/inspect"
	"github.com/weftnet/weft/ovn/northbound"
)

// compareRules reports the fields of a Vpc or a Subnet that the northbound database does not hold as written.
func (tr *traceRun) compareRules(d inspect.Datapath) {
	if tr.compared[d] {
		return
	}
	tr.compared[d] = true
	wanted, stored := tr.fieldRules(tr.wanted, d), tr.fieldRules(tr.rules, d)
	for _, r := range wanted {
		if !slices.Contains(stored, r) {
			tr.drift("%s is not in OVN as written; 'weft status' names the leader, whose log says why", r.origin)
		}
	}
	for _, r := range stored {
		if !slices.ContainsFunc(wanted, func(w fieldRule) bool { return w.origin == r.origin }) {
			tr.drift("OVN still has %s, which the object no longer has as this node last saw it", r.origin)
		}
	}
}

// fieldRule is a row that a field of the datapath's own object asks for.
type fieldRule struct {
	origin  agentapi.Origin
	content string
}

func (tr *traceRun) fieldRules(rules *inspect.Rules, d inspect.Datapath) (found []fieldRule) {
	// A node does not know which watched next hops are silent, and so which routes the leader has withdrawn.
	vpc := tr.model.Vpcs[d.Name]
	watched := func(hop string) bool {
		addr, _ := netip.ParseAddr(hop)
		return vpc != nil && slices.Contains(vpc.WatchedHops, addr)
	}
	add := func(ids map[string]string, content string) {
		if origin := originOf(ids); origin.Object == datapathRef(d) && isListed(origin.Field) {
			found = append(found, fieldRule{origin, ids[northbound.KeyID] + content})
		}
	}
	if !d.Router {
		for _, a := range rules.ACLs[d.Name] {
			add(a.ExternalIDs, fmt.Sprint(a.Direction, a.Tier, a.Priority, a.Match, a.Action))
		}
		return found
	}
	for _, r := range rules.Routes[d.Name] {
		if !watched(r.NextHop) {
			add(r.ExternalIDs, r.Prefix+r.NextHop)
		}
	}
	for _, p := range rules.Policies[d.Name] {
		if !slices.ContainsFunc(p.NextHops, watched) {
			add(p.ExternalIDs, fmt.Sprint(p.Priority, p.Match, p.Action, slices.Sorted(slices.Values(p.NextHops))))
		}
	}
	return found
}

// isListed reports whether a field is one whose rows a node can derive by itself.
func isListed(field string) bool {
	list, _, _ := strings.Cut(field, "[")
	return slices.Contains([]string{"spec.staticRoutes", "spec.policyRoutes", "spec.acls", "spec.private", "spec.allowSubnets"}, list)
}

// askSwitch runs a frame that starts on this node through its Open vSwitch. If that disagrees with the database, the switch is believed.
func (w *walk) askSwitch(f frame) {
	tr := w.run
	// ofproto/trace cannot follow a hash, or anything that ovn-controller answers.
	cannotFollow := w.balancedByOVN || w.ecmp || w.answeredByRouter
	stoppedOffSwitch := w.outcome != nil && w.endsOn == ""
	if w.from.Node != tr.Node || cannotFollow || stoppedOffSwitch {
		return
	}
	rehearsal, err := tr.Datapath.Rehearse(tr.ctx, w.from.Name, f.openFlow(), f.reply)
	if err != nil {
		tr.note("Open vSwitch on %s could not be asked whether it agrees: %v", tr.Node, err)
		return
	}
	node := about(problem.Ref{Kind: kindNode, Name: tr.Node}, "")
	const remedy = "run 'weft doctor' there, and look for flows that ovn-controller did not write"
	switch passes := w.outcome == nil || w.endsOn != tr.Node; {
	case rehearsal.ToController:
	case rehearsal.Steered:
		tr.note("its next hop has moved, and %s sends it to the new holder ahead of OVN's own rules", tr.Node)
	case passes && !rehearsal.Forwarded:
		tr.drift("Open vSwitch on %s drops what OVN's database passes; its last rule was %s", tr.Node, rehearsal.LastRule)
		w.receiver = nil
		w.outcome = &outcome{
			verdict: agentapi.TraceDropped,
			reason:  fmt.Sprintf("Open vSwitch on %s drops it, against OVN's database", tr.Node),
			cause:   node,
			remedy:  remedy,
		}
	case !passes && rehearsal.Forwarded:
		tr.drift("Open vSwitch on %s passes what OVN's database drops", tr.Node)
		w.outcome = &outcome{
			verdict: agentapi.TraceUnknown,
			reason:  fmt.Sprintf("%s, yet Open vSwitch on %s passes it", w.outcome.reason, tr.Node),
			cause:   node,
			remedy:  remedy,
		}
	}
}
