package agent

import (
	"context"

	"github.com/weftnet/weft/internal/kubeovn"
)

// refuseKubeOVN looks once in a term. A second look would lengthen a handover.
func refuseKubeOVN(ctx context.Context, n *node) error {
	if n.kubeOVNAbsent {
		return nil
	}
	err := kubeovn.RefuseController(ctx, n.kube, n.log)
	n.kubeOVNAbsent = err == nil
	return err
}
