package agent

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/bgp"
	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/internal/kube/servicecidr"
)

// cluster is how the parts see the API server.
type cluster struct {
	client *kube.Client
	view   *nodeview.View
	// nodes has every Node, and has synced once the view has.
	nodes        *kube.Cache[*corev1.Node]
	bgpPasswords *bgp.Passwords
}

func watchCluster(ctx context.Context, s settings, client *kube.Client) cluster {
	return cluster{
		client: client, view: nodeview.Watch(ctx, client, s.NodeName, s.flagRanges), nodes: client.Informers.Nodes(ctx),
		bgpPasswords: bgp.WatchPasswords(ctx, client),
	}
}

func awaitAPIServer(ctx context.Context, sup *supervisor.Supervisor, c cluster) error {
	const name = "API server"
	sup.Step(name)
	// Caches go stale in silence, so "weft status" needs a check of its own.
	sup.Advise(ctx, name, nil, func(ctx context.Context) error {
		request := c.client.CoreV1().RESTClient().Get().AbsPath("/version").Timeout(supervisor.RepairInterval)
		if err := request.Do(ctx).Error(); err != nil {
			return fmt.Errorf("traffic flows, but this node sees no changes: %w", err)
		}
		return nil
	})
	// The last agent's programs go on opening connections, and their map must not fill up.
	for {
		patience, cancel := context.WithTimeout(ctx, supervisor.RepairInterval)
		err := kube.WaitForSync(patience, c.view)
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if err := bpf.ExpireUnattended(pinDir); err != nil {
			sup.Log.Warn("Services' ended connections stay in their map", "error", err)
		}
	}
}

// adoptServiceRanges puts the cluster's own ranges in the place of --service-cidr.
func adoptServiceRanges(ctx context.Context, sup *supervisor.Supervisor, c cluster, tracker *servicecidr.Tracker) error {
	const name = "Service ranges"
	sup.Step(name)
	wake := kube.NewTrigger()
	served, err := tracker.Start(ctx, c.client, sup.Log, wake.Fire)
	if served {
		tracker.Apply(ctx, c.view.SetRanges)
		sup.Advise(ctx, name, wake, tracker.Sync)
	}
	return err
}
