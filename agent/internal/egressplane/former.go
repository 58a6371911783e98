package egressplane

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/internal/network"
)

// formerPods names, for each gateway that is not yet taken over, a pod that Kube-OVN still has for it.
func (f *feature) formerPods() map[types.UID]string {
	waiting := map[types.NamespacedName]types.UID{}
	for _, g := range f.gateways.List() {
		if egress.RanByKubeOVN(g) {
			waiting[types.NamespacedName{Namespace: g.Namespace, Name: g.Name}] = g.UID
		}
	}
	if len(waiting) == 0 {
		return nil
	}
	pods := map[types.UID]string{}
	for _, pod := range f.term.Pods.List() {
		if pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded {
			continue
		}
		if uid, ok := waiting[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Labels[network.LabelEgressGateway]}]; ok {
			pods[uid] = pod.Name
		}
	}
	return pods
}
