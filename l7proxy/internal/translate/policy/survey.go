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

// standing is how one policy fares under one ancestor.
type standing struct {
	attached    bool  // to something, without losing it to an older policy
	lostTo      names // older policies on the same target
	wrongPlaces names // targets whose section does not exist
	won         bool  // some route gets at least part of it
	overridden  names // routes that do not get all of it
	merged      names // policies that it was merged with
	faults      problem.List
}

type names map[string]bool

func (n *names) add(name string) {
	if *n == nil {
		*n = names{}
	}
	(*n)[name] = true
}

// survey walks every site again, to learn what Apply did with each policy.
type survey struct {
	set       *Set
	standings map[*common]map[ancestor]*standing
	// seen has the Gateways under which each target, and each section of one, was met.
	seen   map[place]map[ancestor]bool
	picked map[*namedLimit]bool
}

func (s *Set) survey(listeners []Site, outcomes []Outcome) *survey {
	v := &survey{s, map[*common]map[ancestor]*standing{}, map[place]map[ancestor]bool{}, map[*namedLimit]bool{}}
	for i := range listeners {
		v.visit(&listeners[i])
	}
	for _, outcome := range outcomes {
		if outcome.site != nil && (outcome.site.Gateway != nil || outcome.site.Service != nil) {
			v.visit(outcome.site)
		}
	}
	for _, c := range s.all {
		v.findWrongSections(c)
	}
	return v
}

func (v *survey) of(c *common, under ancestor) *standing {
	if v.standings[c] == nil {
		v.standings[c] = map[ancestor]*standing{}
	}
	if v.standings[c][under] == nil {
		v.standings[c][under] = new(standing)
	}
	return v.standings[c][under]
}

// enter records policies on one target, of which those in losers lost it to the first.
func enter[P attachable](v *survey, under ancestor, policies, losers []P) {
	for _, p := range policies {
		if st := v.of(p.base(), under); slices.Contains(losers, p) {
			st.lostTo.add(policies[0].base().name())
		} else {
			st.attached = true
		}
	}
}

func allButFirst[P attachable](policies []P) []P { return policies[min(1, len(policies)):] }

func (v *survey) visit(site *Site) {
	s, levels, stream := v.set, site.levels(), isStream(site.RouteKind)
	gateway := site.ancestor()
	chosen, limits := s.chooseTraffic(levels, stream), s.effectiveLimits(levels)
	for _, l := range levels {
		under := gateway
		if l.kind == kindGateway {
			under.section = l.section
		}
		v.see(l.place(), gateway)
		traffic, rateLimits := s.traffic.at(l), s.rateLimits.at(l)
		folded, refused := admitted(rateLimits)
		enter(v, under, traffic, allButFirst(traffic))
		enter(v, under, rateLimits, refused)
		enter(v, under, s.guardsAt(site, l), nil)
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
		if l := serviceLevel(service); !stream {
			v.see(l.place(), gateway)
			policies := s.backends.at(l)
			enter(v, gateway, policies, allButFirst(policies))
		}
	}
}

func (v *survey) see(at place, under ancestor) {
	if v.seen[at] == nil {
		v.seen[at] = map[ancestor]bool{}
	}
	v.seen[at][under] = true
}

func (v *survey) judgeTraffic(p *trafficPolicy, chosen mergeKey, site *Site, st *standing) {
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

func (v *survey) judgeLimits(p *rateLimitPolicy, effective []*namedLimit, site *Site, st *standing) {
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

func (v *survey) findWrongSections(c *common) {
	for _, t := range c.targets {
		if t.section == "" || v.seen[t.place] != nil {
			continue
		}
		for under := range v.seen[place{t.kind, t.namespace, t.name, ""}] {
			if t.kind == kindGateway {
				under.section = t.section
			}
			v.of(c, under).wrongPlaces.add(t.String())
		}
	}
}

func (p place) String() string {
	text := p.kind + " " + p.namespace + "/" + p.name
	if p.section != "" {
		return "section " + p.section + " of " + text
	}
	return text
}
