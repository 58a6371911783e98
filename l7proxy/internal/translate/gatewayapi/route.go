package gatewayapi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/translate/cost"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

// route is a translated route of any kind.
type route struct {
	report
	object      metav1.Object
	source      *dependency
	version     *Version
	parents     []parent
	attachments []attachment
	// superseded marks a route that the Translator is about to drop. Results never read it.
	superseded bool

	// badRef is why ResolvedRefs is false.
	badRef *problem.Problem
	// dropped holds why each rule that can match nothing was left out.
	dropped []*problem.Problem
	// services are those that the route sends to.
	services []problem.Ref
	// vpcs are those that its endpoints are in.
	vpcs     []string
	outcomes []policy.Outcome
	// cost is in bytes. overBudget is the route as a Result has it when that is refused, for the refusal in its own field.
	cost       int64
	overBudget *route
	refusal    *cost.Error
}

// parent is the verdict on one parentRef that names a Gateway of ours, one of its ListenerSets, or a Service.
type parent struct {
	ref     *gatewayv1.ParentReference
	gateway *gateway
	refused *problem.Problem
	// closed is why some rule answers 500 under this parent, whatever its backends.
	closed *problem.Problem
}

// attachment is a route's part of one listener.
type attachment struct {
	listener *listener
	parent   int
	http     table.Route
	stream   *table.StreamRoute
}

func (r *route) relevant() bool { return len(r.parents) > 0 || len(r.problems) > 0 }

// tableName identifies the route in the table, in logs and in metrics.
func (r *route) tableName() string {
	return strings.ToLower(r.ref.Kind) + "/" + r.ref.Namespace + "/" + r.ref.Name
}

func (v view) translateRoute(object *Object) *route {
	r := &route{report: newReport(object), object: object.Value, source: v.reader, version: new(Version)}
	common, hostnames := routeBasics(object.Value)
	for i := range common.ParentRefs {
		v.attach(r, index("spec.parentRefs", i), &common.ParentRefs[i], hostnames)
	}
	if common.UseDefaultGateways == gatewayv1.GatewayDefaultScopeAll {
		v.attachToDefaults(r, hostnames)
	}
	if len(r.parents) == 0 && !v.settings.fromFiles() {
		r.problems = nil // They are another controller's to report.
		return r
	}
	if refusal := object.Refusal(); refusal != nil {
		r.refuse(refusal)
		return r
	}
	builder := &ruleBuilder{view: v, route: r, source: object, specs: rulesOf(object.Value)}
	builder.fillAttachments()
	r.cost += r.hashTablesCost() + r.limitsCost()
	if builder.tooCostly != nil {
		guards := closedGuards(r.attachments)
		r.refuse(builder.tooCostly)
		r.attachments, r.cost = guards, 0
	} else if len(r.dropped) > 0 && len(r.dropped) == len(builder.specs) {
		r.refuse(r.dropped[0])
	}
	return r
}

func (r *route) refuse(cause *problem.Problem) {
	r.attachments, r.dropped = nil, nil
	for i := range r.parents {
		r.parents[i].refused = cmp.Or(r.parents[i].refused, cause)
	}
}

func (v view) attachToDefaults(r *route, hostnames []gatewayv1.Hostname) {
	for _, object := range v.group(KindGateway, "", "") {
		g := v.gateway(object.Ref)
		named := slices.ContainsFunc(r.parents, func(p parent) bool { return p.gateway == g })
		if g != nil && !named && g.spec.DefaultScope == gatewayv1.GatewayDefaultScopeAll {
			v.attach(r, "spec.useDefaultGateways", new(referenceTo(g.ref)), hostnames)
		}
	}
}

func referenceTo(ref problem.Ref) gatewayv1.ParentReference {
	group := gatewayv1.Group(gatewayv1.GroupName)
	if ref.Kind == KindService {
		group = ""
	}
	return gatewayv1.ParentReference{
		Group: &group, Kind: new(gatewayv1.Kind(ref.Kind)),
		Namespace: new(gatewayv1.Namespace(ref.Namespace)), Name: gatewayv1.ObjectName(ref.Name),
	}
}

