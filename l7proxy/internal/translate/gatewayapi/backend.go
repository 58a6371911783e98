package gatewayapi

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const reasonBackendNotFound = string(gatewayv1.RouteReasonBackendNotFound)

// servicePort is one port of a Service.
type servicePort struct {
	service  problem.Ref
	port     int32
	protocol corev1.Protocol
}

// servicePortState is what all routes to a servicePort share.
type servicePortState struct {
	// fault is why the port cannot be a backend, and warning why it may lack
	// endpoints. Their object and field are those of the route that asks.
	fault, warning *problem.Problem
	service        []problem.Ref // just the one, as routes list it
	portName       string
	backend        table.Backend
	vpcs           []string
	// alone is the Backends of every rule that sends here and nowhere else, with no weight or filter.
	alone []table.BackendRef
}

// share returns alone in the place of an equal list.
func (s *servicePortState) share(refs []table.BackendRef) []table.BackendRef {
	if s == nil || len(refs) != 1 || refs[0].Backend != &s.backend || refs[0].Weight != 1 {
		return refs
	}
	if s.alone == nil {
		s.alone = refs
	}
	return s.alone
}

func finding(class problem.Class, reason, format string, args ...any) *problem.Problem {
	return &problem.Problem{Class: class, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// backend returns nil, and records why, if requests for ref have to fail.
func (b *ruleBuilder) backend(field string, ref gatewayv1.BackendObjectReference, u upstream) *table.Backend {
	r := b.route
	if group, kind := text(ref.Group, ""), text(ref.Kind, KindService); group != "" || kind != KindService {
		b.badReference(r.invalid(field, reasonInvalidKind, "kind %q of group %q is not supported; use a Service", kind, group))
		return nil
	}
	key := servicePort{
		service: problem.Ref{Kind: KindService, Namespace: text(ref.Namespace, r.ref.Namespace), Name: string(ref.Name)},
		port:    *ref.Port, protocol: corev1.ProtocolTCP,
	}
	if r.ref.Kind == KindUDPRoute {
		key.protocol = corev1.ProtocolUDP
	}
	// A client that dials for itself reaches nothing new, so it needs no grant.
	if u.audience == nil {
		if denied := b.checkGrant(&r.report, field, key.service); denied != nil {
			b.badReference(denied)
			return nil
		}
	}
	state := b.services.get(b.view, key, view.translateServicePort)
	if p := state.fault; p != nil {
		b.badReference(r.add(p.Class, field, p.Reason, p.Message))
		return nil
	}
	if p := state.warning; p != nil {
		added := r.add(p.Class, field, p.Reason, p.Message)
		if p.Class == problem.Invalid {
			b.badReference(added)
		}
	}
	r.services, b.lastPort = union(r.services, state.service), state
	if u.audience != nil {
		return b.forAudience(field, key.service, b.adapt(field, key, state, u), u.audience)
	}
	r.vpcs = union(r.vpcs, state.vpcs)
	return b.adapt(field, key, state, u)
}

// adapt returns the shared backend, or a copy if this route reaches it in its own way.
func (b *ruleBuilder) adapt(field string, key servicePort, state *servicePortState, u upstream) *table.Backend {
	backend := state.backend
	if b.route.ref.Kind == KindGRPCRoute {
		backend.Protocol = table.HTTP2
	}
	if policy := b.tlsPolicyFor(key.service, state.portName); policy != nil && !u.opaque {
		if policy.config == nil {
			b.badReference(b.route.unresolved(field, "InvalidBackendTLS", "%s is not usable, so requests fail; see its status", policy.ref))
			return nil
		}
		backend.TLS = policy.config
		if g := u.identity; g != nil {
			if g.clientCertificate == nil {
				b.badReference(b.route.unresolved(field, "InvalidBackendTLS",
					"the client certificate of %s is not usable, so requests fail; see its status", g.ref))
				return nil
			}
			backend.TLS = new(*policy.config)
			backend.TLS.Certificate = g.clientCertificate
		}
	}
	if backend.TLS == nil && backend.Protocol == state.backend.Protocol {
		return &state.backend
	}
	return &backend
}

func (v view) translateServicePort(key servicePort) *servicePortState {
	object := v.object(key.service)
	if object == nil {
		return &servicePortState{fault: finding(problem.Unresolved, reasonBackendNotFound, "%s does not exist; create it", key.service)}
	}
	if object.Refusal() != nil {
		return &servicePortState{fault: finding(problem.Unresolved, reasonBackendNotFound, "%s is invalid; correct it", key.service)}
	}
	service := valueOf[*corev1.Service](object)
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		state := v.externalName(key, service)
		state.service = []problem.Ref{key.service}
		return state
	}
	at := slices.IndexFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == key.port && p.Protocol == key.protocol })
	if at < 0 {
		reason := reasonBackendNotFound
		if slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == key.port }) {
			reason = string(gatewayv1.RouteReasonUnsupportedProtocol)
		}
		fault := finding(problem.Invalid, reason, "%s has no %s port %d; name one of its ports", key.service, key.protocol, key.port)
		return &servicePortState{fault: fault}
	}
	port := service.Spec.Ports[at]
	state := &servicePortState{service: []problem.Ref{key.service}, portName: port.Name, backend: table.Backend{
		Name:      fmt.Sprintf("%s/%s:%d", service.Namespace, service.Name, key.port),
		Namespace: service.Namespace,
		Protocol:  protocolOf(text(port.AppProtocol, "")),
	}}
	v.addEndpoints(state, service, port)
	return state
}

