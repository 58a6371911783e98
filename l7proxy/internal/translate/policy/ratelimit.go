package policy

import (
	"bytes"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	kuadrantv1 "github.com/weftnet/weft/api/kuadrant/v1"
	"github.com/weftnet/weft/internal/problem/suggest"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/attribute"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
	"github.com/weftnet/weft/l7proxy/internal/translate/cost"
)

const (
	// MaxLimits is how many rates may apply to one rule. A request asks the store about all of them at once.
	MaxLimits    = 512
	maxLimitName = 253
	limitCost    = 512
)

// rateLimitPolicy is a RateLimitPolicy of either dialect.
type rateLimitPolicy struct {
	*common
	catalog *attribute.Catalog
	// legacy is the v1beta2 dialect: one policy to a target, and one set of counters for all its routes.
	legacy     bool
	overrides  bool // it prevails over more specific policies, rather than yielding to them
	byName     bool // its limits compete one by one, rather than as a whole
	failClosed bool
	limits     []*namedLimit
}

// namedLimit is one entry of a policy's limits.
type namedLimit struct {
	policy      *rateLimitPolicy
	name, field string
	counter     string // names its counters in the store
	rates       []counter.Rate
	selector    attribute.Selector
	routes      []kuadrantv1.RouteSelector
	// inert is set if it needs an attribute that nothing supplies.
	inert bool
}

func (s *Set) compileRateLimit(c *common) *rateLimitPolicy {
	p := &rateLimitPolicy{common: c, catalog: s.catalog}
	var spec kuadrantv1.RateLimitPolicySpec
	unknown := decode(c.fields(), &spec, &c.findings)
	c.addReference("spec.targetRef", spec.TargetRef.LocalPolicyTargetReferenceWithSectionName,
		gatewayv1.GroupName, []string{kindGateway, "HTTPRoute", "GRPCRoute"})
	if namespace := spec.TargetRef.Namespace; namespace != "" && namespace != c.ref.Namespace {
		c.invalid("spec.targetRef.namespace", "a policy attaches within its own namespace only; move it to %q", namespace)
		c.targets = nil
	}
	field, set := p.chooseLimitSet(&spec)
	c.reportUnknown(unknown, func(path string) bool { return selectsLimit(path, field, set) })

	shared := &namedLimit{policy: p}
	shared.addConditions(field+".when", set.When)
	for _, name := range slices.Sorted(maps.Keys(set.Limits)) {
		limit := &namedLimit{policy: p, name: name, field: field + ".limits." + name, inert: shared.inert}
		if len(name) > maxLimitName {
			c.invalid(field+".limits", "has a name of %d characters; use at most %d", len(name), maxLimitName)
			break
		}
		if len(set.Limits[name].Rates) > MaxLimits {
			c.invalid(limit.field+".rates", "has over %d entries; use fewer", MaxLimits)
			break
		}
		if err := c.pay(limit.field, limitCost*int64(1+len(set.Limits[name].Rates))+8*int64(len(shared.selector.When))); err != nil {
			break
		}
		// The name is quoted, since it may be any text.
		limit.counter = c.ref.String() + "/" + strconv.Quote(name)
		limit.selector.When = slices.Clone(shared.selector.When)
		limit.compile(set.Limits[name])
		p.limits = append(p.limits, limit)
	}
	if len(p.limits) == 0 {
		c.unsupported(field+".limits", "is empty, so the policy has no effect")
	}
	if c.broken() {
		// No name can displace this one, so the routes that the policy reaches are refused.
		p.limits = []*namedLimit{{policy: p, name: "\x00" + c.ref.String()}}
	}
	p.failClosed = s.env.StoreFailure == Deny || s.env.StoreFailure == "" && p.legacy
	c.notePerNode(field+".limits", s.env.Settings)
	return p
}

func (p *rateLimitPolicy) chooseLimitSet(spec *kuadrantv1.RateLimitPolicySpec) (field string, set kuadrantv1.LimitSet) {
	field = "spec.defaults"
	explicit := spec.Defaults
	if spec.Overrides != nil {
		field = "spec.overrides"
		explicit = spec.Overrides
		p.overrides = true
	}
	if explicit == nil {
		return "spec", spec.LimitSet
	}
	if spec.Limits != nil || spec.When != nil || spec.Defaults != nil && spec.Overrides != nil {
		p.invalid("spec", "may have only one of limits (with when), defaults and overrides")
	}
	p.byName = p.oneOf(field+".strategy", explicit.Strategy, "atomic", "merge") == "merge"
	return field, explicit.LimitSet
}

// selectsLimit reports whether an unknown field may be meant to narrow or split a limit.
func selectsLimit(path, field string, set kuadrantv1.LimitSet) bool {
	if strings.Contains(path, ".when[") || strings.Contains(path, ".routeSelectors[") {
		return true
	}
	if suggest.Closest(path[strings.LastIndexByte(path, '.')+1:], []string{"counters", "routeSelectors", "when"}) != "" {
		return true
	}
	for name, limit := range set.Limits {
		rest, inLimit := strings.CutPrefix(path, field+".limits."+name+".")
		if inLimit && !strings.Contains(rest, ".") && len(limit.When)+len(limit.Counters)+len(limit.RouteSelectors) == 0 {
			return true // it may be one of those misspelt
		}
	}
	return false
}

