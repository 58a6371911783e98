package gatewayapi

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// checker refuses what the CRDs' schemas would. Files have had no such check,
// and a newer CRD may allow values that this release does not know.
type checker struct{ *report }

func (c checker) bad(field, format string, args ...any) {
	_ = c.invalid(field, reasonUnsupportedValue, format, args...)
}

func (c checker) required(field string, present bool) {
	if !present {
		c.bad(field, "is required")
	}
}

func oneOf[S ~string](c checker, field string, value *S, allowed ...S) {
	if value != nil && !slices.Contains(allowed, *value) {
		c.bad(field, "%q is not supported; use one of %s", *value, strings.Join(texts(allowed), ", "))
	}
}

func inRange[N ~int | ~int32](c checker, field string, value *N, low, high N) {
	if value != nil && (*value < low || *value > high) {
		c.bad(field, "%d is out of range; use %d to %d", *value, low, high)
	}
}

func (c checker) port(field string, port *int32) { inRange(c, field, port, 1, 65535) }

var durationSyntax = regexp.MustCompile(`^([0-9]{1,5}(h|m|s|ms)){1,4}$`)

func (c checker) duration(field string, value *gatewayv1.Duration) {
	if value != nil && !durationSyntax.MatchString(string(*value)) {
		c.bad(field, "%q is not a duration; write it like 1m30s or 500ms", *value)
	}
}

// durationOf returns a checked duration, or zero if it is absent.
func durationOf(value *gatewayv1.Duration) time.Duration {
	parsed, _ := time.ParseDuration(text(value, "0s"))
	return parsed
}

func (c checker) hostname(field string, name gatewayv1.Hostname) {
	if !validHostname(string(name)) {
		c.bad(field, "%q is not a hostname; use a lower-case DNS name with no port, which may start with \"*.\"", name)
	}
}

func (c checker) preciseHostname(field string, name *gatewayv1.PreciseHostname) {
	if name != nil && !validPreciseHostname(string(*name)) {
		c.bad(field, "%q is not a hostname; use a lower-case DNS name with no port or wildcard", *name)
	}
}

func (c checker) object(value metav1.Object) {
	c.required("metadata.name", value.GetName() != "")
	switch o := value.(type) {
	case *gatewayv1.GatewayClass:
		c.required("spec.controllerName", o.Spec.ControllerName != "")
	case *gatewayv1.Gateway:
		c.gateway(&o.Spec)
	case *gatewayv1.ListenerSet:
		c.required("spec.parentRef.name", o.Spec.ParentRef.Name != "")
		oneOf(c, "spec.parentRef.group", o.Spec.ParentRef.Group, gatewayv1.GroupName)
		oneOf(c, "spec.parentRef.kind", o.Spec.ParentRef.Kind, KindGateway)
		c.listeners(listenersOfSet(o))
	case *gatewayv1.ReferenceGrant:
		c.required("spec.from", len(o.Spec.From) > 0)
		c.required("spec.to", len(o.Spec.To) > 0)
	case *gatewayv1.BackendTLSPolicy:
		c.backendTLSPolicy(&o.Spec)
	case *corev1.Service:
		for i, port := range o.Spec.Ports {
			c.port(index("spec.ports", i)+".port", &port.Port)
		}
	case *discoveryv1.EndpointSlice:
		c.endpointSlice(o)
	default:
		c.route(value)
	}
}

func (c checker) gateway(spec *gatewayv1.GatewaySpec) {
	c.required("spec.gatewayClassName", spec.GatewayClassName != "")
	c.listeners(spec.Listeners)
	c.defaultScope("spec.defaultScope", spec.DefaultScope)
	if allowed := spec.AllowedListeners; allowed != nil && allowed.Namespaces != nil {
		oneOf(c, "spec.allowedListeners.namespaces.from", allowed.Namespaces.From, "All", "Selector", "Same", "None")
	}
	if spec.TLS == nil || spec.TLS.Frontend == nil {
		return
	}
	c.frontendValidation("spec.tls.frontend.default.validation", spec.TLS.Frontend.Default.Validation)
	for i, perPort := range spec.TLS.Frontend.PerPort {
		field := index("spec.tls.frontend.perPort", i)
		c.port(field+".port", &perPort.Port)
		c.frontendValidation(field+".tls.validation", perPort.TLS.Validation)
	}
}

func (c checker) defaultScope(field string, scope gatewayv1.GatewayDefaultScope) {
	if scope != "" {
		oneOf(c, field, &scope, gatewayv1.GatewayDefaultScopeAll, gatewayv1.GatewayDefaultScopeNone)
	}
}