func protocolOf(appProtocol string) table.BackendProtocol {
	switch strings.ToLower(appProtocol) {
	case "kubernetes.io/h2c", "grpc", "http2":
		return table.HTTP2
	case "kubernetes.io/ws", "kubernetes.io/wss":
		return table.HTTP1
	}
	return table.Auto
}

func (v view) addEndpoints(state *servicePortState, service *corev1.Service, port corev1.ServicePort) {
	var endpoints []table.Endpoint
	matched := false
	for _, object := range v.group(KindEndpointSlice, service.Namespace, service.Name) {
		slice := valueOf[*discoveryv1.EndpointSlice](object)
		at := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return text(p.Name, "") == port.Name && p.Port != nil })
		if at < 0 || object.Refusal() != nil {
			continue
		}
		matched = true
		endpoints = append(endpoints, v.endpointsOf(state, slice, uint16(*slice.Ports[at].Port))...)
	}
	if !matched && v.settings.Address.IsValid() {
		state.warning = finding(problem.Unresolved, "NoEndpoints",
			"no EndpointSlice with the label %s=%s has a port named %q, so requests get 503; add one",
			discoveryv1.LabelServiceName, service.Name, port.Name)
	}
	state.backend.Endpoints = distinct(oneFamily(endpoints, service.Spec.IPFamilies))
}

func (v view) endpointsOf(state *servicePortState, slice *discoveryv1.EndpointSlice, port uint16) (endpoints []table.Endpoint) {
	for _, endpoint := range slice.Endpoints {
		// An absent condition means ready and serving, and not terminating.
		is := func(condition *bool, absent bool) bool { return *cmp.Or(condition, &absent) }
		ready := is(endpoint.Conditions.Ready, true)
		terminating := is(endpoint.Conditions.Terminating, false)
		draining := terminating && is(endpoint.Conditions.Serving, true)
		if !ready && !draining {
			continue
		}
		if slice.AddressType == discoveryv1.AddressTypeFQDN {
			if !terminating && len(endpoint.Addresses) > 0 {
				v.addName(state, slice.Namespace, endpoint.Addresses[0], port)
			}
			continue
		}
		// The API gives no meaning to further addresses.
		address := netip.MustParseAddr(endpoint.Addresses[0])
		vpc, fault := v.vpcOf(slice.Namespace, address, endpoint.TargetRef)
		fault = cmp.Or(fault, v.checkAddress(vpc, address), v.checkPrivate(slice.Namespace, vpc, address, endpoint.TargetRef))
		if fault != nil {
			state.warning = fault
			continue
		}
		state.vpcs = appendNew(state.vpcs, vpc)
		endpoints = append(endpoints, table.Endpoint{
			VPC: vpc, Address: netip.AddrPortFrom(address, port), Zone: text(endpoint.Zone, ""), Draining: terminating,
		})
	}
	return endpoints
}

// oneFamily keeps a dual-stack Service's primary family, where each pod would otherwise count twice.
func oneFamily(endpoints []table.Endpoint, families []corev1.IPFamily) []table.Endpoint {
	if len(families) < 2 {
		return endpoints
	}
	primary := func(e table.Endpoint) bool { return e.Address.Addr().Is4() == (families[0] == corev1.IPv4Protocol) }
	if !slices.ContainsFunc(endpoints, primary) {
		return endpoints
	}
	return slices.DeleteFunc(endpoints, func(e table.Endpoint) bool { return !primary(e) })
}

// distinct sorts endpoints and drops the repeats that appear while one moves between slices.
func distinct(endpoints []table.Endpoint) []table.Endpoint {
	byPlace := func(a, b table.Endpoint) int { return cmp.Or(cmp.Compare(a.VPC, b.VPC), a.Address.Compare(b.Address)) }
	slices.SortStableFunc(endpoints, byPlace)
	return slices.CompactFunc(endpoints, func(a, b table.Endpoint) bool { return byPlace(a, b) == 0 })
}
