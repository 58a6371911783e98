package kubeovn

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
)

// RanGateway reports whether the status of a gateway is still the one that Kube-OVN wrote.
func RanGateway(object *kubeovnv1.VpcEgressGateway) bool {
	return object.Status.Workload.Kind == "Deployment"
}

// GatewayPods names, for each gateway that is not yet taken over, a pod that Kube-OVN still has for it.
func GatewayPods(gateways []*kubeovnv1.VpcEgressGateway, listPods func() []*corev1.Pod) map[types.UID]string {
	waiting := map[types.NamespacedName]types.UID{}
	for _, g := range gateways {
		if RanGateway(g) {
			waiting[types.NamespacedName{Namespace: g.Namespace, Name: g.Name}] = g.UID
		}
	}
	if len(waiting) == 0 {
		return nil
	}
	pods := map[types.UID]string{}
	for _, pod := range listPods() {
		if hasEnded(pod) {
			continue
		}
		if uid, ok := waiting[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Labels[LabelEgressGateway]}]; ok {
			pods[uid] = pod.Name
		}
	}
	return pods
}
