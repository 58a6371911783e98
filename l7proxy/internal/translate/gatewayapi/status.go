package gatewayapi

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/gateway-api/pkg/features"

	"github.com/weftnet/weft/internal/problem"
)

// Weft's own condition types. Each is present only while it is true.
const (
	// ConditionIgnoredFields names the fields that have no effect.
	ConditionIgnoredFields = "weftnet.io/IgnoredFields"
	// ConditionClosed says why a route answers 500 in place of something that it cannot enforce.
	ConditionClosed = "weftnet.io/Closed"
)

// Status has the fields of every kind's status. Its conditions lack their generation and time.
type Status struct {
	Conditions           []metav1.Condition               `json:"conditions,omitempty"`
	ObservedGeneration   int64                            `json:"observedGeneration,omitempty"`
	SupportedFeatures    []gatewayv1.SupportedFeature     `json:"supportedFeatures,omitempty"`
	Addresses            []gatewayv1.GatewayStatusAddress `json:"addresses,omitempty"`
	Listeners            []gatewayv1.ListenerStatus       `json:"listeners,omitempty"`
	AttachedListenerSets *int32                           `json:"attachedListenerSets,omitempty"`
	Parents              []gatewayv1.RouteParentStatus    `json:"parents,omitempty"`
	Ancestors            []gatewayv1.PolicyAncestorStatus `json:"ancestors,omitempty"`
}

// Verdict is the status of one version of an object.
type Verdict struct {
	Ref    problem.Ref
	Object metav1.Object
	// Version, unless it is nil, differs whenever the status may.
	Version *Version
	// Status builds the status, which most callers need for few objects.
	Status func() Status
}

// Version identifies one translation of an object by its address.
type Version struct{ _ byte }

// Verdicts yields the status of each object that Weft is responsible for.
// bindErrors holds the table's listeners that could not be opened, by name.
func (r *Result) Verdicts(bindErrors map[string]error) iter.Seq[Verdict] {
	return func(yield func(Verdict) bool) {
		var verdicts []Verdict
		for _, class := range r.classes {
			verdicts = append(verdicts, Verdict{Ref: problem.Ref{Kind: KindGatewayClass, Name: class.Name}, Object: class,
				Status: func() Status { return classStatus(class) }})
		}
		for _, g := range r.gateways {
			verdicts = append(verdicts, gatewayState{r, g, bindErrors}.verdicts()...)
		}
		for _, verdict := range slices.Concat(verdicts, r.tlsPolicyVerdicts(), r.policyVerdicts()) {
			if !yield(verdict) {
				return
			}
		}
		for _, route := range r.routes {
			if len(route.parents) > 0 && !yield(Verdict{route.ref, route.object, route.version, route.status}) {
				return
			}
		}
	}
}

// maxMessage is the longest message that the API server takes.
const maxMessage = 32768

func newCondition[T ~string](kind T, status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: string(kind), Status: status, Reason: reason,
		Message: strings.ToValidUTF8(message[:min(len(message), maxMessage)], "")}
}

// unless returns a condition that is true, with its own type as the reason, unless there is a fault.
func unless[T ~string](kind T, fault *problem.Problem) metav1.Condition {
	if fault != nil {
		return newCondition(kind, metav1.ConditionFalse, fault.Reason, fault.Detail())
	}
	return newCondition(kind, metav1.ConditionTrue, string(kind), "")
}

// when returns a condition that is true because of cause, or none.
func when[T ~string](kind T, cause *problem.Problem) []metav1.Condition {
	if cause == nil {
		return nil
	}
	return []metav1.Condition{newCondition(kind, metav1.ConditionTrue, cause.Reason, cause.Detail())}
}

func (r *report) ignoredFields() []metav1.Condition {
	var details []string
	for _, p := range r.problems {
		if p.Class == problem.Unsupported {
			details = append(details, p.Detail())
		}
	}
	if len(details) == 0 {
		return nil
	}
	return when(ConditionIgnoredFields, &problem.Problem{Reason: "UnsupportedField", Message: strings.Join(details, "\n")})
}

// SupportedFeatures lists, in order, the conformance features that Weft implements: all but those of meshes.
func SupportedFeatures() []features.FeatureName {
	mesh := features.SetsToNamesSet(features.MeshCoreFeatures, features.MeshExtendedFeatures)
	names := features.SetsToNamesSet(features.AllFeatures).Difference(mesh).UnsortedList()
	slices.Sort(names)
	return names
}

