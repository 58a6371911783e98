package gatewayapi

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// ruleSpec is a rule of any kind of route. An HTTPRoute's can say all that the others can, gRPC matches aside.
type ruleSpec struct {
	gatewayv1.HTTPRouteRule
	grpcMatches []gatewayv1.GRPCRouteMatch
}

func rulesOf(value metav1.Object) []ruleSpec {
	switch o := value.(type) {
	case *gatewayv1.HTTPRoute:
		return convert(o.Spec.Rules, func(r gatewayv1.HTTPRouteRule) ruleSpec { return ruleSpec{HTTPRouteRule: r} })
	case *gatewayv1.GRPCRoute:
		return convert(o.Spec.Rules, grpcRuleSpec)
	case *gatewayv1.TLSRoute:
		return convert(o.Spec.Rules, func(r gatewayv1.TLSRouteRule) ruleSpec { return streamRuleSpec(r.Name, r.BackendRefs) })
	case *gatewayv1.TCPRoute:
		return convert(o.Spec.Rules, func(r gatewayv1.TCPRouteRule) ruleSpec { return streamRuleSpec(r.Name, r.BackendRefs) })
	case *gatewayv1.UDPRoute:
		return convert(o.Spec.Rules, func(r gatewayv1.UDPRouteRule) ruleSpec { return streamRuleSpec(r.Name, r.BackendRefs) })
	}
	return nil
}

func grpcRuleSpec(rule gatewayv1.GRPCRouteRule) ruleSpec {
	return ruleSpec{grpcMatches: rule.Matches, HTTPRouteRule: gatewayv1.HTTPRouteRule{
		Name:    rule.Name,
		Filters: convert(rule.Filters, grpcFilterSpec),
		BackendRefs: convert(rule.BackendRefs, func(ref gatewayv1.GRPCBackendRef) gatewayv1.HTTPBackendRef {
			return gatewayv1.HTTPBackendRef{BackendRef: ref.BackendRef, Filters: convert(ref.Filters, grpcFilterSpec)}
		}),
		SessionPersistence: rule.SessionPersistence,
	}}
}

func grpcFilterSpec(filter gatewayv1.GRPCRouteFilter) gatewayv1.HTTPRouteFilter {
	return gatewayv1.HTTPRouteFilter{
		Type:                   gatewayv1.HTTPRouteFilterType(filter.Type),
		RequestHeaderModifier:  filter.RequestHeaderModifier,
		ResponseHeaderModifier: filter.ResponseHeaderModifier,
		RequestMirror:          filter.RequestMirror,
		ExtensionRef:           filter.ExtensionRef,
	}
}

func streamRuleSpec(name *gatewayv1.SectionName, refs []gatewayv1.BackendRef) ruleSpec {
	return ruleSpec{HTTPRouteRule: gatewayv1.HTTPRouteRule{
		Name: name,
		BackendRefs: convert(refs, func(ref gatewayv1.BackendRef) gatewayv1.HTTPBackendRef {
			return gatewayv1.HTTPBackendRef{BackendRef: ref}
		}),
	}}
}

// appendNew appends the items that list lacks.
func appendNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// union is appendNew for items without repeats. If list is empty, it shares their memory.
func union[T comparable](list, items []T) []T {
	if len(list) == 0 {
		return slices.Clip(items)
	}
	return appendNew(list, items...)
}

func convert[A, B any](items []A, f func(A) B) []B {
	if len(items) == 0 {
		return nil
	}
	converted := make([]B, len(items))
	for i, item := range items {
		converted[i] = f(item)
	}
	return converted
}
