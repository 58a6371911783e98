package policy

import (
	"strings"
	"time"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
	"github.com/weftnet/weft/l7proxy/internal/engine/health"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// trafficPolicy is a BackendTrafficPolicy.
type trafficPolicy struct {
	*common
	spec      fields
	mergeType mergeType
	plan      *plan // for when it applies alone
}

// plan is what one BackendTrafficPolicy, or two merged, give a rule.
type plan struct {
	policy   *common // the one that problems are reported on
	findings *findings

	traffic        *table.Traffic
	health         *health.Check
	retry          *table.Retry
	requestTimeout *time.Duration
	maxStream      time.Duration
	dns            *table.DNS

	outer         []table.Stage
	overrides     stage.Overrides
	buffer        *stage.Buffer
	local, global []stage.Limit
	compress      stage.Compress
}

// planner turns a spec into a plan.
type planner struct {
	*findings
	set *Set
	// merged tolerates blocks that belong to the parent's type, where the child has chosen another.
	merged bool
}

// misplaced reports a field that does not go with a choice made beside it.
func (b planner) misplaced(present bool, field, remedy string) {
	if present && !b.merged {
		b.invalid(field, "%s", remedy)
	}
}

func (s *Set) compileTraffic(c *common) *trafficPolicy {
	p := &trafficPolicy{common: c, spec: c.fields()}
	var spec envoygatewayv1.BackendTrafficPolicySpec
	unknown := decode(p.spec, &spec, &c.findings)
	c.reportUnknown(unknown, func(path string) bool { return selectsTraffic(path, &spec) })
	c.addTargets(spec.Targets)
	if spec.MergeType != "" {
		p.mergeType = mergeType(c.oneOf("spec.mergeType", spec.MergeType, string(strategicMerge), string(jsonMerge), string(replace)))
		if p.mergeType != replace && p.targetsKind(kindGateway) {
			c.invalid("spec.mergeType", "a policy on a Gateway has nothing to merge into; remove the field")
		} else if p.mergeType != replace && p.targetsKind(kindListenerSet) {
			c.unsupported("spec.mergeType", "has no effect on a ListenerSet: only a route's policy is merged")
		}
	}
	p.noteIdleFields()

	b := planner{findings: &c.findings, set: s}
	overrides := b.overrides(spec.ResponseOverride)
	p.plan = b.plan(c, &spec, overrides)
	p.plan.local, p.plan.global = b.rateLimits(spec.RateLimit)
	return p
}

// plan leaves out the rate limits, which keep their own policy's identity through a merge.
func (b planner) plan(policy *common, spec *envoygatewayv1.BackendTrafficPolicySpec, overrides stage.Overrides) *plan {
	p := &plan{
		policy: policy, findings: b.findings, overrides: overrides,
		traffic: b.traffic(spec), health: b.health(spec.HealthCheck), retry: b.retry(spec.Retry), dns: b.dns(spec.DNS),
		buffer: b.buffer(spec.RequestBuffer), compress: b.compress(spec),
	}
	if p.health != nil {
		p.traffic.Health = p.health
	}
	timeouts := orZero(orZero(spec.Timeout).HTTP)
	p.maxStream = b.duration("spec.timeout.http.maxStreamDuration", timeouts.MaxStreamDuration, 0)
	if timeouts.RequestTimeout != "" {
		p.requestTimeout = new(b.duration("spec.timeout.http.requestTimeout", timeouts.RequestTimeout, 0))
	}
	if tracing := b.tracing(orZero(spec.Telemetry).Tracing); tracing != nil {
		p.outer = append(p.outer, tracing)
	}
	if len(overrides) > 0 {
		p.outer = append(p.outer, overrides)
	}
	if spec.FaultInjection != nil {
		p.outer = append(p.outer, b.fault(spec.FaultInjection))
	}
	return p
}

// selectsTraffic reports whether an unknown field may be meant to narrow a limit or an override.
func selectsTraffic(path string, spec *envoygatewayv1.BackendTrafficPolicySpec) bool {
	inOverrideMatch := strings.HasPrefix(path, "spec.responseOverride[") && strings.Contains(path, "].match.")
	if inOverrideMatch || strings.Contains(path, ".clientSelectors[") {
		return true
	}
	// In a rule with no selectors, it may be clientSelectors misspelt.
	limits := orZero(spec.RateLimit)
	for half, rules := range map[string]*envoygatewayv1.RateLimitRules{"local": limits.Local, "global": limits.Global} {
		for i, rule := range orZero(rules).Rules {
			name, inRule := strings.CutPrefix(path, item("spec.rateLimit."+half+".rules", i)+".")
			directlyInRule := inRule && !strings.Contains(name, ".")
			if directlyInRule && len(rule.ClientSelectors) == 0 && name != "xRateLimitHeaders" {
				return true
			}
		}
	}
	return false
}