func classStatus(class *gatewayv1.GatewayClass) Status {
	var refused *problem.Problem
	if ref := class.Spec.ParametersRef; ref != nil {
		refused = finding(problem.Invalid, string(gatewayv1.GatewayClassReasonInvalidParameters),
			"spec.parametersRef: Weft takes no parameters of kind %q; remove the reference", ref.Kind)
	}
	return Status{
		Conditions: []metav1.Condition{unless(gatewayv1.GatewayClassConditionStatusAccepted, refused)},
		SupportedFeatures: convert(SupportedFeatures(), func(name features.FeatureName) gatewayv1.SupportedFeature {
			return gatewayv1.SupportedFeature{Name: gatewayv1.FeatureName(name)}
		}),
	}
}

// gatewayState is all that the statuses of a Gateway and its ListenerSets depend on.
type gatewayState struct {
	result     *Result
	gateway    *servedGateway
	bindErrors map[string]error
}

func (s gatewayState) verdicts() []Verdict {
	verdicts := []Verdict{{Ref: s.gateway.ref, Object: s.gateway.object, Status: s.gatewayStatus}}
	for _, set := range s.gateway.sets {
		verdicts = append(verdicts, Verdict{
			Ref: set.ref, Object: set.object, Status: func() Status { return s.ownerStatus(set, set.listeners) },
		})
	}
	return verdicts
}

// unavailable returns why a valid listener did not get its port, or nil.
func (s gatewayState) unavailable(l *listener) *problem.Problem {
	if at, ok := s.result.served[l]; ok {
		if err := s.bindErrors[s.result.Table.Listeners[at].Name]; err != nil {
			return finding(problem.Invalid, string(gatewayv1.ListenerReasonPortUnavailable),
				"%s.port: %v; free the port or choose another", l.field, err)
		}
	}
	return s.result.displaced[l]
}

func (s gatewayState) listenerFault(l *listener) *problem.Problem {
	return cmp.Or(l.fault(), s.unavailable(l))
}

func (s gatewayState) serves(l *listener) bool {
	return l.owner.refused == nil && s.listenerFault(l) == nil
}

func (s gatewayState) gatewayStatus() Status {
	g := s.gateway
	status := s.ownerStatus(&g.owner, g.allListeners())
	status.AttachedListenerSets = new(int32)
	for _, set := range g.sets {
		if slices.ContainsFunc(set.listeners, s.serves) {
			*status.AttachedListenerSets++
		}
	}
	status.Addresses = convert(g.addresses, func(address netip.Addr) gatewayv1.GatewayStatusAddress {
		return gatewayv1.GatewayStatusAddress{Type: new(gatewayv1.IPAddressType), Value: address.String()}
	})
	unresolved := g.clientCertificateFault
	for _, l := range g.listeners {
		if unresolved == nil && l.badRef != nil {
			unresolved = withReason(l.badRef, string(gatewayv1.GatewayReasonListenersNotResolved))
		}
	}
	status.Conditions = append(status.Conditions, unless(gatewayv1.GatewayConditionResolvedRefs, unresolved))
	if slices.ContainsFunc(g.allListeners(), func(l *listener) bool { return l.TLS != nil && l.TLS.AllowUnverifiedClients }) {
		insecure := newCondition(gatewayv1.GatewayConditionInsecureFrontendValidationMode, metav1.ConditionTrue,
			string(gatewayv1.GatewayReasonConfigurationChanged), "spec.tls.frontend: clients with no valid certificate are served")
		status.Conditions = append(status.Conditions, insecure)
	}
	return status
}

// ownerStatus accepts o if one of candidates serves.
func (s gatewayState) ownerStatus(o *owner, candidates []*listener) Status {
	var faults []string
	for _, l := range o.listeners {
		if fault := s.listenerFault(l); fault != nil {
			faults = append(faults, "listener "+l.section+": "+fault.Detail())
		}
	}
	refused := o.refused
	notValid := finding(problem.Invalid, reasonListenersNotValid, "%s", strings.Join(faults, "\n"))
	if refused == nil && !slices.ContainsFunc(candidates, s.serves) {
		refused = notValid
	}
	accepted := unless(gatewayv1.GatewayConditionAccepted, refused)
	if refused == nil && len(faults) > 0 {
		accepted = when(gatewayv1.GatewayConditionAccepted, notValid)[0]
	}

	unprogrammed := refused
	switch isGateway, addressFault := o == &s.gateway.owner, s.gateway.addressFault; {
	case isGateway && refused != nil:
		unprogrammed = withReason(refused, reasonInvalid)
	case isGateway:
		unprogrammed = addressFault
	case refused == nil && len(s.gateway.addresses) == 0:
		unprogrammed = withReason(addressFault, string(gatewayv1.ListenerSetReasonPending))
	}
	return Status{
		Conditions: append([]metav1.Condition{accepted, unless(gatewayv1.GatewayConditionProgrammed, unprogrammed)}, o.ignoredFields()...),
		Listeners:  convert(o.listeners, s.listenerStatus),
	}
}

