package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
)

const (
	maxAncestors = 16 // Gateway API's limit
	maxListed    = 8
	maxMessage   = 8 << 10

	accepted       = string(gatewayv1.PolicyConditionAccepted)
	targetNotFound = string(gatewayv1.PolicyReasonTargetNotFound)
)

// Status is what one policy should report. The caller adds controller names, generations and times.
type Status struct {
	Object *unstructured.Unstructured
	// Flat means that the kind has status.conditions and status.observedGeneration, not status.ancestors.
	Flat bool
	// Ancestors are Weft's entries. With none, any that it wrote earlier are to be removed.
	Ancestors []gatewayv1.PolicyAncestorStatus
	// Conditions replace those of a Flat kind. With none, its status is to be left alone.
	Conditions []metav1.Condition
}

// Statuses returns a Status for every policy, and all their problems.
// It needs a Site with no route for each listener of Weft's Gateways and their ListenerSets,
// and the Outcomes of this Set for all sites.
func (s *Set) Statuses(listeners []Site, outcomes []Outcome) (statuses []Status, problems problem.List) {
	if s.Empty() {
		return nil, nil
	}
	v := s.scan(listeners, outcomes)
	notes := map[*common]problem.List{}
	for _, p := range s.rateLimits.policies {
		notes[p.common] = v.unpickedLimits(p)
	}
	for _, c := range s.all {
		r := report{c, v.states[c], slices.Concat(c.problems, notes[c], v.missingTargets(c))}
		status := Status{Object: c.object, Flat: c.ref.Kind == kindRateLimit || c.ref.Kind == kindAuth}
		if status.Flat {
			status.Conditions = r.flat()
		} else {
			status.Ancestors = r.ancestors()
		}
		statuses = append(statuses, status)
		problems = append(append(problems, r.problems...), r.placementProblems()...)
	}
	return statuses, problems
}

func (v *statusScan) unpickedLimits(p *rateLimitPolicy) (problems problem.List) {
	for _, limit := range p.limits {
		if picked, met := v.picked[limit]; met && !picked {
			problems.For(p.ref).Unsupported(limit.field+".routeSelectors",
				"selects no rule, so the limit has no effect; "+
					"a selector must repeat a match, and a hostname, exactly as the route states it")
		}
	}
	return problems
}

func (v *statusScan) missingTargets(c *common) (problems problem.List) {
	for _, t := range c.targets {
		if t.selector == nil && v.seen[t.targetKey] == nil {
			problems.For(c.ref).Unresolved(t.field, targetNotFound,
				"Weft serves no %s; check its name, and that it is or is attached to a Gateway of Weft's", t.targetKey)
		}
	}
	return problems
}

// report turns one policy's states into conditions.
type report struct {
	*common
	states   map[ancestor]*policyState
	problems problem.List
}

func (r report) sortedAncestors() []ancestor {
	return slices.SortedFunc(maps.Keys(r.states), func(a, b ancestor) int {
		return cmp.Or(
			cmp.Compare(a.namespace, b.namespace),
			cmp.Compare(a.name, b.name),
			cmp.Compare(a.section, b.section),
			cmp.Compare(a.kind, b.kind),
		)
	})
}

// total is the policy's state under the given ancestors together.
func (r report) total(ancestors []ancestor) *policyState {
	sum := &policyState{lostTo: names{}, missingSections: names{}, overridden: names{}, merged: names{}}
	for _, under := range ancestors {
		st := r.states[under]
		sum.attached = sum.attached || st.attached
		sum.won = sum.won || st.won
		maps.Copy(sum.lostTo, st.lostTo)
		maps.Copy(sum.missingSections, st.missingSections)
		maps.Copy(sum.overridden, st.overridden)
		maps.Copy(sum.merged, st.merged)
		if len(sum.faults) == 0 {
			sum.faults = st.faults
		}
	}
	return sum
}

// placementProblems are those that come from other policies.
func (r report) placementProblems() problem.List {
	sum := r.total(r.sortedAncestors())
	problems := slices.Clone(sum.faults)
	if len(sum.lostTo) > 0 {
		problems.For(r.ref).Invalid("spec", string(gatewayv1.PolicyReasonConflicted), "%s", conflictMessage(sum))
	}
	return problems
}

func conflictMessage(st *policyState) string {
	return fmt.Sprintf("the older %s has the same target, and applies instead; combine the two", list(st.lostTo))
}

func (r report) ancestors() (entries []gatewayv1.PolicyAncestorStatus) {
	all := r.sortedAncestors()
	for i, under := range all[:min(len(all), maxAncestors)] {
		conditions := r.conditions(r.states[under])
		if i == maxAncestors-1 && len(all) > maxAncestors {
			message := fmt.Sprintf("this entry also stands for %d more ancestors", len(all)-maxAncestors)
			conditions = append(r.conditions(r.total(all[i:])), condition("Aggregated", true, "Aggregated", message))
		}
		ref := gatewayv1.ParentReference{
			Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: new(gatewayv1.Kind(under.kind)),
			Namespace: new(gatewayv1.Namespace(under.namespace)), Name: gatewayv1.ObjectName(under.name),
		}
		if under.kind == kindService {
			*ref.Group = ""
		}
		if under.section != "" {
			ref.SectionName = new(gatewayv1.SectionName(under.section))
		}
		entries = append(entries, gatewayv1.PolicyAncestorStatus{AncestorRef: ref, Conditions: conditions})
	}
	return entries
}

