package agent

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/weftnet/weft/agent/internal/leader"
	"github.com/weftnet/weft/agent/internal/leader/inquiry"
	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/agent/internal/vpcport"
	"github.com/weftnet/weft/bgp"
	"github.com/weftnet/weft/egress/controller"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/servicecidr"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/l7proxy"
	"github.com/weftnet/weft/ovn/inspect"
	"github.com/weftnet/weft/ovn/southbound"
	"github.com/weftnet/weft/services/loadbalancer"
	"github.com/weftnet/weft/services/webhook"
)

// runLeader is the whole of a process that only leads. It touches nothing of its node but leaderSocket.
func runLeader(ctx context.Context, s settings, client *kube.Client) error {
	sup, ctx := supervisor.New(ctx, s.Logger)
	return sup.Run(func() error {
		if err := kubeovn.RefuseController(ctx, client, sup.Log); err != nil {
			return err
		}
		ranges, err := servicecidr.Follow(ctx, client, s.flagRanges, sup.Log)
		if err != nil {
			return err
		}
		config := leaderConfig(sup, s, client, ranges)
		config.Features = append(config.Features, serveLeaderReport(sup, config.State))
		campaign(ctx, sup, config)
		return nil
	})
}

// leaderConfig must use nothing of the node, since the chart runs the leader in a pod of its own.
func leaderConfig(sup *supervisor.Supervisor, s settings, client *kube.Client, ranges *servicecidr.Tracker) leader.Config {
	config := leader.Config{
		Kube: client, Network: ranges.Snapshot, Services: s.services, Namespace: s.Namespace, NodeName: s.NodeName,
		Northbound: s.Northbound, Southbound: s.Southbound, Certificates: s.OVNCertificates,
		Log: sup.Log.With("part", "leader"), Metrics: sup.Metrics, State: new(leader.State),
		Features: []controlplane.Feature{
			func(term context.Context, _ *controlplane.Term) error {
				s.gc.busyDuring(term)
				return nil
			},
			leader.ReportAdminPolicies,
			vpcport.Feature,
			loadbalancer.Feature(s.balancerRanges, s.services.BPF),
			controller.Feature(s.Namespace, controller.Settings{ConfineAll: s.ConfineEgress, RequireAdmission: s.RequireAdmission}),
			bgp.CopyPasswords(s.Namespace),
		},
	}
	if s.services.BPF {
		config.Features = append(config.Features, webhook.Feature)
	}
	if s.CopySecrets {
		config.Features = append(config.Features, l7proxy.CopySecrets(s.Namespace, s.ControllerNames, s.SecretNamespaces))
	}
	return config
}

func campaign(ctx context.Context, sup *supervisor.Supervisor, config leader.Config) {
	sup.Go(ctx, "leader election", func(ctx context.Context) error { return leader.Run(ctx, config) })
	// Every candidate does these, so that nodes do not wait for an election.
	serve := func(name string, untilFailure func(context.Context) error) {
		sup.Go(ctx, name, func(ctx context.Context) error {
			wait.UntilWithContext(ctx, func(ctx context.Context) {
				err := untilFailure(ctx)
				// The leader's passes report a database that is away.
				config.Log.Debug("connecting again", "for", name, "error", err)
			}, time.Second)
			return nil
		})
	}
	serve("nodes' barriers", func(ctx context.Context) error {
		return southbound.RaiseOnRequest(ctx, config.Northbound, config.Southbound, config.Certificates)
	})
	serve("nodes' questions", func(ctx context.Context) error {
		south := inspect.Database{Address: config.Southbound, Certificates: config.Certificates}
		return inquiry.Serve(ctx, south, inspect.Database{Address: config.Northbound, Certificates: config.Certificates})
	})
}

// northbound returns that database for a process that may lead, and otherwise the leader's answers.
func (c Config) northbound() inquiry.Northbound {
	if c.Lead {
		return inspect.Database{Address: c.Northbound, Certificates: c.OVNCertificates}
	}
	return inquiry.Asker{Southbound: inspect.Database{Address: c.Southbound, Certificates: c.OVNCertificates}}
}

func startLeader(
	ctx context.Context, sup *supervisor.Supervisor, s settings, client *kube.Client, ranges *servicecidr.Tracker, status *statusReport,
) {
	config := leaderConfig(sup, s, client, ranges)
	election := config.State
	if s.Lead {
		campaign(ctx, sup, config)
	} else {
		leader.Follow(ctx, config)
	}
	status.add(func(report *agentapi.Status) { report.Leader = election.Leader() })
	sup.Checks.Advise("control plane", func() error {
		if failure := cmp.Or(election.Status().Error, localLeader().Status.Error); failure != "" {
			return errors.New(failure)
		}
		if election.Leader() == "" {
			return errors.New("no leader is known; check the weft-leader pods")
		}
		return nil
	})
}
