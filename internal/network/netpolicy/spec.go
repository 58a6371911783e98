package netpolicy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// Spec is a NetworkPolicy with its selectors and blocks parsed, apart from any pods.
type Spec struct {
	Object problem.Ref
	Pods   labels.Selector
	// Rules has an entry for each direction that the policy restricts. An empty one allows nothing.
	Rules map[networkingv1.PolicyType][]RuleSpec
}

// RuleSpec is one entry of a policy's ingress or egress.
type RuleSpec struct {
	Field string
	// AnyPeer is true if the rule names no peers.
	AnyPeer   bool
	Blocks    []Block
	Selectors []Selector
	// Ports is empty for every port.
	Ports []networkingv1.NetworkPolicyPort
}

// Block is an ipBlock.
type Block struct {
	CIDR netip.Prefix
	// Prefixes is what the exceptions leave of CIDR.
	Prefixes []netip.Prefix
}

// Selector is a peer that names pods.
type Selector struct {
	// Namespace is the policy's own where the peer has no namespaceSelector. Namespaces is nil then.
	Namespace        string
	Namespaces, Pods labels.Selector
}

// MatchesNamespace reports whether s looks at a namespace's pods.
func (s Selector) MatchesNamespace(ns network.Namespace) bool {
	if s.Namespaces == nil {
		return ns.Name == s.Namespace
	}
	return s.Namespaces.Matches(ns.Labels)
}

// String is equal for selectors that choose alike.
func (s Selector) String() string { return fmt.Sprintf("%q %v %q", s.Namespace, s.Namespaces, s.Pods) }

// Parse reads a policy. A pod selector that cannot be read isolates every pod, and a peer that cannot be read allows nobody.
func Parse(object *networkingv1.NetworkPolicy, problems *problem.List) *Spec {
	spec := &Spec{Object: refOf(object), Pods: podSelector(object, problems), Rules: map[networkingv1.PolicyType][]RuleSpec{}}
	s := parser{object.Namespace, problems.For(spec.Object)}
	for _, direction := range object.Spec.PolicyTypes {
		var rules []RuleSpec
		if direction == networkingv1.PolicyTypeIngress {
			for i, entry := range object.Spec.Ingress {
				rules = append(rules, s.parseRule(fmt.Sprintf("spec.ingress[%d]", i), "from", entry.From, entry.Ports))
			}
		} else {
			for i, entry := range object.Spec.Egress {
				rules = append(rules, s.parseRule(fmt.Sprintf("spec.egress[%d]", i), "to", entry.To, entry.Ports))
			}
		}
		spec.Rules[direction] = rules
	}
	return spec
}

// Closed returns a Spec that isolates the same pods, and allows nothing.
func (s *Spec) Closed() *Spec {
	closed := &Spec{Object: s.Object, Pods: s.Pods, Rules: map[networkingv1.PolicyType][]RuleSpec{}}
	for direction := range s.Rules {
		closed.Rules[direction] = nil
	}
	return closed
}

func refOf(object *networkingv1.NetworkPolicy) problem.Ref {
	return problem.Ref{Kind: "NetworkPolicy", Namespace: object.Namespace, Name: object.Name}
}

// podSelector selects every pod if it cannot be read, where a peer's selector then selects none.
func podSelector(object *networkingv1.NetworkPolicy, problems *problem.List) labels.Selector {
	selector, ok := parseSelector(&object.Spec.PodSelector, "spec.podSelector", problems.For(refOf(object)))
	if !ok {
		return labels.Everything()
	}
	return selector
}

func parseSelector(selector *metav1.LabelSelector, field string, report problem.Reporter) (labels.Selector, bool) {
	parsed, err := metav1.LabelSelectorAsSelector(cmp.Or(selector, &metav1.LabelSelector{}))
	if err != nil {
		report.Invalid(field, "InvalidSelector", "%v; correct the selector", err)
	}
	return parsed, err == nil
}

// parser reads the rules of a policy in a namespace.
type parser struct {
	namespace string
	report    problem.Reporter
}

func (s parser) parseRule(
	field, peersField string, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort,
) RuleSpec {
	rule := RuleSpec{Field: field, AnyPeer: len(peers) == 0, Ports: ports}
	for i, peer := range peers {
		at := func(key string) string { return fmt.Sprintf("%s.%s[%d].%s", field, peersField, i, key) }
		if peer.IPBlock != nil {
			if block, err := parseBlock(peer.IPBlock); err != nil {
				s.report.Invalid(at("ipBlock"), "InvalidCIDR", "%v", err)
			} else {
				rule.Blocks = append(rule.Blocks, block)
			}
			continue
		}
		pods, podsOK := parseSelector(peer.PodSelector, at("podSelector"), s.report)
		namespaces, namespacesOK := parseSelector(peer.NamespaceSelector, at("namespaceSelector"), s.report)
		switch {
		case !podsOK || !namespacesOK:
		case peer.NamespaceSelector == nil:
			rule.Selectors = append(rule.Selectors, Selector{Namespace: s.namespace, Pods: pods})
		default:
			rule.Selectors = append(rule.Selectors, Selector{Namespaces: namespaces, Pods: pods})
		}
	}
	return rule
}

func parseBlock(block *networkingv1.IPBlock) (Block, error) {
	cidr, err := network.ParsePrefix(block.CIDR)
	if err != nil {
		return Block{}, err
	}
	cidr = cidr.Masked()
	if len(block.Except) == 0 {
		return Block{cidr, []netip.Prefix{cidr}}, nil
	}
	var set netipx.IPSetBuilder
	set.AddPrefix(cidr)
	for _, text := range block.Except {
		exception, err := network.ParsePrefix(text)
		if err != nil {
			return Block{}, err
		}
		set.RemovePrefix(exception.Masked())
	}
	return Block{cidr, network.Build(&set).Prefixes()}, nil
}

// CoversPort reports whether the rule is about a destination port. The server's container ports give names their numbers.
func (r RuleSpec) CoversPort(protocol corev1.Protocol, number uint16, server []corev1.ContainerPort) bool {
	return len(r.Ports) == 0 || slices.ContainsFunc(r.Ports, func(entry networkingv1.NetworkPolicyPort) bool {
		switch number := int32(number); {
		case *cmp.Or(entry.Protocol, new(corev1.ProtocolTCP)) != protocol:
			return false
		case entry.Port == nil:
			return true
		case entry.Port.StrVal == "":
			return entry.Port.IntVal <= number && number <= *cmp.Or(entry.EndPort, &entry.Port.IntVal)
		default:
			return slices.ContainsFunc(server, func(p corev1.ContainerPort) bool {
				return p.Name == entry.Port.StrVal && p.ContainerPort == number && cmp.Or(p.Protocol, corev1.ProtocolTCP) == protocol
			})
		}
	})
}
