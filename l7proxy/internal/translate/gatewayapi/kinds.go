package gatewayapi

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/internal/problem/suggest"
)

// The names of the kinds that translation reads.
const (
	KindGatewayClass     = "GatewayClass"
	KindGateway          = "Gateway"
	KindListenerSet      = "ListenerSet"
	KindReferenceGrant   = "ReferenceGrant"
	KindHTTPRoute        = "HTTPRoute"
	KindGRPCRoute        = "GRPCRoute"
	KindTLSRoute         = "TLSRoute"
	KindTCPRoute         = "TCPRoute"
	KindUDPRoute         = "UDPRoute"
	KindBackendTLSPolicy = "BackendTLSPolicy"
	KindService          = "Service"
	KindEndpointSlice    = "EndpointSlice"
	KindSecret           = "Secret"
	KindConfigMap        = "ConfigMap"
	KindNamespace        = "Namespace"
)

// Kind is one kind of object that translation reads.
type Kind struct {
	Group, Name, Resource string
	// Versions all decode into the same Go type. The best comes first.
	Versions []string
	// Builtin kinds need no CRD.
	Builtin bool
	// Reported kinds get a status.
	Reported bool
	create   func() metav1.Object
}

func newValue[T any, P interface {
	*T
	metav1.Object
}]() metav1.Object {
	return P(new(T))
}

func gatewayKind(name, resource string, create func() metav1.Object, older ...string) Kind {
	return Kind{
		Group: gatewayv1.GroupName, Name: name, Resource: resource, Versions: append([]string{"v1"}, older...),
		Reported: name != KindReferenceGrant, create: create,
	}
}

func builtinKind(group, name, resource string, create func() metav1.Object) Kind {
	return Kind{Group: group, Name: name, Resource: resource, Versions: []string{"v1"}, Builtin: true, create: create}
}

// Kinds lists what translation reads, from files and in a cluster alike.
var Kinds = append([]Kind{
	gatewayKind(KindGatewayClass, "gatewayclasses", newValue[gatewayv1.GatewayClass], "v1beta1"),
	gatewayKind(KindGateway, "gateways", newValue[gatewayv1.Gateway], "v1beta1"),
	gatewayKind(KindListenerSet, "listenersets", newValue[gatewayv1.ListenerSet]),
	gatewayKind(KindReferenceGrant, "referencegrants", newValue[gatewayv1.ReferenceGrant], "v1beta1", "v1alpha2"),
	gatewayKind(KindHTTPRoute, "httproutes", newValue[gatewayv1.HTTPRoute], "v1beta1"),
	gatewayKind(KindGRPCRoute, "grpcroutes", newValue[gatewayv1.GRPCRoute], "v1alpha2"),
	gatewayKind(KindTLSRoute, "tlsroutes", newValue[gatewayv1.TLSRoute], "v1alpha3", "v1alpha2"),
	gatewayKind(KindTCPRoute, "tcproutes", newValue[gatewayv1.TCPRoute], "v1alpha2"),
	gatewayKind(KindUDPRoute, "udproutes", newValue[gatewayv1.UDPRoute], "v1alpha2"),
	gatewayKind(KindBackendTLSPolicy, "backendtlspolicies", newValue[gatewayv1.BackendTLSPolicy], "v1alpha3"),
	builtinKind("", KindService, "services", newValue[corev1.Service]),
	builtinKind("", KindSecret, "secrets", newValue[corev1.Secret]),
	builtinKind("", KindConfigMap, "configmaps", newValue[corev1.ConfigMap]),
	builtinKind("", KindNamespace, "namespaces", newValue[corev1.Namespace]),
	builtinKind(discoveryv1.GroupName, KindEndpointSlice, "endpointslices", newValue[discoveryv1.EndpointSlice]),
}, policyKinds()...)

// Reads reports whether objects of that version can be decoded.
func (k Kind) Reads(version string) bool { return k.isPolicy() || slices.Contains(k.Versions, version) }

// FindKind returns the member of Kinds with that group and name.
func FindKind(group, name string) (Kind, bool) {
	i := slices.IndexFunc(Kinds, func(k Kind) bool { return k.Group == group && k.Name == name })
	if i < 0 {
		return Kind{}, false
	}
	return Kinds[i], true
}

// NearMisses reports the objects in set that are not of the Kinds, and look as if they were meant to be.
func NearMisses(set *manifest.Set) (problems problem.List) {
	names := convert(Kinds, func(k Kind) string { return k.Name })
	for _, source := range set.Objects {
		gvk := source.GVK
		report := problems.For(source.Ref())
		if _, ok := FindKind(gvk.Group, gvk.Kind); ok {
			continue
		}
		meant := suggest.Closest(gvk.Kind, names)
		at := slices.Index(names, meant)
		switch {
		case gvk.Group == "gateway.networking.x-k8s.io" && meant != gvk.Kind:
			report.Unsupported("kind", "Weft does not act on this kind")
		case gvk.Kind == "TokenRateLimitPolicy": // another kind of Kuadrant's, and no typo
		case at < 0 || Kinds[at].Builtin:
		case gvk.Group == Kinds[at].Group:
			report.Invalid("kind", "UnknownKind", "there is no kind %q; did you mean %q?", gvk.Kind, meant)
		// Istio has a Gateway too, so only a typo is taken for ours.
		case meant == gvk.Kind && (gvk.Group == "" || suggest.Closest(gvk.Group, []string{Kinds[at].Group}) != ""):
			report.Invalid("apiVersion", "UnknownVersion", "%q has no %s; use %s/%s",
				gvk.GroupVersion(), gvk.Kind, Kinds[at].Group, Kinds[at].Versions[0])
		}
	}
	return problems
}

func isRoute(kind string) bool {
	switch kind {
	case KindHTTPRoute, KindGRPCRoute, KindTLSRoute, KindTCPRoute, KindUDPRoute:
		return true
	}
	return false
}
