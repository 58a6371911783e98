package gatewayapi

import (
	"errors"
	"slices"

	"github.com/weftnet/weft/l7proxy/internal/engine/stage"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/translate/cost"
)

// regexp widens an expression once it or its route costs too much. Listeners that need their own rules share the result.
func (b *ruleBuilder) regexp(field, source string) (*table.Regexp, error) {
	if compiled := b.regexps[source]; compiled != nil {
		return compiled, nil
	}
	if b.tooCostly != nil {
		return table.WidenedRegexp(b.route.ref.Namespace, source), nil
	}
	compiled, err := table.WholeRegexp(b.route.ref.Namespace, source)
	if _, tooCostly := errors.AsType[table.TooCostlyError](err); tooCostly {
		b.tooCostly = b.route.invalid(field, cost.ErrObject.Reason, "%v", err)
		return table.WidenedRegexp(b.route.ref.Namespace, source), nil
	}
	if err != nil {
		return nil, err
	}
	if b.regexps == nil {
		b.regexps = map[string]*table.Regexp{}
	}
	b.regexps[source] = compiled
	b.route.cost += compiled.Cost()
	if b.route.cost > cost.PerObject {
		b.tooCostly = b.route.invalid(field, cost.ErrObject.Reason, "%v", cost.ErrObject)
	}
	return compiled, nil
}

// hashTablesCost returns what a route's Maglev tables take beyond their default size, which the engine borrows for.
func (r *route) hashTablesCost() (bytes int64) {
	const slotBytes = 4
	add := func(traffic *table.Traffic, backends []table.BackendRef) {
		if traffic != nil && traffic.Balancer.Algorithm == table.Maglev {
			bytes += slotBytes * int64(max(traffic.Balancer.Hash.TableSize-table.DefaultTableSize, 0)*len(backends))
		}
	}
	var senders []table.Sender // each has tables of its own
	for _, a := range r.attachments {
		before := bytes
		var sender table.Sender
		if a.stream != nil {
			sender = a.stream.Sender
			add(a.stream.Traffic, a.stream.Backends)
		}
		for i := 0; a.stream == nil && i < len(a.http.Rules); i++ {
			sender = a.http.Rules[i].Sender
			add(a.http.Rules[i].Traffic, a.http.Rules[i].Backends)
		}
		if slices.Contains(senders, sender) {
			bytes = before
		} else if bytes > before {
			senders = append(senders, sender)
		}
	}
	return bytes
}

// withinBudgets returns routes, with a refused twin in the place of each that does not fit beside the older ones.
func withinBudgets(routes []*route, ledger *cost.Ledger) []*route {
	admitted := routes
	for i, r := range routes {
		if r.cost == 0 || len(r.attachments) == 0 {
			continue
		}
		refusal := ledger.Admit(r.ref.Namespace, r.cost)
		if refusal == nil {
			continue
		}
		if &admitted[0] == &routes[0] {
			admitted = slices.Clone(routes)
		}
		admitted[i] = r.refusedFor(refusal)
	}
	return admitted
}

// limitsCost returns what a route's rate limits take, beyond a few for each rule.
func (r *route) limitsCost() (bytes int64) {
	const free, limitBytes = 8, 512
	for _, a := range r.attachments {
		for _, rule := range a.http.Rules {
			bytes += limitBytes * int64(max(stage.CountLimits(rule.Stages)-free, 0))
		}
	}
	return bytes
}

// closedGuards keeps the rules that a policy guards, and has them answer 500: their requests would otherwise fall to an open rule.
// They match a little more, since their expressions are what there is no room for.
func closedGuards(attachments []attachment) (closed []attachment) {
	for _, a := range attachments {
		rules := a.http.Rules
		a.http.Rules = nil
		for _, rule := range rules {
			if rule.Respond != nil || stage.CountLimits(rule.Stages) > 0 {
				guard := &table.Rule{Name: rule.Name, Route: rule.Route, Namespace: rule.Namespace, Matches: convert(rule.Matches, widened)}
				if rule.Traffic != nil {
					guard.Traffic = &table.Traffic{Upgrades: rule.Traffic.Upgrades} // which say whether it takes CONNECT
				}
				closeRule(guard)
				a.http.Rules = append(a.http.Rules, guard)
			}
		}
		if len(a.http.Rules) > 0 {
			closed = append(closed, a)
		}
	}
	return closed
}

func widened(match table.Match) table.Match {
	widen := func(value table.ValueMatch) table.ValueMatch {
		if value.Regexp != nil {
			value.Regexp = value.Regexp.Widened()
		}
		return value
	}
	if match.PathRegexp != nil {
		match.PathRegexp = match.PathRegexp.Widened()
	}
	match.Headers, match.Query = convert(match.Headers, widen), convert(match.Query, widen)
	return match
}

// refusedFor keeps its result, so that the status is not written again at each change.
func (r *route) refusedFor(refusal *cost.Error) *route {
	if r.overBudget == nil || r.overBudget.refusal != refusal {
		twin := *r
		twin.version, twin.refusal, twin.overBudget, twin.outcomes = new(Version), refusal, nil, nil
		twin.problems, twin.parents = slices.Clone(r.problems), slices.Clone(r.parents)
		twin.refuse(twin.invalid("spec.rules", refusal.Reason, "%v", refusal))
		twin.attachments = closedGuards(r.attachments)
		r.overBudget = &twin
	}
	return r.overBudget
}