func (s gatewayState) listenerStatus(l *listener) gatewayv1.ListenerStatus {
	var unprogrammed *problem.Problem
	switch fault := cmp.Or(s.listenerFault(l), l.owner.refused); {
	case l.conflict != nil:
		unprogrammed = l.conflict
	case fault != nil:
		unprogrammed = withReason(fault, reasonInvalid)
	case len(s.gateway.addresses) == 0:
		unprogrammed = withReason(s.gateway.addressFault, string(gatewayv1.ListenerReasonPending))
	}
	conditions := append([]metav1.Condition{
		unless(gatewayv1.ListenerConditionAccepted, cmp.Or(l.refused, l.conflict, s.unavailable(l))),
		unless(gatewayv1.ListenerConditionProgrammed, unprogrammed),
		unless(gatewayv1.ListenerConditionResolvedRefs, l.badRef),
	}, when(gatewayv1.ListenerConditionConflicted, l.conflict)...)
	if l.overlapping {
		conditions = append(conditions, newCondition(gatewayv1.ListenerConditionOverlappingTLSConfig, metav1.ConditionTrue,
			string(gatewayv1.ListenerReasonOverlappingHostnames),
			"another listener on this port has an overlapping hostname; requests that reach the wrong one get 421"))
	}
	return gatewayv1.ListenerStatus{
		Name: gatewayv1.SectionName(l.section), AttachedRoutes: s.result.attached[l], Conditions: conditions,
		SupportedKinds: append([]gatewayv1.RouteGroupKind{}, convert(l.kinds, func(kind string) gatewayv1.RouteGroupKind {
			return gatewayv1.RouteGroupKind{Group: new(gatewayv1.Group(gatewayv1.GroupName)), Kind: gatewayv1.Kind(kind)}
		})...),
	}
}

func (r *route) status() Status {
	return Status{Parents: convert(r.parents, func(p parent) gatewayv1.RouteParentStatus {
		conditions := []metav1.Condition{
			unless(gatewayv1.RouteConditionAccepted, p.refused),
			unless(gatewayv1.RouteConditionResolvedRefs, r.badRef),
		}
		if p.refused == nil && len(r.dropped) > 0 {
			details := "Dropped Rule " + strings.Join(convert(r.dropped, (*problem.Problem).Detail), "\nDropped Rule ")
			partial := newCondition(gatewayv1.RouteConditionPartiallyInvalid, metav1.ConditionTrue, reasonUnsupportedValue, details)
			conditions = append(conditions, partial)
		}
		return gatewayv1.RouteParentStatus{
			ParentRef: *p.ref, ControllerName: gatewayv1.GatewayController(p.gateway.controller),
			Conditions: slices.Concat(conditions, when(ConditionClosed, p.closed), r.ignoredFields()),
		}
	})}
}

// tlsPolicyVerdicts gives each policy the Gateways whose routes lead to its targets.
func (r *Result) tlsPolicyVerdicts() (verdicts []Verdict) {
	if len(r.tlsVerdicts) == 0 {
		return nil
	}
	users := make(map[problem.Ref][]*gateway)
	for _, route := range r.routes {
		for _, service := range route.services {
			for _, a := range route.attachments {
				if !slices.Contains(users[service], a.listener.gateway) {
					users[service] = append(users[service], a.listener.gateway)
				}
			}
		}
	}
	for _, verdict := range r.tlsVerdicts {
		verdicts = append(verdicts, Verdict{
			Ref: verdict.ref, Object: verdict.policy.object, Status: func() Status { return verdict.status(users) },
		})
	}
	return verdicts
}

func (v *tlsVerdict) status(users map[problem.Ref][]*gateway) Status {
	var gateways []*gateway
	refusals := make(map[*gateway]*problem.Problem)
	for _, target := range v.targets {
		for _, g := range users[target.service] {
			gateways = append(gateways, g)
			refusals[g] = cmp.Or(refusals[g], target.refused)
		}
	}
	slices.SortFunc(gateways, func(a, b *gateway) int { return compareRefs(a.ref, b.ref) })
	return Status{Ancestors: convert(slices.Compact(gateways), func(g *gateway) gatewayv1.PolicyAncestorStatus {
		return gatewayv1.PolicyAncestorStatus{
			AncestorRef: referenceTo(g.ref), ControllerName: gatewayv1.GatewayController(g.controller),
			Conditions: append([]metav1.Condition{
				unless(gatewayv1.PolicyConditionAccepted, cmp.Or(refusals[g], v.policy.refused)),
				unless(gatewayv1.BackendTLSPolicyConditionResolvedRefs, v.policy.badRef),
			}, v.ignoredFields()...),
		}
	})}
}
