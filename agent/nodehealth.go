package agent

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/services/syncer"
)

// serveNodeHealth takes kube-proxy's health port, as soon as it is free.
func (n *node) serveNodeHealth(ctx context.Context) *syncer.NodeHealth {
	const name = "kube-proxy health port"
	health := syncer.NewNodeHealth(func() (*corev1.Node, bool) { return n.view.Node.Get("", n.config.NodeName) }, time.Now)
	serving := false
	listen := func(ctx context.Context) error {
		if serving {
			return nil
		}
		if err := n.serveHealthCheck(ctx, syncer.NodeHealthPort, health.Handler()); err != nil {
			return fmt.Errorf("%w; remove kube-proxy, or whatever else has the port", err)
		}
		serving = true
		return nil
	}
	// This claims the last agent's socket. The loop reports any failure.
	_ = listen(ctx)
	n.checks.Advise(name, n.reconcile(ctx, name, nil, listen))
	return health
}
