package gatewayapi

import (
	"cmp"
	"crypto/x509"
	"slices"

	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const certificateRequired = "is required to terminate TLS; name a Secret"

// routeKinds says which routes each protocol carries.
var routeKinds = map[table.Protocol][]string{
	table.HTTP:  {KindHTTPRoute, KindGRPCRoute},
	table.HTTPS: {KindHTTPRoute, KindGRPCRoute},
	table.TLS:   {KindTLSRoute},
	table.TCP:   {KindTCPRoute},
	table.UDP:   {KindUDPRoute},
}

type listener struct {
	// Listener lacks its routes and a Gateway's addresses, which assemble adds to a copy.
	table.Listener
	gateway    *gateway
	owner      *owner
	section    string
	field      string
	kinds      []string
	namespaces namespaceFilter

	refused  *problem.Problem // it is not accepted
	conflict *problem.Problem
	badRef   *problem.Problem // some reference is bad, though it may still serve
	unusable *problem.Problem // it is accepted, but has no certificate
	// overlapping says that another TLS listener on the port has a hostname in common with it.
	overlapping bool
}

// fault returns why the listener itself cannot serve, or nil.
func (l *listener) fault() *problem.Problem { return cmp.Or(l.refused, l.conflict, l.unusable) }

func (l *listener) usable() bool { return l.fault() == nil && l.owner.refused == nil }

func (l *listener) passthrough() bool { return l.Protocol == table.TLS && l.TLS == nil }

func (v view) addListeners(g *gateway, o *owner, specs []gatewayv1.Listener) {
	earlier := slices.DeleteFunc(g.allListeners(), func(l *listener) bool { return l.refused != nil || l.conflict != nil })
	for i, spec := range specs {
		o.listeners = append(o.listeners, v.translateListener(g, o, index("spec.listeners", i), spec))
	}
	// In a conflict between objects, the earlier one's listener wins. In one between the remaining listeners of one object, both lose.
	checkConflicts(o.listeners, earlier)
	checkConflicts(o.listeners, slices.DeleteFunc(slices.Clone(o.listeners), func(l *listener) bool { return l.conflict != nil }))
}

func checkConflicts(listeners, others []*listener) {
	for _, l := range listeners {
		for _, other := range others {
			l.checkAgainst(other)
		}
	}
}

func (v view) translateListener(g *gateway, o *owner, field string, spec gatewayv1.Listener) *listener {
	name := g.ref.Namespace + "/" + g.ref.Name + "/"
	if o != &g.owner {
		name += o.ref.Namespace + "/" + o.ref.Name + "/"
	}
	l := &listener{
		Listener: table.Listener{
			Name: name + string(spec.Name), Namespace: o.ref.Namespace, Port: uint16(spec.Port),
			Protocol: table.Protocol(spec.Protocol), Hostname: text(spec.Hostname, ""),
		},
		gateway: g, owner: o, section: string(spec.Name), field: field,
	}
	if routeKinds[l.Protocol] == nil {
		l.refused = o.invalid(field+".protocol", string(gatewayv1.ListenerReasonUnsupportedProtocol),
			"%q is not supported; use HTTP, HTTPS, TLS, TCP or UDP", spec.Protocol)
		return l
	}
	l.allowRoutes(cmp.Or(spec.AllowedRoutes, &gatewayv1.AllowedRoutes{}))
	if l.Protocol == table.HTTPS || l.Protocol == table.TLS {
		v.configureTLS(l, cmp.Or(spec.TLS, &gatewayv1.ListenerTLSConfig{}))
	}
	return l
}

func (l *listener) allowRoutes(allowed *gatewayv1.AllowedRoutes) {
	field := l.field + ".allowedRoutes"
	namespaces := cmp.Or(allowed.Namespaces, &gatewayv1.RouteNamespaces{})
	from := gatewayv1.FromNamespaces(text(namespaces.From, string(gatewayv1.NamespacesFromSame)))
	l.namespaces, l.refused = newNamespaceFilter(&l.owner.report, field+".namespaces", from, namespaces.Selector)

	carried := routeKinds[l.Protocol]
	if len(allowed.Kinds) == 0 {
		l.kinds = carried
	}
	for i, kind := range allowed.Kinds {
		if text(kind.Group, gatewayv1.GroupName) != gatewayv1.GroupName || !slices.Contains(carried, string(kind.Kind)) {
			l.badRef = cmp.Or(l.badRef, l.owner.invalid(index(field+".kinds", i), string(gatewayv1.ListenerReasonInvalidRouteKinds),
				"protocol %s does not carry %q; use one of %v", l.Protocol, kind.Kind, carried))
		} else if !slices.Contains(l.kinds, string(kind.Kind)) {
			l.kinds = append(l.kinds, string(kind.Kind))
		}
	}
}

func (v view) configureTLS(l *listener, config *gatewayv1.ListenerTLSConfig) {
	field := l.field + ".tls"
	if text(config.Mode, "") == string(gatewayv1.TLSModePassthrough) {
		if len(config.CertificateRefs) > 0 || len(config.Options) > 0 {
			l.owner.unsupported(field, "certificateRefs and options have no effect in mode Passthrough")
		}
		return
	}
	l.TLS = &table.ServerTLS{}
	var badOption, badCertificate *problem.Problem
	l.TLS.MinVersion, l.TLS.MaxVersion, badOption = tlsOptions(&l.owner.report, field+".options", config.Options)
	l.refused = cmp.Or(l.refused, badOption)

	const reason = string(gatewayv1.ListenerReasonInvalidCertificateRef)
	if len(config.CertificateRefs) == 0 {
		badCertificate = l.owner.invalid(field+".certificateRefs", reason, certificateRequired)
	}
	for i, ref := range config.CertificateRefs {
		certificate, fault := v.certificate(&l.owner.report, index(field+".certificateRefs", i), ref, reason)
		if fault == nil {
			l.TLS.Certificates = append(l.TLS.Certificates, *certificate)
		}
		badCertificate = cmp.Or(badCertificate, fault)
	}
	l.badRef = cmp.Or(badCertificate, l.badRef)
	if len(l.TLS.Certificates) == 0 {
		l.unusable = badCertificate
	}
	v.requireClientCertificates(l)
}

func (v view) requireClientCertificates(l *listener) {
	validation, field := l.gateway.frontendValidation(int32(l.Port))
	if validation == nil {
		return
	}
	l.TLS.ClientCAs = x509.NewCertPool()
	l.TLS.AllowUnverifiedClients = validation.Mode == gatewayv1.AllowInsecureFallback
	var firstFault *problem.Problem
	loaded := 0
	for i, ref := range validation.CACertificateRefs {
		fault := v.addCA(l.TLS.ClientCAs, &l.gateway.report, index(field+".caCertificateRefs", i), ref,
			string(gatewayv1.ListenerReasonInvalidCACertificateKind))
		if fault == nil {
			loaded++
		}
		firstFault = cmp.Or(firstFault, fault)
	}
	l.badRef = cmp.Or(l.badRef, firstFault)
	if loaded == 0 && firstFault != nil {
		l.refused = cmp.Or(l.refused, withReason(firstFault, string(gatewayv1.ListenerReasonNoValidCACertificate)))
	}
}

func withReason(cause *problem.Problem, reason string) *problem.Problem {
	renamed := *cause
	renamed.Reason = reason
	return &renamed
}

func sameSocket(a, b *table.Listener) bool {
	return a.Port == b.Port && (a.Protocol == table.UDP) == (b.Protocol == table.UDP)
}

func speaksTLS(l *table.Listener) bool { return l.Protocol == table.HTTPS || l.Protocol == table.TLS }

// clash returns the reason that two listeners cannot share an address, or "".
func clash(a, b *table.Listener) gatewayv1.ListenerConditionReason {
	switch {
	case !sameSocket(a, b):
		return ""
	case a.Protocol != b.Protocol && (!speaksTLS(a) || !speaksTLS(b)):
		return gatewayv1.ListenerReasonProtocolConflict
	case a.Hostname == b.Hostname:
		return gatewayv1.ListenerReasonHostnameConflict
	}
	return ""
}

func (l *listener) checkAgainst(other *listener) {
	if l == other || l.conflict != nil || routeKinds[l.Protocol] == nil || routeKinds[other.Protocol] == nil {
		return
	}
	switch reason := clash(&l.Listener, &other.Listener); {
	case reason == gatewayv1.ListenerReasonProtocolConflict:
		l.conflict = l.owner.invalid(l.field+".protocol", string(reason), "listener %s of %s uses port %d for %s; choose another port",
			other.section, other.owner.ref, l.Port, other.Protocol)
	case reason != "":
		l.conflict = l.owner.invalid(l.field, string(reason), "listener %s of %s has the same port and hostname; change one of them",
			other.section, other.owner.ref)
	case sameSocket(&l.Listener, &other.Listener) && speaksTLS(&l.Listener) && overlap(l.Hostname, other.Hostname):
		l.overlapping, other.overlapping = true, true
	}
}