func (r report) conditions(st *policyState) []metav1.Condition {
	conditions := []metav1.Condition{r.acceptance(st)}
	if len(st.overridden) > 0 {
		message := "a more specific policy applies to " + list(st.overridden)
		conditions = append(conditions, condition("Overridden", true, "Overridden", message))
	}
	if len(st.merged) > 0 {
		conditions = append(conditions, condition("Merged", true, "Merged", "merged with "+list(st.merged)))
	}
	return append(conditions, r.warning(st)...)
}

func (r report) isAccessPolicy() bool {
	return slices.Contains([]string{kindSecurity, kindClient, kindExtension, kindAuth}, r.ref.Kind)
}

func (r report) acceptance(st *policyState) metav1.Condition {
	faults := append(r.faults(), st.faults...)
	switch {
	case r.isAccessPolicy() && st.attached:
		return condition(accepted, false, "Unsupported", "Weft does not act on this policy. "+details(r.problems))
	case len(faults) > 0:
		return condition(accepted, false, faults[0].Reason, "Weft answers 500 where this policy applies. "+details(faults))
	case st.attached:
		return condition(accepted, true, accepted, "Weft has accepted the policy")
	case len(st.lostTo) > 0:
		return condition(accepted, false, string(gatewayv1.PolicyReasonConflicted), "Weft refuses the policy: "+conflictMessage(st))
	case len(st.missingSections) > 0:
		return condition(accepted, false, targetNotFound, "Weft serves no "+list(st.missingSections))
	}
	return condition(accepted, false, targetNotFound, details(r.problems))
}

// warning names whatever an accepted policy asks for and does not get.
func (r report) warning(st *policyState) []metav1.Condition {
	notes := slices.DeleteFunc(slices.Clone(r.problems), func(p problem.Problem) bool {
		return p.IsFault() && (p.Reason != targetNotFound || !st.attached)
	})
	if st.attached && len(st.lostTo) > 0 {
		notes.For(r.ref).Invalid("", string(gatewayv1.PolicyReasonConflicted), "%s", conflictMessage(st))
	}
	if len(notes) == 0 || r.isAccessPolicy() {
		return nil
	}
	return []metav1.Condition{condition("Warning", true, notes[0].Reason, details(notes))}
}

// flat gives Kuadrant's conditions, those of both its dialects together.
func (r report) flat() []metav1.Condition {
	if len(r.states) == 0 && r.writtenByAnother() {
		return nil
	}
	st := r.total(r.sortedAncestors())
	acceptance := r.acceptance(st)
	enforced := condition("Enforced", false, "Unknown", acceptance.Message)
	available := condition("Available", false, "ReconcilliationError", acceptance.Message) // Kuadrant's spelling
	if acceptance.Status == metav1.ConditionTrue {
		enforced = enforcement(st)
		available = condition("Available", true, "HTTPRouteProtected", acceptance.Message)
	}
	return append([]metav1.Condition{acceptance, enforced, available}, r.warning(st)...)
}

func enforcement(st *policyState) metav1.Condition {
	switch {
	case st.won && len(st.overridden) > 0:
		return condition("Enforced", true, "Enforced", "partly enforced: another policy prevails on "+list(st.overridden))
	case st.won:
		return condition("Enforced", true, "Enforced", "the policy is enforced")
	case len(st.overridden) > 0:
		return condition("Enforced", false, "Overridden", "another policy prevails on "+list(st.overridden))
	}
	return condition("Enforced", false, "Unknown", "no route is subject to its limits")
}

// writtenByAnother keeps Weft from fighting Kuadrant over the policies of
// Gateways that are not Weft's. These conditions carry no controller name, but
// every Accepted message here says "Weft".
func (r report) writtenByAnother() bool {
	var object struct {
		Conditions []metav1.Condition `json:"conditions"`
	}
	decode(fieldsOf(r.object, "status"), &object, new(findings))
	return len(object.Conditions) > 0 && !slices.ContainsFunc(object.Conditions, func(c metav1.Condition) bool {
		return strings.Contains(c.Message, "Weft")
	})
}

func condition(kind string, holds bool, reason, message string) metav1.Condition {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: reason, Message: message}
	if holds {
		c.Status = metav1.ConditionTrue
	}
	if len(message) > maxMessage {
		c.Message = strings.ToValidUTF8(message[:maxMessage], "") + "..."
	}
	return c
}

func details(problems problem.List) string {
	texts := make([]string, len(problems))
	for i, p := range problems {
		texts[i] = p.Detail()
	}
	return strings.Join(texts, ". ")
}

func list(n names) string {
	sorted := slices.Sorted(maps.Keys(n))
	if len(sorted) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(sorted[:maxListed], ", "), len(sorted)-maxListed)
	}
	return strings.Join(sorted, ", ")
}
