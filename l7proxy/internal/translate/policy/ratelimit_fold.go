package policy

import (
	"cmp"
	"slices"
	"strings"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	kuadrantv1 "github.com/weftnet/weft/api/kuadrant/v1"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/attribute"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
)

// admitted splits the policies on one target into those that apply and those that are refused:
// a v1beta2 policy is refused if an older one is there.
func admitted(policies []*rateLimitPolicy) (in, refused []*rateLimitPolicy) {
	for i, p := range policies {
		if i > 0 && p.legacy {
			refused = append(refused, p)
		} else {
			in = append(in, p)
		}
	}
	return in, refused
}

// effectiveLimits folds the policies from the most specific outwards. On one target, the older counts as the broader.
func (s *Set) effectiveLimits(attachPoints []attachPoint) (limits []*namedLimit) {
	for _, l := range attachPoints {
		policies, _ := admitted(s.rateLimits.at(l))
		for _, p := range slices.Backward(policies) {
			limits = p.foldOver(limits)
		}
	}
	return limits
}

func (p *rateLimitPolicy) foldOver(specific []*namedLimit) []*namedLimit {
	winners := specific
	others := p.limits
	if p.overrides {
		winners, others = others, winners
	}
	if !p.byName && len(winners) > 0 {
		return winners
	}
	return slices.Concat(winners, slices.DeleteFunc(slices.Clone(others), func(other *namedLimit) bool {
		return slices.ContainsFunc(winners, func(winner *namedLimit) bool { return winner.name == other.name })
	}))
}

// at returns the limit's rates as they apply to the site's rule, if they do.
func (l *namedLimit) at(site *Site) (limits []stage.Limit) {
	selector := l.selector
	picked, hosts := l.picks(site)
	if l.inert || !picked {
		return nil
	}
	if hosts != nil {
		selector.When = append(slices.Clip(selector.When), attribute.Any(hosts...))
	}
	shard := site.routeName()
	if l.policy.legacy {
		shard = l.policy.ref.String()
	}
	for _, rate := range l.rates {
		limits = append(limits, stage.Limit{
			Shard: shard, Name: l.counter, Selector: selector, Rate: rate, Object: l.policy.ref, Field: l.field,
			Mode: counter.Opened, RequestCost: stage.Cost{Number: 1}, FailClosed: l.policy.failClosed,
		})
	}
	return limits
}

// picks applies routeSelectors, which pick whole rules, not requests. hosts is nil if every hostname is covered.
func (l *namedLimit) picks(site *Site) (picked bool, hosts []attribute.Condition) {
	for _, selector := range l.routes {
		if !picksRule(selector.Matches, site.Matches) {
			continue
		}
		if len(selector.Hostnames) == 0 {
			return true, nil
		}
		for _, name := range selector.Hostnames {
			if len(site.Hostnames) == 0 || slices.Contains(site.Hostnames, string(name)) {
				hosts = append(hosts, attribute.Hostname(string(name)))
			}
		}
	}
	return len(l.routes) == 0 || hosts != nil, hosts
}

func picksRule(selectors []kuadrantv1.RouteMatch, matches []gatewayv1.HTTPRouteMatch) bool {
	if len(matches) == 0 {
		matches = []gatewayv1.HTTPRouteMatch{{}}
	}
	return len(selectors) == 0 || slices.ContainsFunc(selectors, func(selector kuadrantv1.RouteMatch) bool {
		return slices.ContainsFunc(matches, func(match gatewayv1.HTTPRouteMatch) bool { return states(match, selector) })
	})
}

// states reports whether match literally holds every field of selector.
func states(match gatewayv1.HTTPRouteMatch, selector kuadrantv1.RouteMatch) bool {
	if want, path := selector.Path, orZero(match.Path); want != nil {
		const prefix = gatewayv1.PathMatchPathPrefix
		kind := cmp.Or(*orZero(path.Type), prefix)
		value := cmp.Or(*orZero(path.Value), "/")
		if kind != cmp.Or(want.Type, prefix) || value != cmp.Or(want.Value, "/") {
			return false
		}
	}
	header := func(h gatewayv1.HTTPHeaderMatch) [3]string {
		return [3]string{cmp.Or(string(*orZero(h.Type)), "Exact"), strings.ToLower(string(h.Name)), h.Value}
	}
	query := func(q gatewayv1.HTTPQueryParamMatch) [3]string {
		return [3]string{cmp.Or(string(*orZero(q.Type)), "Exact"), string(q.Name), q.Value}
	}
	return (selector.Method == "" || selector.Method == *orZero(match.Method)) &&
		holdsAll(match.Headers, selector.Headers, header) && holdsAll(match.QueryParams, selector.QueryParams, query)
}

func holdsAll[T any](have, want []T, key func(T) [3]string) bool {
	return !slices.ContainsFunc(want, func(w T) bool {
		return !slices.ContainsFunc(have, func(h T) bool { return key(h) == key(w) })
	})
}
