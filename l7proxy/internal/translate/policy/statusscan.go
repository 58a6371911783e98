package policy

import (
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
)

// ancestor is a Gateway, or with a section one of its listeners, or a Service that is a route's parent.
type ancestor struct{ kind, namespace, name, section string }

func (s *Site) ancestor() ancestor {
	if s.Gateway == nil {
		return ancestor{kind: kindService, namespace: s.Service.GetNamespace(), name: s.Service.GetName()}
	}
	return ancestor{kind: kindGateway, namespace: s.Gateway.GetNamespace(), name: s.Gateway.GetName()}
}

// policyState is what became of one policy under one ancestor.
type policyState struct {
	attached        bool  // to something, without losing it to an older policy
	lostTo          names // older policies on the same target
	missingSections names // targets whose section does not exist
	won             bool  // some route gets at least part of it
	overridden      names // routes that do not get all of it
	merged          names // policies that it was merged with
	faults          problem.List
}

type names map[string]bool

func (n *names) add(name string) {
	if *n == nil {
		*n = names{}
	}
	(*n)[name] = true
}

// statusScan walks every site again, to learn what Apply did with each policy.
type statusScan struct {
	set    *Set
	states map[*common]map[ancestor]*policyState
	// seen has the Gateways under which each target, and each section of one, was met.
	seen   map[targetKey]map[ancestor]bool
	picked map[*namedLimit]bool
}

func (s *Set) scan(listeners []Site, outcomes []Outcome) *statusScan {
	v := &statusScan{s, map[*common]map[ancestor]*policyState{}, map[targetKey]map[ancestor]bool{}, map[*namedLimit]bool{}}
	for i := range listeners {
		v.visit(&listeners[i])
	}
	for _, outcome := range outcomes {
		if outcome.site != nil && (outcome.site.Gateway != nil || outcome.site.Service != nil) {
			v.visit(outcome.site)
		}
	}
	for _, c := range s.all {
		v.findMissingSections(c)
	}
	return v
}

func (v *statusScan) of(c *common, under ancestor) *policyState {
	if v.states[c] == nil {
		v.states[c] = map[ancestor]*policyState{}
	}
	if v.states[c][under] == nil {
		v.states[c][under] = new(policyState)
	}
	return v.states[c][under]
}

// recordAttached records policies on one target, of which those in losers lost it to the first.
func recordAttached[P attachable](v *statusScan, under ancestor, policies, losers []P) {
	for _, p := range policies {
		if st := v.of(p.base(), under); slices.Contains(losers, p) {
			st.lostTo.add(policies[0].base().name())
		} else {
			st.attached = true
		}
	}
}

func allButFirst[P attachable](policies []P) []P { return policies[min(1, len(policies)):] }

func (v *statusScan) visit(site *Site) {
	s := v.set
	attachPoints := site.attachPoints()
	stream := isStream(site.RouteKind)
	gateway := site.ancestor()
	chosen := s.chooseTraffic(attachPoints, stream)
	limits := s.effectiveLimits(attachPoints)
	for _, l := range attachPoints {
		under := gateway
		if l.kind == kindGateway {
			under.section = l.section
		}
		v.see(l.targetKey(), gateway)
		traffic := s.traffic.at(l)
		rateLimits := s.rateLimits.at(l)
		folded, refused := admitted(rateLimits)
		recordAttached(v, under, traffic, allButFirst(traffic))
		recordAttached(v, under, rateLimits, refused)
		recordAttached(v, under, s.accessPoliciesAt(site, l), nil)
		if site.Route != nil && len(traffic) > 0 {
			v.judgeTraffic(traffic[0], chosen, site, v.of(traffic[0].common, under))
		}
		if site.Route != nil && !stream {
			for _, p := range folded {
				v.judgeLimits(p, limits, site, v.of(p.common, under))
			}
		}
	}
	for _, service := range site.Services {
		if l := serviceAttachPoint(service); !stream {
			v.see(l.targetKey(), gateway)
			policies := s.backends.at(l)
			recordAttached(v, gateway, policies, allButFirst(policies))
		}
	}
}

func (v *statusScan) see(at targetKey, under ancestor) {
	if v.seen[at] == nil {
		v.seen[at] = map[ancestor]bool{}
	}
	v.seen[at][under] = true
}

func (v *statusScan) judgeTraffic(p *trafficPolicy, chosen mergeKey, site *Site, st *policyState) {
	switch {
	case p == chosen.parent:
		st.merged.add(chosen.child.name())
	case p != chosen.child:
		st.overridden.add(site.routeName())
	case chosen.parent != nil:
		st.merged.add(chosen.parent.name())
		if chosen.parent.broken() {
			st.faults = nil
			st.faults.For(p.ref).Invalid("spec.mergeType", string(gatewayv1.PolicyReasonInvalid),
				"merges into %s, which is invalid; correct that policy", chosen.parent.name())
		} else if !p.broken() && len(st.faults) == 0 {
			st.faults = v.set.planFor(chosen).findings.faults()
		}
	}
}

func (v *statusScan) judgeLimits(p *rateLimitPolicy, effective []*namedLimit, site *Site, st *policyState) {
	for _, limit := range p.limits {
		picked, _ := limit.picks(site)
		v.picked[limit] = v.picked[limit] || picked
		if slices.Contains(effective, limit) {
			st.won = st.won || picked && !limit.inert
		} else {
			st.overridden.add(site.routeName())
		}
	}
}

func (v *statusScan) findMissingSections(c *common) {
	for _, t := range c.targets {
		if t.section == "" || v.seen[t.targetKey] != nil {
			continue
		}
		for under := range v.seen[targetKey{t.kind, t.namespace, t.name, ""}] {
			if t.kind == kindGateway {
				under.section = t.section
			}
			v.of(c, under).missingSections.add(t.String())
		}
	}
}

func (p targetKey) String() string {
	text := p.kind + " " + p.namespace + "/" + p.name
	if p.section != "" {
		return "section " + p.section + " of " + text
	}
	return text
}
