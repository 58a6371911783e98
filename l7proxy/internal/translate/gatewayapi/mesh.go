package gatewayapi

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/health"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Mesh says what becomes of routes whose parent is a Service.
type Mesh uint8

// The treatments.
const (
	MeshServed   Mesh = iota
	MeshRefused       // nothing hands connections to the proxy
	MeshExternal      // they are another controller's
)

const reasonConflicted = "Conflicted"

// frontend is a Service as a parent. It stands in for a Gateway, with a listener for each port and audience.
type frontend struct {
	gateway
	service   *corev1.Service // nil if it is absent
	addresses []netip.Addr
	audiences map[table.Audience]*table.Audience // so that a route's listeners share its rules
	ports     map[audiencePort]*listener
}

type audiencePort struct {
	table.Audience
	port int32
}

func (v view) takesServiceParents() bool {
	return v.settings.Mesh != MeshExternal && !v.settings.Address.IsValid()
}

func isService(ref gatewayv1.ParentReference) bool {
	return *ref.Group == "" && *ref.Kind == KindService
}

func parentOf(ref gatewayv1.ParentReference, routeNamespace string) problem.Ref {
	return problem.Ref{Kind: string(*ref.Kind), Namespace: text(ref.Namespace, routeNamespace), Name: string(ref.Name)}
}

func serviceParents(route *gatewayv1.GRPCRoute) (services []problem.Ref) {
	for _, ref := range route.Spec.ParentRefs {
		if isService(ref) {
			services = appendNew(services, parentOf(ref, route.Namespace))
		}
	}
	return services
}

func (v view) translateFrontend(ref problem.Ref) *frontend {
	f := &frontend{
		gateway:   gateway{owner: owner{report: report{ref: ref}}, controller: ControllerName},
		audiences: map[table.Audience]*table.Audience{}, ports: map[audiencePort]*listener{},
	}
	f.service = valueOf[*corev1.Service](v.object(ref))
	if f.service == nil {
		return f
	}
	f.object = f.service
	for _, text := range f.service.Spec.ClusterIPs {
		if address, err := netip.ParseAddr(text); err == nil {
			f.addresses = append(f.addresses, address)
		}
	}
	return f
}

func (f *frontend) listener(port corev1.ServicePort, audience table.Audience) *listener {
	key := audiencePort{audience, port.Port}
	if f.ports[key] != nil {
		return f.ports[key]
	}
	if f.audiences[audience] == nil {
		f.audiences[audience] = &audience
	}
	name := fmt.Sprintf("%s/%s:%d@%s/%s", f.ref.Namespace, f.ref.Name, port.Port, audience.VPC, audience.Namespace)
	f.ports[key] = &listener{gateway: &f.gateway, owner: &f.owner, Listener: table.Listener{
		Name: strings.TrimRight(name, "@/"), Namespace: cmp.Or(audience.Namespace, f.ref.Namespace), Audience: f.audiences[audience],
		Addresses: f.addresses, Port: uint16(port.Port), Protocol: table.HTTP,
	}}
	return f.ports[key]
}

func (v view) attachToService(r *route, field string, ref *gatewayv1.ParentReference, target problem.Ref) {
	f := v.frontends.get(v, target, view.translateFrontend)
	p := parent{ref: ref, gateway: &f.gateway}
	switch {
	case v.settings.Mesh == MeshRefused:
		p.refused = r.invalid(field, reasonUnsupportedValue,
			"a route whose parent is a Service is not served with --services=ovn; set the chart's value services to bpf")
	case r.ref.Kind != KindHTTPRoute && r.ref.Kind != KindGRPCRoute:
		p.refused = r.invalid(field, reasonUnsupportedValue,
			"a Service takes only HTTPRoutes and GRPCRoutes; attach a %s to a Gateway", r.ref.Kind)
	case f.service == nil:
		p.refused = r.unresolved(field, reasonNoMatchingParent, "%s does not exist; create it", target)
	case f.service.Spec.ClusterIP == corev1.ClusterIPNone || f.service.Spec.Type == corev1.ServiceTypeExternalName:
		p.refused = r.invalid(field, reasonUnsupportedValue,
			"%s has no cluster IP for clients to connect to; name a Service that has", target)
	default:
		p.refused = v.attachToPorts(r, field, *ref, f)
	}
	common, hostnames := routeBasics(r.object)
	onlyServices := !slices.ContainsFunc(common.ParentRefs, func(ref gatewayv1.ParentReference) bool { return !isService(ref) })
	if len(hostnames) > 0 && onlyServices {
		r.unsupported("spec.hostnames", "has no effect under a Service, whose cluster IP alone selects the route")
	}
	r.parents = append(r.parents, p)
}

// attachToPorts returns why no port takes the route, or nil if one does.
func (v view) attachToPorts(r *route, field string, ref gatewayv1.ParentReference, f *frontend) *problem.Problem {
	var refused *problem.Problem
	attached := false
	for _, port := range f.service.Spec.Ports {
		if !selectsPort(ref, port) {
			continue
		}
		if rival := v.grpcRouteOn(r, f, port); rival != nil {
			refused = finding(problem.Invalid, reasonConflicted,
				"%s takes port %d of %s; give each route its own ports", rival.Ref, port.Port, f.ref)
			_ = r.add(problem.Warning, field, refused.Reason, refused.Message)
			continue
		}
		audiences := v.audiences(r, f, port)
		if len(audiences) == 0 {
			refused = cmp.Or(refused, finding(problem.Invalid, reasonNoMatchingParent,
				"%s is in no VPC that namespace %s may use", f.ref, r.ref.Namespace))
		}
		for _, audience := range audiences {
			l := f.listener(port, audience)
			attached = true
			if !slices.ContainsFunc(r.attachments, func(a attachment) bool { return a.listener == l }) {
				r.attachments = append(r.attachments, attachment{listener: l, parent: len(r.parents)})
			}
		}
	}
	if attached {
		return nil
	}
	refused = cmp.Or(refused, finding(problem.Invalid, reasonNoMatchingParent,
		"%s has no TCP port that speaks HTTP and has that sectionName and port; correct them", f.ref))
	r.problems = slices.DeleteFunc(r.problems, func(p problem.Problem) bool { return p.Field == field && p.Message == refused.Message })
	return r.add(refused.Class, field, refused.Reason, refused.Message)
}

