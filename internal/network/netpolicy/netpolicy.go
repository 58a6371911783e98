// Package netpolicy works out what Kubernetes NetworkPolicies mean for the
// pods of each VPC. It does no I/O.
package netpolicy

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// Cluster is what selectors choose from. It holds the pods that have their addresses, and lists them in any order.
type Cluster interface {
	// Vpc returns nil if there is no such Vpc. Only what network.SameLayout compares is read of it.
	Vpc(name string) *network.Vpc
	// VpcsOf returns the VPCs in which a namespace has pods.
	VpcsOf(namespace string) []string
	// Namespaces returns the matching namespaces that have pods in a VPC.
	Namespaces(vpc string, matches func(network.Namespace) bool) []network.Namespace
	Pods(vpc, namespace string, selector labels.Selector) []network.Pod
}

// Policy is one NetworkPolicy as it applies in one VPC.
type Policy struct {
	Object problem.Ref
	Vpc    string
	Pods   []network.Pod
	// A direction is nil if the policy leaves it open.
	Ingress, Egress *Direction
}

// Direction allows what any of its rules does, and nothing else.
type Direction struct{ Rules []Rule }

// Rule allows traffic between the policy's pods and some peers.
type Rule struct {
	Field string
	// AnyPeer is true if the rule names no peers. Otherwise only Peers are allowed.
	AnyPeer bool
	Peers   []netip.Prefix
	// AnyPort is true if the rule names no ports. Otherwise only Ports are allowed.
	AnyPort bool
	Ports   []Port
}

// Port is a range of destination ports.
type Port struct {
	Protocol corev1.Protocol
	// First and Last are 0 for every port.
	First, Last int32
	// Only, if not nil, holds the destinations that give a port's name this number.
	Only []netip.Addr
}

// Resolve returns a Policy for each VPC in which object selects pods.
func Resolve(c Cluster, object *networkingv1.NetworkPolicy, problems *problem.List) []Policy {
	ref := problem.Ref{Kind: "NetworkPolicy", Namespace: object.Namespace, Name: object.Name}
	report := problems.For(ref)
	// A selector that cannot be read isolates every pod here, and allows no peer below.
	selector, ok := parseSelector(&object.Spec.PodSelector, "spec.podSelector", report)
	if !ok {
		selector = labels.Everything()
	}
	var policies []Policy
	for _, vpc := range slices.Sorted(slices.Values(c.VpcsOf(object.Namespace))) {
		v, pods := c.Vpc(vpc), c.Pods(vpc, object.Namespace, selector)
		if v == nil || len(pods) == 0 {
			continue
		}
		p := Policy{Object: ref, Vpc: vpc, Pods: pods}
		s := scope{c, v, object.Namespace, report}
		if slices.Contains(object.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) {
			p.Ingress = &Direction{}
			for i, entry := range object.Spec.Ingress {
				rule := s.rule(fmt.Sprintf("spec.ingress[%d]", i), "from", entry.From)
				rule.AnyPort, rule.Ports = len(entry.Ports) == 0, resolvePorts(entry.Ports, func() []network.Pod { return p.Pods })
				p.Ingress.Rules = append(p.Ingress.Rules, rule)
			}
		}
		if slices.Contains(object.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) {
			p.Egress = &Direction{}
			for i, entry := range object.Spec.Egress {
				rule := s.rule(fmt.Sprintf("spec.egress[%d]", i), "to", entry.To)
				rule.AnyPort, rule.Ports = len(entry.Ports) == 0, resolvePorts(entry.Ports, s.allPods)
				p.Egress.Rules = append(p.Egress.Rules, rule)
			}
		}
		policies = append(policies, p)
	}
	return policies
}

func parseSelector(selector *metav1.LabelSelector, field string, report problem.Reporter) (labels.Selector, bool) {
	parsed, err := metav1.LabelSelectorAsSelector(cmp.Or(selector, &metav1.LabelSelector{}))
	if err != nil {
		report.Invalid(field, "InvalidSelector", "%v; correct the selector", err)
	}
	return parsed, err == nil
}

// resolvePorts looks names up among the pods that may be destinations.
func resolvePorts(entries []networkingv1.NetworkPolicyPort, destinations func() []network.Pod) []Port {
	var ports []Port
	for _, entry := range entries {
		protocol := *cmp.Or(entry.Protocol, new(corev1.ProtocolTCP))
		switch {
		case entry.Port == nil:
			ports = append(ports, Port{Protocol: protocol})
		case entry.Port.StrVal == "":
			ports = append(ports, Port{Protocol: protocol, First: entry.Port.IntVal, Last: *cmp.Or(entry.EndPort, &entry.Port.IntVal)})
		default:
			byNumber := map[int32][]netip.Addr{}
			for _, pod := range destinations() {
				for _, port := range pod.Ports {
					if port.Name == entry.Port.StrVal && cmp.Or(port.Protocol, corev1.ProtocolTCP) == protocol {
						byNumber[port.ContainerPort] = append(byNumber[port.ContainerPort], pod.Record.Addrs()...)
					}
				}
			}
			for _, number := range slices.Sorted(maps.Keys(byNumber)) {
				ports = append(ports, Port{Protocol: protocol, First: number, Last: number, Only: byNumber[number]})
			}
		}
	}
	return ports
}
