package gatewayapi

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// Most routes have these values, and share them. Nothing writes through an Object's pointers.
var (
	defaultParentGroup = new(gatewayv1.Group(gatewayv1.GroupName))
	defaultParentKind  = new(gatewayv1.Kind(KindGateway))
	defaultPathType    = new(gatewayv1.PathMatchPathPrefix)
)

// setDefaults fills in what the API server would, for the fields that others
// read too. Plain scalars such as a backend's weight get theirs where they are used.
func setDefaults(value metav1.Object) {
	switch o := value.(type) {
	case *gatewayv1.HTTPRoute:
		if o.Spec.Rules == nil {
			o.Spec.Rules = []gatewayv1.HTTPRouteRule{{}}
		}
		for i := range o.Spec.Rules {
			defaultHTTPMatches(&o.Spec.Rules[i])
		}
	case *corev1.Service:
		for i := range o.Spec.Ports {
			o.Spec.Ports[i].Protocol = cmp.Or(o.Spec.Ports[i].Protocol, corev1.ProtocolTCP)
		}
	}
	if common, _ := routeBasics(value); common != nil {
		for i := range common.ParentRefs {
			shareDefault(&common.ParentRefs[i].Group, defaultParentGroup)
			shareDefault(&common.ParentRefs[i].Kind, defaultParentKind)
		}
	}
}

func defaultHTTPMatches(rule *gatewayv1.HTTPRouteRule) {
	if len(rule.Matches) == 0 {
		rule.Matches = []gatewayv1.HTTPRouteMatch{{}}
	}
	for i := range rule.Matches {
		match := &rule.Matches[i]
		setIfNil(&match.Path, gatewayv1.HTTPPathMatch{})
		shareDefault(&match.Path.Type, defaultPathType)
		setIfNil(&match.Path.Value, "/")
		for j := range match.Headers {
			setIfNil(&match.Headers[j].Type, gatewayv1.HeaderMatchExact)
		}
		for j := range match.QueryParams {
			setIfNil(&match.QueryParams[j].Type, gatewayv1.QueryParamMatchExact)
		}
	}
}

func setIfNil[T any](field **T, value T) {
	if *field == nil {
		*field = &value
	}
}

// shareDefault points field at shared if it is absent or equal.
func shareDefault[T comparable](field **T, shared *T) {
	if *field == nil || **field == *shared {
		*field = shared
	}
}

// text returns an optional string field, or fallback if it is absent.
func text[S ~string](field *S, fallback string) string {
	if field == nil {
		return fallback
	}
	return string(*field)
}

func texts[S ~string](list []S) []string {
	var plain []string
	for _, item := range list {
		plain = append(plain, string(item))
	}
	return plain
}

// routeBasics returns what every kind of route has, or nil for other objects.
func routeBasics(value metav1.Object) (*gatewayv1.CommonRouteSpec, []gatewayv1.Hostname) {
	switch o := value.(type) {
	case *gatewayv1.HTTPRoute:
		return &o.Spec.CommonRouteSpec, o.Spec.Hostnames
	case *gatewayv1.GRPCRoute:
		return &o.Spec.CommonRouteSpec, o.Spec.Hostnames
	case *gatewayv1.TLSRoute:
		return &o.Spec.CommonRouteSpec, o.Spec.Hostnames
	case *gatewayv1.TCPRoute:
		return &o.Spec.CommonRouteSpec, nil
	case *gatewayv1.UDPRoute:
		return &o.Spec.CommonRouteSpec, nil
	}
	return nil, nil
}
