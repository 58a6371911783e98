package gatewayapi

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

// allPolicies groups the objects of every kind that package policy reads.
const allPolicies = "Policy"

func policyKinds() []Kind {
	return convert(policy.Kinds, func(k policy.Kind) Kind {
		return Kind{Group: k.Group, Name: k.Kind, Resource: k.Resource, Versions: k.Versions, Reported: true}
	})
}

// isPolicy kinds stay untyped here: package policy decodes and checks them, at any version.
func (k Kind) isPolicy() bool { return k.create == nil }

func (k Kind) decodePolicy(data []byte) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	_ = utiljson.Unmarshal(data, &object.Object) // Both sources give a JSON object.
	object.SetGroupVersionKind(schema.GroupVersionKind{Group: k.Group, Version: object.GroupVersionKind().Version, Kind: k.Name})
	// Only another controller's flat conditions are read. Keeping ours would make each write of them a change.
	conditions, _, _ := unstructured.NestedFieldNoCopy(object.Object, "status", "conditions")
	if written, _ := json.Marshal(conditions); conditions == nil || bytes.Contains(written, []byte("Weft")) {
		delete(object.Object, "status")
	}
	return object
}

func (v view) policySet() *policy.Set {
	return v.policies.get(v, struct{}{}, func(v view, _ struct{}) *policy.Set {
		return policy.Compile(convert(v.group(allPolicies, "", ""), valueOf[*unstructured.Unstructured]), policy.Env{
			Settings: v.settings.Policy,
			Problems: func(ref problem.Ref) problem.List { return v.objects[ref].policyProblems },
			ConfigMap: func(namespace, name string) *corev1.ConfigMap {
				return lookup[*corev1.ConfigMap](v, KindConfigMap, namespace, name)
			},
		})
	})
}

// withPolicies returns a listener's own copies of rules, which is parallel to the specs.
func (b *ruleBuilder) withPolicies(set *policy.Set, a *attachment, rules []*table.Rule) []*table.Rule {
	rules = slices.Clone(rules)
	for i, shared := range rules {
		if shared != nil {
			rules[i] = new(*shared)
			site := b.site(a, i)
			outcome := set.Apply(site, rules[i])
			b.record(a, outcome)
			if audience := a.listener.Audience; audience != nil {
				b.checkOwnTraffic(index("spec.rules", i), rules[i], site.Services, audience.VPC)
			}
		}
	}
	return rules
}

func (b *ruleBuilder) record(a *attachment, outcome policy.Outcome) {
	b.route.outcomes = append(b.route.outcomes, outcome)
	if outcome.Refusal == "" {
		return
	}
	p := &b.route.parents[a.parent]
	p.closed = cmp.Or(p.closed, b.route.add(problem.Warning, "", "ClosedByPolicy", outcome.Refusal))
}

func (b *ruleBuilder) site(a *attachment, rule int) policy.Site {
	l := a.listener
	spec := b.specs[rule]
	site := policy.Site{
		Gateway: l.gateway.object, Listener: l.section,
		RouteKind: b.route.ref.Kind, Route: b.route.object, Hostnames: a.http.Hostnames,
		RuleName: text(spec.Name, ""), Matches: spec.Matches,
		Services: convert(spec.BackendRefs, func(ref gatewayv1.HTTPBackendRef) types.NamespacedName {
			if text(ref.Group, "") != "" || text(ref.Kind, KindService) != KindService {
				return types.NamespacedName{}
			}
			return types.NamespacedName{Namespace: text(ref.Namespace, b.route.ref.Namespace), Name: string(ref.Name)}
		}),
	}
	if l.Audience != nil {
		site.Gateway, site.Service = nil, l.gateway.object
	} else if l.owner != &l.gateway.owner {
		site.ListenerSet = l.owner.object
	}
	if b.policySet().NeedsGrants() {
		for _, namespace := range appendNew(nil, b.route.ref.Namespace, l.owner.ref.Namespace, l.gateway.ref.Namespace) {
			site.Grants = append(site.Grants, convert(b.group(KindReferenceGrant, namespace, ""), valueOf[*gatewayv1.ReferenceGrant])...)
		}
	}
	if len(site.Hostnames) == 0 && l.Hostname != "" {
		site.Hostnames = []string{l.Hostname}
	}
	return site
}

func (r *Result) computePolicyStatuses() ([]policy.Status, problem.List) {
	if r.policies.Empty() {
		return nil, nil
	}
	var outcomes []policy.Outcome
	for _, route := range r.routes {
		outcomes = append(outcomes, route.outcomes...)
	}
	var listeners []policy.Site
	for _, g := range r.gateways {
		for _, l := range g.spec.Listeners {
			listeners = append(listeners, policy.Site{Gateway: g.object, Listener: string(l.Name)})
		}
		for _, set := range g.sets {
			for _, l := range set.listeners {
				listeners = append(listeners, policy.Site{Gateway: g.object, ListenerSet: set.object, Listener: l.section})
			}
		}
	}
	return r.policies.Statuses(listeners, outcomes)
}

func (r *Result) policyVerdicts() []Verdict {
	controllers := make(map[problem.Ref]string)
	for _, g := range r.gateways {
		controllers[g.ref] = g.controller
	}
	statuses, _ := r.policyStatuses()
	return convert(statuses, func(s policy.Status) Verdict {
		status := Status{Conditions: s.Conditions, Ancestors: slices.Clone(s.Ancestors)}
		if len(s.Conditions) > 0 {
			status.ObservedGeneration = s.Object.GetGeneration()
		}
		for i, ancestor := range status.Ancestors {
			ref := ancestor.AncestorRef
			gateway := problem.Ref{Kind: text(ref.Kind, KindGateway), Namespace: text(ref.Namespace, ""), Name: string(ref.Name)}
			status.Ancestors[i].ControllerName = gatewayv1.GatewayController(cmp.Or(controllers[gateway], ControllerName))
		}
		return Verdict{
			Ref:    problem.Ref{Kind: s.Object.GetKind(), Namespace: s.Object.GetNamespace(), Name: s.Object.GetName()},
			Object: s.Object, Status: func() Status { return status },
		}
	})
}