// selectsPort leaves out a port that declares another protocol than HTTP, unless the reference names it.
func selectsPort(ref gatewayv1.ParentReference, port corev1.ServicePort) bool {
	fits := text(ref.SectionName, port.Name) == port.Name && *cmp.Or(ref.Port, &port.Port) == port.Port
	if !fits || port.Protocol != corev1.ProtocolTCP {
		return false
	}
	named := ref.Port != nil || ref.SectionName != nil
	return named || slices.Contains(httpAppProtocols, strings.ToLower(text(port.AppProtocol, "http")))
}

var httpAppProtocols = []string{"http", "http2", "grpc", "kubernetes.io/h2c", "kubernetes.io/ws"}

// grpcRouteOn returns a GRPCRoute that keeps an HTTPRoute of its namespace off a port.
func (v view) grpcRouteOn(r *route, f *frontend, port corev1.ServicePort) *Object {
	if r.ref.Kind != KindHTTPRoute {
		return nil
	}
	claims := func(ref gatewayv1.ParentReference) bool {
		return isService(ref) && parentOf(ref, r.ref.Namespace) == f.ref && selectsPort(ref, port)
	}
	for _, rival := range v.group(KindGRPCRoute, f.ref.Namespace, f.ref.Name) {
		competes := rival.Ref.Namespace == r.ref.Namespace && rival.Refusal() == nil
		if competes && slices.ContainsFunc(valueOf[*gatewayv1.GRPCRoute](rival).Spec.ParentRefs, claims) {
			return rival
		}
	}
	return nil
}

// audiences returns the clients that a route applies to: those in the Service's VPCs, and for a consumer route only its namespace's.
func (v view) audiences(r *route, f *frontend, port corev1.ServicePort) (audiences []table.Audience) {
	consumer := r.ref.Namespace
	if consumer == f.ref.Namespace {
		consumer = ""
	}
	home, fault := v.vpcOf(f.ref.Namespace, netip.Addr{}, nil)
	if fault != nil {
		return nil
	}
	own := v.services.get(v, servicePort{f.ref, port.Port, corev1.ProtocolTCP}, view.translateServicePort)
	for _, vpc := range appendNew([]string{home}, own.vpcs...) {
		unrestricted := consumer == "" || v.networks == nil
		if unrestricted || v.networks.MayUse(network.Namespace{Name: consumer, Labels: v.namespaceLabels(consumer)}, vpc) {
			audiences = append(audiences, table.Audience{VPC: vpc, Namespace: consumer})
		}
	}
	return audiences
}

// detachedUpstream is for finding the problems of a route that no listener takes.
func (r *route) detachedUpstream() upstream {
	if len(r.parents) > 0 && !slices.ContainsFunc(r.parents, func(p parent) bool { return !isService(*p.ref) }) {
		return upstream{audience: new(table.Audience)}
	}
	return upstream{}
}

// forAudience returns a backend as clients in one VPC can reach it, where another VPC's address would mean something else.
func (b *ruleBuilder) forAudience(field string, service problem.Ref, shared *table.Backend, audience *table.Audience) *table.Backend {
	if shared == nil || audience.VPC == "" {
		return shared
	}
	backend := *shared
	backend.FromOrigin = true
	backend.Endpoints = slices.DeleteFunc(slices.Clone(shared.Endpoints), func(e table.Endpoint) bool { return e.VPC != audience.VPC })
	backend.Names = slices.DeleteFunc(slices.Clone(shared.Names), func(n table.Name) bool { return n.VPC != audience.VPC })
	if len(backend.Endpoints)+len(backend.Names) == 0 && len(shared.Endpoints)+len(shared.Names) > 0 {
		b.badReference(b.route.invalid(field, reasonRefNotPermitted,
			"%s has no endpoint in Vpc %s, where the route's clients are", service, audience.VPC))
		return nil
	}
	return &backend
}

// checkOwnTraffic limits the traffic that a policy makes the proxy start by itself, preconnects and probes,
// which under a Service has no client pod to be sent from.
func (b *ruleBuilder) checkOwnTraffic(field string, rule *table.Rule, services []types.NamespacedName, vpc string) {
	if rule.Traffic == nil {
		return
	}
	if connection := rule.Traffic.Connection; connection.PreconnectPercent > 100 || connection.PredictivePercent > 100 {
		b.route.unsupported(field, "a policy's preconnect has no effect under a Service, where each client has connections of its own")
	}
	check, _ := rule.Traffic.Health.(*health.Check)
	if check == nil || check.Active == nil {
		return
	}
	// Active checks come from the node, which may reach more than the route's author does.
	for _, service := range services {
		target := problem.Ref{Kind: KindService, Namespace: service.Namespace, Name: service.Name}
		if service.Name != "" && b.checkGrant(&report{ref: b.route.ref}, field, target) != nil {
			b.route.unsupported(field,
				"a policy's active health check has no effect, since %s is in another namespace; add a ReferenceGrant there", target)
			rule.Traffic = new(*rule.Traffic)
			rule.Traffic.Health = &health.Check{Passive: check.Passive}
			return
		}
	}
	b.route.vpcs = appendNew(b.route.vpcs, vpc)
}
