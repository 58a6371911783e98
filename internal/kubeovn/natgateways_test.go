package kubeovn

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
)

func TestATenantsPodDoesNotHoldANatGatewayBack(t *testing.T) {
	g, pod := &kubeovnv1.VpcNatGateway{}, &corev1.Pod{}
	g.Name, g.Spec.Namespace, g.Status.LanIP = "nat", "gateways", "10.0.0.254"
	pod.Annotations = map[string]string{annotationNatGateway: g.Name}
	for namespace, want := range map[string]int{"gateways": 1, "kube-system": 1, "weft": 1, "tenant": 0} {
		pod.Namespace = namespace
		if got := NatGatewayPods([]*kubeovnv1.VpcNatGateway{g}, "weft", func() []*corev1.Pod { return []*corev1.Pod{pod} }); len(got) != want {
			t.Errorf("with a pod in %s the gateway waits for %v", namespace, got)
		}
	}
}
