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
func (j *journey) compareRules(d inspect.Datapath) {
	if j.compared[d] {
		return
	}
	j.compared[d] = true
	wanted, stored := j.fieldRules(j.wanted, d), j.fieldRules(j.rules, d)
	for _, r := range wanted {
		if !slices.Contains(stored, r) {
			j.drift("%s is not in OVN as written; 'weft status' names the leader, whose log says why", r.origin)
		}
	}
	for _, r := range stored {
		if !slices.ContainsFunc(wanted, func(w fieldRule) bool { return w.origin == r.origin }) {
			j.drift("OVN still has %s, which the object no longer has as this node last saw it", r.origin)
		}
	}
}

// fieldRule is a row that a field of the datapath's own object asks for.
type fieldRule struct {
	origin  agentapi.Origin
	content string
}

func (j *journey) fieldRules(rules *inspect.Rules, d inspect.Datapath) (found []fieldRule) {
	// A node does not know which watched next hops are silent, and so which routes the leader has withdrawn.
	vpc := j.model.Vpcs[d.Name]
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
			add(a.ExternalIDs, fmt.Sprint(a.Direction, a.Priority, a.Match, a.Action))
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

// askSwitch has this node's own switch rehearse a frame that starts here. Its word outranks the database's.
func (w *walk) askSwitch(f frame) {
	j := w.j
	// The rehearsal stops at a hash, and at whatever ovn-controller answers.
	if w.from.Node != j.Node || w.balancedByOVN || w.shared || w.answeredByRouter || w.end != nil && w.endsOn == "" {
		return
	}
	rehearsal, err := j.Datapath.Rehearse(j.ctx, w.from.Name, f.openFlow(), f.reply)
	if err != nil {
		j.note("Open vSwitch on %s could not be asked whether it agrees: %v", j.Node, err)
		return
	}
	node, remedy := about(problem.Ref{Kind: kindNode, Name: j.Node}, ""), "run 'weft doctor' there, and look for flows that ovn-controller did not write"
	switch passes := w.end == nil || w.endsOn != j.Node; {
	case rehearsal.ToController:
	case passes && !rehearsal.Forwarded:
		j.drift("Open vSwitch on %s drops what OVN's database passes; its last rule was %s", j.Node, rehearsal.LastRule)
		w.receiver, w.end = nil, &finding{agentapi.TraceDropped, fmt.Sprintf("Open vSwitch on %s drops it, against OVN's database", j.Node), node, remedy}
	case !passes && rehearsal.Forwarded:
		j.drift("Open vSwitch on %s passes what OVN's database drops", j.Node)
		w.end = &finding{agentapi.TraceUnknown, fmt.Sprintf("%s, yet Open vSwitch on %s passes it", w.end.reason, j.Node), node, remedy}
	}
}
