package gatewayapi

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// DescribeGateways reports the Gateways as this proxy serves them.
func (r *Result) DescribeGateways(bindErrors map[string]error) []agentapi.Gateway {
	reports := []agentapi.Gateway{}
	for _, g := range r.gateways {
		state := gatewayState{r, g, bindErrors}
		report := agentapi.Gateway{
			Namespace: g.ref.Namespace, Name: g.ref.Name, Class: string(g.spec.GatewayClassName),
			Addresses: append([]netip.Addr{}, g.addresses...), Listeners: []agentapi.GatewayListener{},
			Reason: firstRefusal(state.gatewayStatus().Conditions[:2]),
		}
		report.Programmed = report.Reason == ""
		for _, l := range g.allListeners() {
			reason := firstRefusal(state.listenerStatus(l).Conditions[:2])
			report.Listeners = append(report.Listeners, agentapi.GatewayListener{
				Name: strings.TrimPrefix(l.Name, g.ref.Namespace+"/"+g.ref.Name+"/"), Protocol: string(l.Protocol), Port: l.Port,
				Hostname: l.Hostname, Routes: int(r.attached[l]), Programmed: reason == "", Reason: reason,
			})
		}
		reports = append(reports, report)
	}
	return reports
}

func firstRefusal(conditions []metav1.Condition) string {
	for _, c := range conditions {
		if c.Status == metav1.ConditionFalse {
			return c.Message
		}
	}
	return ""
}

// DescribeRoutes reports the routes of every kind as they are in the table, oldest first.
func (r *Result) DescribeRoutes() []agentapi.Route {
	reports := []agentapi.Route{}
	for _, route := range r.routes {
		report := agentapi.Route{
			Kind: route.ref.Kind, Namespace: route.ref.Namespace, Name: route.ref.Name,
			Rules: []agentapi.RouteRule{}, Problems: convert(route.problems, problem.Problem.Detail),
		}
		for _, a := range route.attachments {
			if _, served := r.served[a.listener]; !served {
				continue
			}
			for _, rule := range a.http.Rules {
				if a.stream != nil {
					rule = &table.Rule{Name: rule.Name, Route: rule.Route, Backends: a.stream.Backends}
				}
				report.Rules = append(report.Rules, describeRule(a, rule))
			}
		}
		reports = append(reports, report)
	}
	return reports
}

func describeRule(a attachment, rule *table.Rule) agentapi.RouteRule {
	report := agentapi.RouteRule{
		Name: strings.TrimPrefix(rule.Name, rule.Route+"/"), Listener: a.listener.Name, Hostnames: a.http.Hostnames,
		Matches: convert(rule.Matches, describeMatch), Action: "forward",
	}
	switch {
	case rule.Respond != nil:
		report.Action = fmt.Sprintf("respond %d", rule.Respond.Status)
	case rule.Filters.Redirect != nil:
		report.Action = fmt.Sprintf("redirect %d", cmp.Or(rule.Filters.Redirect.Status, 302))
	case !slices.ContainsFunc(rule.Backends, func(ref table.BackendRef) bool { return ref.Weight > 0 }):
		report.Action = "respond 500"
		if a.stream != nil {
			report.Action = "close"
		}
	default:
		report.Backends = convert(rule.Backends, describeBackend)
	}
	return report
}

func describeMatch(match table.Match) string {
	operator := map[table.PathKind]string{table.PathPrefix: "prefix ", table.PathExact: "exact ", table.PathRegexp: "regex "}
	parts := []string{strings.TrimSpace(match.Method + " " + operator[match.PathKind] + match.Path)}
	for i, values := range [][]table.ValueMatch{match.Headers, match.Query} {
		for _, value := range values {
			relation := "="
			if value.Regexp != nil {
				relation = "~"
			}
			parts = append(parts, []string{"header ", "query "}[i]+value.Name+relation+value.Value)
		}
	}
	return strings.Join(parts, " ")
}

func describeBackend(ref table.BackendRef) agentapi.RouteBackend {
	if ref.Backend == nil {
		return agentapi.RouteBackend{Weight: ref.Weight}
	}
	return agentapi.RouteBackend{
		Service: ref.Backend.Name, Weight: ref.Weight, TLS: ref.Backend.TLS != nil,
		Endpoints: convert(ref.Backend.Endpoints, func(e table.Endpoint) agentapi.RouteEndpoint {
			return agentapi.RouteEndpoint{Vpc: e.VPC, Address: e.Address, Draining: e.Draining}
		}),
	}
}