const reasonNoMatchingParent = string(gatewayv1.RouteReasonNoMatchingParent)

func (v view) attach(r *route, field string, ref *gatewayv1.ParentReference, hostnames []gatewayv1.Hostname) {
	target := problem.Ref{Kind: string(*ref.Kind), Namespace: text(ref.Namespace, r.ref.Namespace), Name: string(ref.Name)}
	if isService(*ref) && v.takesServiceParents() {
		v.attachToService(r, field, ref, target)
		return
	}
	if *ref.Group != gatewayv1.GroupName || (target.Kind != KindGateway && target.Kind != KindListenerSet) {
		r.unsupported(field, "a parent of kind %q has no effect; use a Gateway or a ListenerSet", target.Kind)
		return
	}
	g, o := v.findOwner(target)
	if o == nil {
		if set := valueOf[*gatewayv1.ListenerSet](v.object(target)); set != nil {
			target = parentOfSet(set)
		}
		if v.settings.fromFiles() {
			_ = r.unresolved(field, reasonNoMatchingParent, "%s does not exist; create it", target)
		}
		return
	}
	p := parent{ref: ref, gateway: g}
	if o.refused != nil && len(o.listeners) == 0 {
		p.refused = r.unresolved(field, reasonNoMatchingParent, "%s is not accepted; see its status", target)
	} else {
		p.refused = v.attachToListeners(r, field, *ref, o, hostnames)
	}
	r.parents = append(r.parents, p)
}

func (v view) findOwner(target problem.Ref) (*gateway, *owner) {
	gatewayRef := target
	if target.Kind == KindListenerSet {
		set := valueOf[*gatewayv1.ListenerSet](v.object(target))
		if set == nil {
			return nil, nil
		}
		gatewayRef = parentOfSet(set)
	}
	g := v.gateway(gatewayRef)
	if g == nil {
		return nil, nil
	}
	for _, o := range g.owners() {
		if o.ref == target {
			return g, o
		}
	}
	return nil, nil
}

// attachToListeners returns why no listener takes the route, or nil if one does.
func (v view) attachToListeners(
	r *route, field string, ref gatewayv1.ParentReference, o *owner, hostnames []gatewayv1.Hostname,
) *problem.Problem {
	named, allowed, attached := false, false, false
	class := problem.Invalid
	for _, l := range o.listeners {
		if text(ref.SectionName, l.section) != l.section || (ref.Port != nil && *ref.Port != int32(l.Port)) {
			continue
		}
		named = true
		if !slices.Contains(l.kinds, r.ref.Kind) {
			continue
		}
		if !v.admits(l.namespaces, r.ref.Namespace) {
			class = v.refusalClass(l.namespaces, r.ref.Namespace)
			continue
		}
		allowed = true
		names, ok := hostnamesOn(l.Hostname, hostnames)
		attached = attached || ok
		if ok && !slices.ContainsFunc(r.attachments, func(a attachment) bool { return a.listener == l }) {
			r.attachments = append(r.attachments, attachment{listener: l, parent: len(r.parents), http: table.Route{Hostnames: names}})
		}
	}
	switch {
	case !named:
		return r.invalid(field, reasonNoMatchingParent, "%s has no listener with that sectionName and port; correct them", o.ref)
	case !allowed:
		return r.add(class, field, string(gatewayv1.RouteReasonNotAllowedByListeners), fmt.Sprintf(
			"no listener of %s takes kind %s from namespace %s; see their protocol and allowedRoutes", o.ref, r.ref.Kind, r.ref.Namespace))
	case !attached:
		return r.invalid(field, string(gatewayv1.RouteReasonNoMatchingListenerHostname),
			"no listener of %s has a hostname in common with spec.hostnames; change either", o.ref)
	}
	return nil
}
