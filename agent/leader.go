package agent

import (
	"context"
	"errors"

	"github.com/weftnet/weft/agent/internal/leader"
	"github.com/weftnet/weft/agent/internal/vpcport"
	"github.com/weftnet/weft/egress/controller"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/services/loadbalancer"
)

// leaderFeatures are started for each term of office.
func leaderFeatures(n *node) []controlplane.StartFeature {
	return []controlplane.StartFeature{
		vpcport.StartFeature,
		loadbalancer.Feature(n.config.balancerRanges, n.config.services.BPF),
		controller.Feature(n.config.Namespace, n.config.ConfineEgress),
	}
}

func startLeader(ctx context.Context, n *node) error {
	config := leader.Config{
		Kube: n.kube, Network: n.config.ranges, Services: n.config.services, Namespace: n.config.Namespace, NodeName: n.config.NodeName,
		Northbound: n.config.Northbound, Southbound: n.config.Southbound, Certificates: n.config.OVNCertificates, Features: leaderFeatures(n),
		Log: n.log.With("part", "leader"), Metrics: n.metrics, State: &n.election,
	}
	if n.config.Lead {
		n.run(ctx, "leader election", func(ctx context.Context) error { return leader.Run(ctx, config) })
	} else {
		leader.Follow(ctx, config)
	}
	n.checks.Advise("control plane", func() error {
		if failure := n.election.Status().Error; failure != "" {
			return errors.New(failure)
		}
		if n.election.Leader() == "" {
			return errors.New("no leader is known")
		}
		return nil
	})
	return nil
}
