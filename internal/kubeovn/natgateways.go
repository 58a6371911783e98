package kubeovn

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
)

// ConditionTakenOver is on an object of a NAT kind, and false, until it has its former addresses again.
const ConditionTakenOver = "TakenOver"

// annotationNatGateway names the VpcNatGateway on each pod that Kube-OVN runs for it.
const annotationNatGateway = network.AnnotationPrefix + "vpc_nat_gw"

// AwaitsTakeover reports whether the addresses in a NAT kind's status, if it has any, are Kube-OVN's, which writes no conditions there.
func AwaitsTakeover(conditions []kubeovnv1.Condition) bool {
	return len(conditions) == 0 || slices.ContainsFunc(conditions, func(c kubeovnv1.Condition) bool { return c.Type == ConditionTakenOver })
}

// RanNatGateway reports whether a gateway's status shows that Kube-OVN ran it, and Weft has yet to.
func RanNatGateway(object *kubeovnv1.VpcNatGateway) bool {
	return AwaitsTakeover(object.Status.Conditions) && !equality.Semantic.DeepEqual(object.Status, kubeovnv1.VpcNatGatewayStatus{})
}

// IsGatewayPod reports whether Kube-OVN made a pod for a VpcEgressGateway or a VpcNatGateway.
func IsGatewayPod(pod *corev1.Pod) bool {
	return pod.Labels[LabelEgressGateway] != "" || pod.Annotations[annotationNatGateway] != ""
}

// NatGatewayPods is GatewayPods for VpcNatGateways. Any tenant can annotate a pod, so only
// those count that are in the gateway's spec.namespace, in kube-system or in Weft's namespace.
func NatGatewayPods(gateways []*kubeovnv1.VpcNatGateway, namespace string, listPods func() []*corev1.Pod) map[types.UID]string {
	pods := map[types.UID]string{}
	for _, g := range gateways {
		if !AwaitsTakeover(g.Status.Conditions) {
			continue
		}
		for _, pod := range listPods() {
			trusted := slices.Contains([]string{g.Spec.Namespace, metav1.NamespaceSystem, namespace}, pod.Namespace)
			if trusted && pod.Annotations[annotationNatGateway] == g.Name && !hasEnded(pod) {
				pods[g.UID] = pod.Namespace + "/" + pod.Name
			}
		}
	}
	return pods
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
}
