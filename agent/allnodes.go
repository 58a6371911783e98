package agent

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/kube"
)

func startNodeAddresses(ctx context.Context, n *node) error {
	n.allNodes = kube.Watch[corev1.Node](ctx, n.kube.CoreV1().RESTClient(), "nodes", kube.Filter{}, func(node *corev1.Node) {
		node.Labels, node.Annotations, node.Status = nil, nil, corev1.NodeStatus{Addresses: node.Status.Addresses}
	})
	return kube.WaitForSync(ctx, n.allNodes)
}