func (c checker) frontendValidation(field string, validation *gatewayv1.FrontendTLSValidation) {
	if validation == nil {
		return
	}
	c.required(field+".caCertificateRefs", len(validation.CACertificateRefs) > 0)
	if validation.Mode != "" {
		oneOf(c, field+".mode", &validation.Mode, gatewayv1.AllowValidOnly, gatewayv1.AllowInsecureFallback)
	}
}

func (c checker) listeners(listeners []gatewayv1.Listener) {
	c.required("spec.listeners", len(listeners) > 0)
	names := make(map[gatewayv1.SectionName]bool)
	for i, l := range listeners {
		field := index("spec.listeners", i)
		if !validPreciseHostname(string(l.Name)) || names[l.Name] {
			c.bad(field+".name", "%q cannot name a listener; use a lower-case DNS name that no other listener has", l.Name)
		}
		names[l.Name] = true
		c.listener(field, l)
	}
}

func (c checker) listener(field string, l gatewayv1.Listener) {
	c.port(field+".port", &l.Port)
	c.required(field+".protocol", l.Protocol != "")
	byPortOnly := l.Protocol == gatewayv1.TCPProtocolType || l.Protocol == gatewayv1.UDPProtocolType
	if l.Hostname != nil {
		c.hostname(field+".hostname", *l.Hostname)
		if byPortOnly {
			c.bad(field+".hostname", "protocol %s has no hostnames; remove the field", l.Protocol)
		}
	}
	if l.TLS != nil {
		oneOf(c, field+".tls.mode", l.TLS.Mode, gatewayv1.TLSModeTerminate, gatewayv1.TLSModePassthrough)
		if byPortOnly || l.Protocol == gatewayv1.HTTPProtocolType {
			c.bad(field+".tls", "protocol %s has no TLS; remove the field, or use HTTPS or TLS", l.Protocol)
		}
		if l.Protocol == gatewayv1.HTTPSProtocolType {
			oneOf(c, field+".tls.mode", l.TLS.Mode, gatewayv1.TLSModeTerminate)
		}
	}
	if l.AllowedRoutes != nil && l.AllowedRoutes.Namespaces != nil {
		oneOf(c, field+".allowedRoutes.namespaces.from", l.AllowedRoutes.Namespaces.From, "All", "Selector", "Same")
	}
}

func (c checker) backendTLSPolicy(spec *gatewayv1.BackendTLSPolicySpec) {
	c.required("spec.targetRefs", len(spec.TargetRefs) > 0)
	validation := spec.Validation
	c.preciseHostname("spec.validation.hostname", &validation.Hostname)
	wellKnown := text(validation.WellKnownCACertificates, "") != ""
	if wellKnown == (len(validation.CACertificateRefs) > 0) {
		c.bad("spec.validation", "set either caCertificateRefs or wellKnownCACertificates")
	}
	if wellKnown {
		oneOf(c, "spec.validation.wellKnownCACertificates", validation.WellKnownCACertificates, gatewayv1.WellKnownCACertificatesSystem)
	}
	for i, name := range validation.SubjectAltNames {
		field := index("spec.validation.subjectAltNames", i)
		oneOf(c, field+".type", &name.Type, gatewayv1.HostnameSubjectAltNameType, gatewayv1.URISubjectAltNameType)
		if name.Type == gatewayv1.URISubjectAltNameType {
			c.required(field+".uri", name.URI != "")
		} else {
			c.hostname(field+".hostname", name.Hostname)
		}
	}
}

func (c checker) endpointSlice(slice *discoveryv1.EndpointSlice) {
	oneOf(c, "addressType", &slice.AddressType, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6, discoveryv1.AddressTypeFQDN)
	for i, port := range slice.Ports {
		c.port(index("ports", i)+".port", port.Port)
	}
	for i, endpoint := range slice.Endpoints {
		field := index("endpoints", i) + ".addresses"
		c.required(field, len(endpoint.Addresses) > 0)
		if slice.AddressType == discoveryv1.AddressTypeFQDN {
			continue
		}
		for j, written := range endpoint.Addresses {
			address, err := netip.ParseAddr(written)
			if err != nil || address.Is4() != (slice.AddressType == discoveryv1.AddressTypeIPv4) {
				c.bad(index(field, j), "%q is not an address of the slice's addressType", written)
			}
		}
	}
}
