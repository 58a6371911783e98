package policy

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/weftnet/weft/l7proxy/internal/engine/health"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Outcome is what Apply did at one site. Statuses needs those of all sites.
type Outcome struct {
	// Refusal says why the rule does not serve, and is empty if it does.
	Refusal string
	site    *Site
}

// resolution is the policies that count at one site.
type resolution struct {
	refusal  string
	traffic  *plan            // nil if no policy applies
	backends []*backendPolicy // for each of Site.Services, or nil
	limits   []*namedLimit
}

func (s *Set) resolve(site *Site, stream bool) resolution {
	attachPoints := site.attachPoints()
	r := resolution{refusal: s.accessRefusal(site, attachPoints), traffic: s.planFor(s.chooseTraffic(attachPoints, stream))}
	refuse := func(c *common, f *findings) {
		if r.refusal == "" && f.broken() {
			r.refusal = c.name() + " is invalid at " + f.faults()[0].Field + "; its status says why"
		}
	}
	if r.traffic != nil {
		refuse(r.traffic.policy, r.traffic.findings)
	}
	if stream {
		return r
	}
	r.limits = s.effectiveLimits(attachPoints)
	for _, limit := range r.limits {
		refuse(limit.policy.common, &limit.policy.findings)
	}
	if n := r.rates(); n > MaxLimits && r.refusal == "" {
		r.refusal = fmt.Sprintf("the policies give this rule %d rate limits, and the limit is %d; remove some", n, MaxLimits)
	}
	r.backends = make([]*backendPolicy, len(site.Services))
	for i, service := range site.Services {
		if policies := s.backends.at(serviceAttachPoint(service)); len(policies) > 0 {
			r.backends[i] = policies[0]
			refuse(policies[0].common, &policies[0].findings)
		}
	}
	return r
}

func (r resolution) rates() (n int) {
	if r.traffic != nil {
		n = len(r.traffic.local) + len(r.traffic.global)
	}
	for _, limit := range r.limits {
		n += len(limit.rates)
	}
	return n
}

// Apply gives rule what the policies ask for at site, or makes it answer 500.
// What the route itself has set is kept. Apply assigns to the fields of rule,
// and never writes through them, so rule may be a shallow copy.
func (s *Set) Apply(site Site, rule *table.Rule) Outcome {
	if s.Empty() {
		return Outcome{}
	}
	r := s.resolve(&site, false)
	if r.refusal != "" {
		*rule = table.Rule{
			Name: rule.Name, Route: rule.Route, Namespace: rule.Namespace, Matches: rule.Matches,
			Respond: &table.DirectResponse{Status: http.StatusInternalServerError, Body: r.refusal + "\n"},
		}
		return Outcome{r.refusal, &site}
	}
	p := orZero(r.traffic)
	rule.Traffic = p.trafficAt(&site)
	rule.Backends = p.withDNS(rule.Backends)
	p.fillTimeouts(rule)
	applyBackendPolicies(r.backends, site, rule)
	rule.OuterStages = p.outer
	rule.Stages = nil
	if p.buffer != nil {
		rule.Stages = append(rule.Stages, p.buffer)
	}
	if rule.Respond == nil {
		rule.Stages = append(rule.Stages, s.limitStages(&site, p, r.limits)...)
	}
	if len(p.compress) > 0 {
		rule.Stages = append(rule.Stages, p.compress)
	}
	return Outcome{site: &site}
}

// ApplyStream is Apply for a TLS, TCP or UDP route. A refused one loses its backends, which closes its connections.
func (s *Set) ApplyStream(site Site, route *table.StreamRoute) Outcome {
	if s.Empty() {
		return Outcome{}
	}
	r := s.resolve(&site, true)
	if r.refusal != "" {
		route.Backends = nil
	} else if p := r.traffic; p != nil {
		route.Traffic = p.trafficAt(&site)
		route.Backends = p.withDNS(route.Backends)
	}
	return Outcome{r.refusal, &site}
}

func (s *Set) limitStages(site *Site, p *plan, named []*namedLimit) (stages []table.Stage) {
	if len(p.local) > 0 {
		stages = append(stages, stage.LocalLimits(scoped(p.local, site)))
	}
	global := scoped(p.global, site)
	for _, limit := range named {
		global = append(global, limit.at(site)...)
	}
	if len(global) > 0 {
		stages = append(stages, &stage.GlobalLimits{Store: s.env.Counters, Limits: global})
	}
	return stages
}

// scoped gives the route counters of its own for the limits that are not shared.
func scoped(limits []stage.Limit, site *Site) []stage.Limit {
	limits = slices.Clone(limits)
	for i := range limits {
		if limits[i].Shard == "" {
			limits[i].Shard = site.routeName()
		}
	}
	return limits
}

func (p *plan) fillTimeouts(rule *table.Rule) {
	if rule.Retry == nil {
		rule.Retry = p.retry
	}
	if rule.RequestTimeout() == nil {
		rule.Timeouts.Request = p.requestTimeout
	}
	rule.Timeouts.MaxStream = p.maxStream
}

// trafficAt lets probes that name no host use the route's.
func (p *plan) trafficAt(site *Site) *table.Traffic {
	exact := slices.IndexFunc(site.Hostnames, func(name string) bool { return name != "" && name[0] != '*' })
	probes := p.health != nil && p.health.Active != nil
	needsHost := probes && p.health.Active.Host == "" && p.health.Active.Kind != health.TCP
	if !needsHost || exact < 0 {
		return p.traffic
	}
	traffic, active := *p.traffic, *p.health.Active
	active.Host = site.Hostnames[exact]
	traffic.Health = &health.Check{Active: &active, Passive: p.health.Passive}
	return &traffic
}

func (p *plan) withDNS(refs []table.BackendRef) []table.BackendRef {
	if p.dns == nil {
		return refs
	}
	return editBackends(refs, func(_ int, backend *table.Backend) { backend.DNS = *p.dns })
}

// editBackends edits copies, since other rules share the backends.
func editBackends(refs []table.BackendRef, edit func(int, *table.Backend)) []table.BackendRef {
	refs = slices.Clone(refs)
	for i, ref := range refs {
		if ref.Backend != nil {
			refs[i].Backend = new(*ref.Backend)
			edit(i, refs[i].Backend)
		}
	}
	return refs
}
