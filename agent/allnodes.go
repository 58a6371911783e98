package agent

import (
	"context"

	"github.com/weftnet/weft/internal/kube"
)

func startNodeAddresses(ctx context.Context, n *node) error {
	n.allNodes = n.kube.Informers.Nodes(ctx)
	return kube.WaitForSync(ctx, n.allNodes)
}
