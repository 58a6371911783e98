package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/netip"
	"strings"
	"time"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/attribute"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
)

const (
	day = 24 * time.Hour
	// maxCount is the largest number that Redis's Lua counts exactly, with room to spare.
	maxCount = 1 << 50
)

var units = map[string]time.Duration{
	"second": time.Second, "minute": time.Minute, "hour": time.Hour, "day": day, "week": 7 * day, "month": 30 * day, "year": 365 * day,
}

func (b planner) rateLimits(spec *envoygatewayv1.RateLimit) (local, global []stage.Limit) {
	if spec == nil {
		return nil, nil
	}
	if spec.Type != "" {
		b.oneOf("spec.rateLimit.type", spec.Type, "Global", "Local")
	}
	half := func(name string, rules *envoygatewayv1.RateLimitRules) []stage.Limit {
		field := "spec.rateLimit." + name
		if rules != nil && spec.Type != "" && !strings.EqualFold(spec.Type, name) {
			b.unsupported(field, "has no effect while type is %s; remove type to apply both halves", spec.Type)
			return nil
		}
		return b.limitRules(field, orZero(rules).Rules, name == "global")
	}
	local, global = half("local", spec.Local), half("global", spec.Global)
	if len(global) > 0 {
		b.notePerNode("spec.rateLimit.global", b.set.env.Settings)
	}
	return local, global
}

func (f *findings) notePerNode(field string, settings Settings) {
	if settings.PerNode {
		f.report().Warning(field, "CountersPerNode",
			"each node counts on its own, because no counter store is configured; set the chart's policies.counterStore.deploy or .url")
	}
}

func (b planner) limitRules(half string, rules []envoygatewayv1.RateLimitRule, global bool) (limits []stage.Limit) {
	twins := map[string]int{}
	for i, rule := range rules {
		field := item(half+".rules", i)
		unit := b.oneOf(field+".limit.unit", rule.Limit.Unit, required, "Second", "Minute", "Hour", "Day", "Week", "Month", "Year")
		// A rule is known by what it selects, so its count survives a new limit or a new place in the list.
		selectors, _ := json.Marshal(rule.ClientSelectors) // plain data always encodes
		name := fmt.Sprintf("%s/%.6x/%s", b.object, sha256.Sum256(selectors), unit)
		twins[name]++
		_ = b.pay(field, limitCost) // it reports a refusal
		cost := orZero(rule.Cost)
		limit := stage.Limit{
			Object:       b.object,
			Field:        field,
			Name:         fmt.Sprintf("%s/%d", name, twins[name]),
			Rate:         counter.Rate{Limit: b.count(field+".limit.requests", rule.Limit.Requests), Period: units[strings.ToLower(unit)]},
			RequestCost:  b.cost(field+".cost.request", cost.Request, 1),
			ResponseCost: b.cost(field+".cost.response", cost.Response, 0),
			FailClosed:   b.set.env.StoreFailure == Deny && !rule.ShadowMode,
		}
		for j, selector := range rule.ClientSelectors {
			b.clientSelector(item(field+".clientSelectors", j), selector, &limit.Selector)
		}
		if rule.Shared {
			limit.Shard = b.object.String()
		}
		if rule.ShadowMode {
			limit.Mode = counter.Shadow
		}
		if cost.Response != nil && !global {
			b.invalid(field+".cost.response", "only global rules can charge for responses")
		}
		limits = append(limits, limit)
	}
	return limits
}

// count is required, because zero would refuse every request.
func (f *findings) count(field string, value *int64) int64 {
	if value == nil {
		f.invalid(field, "is required")
	}
	return number(f, field, value, 0, 0, maxCount)
}

func (b planner) cost(field string, spec *envoygatewayv1.CostSource, fallback int64) stage.Cost {
	cost := stage.Cost{Number: fallback}
	if spec == nil {
		return cost
	}
	switch from := b.oneOf(field+".from", spec.From, required, "Number", "Metadata"); {
	case from == "Number" && spec.Number != nil && spec.Metadata == nil:
		cost.Number = number(b.findings, field+".number", spec.Number, 0, 0, maxCount)
	case from == "Metadata" && spec.Metadata != nil && spec.Number == nil:
		var name string
		cost.Header, name = b.set.catalog.MetadataHeader(spec.Metadata.Namespace, spec.Metadata.Key)
		if cost.Header == "" {
			b.unsupported(field+".metadata", "nothing supplies the attribute %s, so the cost is %d; %s", name, fallback, supplyRemedy)
		}
	default:
		b.invalid(field, "needs number alone for Number, or metadata alone for Metadata")
	}
	return cost
}

