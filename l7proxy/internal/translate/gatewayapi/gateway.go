package gatewayapi

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
)

// owner is what has listeners: a Gateway or a ListenerSet.
type owner struct {
	report
	object    metav1.Object
	listeners []*listener
	// refused is why none of its listeners serve.
	refused *problem.Problem
}

type gateway struct {
	owner
	spec       *gatewayv1.GatewaySpec
	controller string
	sets       []*owner
	// static holds the addresses that the Gateway asks for.
	static []netip.Addr

	clientCertificate      *tls.Certificate
	clientCertificateFault *problem.Problem
}

// gateway returns a translated Gateway, or nil if it is absent or another controller's.
func (v view) gateway(ref problem.Ref) *gateway {
	if v.object(ref) == nil {
		return nil
	}
	return v.gateways.get(v, ref, view.translateGateway)
}

func (v view) translateGateway(ref problem.Ref) *gateway {
	object := v.object(ref)
	g := &gateway{
		owner:      owner{report: newReport(object), object: object.Value, refused: object.Refusal()},
		spec:       &valueOf[*gatewayv1.Gateway](object).Spec,
		controller: ControllerName,
	}
	if !v.settings.fromFiles() && !v.joinClass(g) {
		return nil
	}
	if infrastructure := g.spec.Infrastructure; infrastructure != nil && infrastructure.ParametersRef != nil {
		g.refuse(g.invalid("spec.infrastructure.parametersRef", string(gatewayv1.GatewayReasonInvalidParameters),
			"Weft takes no parameters of kind %q; remove the reference", infrastructure.ParametersRef.Kind))
	}
	v.readAddresses(g)
	if config := g.spec.TLS; config != nil && config.Backend != nil && config.Backend.ClientCertificateRef != nil {
		g.clientCertificate, g.clientCertificateFault = v.certificate(&g.report, "spec.tls.backend.clientCertificateRef",
			*config.Backend.ClientCertificateRef, string(gatewayv1.GatewayReasonInvalidClientCertificateRef))
	}
	v.addListeners(g, &g.owner, g.spec.Listeners)
	v.addListenerSets(g)
	return g
}

func (o *owner) refuse(cause *problem.Problem) { o.refused = cmp.Or(o.refused, cause) }

// joinClass reports whether the Gateway's class is one of ours.
func (v view) joinClass(g *gateway) bool {
	class := lookup[*gatewayv1.GatewayClass](v, KindGatewayClass, "", string(g.spec.GatewayClassName))
	if class == nil || !slices.Contains(v.settings.Controllers, string(class.Spec.ControllerName)) {
		return false
	}
	g.controller = string(class.Spec.ControllerName)
	if class.Spec.ParametersRef != nil {
		g.refuse(g.invalid("spec.gatewayClassName", string(gatewayv1.GatewayReasonInvalidParameters),
			"GatewayClass %s is not accepted; remove its parametersRef", class.Name))
	}
	return true
}

func (v view) readAddresses(g *gateway) {
	if v.settings.fromFiles() && v.settings.Address.IsValid() && len(g.spec.Addresses) > 0 {
		g.unsupported("spec.addresses", "has no effect here: every Gateway is served at %s", v.settings.Address)
		return
	}
	const reason = string(gatewayv1.GatewayReasonUnsupportedAddress)
	for i, requested := range g.spec.Addresses {
		field := index("spec.addresses", i)
		if kind := text(requested.Type, string(gatewayv1.IPAddressType)); kind != string(gatewayv1.IPAddressType) {
			g.refuse(g.invalid(field+".type", reason, "%q is not supported; use IPAddress", kind))
			continue
		}
		if requested.Value == "" {
			continue
		}
		address, err := netip.ParseAddr(requested.Value)
		if err != nil || address.Zone() != "" {
			g.refuse(g.invalid(field+".value", reason, "%q is not an IP address", requested.Value))
			continue
		}
		g.static = append(g.static, address.Unmap())
	}
}

func parentOfSet(set *gatewayv1.ListenerSet) problem.Ref {
	parent := set.Spec.ParentRef
	return problem.Ref{Kind: KindGateway, Namespace: text(parent.Namespace, set.Namespace), Name: string(parent.Name)}
}

func listenersOfSet(set *gatewayv1.ListenerSet) []gatewayv1.Listener {
	listeners := make([]gatewayv1.Listener, len(set.Spec.Listeners))
	for i, entry := range set.Spec.Listeners {
		listeners[i] = gatewayv1.Listener(entry)
	}
	return listeners
}

func (v view) addListenerSets(g *gateway) {
	allowed := namespaceFilter{from: gatewayv1.NamespacesFromNone}
	if spec := g.spec.AllowedListeners; spec != nil && spec.Namespaces != nil && spec.Namespaces.From != nil {
		var fault *problem.Problem
		allowed, fault = newNamespaceFilter(&g.report, "spec.allowedListeners.namespaces", *spec.Namespaces.From, spec.Namespaces.Selector)
		g.refuse(fault)
	}
	for _, object := range v.group(KindListenerSet, g.ref.Namespace, g.ref.Name) {
		set := &owner{report: newReport(object), object: object.Value, refused: object.Refusal()}
		switch {
		case !v.admits(allowed, set.ref.Namespace):
			set.refuse(set.add(v.refusalClass(allowed, set.ref.Namespace), "spec.parentRef", string(gatewayv1.ListenerSetReasonNotAllowed),
				fmt.Sprintf("%s does not allow ListenerSets from this namespace; see its spec.allowedListeners", g.ref)))
		case g.refused != nil:
			set.refuse(set.unresolved("spec.parentRef", string(gatewayv1.ListenerSetReasonParentNotAccepted),
				"%s is not accepted; see its status", g.ref))
		case set.refused == nil:
			v.addListeners(g, set, listenersOfSet(valueOf[*gatewayv1.ListenerSet](object)))
		}
		g.sets = append(g.sets, set)
	}
}

// allListeners returns the Gateway's own listeners, then those of its sets by age.
func (g *gateway) allListeners() []*listener {
	all := slices.Clone(g.listeners)
	for _, set := range g.sets {
		all = append(all, set.listeners...)
	}
	return all
}

// frontendValidation returns the rules for client certificates on a port, or nil.
func (g *gateway) frontendValidation(port int32) (*gatewayv1.FrontendTLSValidation, string) {
	if g.spec.TLS == nil || g.spec.TLS.Frontend == nil {
		return nil, ""
	}
	for i, perPort := range g.spec.TLS.Frontend.PerPort {
		if perPort.Port == port {
			return perPort.TLS.Validation, index("spec.tls.frontend.perPort", i) + ".tls.validation"
		}
	}
	return g.spec.TLS.Frontend.Default.Validation, "spec.tls.frontend.default.validation"
}

// owners returns the Gateway itself, then its ListenerSets by age.
func (g *gateway) owners() []*owner { return append([]*owner{&g.owner}, g.sets...) }
