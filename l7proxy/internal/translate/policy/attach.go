package policy

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
)

const (
	kindGateway     = "Gateway"
	kindListenerSet = "ListenerSet"
	kindService     = "Service"
)

var routingKinds = []string{kindGateway, kindListenerSet, "HTTPRoute", "GRPCRoute", "TLSRoute", "TCPRoute", "UDPRoute"}

// Site is one rule of a route, on one listener.
type Site struct {
	Gateway     metav1.Object // nil if the route's parent is not a Gateway
	Service     metav1.Object // nil if the route's parent is not a Service
	ListenerSet metav1.Object // nil unless the listener is a ListenerSet's
	Listener    string

	RouteKind string
	Route     metav1.Object
	// Hostnames are the route's own or, if it has none, the listener's.
	Hostnames []string

	RuleName string
	Matches  []gatewayv1.HTTPRouteMatch // of an HTTPRoute
	// Services has an entry for each of the rule's Backends: the zero value for one that is no Service.
	Services []types.NamespacedName
	// Grants are those in the namespaces of the objects above. They matter only if Set.NeedsGrants.
	Grants []*gatewayv1.ReferenceGrant
}

func (s *Site) routeName() string {
	return s.RouteKind + "/" + s.Route.GetNamespace() + "/" + s.Route.GetName()
}

// attachPoint is something that a policy can attach to.
type attachPoint struct {
	kind    string
	object  metav1.Object
	section string
}

func (l attachPoint) isRoute() bool { return l.kind != kindGateway && l.kind != kindListenerSet }

// attachPoints lists the objects and sections that the site is part of, the most specific first.
func (s *Site) attachPoints() (attachPoints []attachPoint) {
	add := func(kind string, object metav1.Object, section string) {
		if section != "" {
			attachPoints = append(attachPoints, attachPoint{kind, object, section})
		}
		attachPoints = append(attachPoints, attachPoint{kind, object, ""})
	}
	if s.Route != nil {
		add(s.RouteKind, s.Route, s.RuleName)
	}
	if s.ListenerSet != nil {
		add(kindListenerSet, s.ListenerSet, s.Listener)
		add(kindGateway, s.Gateway, "")
	} else if s.Gateway != nil {
		add(kindGateway, s.Gateway, s.Listener)
	}
	return attachPoints
}

// target is one reference or selector of a policy.
type target struct {
	field string
	targetKey
	selector labels.Selector // if set, the key has no name
}

// targetKey names an attachPoint. Without a name it stands for the selectors of a kind in a namespace.
type targetKey struct{ kind, namespace, name, section string }

func (l attachPoint) targetKey() targetKey {
	return targetKey{l.kind, l.object.GetNamespace(), l.object.GetName(), l.section}
}

func (c *common) addReference(field string, ref gatewayv1.LocalPolicyTargetReferenceWithSectionName, group string, kinds []string) {
	if string(ref.Group) != group {
		c.invalid(field+".group", "must be %q", group)
	}
	c.oneOf(field+".kind", string(ref.Kind), append([]string{required}, kinds...)...)
	if ref.Name == "" {
		c.invalid(field+".name", "is required")
		return
	}
	at := targetKey{string(ref.Kind), c.ref.Namespace, string(ref.Name), string(*orZero(ref.SectionName))}
	c.targets = append(c.targets, target{field: field, targetKey: at})
}

// addTargets reads Envoy Gateway's three ways to attach.
func (c *common) addTargets(targets envoygatewayv1.Targets) {
	if targets.TargetRef != nil {
		c.addReference("spec.targetRef", *targets.TargetRef, gatewayv1.GroupName, routingKinds)
	}
	for i, ref := range targets.TargetRefs {
		c.addReference(item("spec.targetRefs", i), ref, gatewayv1.GroupName, routingKinds)
	}
	for i, s := range targets.TargetSelectors {
		field := item("spec.targetSelectors", i)
		c.oneOf(field+".group", s.Group, gatewayv1.GroupName)
		c.oneOf(field+".kind", s.Kind, append([]string{required}, routingKinds...)...)
		selector, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{
			MatchLabels: s.MatchLabels, MatchExpressions: s.MatchExpressions,
		})
		if err != nil {
			c.invalid(field, "%v", err)
			selector = labels.SelectorFromValidatedSet(s.MatchLabels) // whatever it could have meant stays closed
		}
		c.targets = append(c.targets, target{field, targetKey{kind: s.Kind, namespace: c.ref.Namespace}, selector})
	}
	if len(c.targets) == 0 {
		c.invalid("spec", "has no target; set targetRefs or targetSelectors")
	}
}

type attachable interface {
	comparable
	base() *common
}

// index finds the policies of one kind by target.
type index[P attachable] struct {
	policies []P // oldest first
	byTarget map[targetKey][]indexed
}

type indexed struct {
	policy   int
	selector labels.Selector
}

func (x *index[P]) add(policy P) {
	if x.byTarget == nil {
		x.byTarget = map[targetKey][]indexed{}
	}
	for _, t := range policy.base().targets {
		x.byTarget[t.targetKey] = append(x.byTarget[t.targetKey], indexed{len(x.policies), t.selector})
	}
	x.policies = append(x.policies, policy)
}

// at returns the policies attached to exactly l, oldest first.
func (x *index[P]) at(l attachPoint) []P {
	if len(x.policies) == 0 {
		return nil
	}
	found := slices.Clone(x.byTarget[l.targetKey()])
	if l.section == "" {
		for _, candidate := range x.byTarget[targetKey{kind: l.kind, namespace: l.object.GetNamespace()}] {
			if candidate.selector.Matches(labels.Set(l.object.GetLabels())) {
				found = append(found, candidate)
			}
		}
	}
	slices.SortFunc(found, func(a, b indexed) int { return cmp.Compare(a.policy, b.policy) })
	var policies []P
	for _, f := range found {
		policies = append(policies, x.policies[f.policy])
	}
	return slices.Compact(policies)
}
