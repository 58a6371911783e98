package gatewayapi

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const matchRegexp = "RegularExpression"

// matchBuilder translates one rule's matches, and keeps the first fault.
type matchBuilder struct {
	*ruleBuilder
	fault *problem.Problem
}

func (b *ruleBuilder) matches(field string, spec ruleSpec) ([]table.Match, *problem.Problem) {
	m := matchBuilder{ruleBuilder: b}
	var matches []table.Match
	for i, match := range spec.Matches {
		matches = append(matches, m.http(index(field, i), match))
	}
	for i, match := range spec.grpcMatches {
		matches = append(matches, m.grpc(index(field, i), match))
	}
	return matches, m.fault
}

func (m *matchBuilder) compile(field, expression string) *table.Regexp {
	if m.fault != nil {
		return nil // the rule is dropped, and no budget counts an expression that is refused
	}
	compiled, err := m.regexp(field, expression)
	if err != nil {
		m.fault = m.route.invalid(field, reasonUnsupportedValue, "%v", err)
	}
	return compiled
}

func (m *matchBuilder) http(field string, spec gatewayv1.HTTPRouteMatch) table.Match {
	match := table.Match{Path: *spec.Path.Value, Method: text(spec.Method, "")}
	switch *spec.Path.Type {
	case gatewayv1.PathMatchExact:
		match.PathKind = table.PathExact
	case gatewayv1.PathMatchRegularExpression:
		match.PathKind, match.PathRegexp = table.PathRegexp, m.compile(field+".path.value", match.Path)
	}
	for i, header := range spec.Headers {
		name := strings.ToLower(string(header.Name))
		match.Headers = m.addValue(match.Headers, index(field+".headers", i), name, header.Value, string(*header.Type))
	}
	for i, param := range spec.QueryParams {
		match.Query = m.addValue(match.Query, index(field+".queryParams", i), string(param.Name), param.Value, string(*param.Type))
	}
	return match
}

func (m *matchBuilder) addValue(list []table.ValueMatch, field, name, value, matchType string) []table.ValueMatch {
	if slices.ContainsFunc(list, func(earlier table.ValueMatch) bool { return earlier.Name == name }) {
		m.route.unsupported(field, "has no effect: only the first entry for %q counts", name)
		return list
	}
	match := table.ValueMatch{Name: name, Value: value}
	if matchType == matchRegexp {
		match.Regexp = m.compile(field+".value", value)
	}
	return append(list, match)
}

// grpc matches a call by its path, which is /SERVICE/METHOD.
func (m *matchBuilder) grpc(field string, spec gatewayv1.GRPCRouteMatch) table.Match {
	match := table.Match{Path: "/"}
	method := cmp.Or(spec.Method, &gatewayv1.GRPCMethodMatch{})
	service, name := text(method.Service, ""), text(method.Method, "")
	switch {
	case text(method.Type, "") == matchRegexp:
		m.compile(field+".method.service", service)
		m.compile(field+".method.method", name)
		match.PathKind, match.Path = table.PathRegexp, "/"+segmentPattern(service)+"/"+segmentPattern(name)
	case name == "":
		match.Path += strings.TrimPrefix(service, ".")
	case service == "":
		match.PathKind, match.Path = table.PathRegexp, "/[^/]+/"+regexp.QuoteMeta(name)
	default:
		match.PathKind, match.Path = table.PathExact, "/"+strings.TrimPrefix(service, ".")+"/"+name
	}
	if match.PathKind == table.PathRegexp {
		match.PathRegexp = m.compile(field+".method", match.Path)
	}
	for i, header := range spec.Headers {
		name := strings.ToLower(string(header.Name))
		match.Headers = m.addValue(match.Headers, index(field+".headers", i), name, header.Value, text(header.Type, ""))
	}
	return match
}

// segmentPattern fits an expression for a whole name into one for a path, where its anchors could never match.
func segmentPattern(expression string) string {
	if expression == "" {
		return "[^/]+"
	}
	if !strings.HasSuffix(expression, `\$`) {
		expression = strings.TrimSuffix(expression, "$")
	}
	return "(?:" + strings.TrimPrefix(expression, "^") + ")"
}