func (l *namedLimit) compile(spec kuadrantv1.Limit) {
	p := l.policy
	for i, rate := range spec.Rates {
		l.addRate(item(l.field+".rates", i), rate)
	}
	if len(spec.Rates) == 0 {
		p.unsupported(l.field+".rates", "is empty, so the limit has no effect")
	}
	l.addConditions(l.field+".when", spec.When)
	for i, c := range spec.Counters {
		field := item(l.field+".counters", i)
		compile, source := p.compilerAt(field).Expression, c.Expression
		if c.Selector != "" {
			compile, source = p.catalog.Get, c.Selector
		}
		key, err := compile(source)
		if l.usable(field, err) {
			l.selector.Keys = append(l.selector.Keys, key)
		}
	}
	l.routes = spec.RouteSelectors
	if len(l.routes) > 0 && slices.ContainsFunc(p.targets, func(t target) bool { return t.kind != "HTTPRoute" }) {
		p.invalid(l.field+".routeSelectors", "only a policy on an HTTPRoute can select rules; use when")
	}
}

func (l *namedLimit) addRate(field string, spec kuadrantv1.Rate) {
	const maxDuration = 100_000 // of days, still within a time.Duration
	p := l.policy
	rate := counter.Rate{Limit: p.count(field+".limit", spec.Limit)}
	switch {
	case (spec.Window == "") == (spec.Unit == "" && spec.Duration == 0):
		p.invalid(field, "needs either window, or duration and unit")
	case spec.Window != "":
		rate.Period = p.duration(field+".window", spec.Window, time.Second).Truncate(time.Second)
		if rate.Period == 0 {
			p.invalid(field+".window", "must be at least 1s")
		}
	default:
		p.legacy = true
		unit := units[p.oneOf(field+".unit", spec.Unit, required, "second", "minute", "hour", "day")]
		rate.Period = unit * time.Duration(number(&p.findings, field+".duration", &spec.Duration, 1, 1, maxDuration))
	}
	// Rates with one window share a counter, so only the lower can matter.
	if i := slices.IndexFunc(l.rates, func(r counter.Rate) bool { return r.Period == rate.Period }); i >= 0 {
		l.rates[i].Limit = min(l.rates[i].Limit, rate.Limit)
	} else {
		l.rates = append(l.rates, rate)
	}
}

func (l *namedLimit) addConditions(list string, specs []kuadrantv1.Condition) {
	p := l.policy
	for i, spec := range specs {
		field := item(list, i)
		switch {
		case (spec.Predicate == "") == (spec.Selector == ""):
			p.invalid(field, "needs either predicate, or selector, operator and value")
		case spec.Predicate != "":
			condition, err := p.compilerAt(field + ".predicate").Predicate(spec.Predicate)
			if l.usable(field+".predicate", err) {
				l.selector.When = append(l.selector.When, condition)
			}
		default:
			test := p.comparison(field, spec)
			get, err := p.catalog.Get(spec.Selector)
			if l.usable(field+".selector", err) {
				l.selector.When = append(l.selector.When, func(req *message.Request) bool {
					text, _ := get(req) // a missing attribute compares as empty
					return test(req, text)
				})
			}
		}
	}
}

// usable reports whether an attribute or expression compiled, and otherwise records why not.
func (l *namedLimit) usable(field string, err error) bool {
	if unsupplied, ok := errors.AsType[*attribute.UnsuppliedError](err); ok {
		l.inert = true
		l.policy.unsupported(field, "%v, so the limit cannot fire; %s", unsupplied, supplyRemedy)
	} else if _, reported := errors.AsType[*cost.Error](err); err != nil && !reported {
		l.policy.report().Invalid(field, "InvalidCelExpression", "is not usable CEL: %v", err)
	}
	return err == nil
}

func (p *rateLimitPolicy) compilerAt(field string) *attribute.Catalog {
	return p.catalog.For(p.ref.Namespace, func(bytes int64) error { return p.pay(field, bytes) })
}

func (p *rateLimitPolicy) comparison(field string, spec kuadrantv1.Condition) func(*message.Request, []byte) bool {
	want := []byte(spec.Value)
	listed := func(req *message.Request, text []byte) bool {
		req.Meter.Spend(p.ref.Namespace, len(text))
		for part := range bytes.SplitSeq(text, []byte(",")) {
			if bytes.Equal(bytes.TrimSpace(part), want) {
				return true
			}
		}
		return false
	}
	switch p.oneOf(field+".operator", spec.Operator, required, "eq", "neq", "startswith", "endswith", "incl", "excl", "matches") {
	case "neq":
		return func(_ *message.Request, text []byte) bool { return !bytes.Equal(text, want) }
	case "startswith":
		return func(_ *message.Request, text []byte) bool { return bytes.HasPrefix(text, want) }
	case "endswith":
		return func(_ *message.Request, text []byte) bool { return bytes.HasSuffix(text, want) }
	case "incl":
		return listed
	case "excl":
		return func(req *message.Request, text []byte) bool { return !listed(req, text) }
	case "matches":
		return p.pattern(field+".value", glob(spec.Value)).Match
	}
	return func(_ *message.Request, text []byte) bool { return bytes.Equal(text, want) }
}

// glob reads "*" as any text, "+" as some text and "?" as at most one character, as Kuadrant's data plane did.
func glob(pattern string) (expression string) {
	wildcards := strings.NewReplacer(`\\\*`, `\*`, `\\\+`, `\+`, `\\\?`, `\?`, `\*`, `.*`, `\+`, `.+`, `\?`, `.?`)
	return "(?s:" + wildcards.Replace(regexp.QuoteMeta(strings.ToValidUTF8(pattern, ""))) + ")"
}