const supplyRemedy = "the proxy's --policy-attribute flag can take it from a header"

func (b planner) clientSelector(field string, spec envoygatewayv1.ClientSelector, s *attribute.Selector) {
	before := len(s.When) + len(s.Keys)
	for i, match := range spec.Headers {
		at := item(field+".headers", i)
		b.valueMatch(at, match, attribute.Header(b.headerName(at+".name", match.Name)), s)
	}
	for i, match := range spec.QueryParams {
		b.valueMatch(item(field+".queryParams", i), match, attribute.Query(match.Name), s)
	}
	if len(spec.Methods) > 0 {
		s.When = append(s.When, b.methodMatch(field+".methods", spec.Methods))
	}
	if spec.Path != nil {
		s.When = append(s.When, b.pathMatch(field+".path", spec.Path).Inverted(spec.Path.Invert))
	}
	if spec.SourceCIDR != nil {
		b.sourceMatch(field+".sourceCIDR", spec.SourceCIDR, s)
	}
	if len(s.When)+len(s.Keys) == before && !b.broken() {
		b.invalid(field, "needs one of headers, queryParams, methods, path and sourceCIDR")
	}
}

func (b planner) valueMatch(field string, spec envoygatewayv1.ValueMatch, get attribute.Getter, s *attribute.Selector) {
	switch kind := b.oneOf(field+".type", spec.Type, "Exact", "RegularExpression", "Distinct"); {
	case kind == "Distinct":
		if spec.Invert || spec.Value != nil {
			b.invalid(field, "Distinct covers every value; remove value and invert")
		}
		s.Keys = append(s.Keys, get)
	case spec.Value == nil:
		b.invalid(field+".value", "is required unless the type is Distinct")
	case kind == "Exact":
		s.When = append(s.When, attribute.Equals(get, *spec.Value).Inverted(spec.Invert))
	default:
		s.When = append(s.When, attribute.Matches(get, b.pattern(field+".value", *spec.Value)).Inverted(spec.Invert))
	}
}

func (b planner) methodMatch(field string, specs []envoygatewayv1.MethodMatch) attribute.Condition {
	var methods []attribute.Condition
	for i, spec := range specs {
		method := b.oneOf(item(field, i)+".value", spec.Value, required,
			"GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH")
		methods = append(methods, attribute.Method(method).Inverted(spec.Invert))
	}
	return attribute.Any(methods...)
}

// pathMatch tries the path alone too, where Envoy tries only path and query: "?x" must not get round a limit.
func (b planner) pathMatch(field string, spec *envoygatewayv1.PathMatch) attribute.Condition {
	value := cmp.Or(spec.Value, "/")
	kind := b.oneOf(field+".type", spec.Type, "PathPrefix", "Exact", "RegularExpression")
	if kind == "RegularExpression" {
		pattern := b.pattern(field+".value", value)
		return attribute.Any(attribute.Matches(attribute.Path, pattern), attribute.Matches(attribute.Target, pattern))
	}
	b.path(field+".value", value)
	if kind == "PathPrefix" {
		return attribute.PathPrefix(value)
	}
	return attribute.ExactPath(value)
}

func (b planner) sourceMatch(field string, spec *envoygatewayv1.SourceMatch, s *attribute.Selector) {
	prefix, err := netip.ParsePrefix(spec.Value)
	if err != nil {
		b.invalid(field+".value", "%q is not a CIDR; write it like 192.0.2.0/24 or 2001:db8::/64", spec.Value)
	}
	s.When = append(s.When, attribute.ClientIn(prefix).Inverted(spec.Invert))
	if b.oneOf(field+".type", spec.Type, "Exact", "Distinct") == "Distinct" {
		s.Keys = append(s.Keys, attribute.ClientIP)
	}
}
