package agent

import (
	"context"
	"errors"

	"github.com/weftnet/weft/agent/internal/leader"
	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/agent/internal/vpcport"
	"github.com/weftnet/weft/egress/controller"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/loadbalancer"
)

func startLeader(
	ctx context.Context, sup *supervisor.Supervisor, s settings, client *kube.Client, ranges network.Config, status *statusReport,
) {
	election := new(leader.State)
	config := leader.Config{
		Kube: client, Network: ranges, Services: s.services, Namespace: s.Namespace, NodeName: s.NodeName,
		Northbound: s.Northbound, Southbound: s.Southbound, Certificates: s.OVNCertificates,
		Log: sup.Log.With("part", "leader"), Metrics: sup.Metrics, State: election,
		Features: []controlplane.Feature{
			func(term context.Context, _ *controlplane.Term) error {
				s.gc.busyDuring(term)
				return nil
			},
			vpcport.Feature,
			loadbalancer.Feature(s.balancerRanges, s.services.BPF),
			controller.Feature(s.Namespace, s.ConfineEgress),
		},
	}
	if s.Lead {
		sup.Go(ctx, "leader election", func(ctx context.Context) error { return leader.Run(ctx, config) })
	} else {
		leader.Follow(ctx, config)
	}
	status.add(func(report *agentapi.Status) { report.Leader = election.Leader() })
	sup.Checks.Advise("control plane", func() error {
		if failure := election.Status().Error; failure != "" {
			return errors.New(failure)
		}
		if election.Leader() == "" {
			return errors.New("no leader is known")
		}
		return nil
	})
}
