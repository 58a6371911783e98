// Package leader runs the cluster-wide control plane on one elected agent:
// addresses, OVN's northbound rows and the objects' statuses.
//
// Each term of office starts from the API server's objects alone, and deletes
// nothing until its caches have synced. A deposed leader cannot write: the
// northbound database checks a writer token in each transaction, and the API
// client refuses changes once the lease may have run out.
package leader

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/service"
)

const (
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// Config configures Run.
type Config struct {
	Kube     *kube.Client
	Network  network.Config
	Services service.Settings
	// Namespace holds the Lease.
	Namespace string
	NodeName  string
	// Northbound and Southbound list the databases' endpoints, separated by commas. Without Southbound no chassis is removed, and no tunnel key pinned.
	Northbound, Southbound string
	// Certificates is the folder for their ssl: endpoints.
	Certificates string
	// Features are started anew for each term.
	Features []controlplane.StartFeature
	Log      *slog.Logger
	Metrics  prometheus.Registerer
	// State, if set, is kept up to date.
	State *State
}

// Run campaigns, and leads whenever elected, until ctx ends. It then gives up the lease.
func Run(ctx context.Context, cfg Config) error {
	if cfg.State == nil {
		cfg.State = new(State)
	}
	m := newMetrics(cfg.Metrics)
	for ctx.Err() == nil {
		if err := campaign(ctx, cfg, m); err != nil {
			return err
		}
	}
	return nil
}

// Follow keeps State's leader up to date until ctx ends, for an agent that may not lead.
func Follow(ctx context.Context, cfg Config) {
	only := kube.Filter{Namespace: cfg.Namespace, Fields: "metadata.name=" + controlplane.LeaseName}
	kube.Watch[coordinationv1.Lease](ctx, cfg.Kube.CoordinationV1().RESTClient(), "leases", only).OnChange(func(_, lease *coordinationv1.Lease) {
		var holder string
		if lease != nil && lease.Spec.HolderIdentity != nil {
			holder = *lease.Spec.HolderIdentity
		}
		cfg.State.setLeader(nodeOf(holder))
	})
}

// campaign returns once a term has been won and lost, or ctx has ended.
func campaign(ctx context.Context, cfg Config, m *metrics) error {
	l := newLease(cfg, cfg.NodeName+identitySeparator+rand.Text())
	// The lease is released only after the term's last write.
	electing, resign := context.WithCancel(context.WithoutCancel(ctx))
	defer resign()
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: l, Name: controlplane.LeaseName, ReleaseOnCancel: true,
		LeaseDuration: controlplane.LeaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() {},
			OnNewLeader:      func(identity string) { cfg.State.setLeader(nodeOf(identity)) },
		},
	})
	if err != nil {
		return fmt.Errorf("set up leader election: %w", err)
	}
	var running sync.WaitGroup
	running.Go(func() { elector.Run(electing) })
	select {
	case <-ctx.Done():
	case leading := <-elected:
		term, end := context.WithCancel(leading)
		stop := context.AfterFunc(ctx, end)
		err = lead(term, cfg, l, m)
		stop()
		end()
	}
	resign()
	running.Wait()
	return err
}

func lead(ctx context.Context, cfg Config, l *lease, m *metrics) error {
	cfg.Log.Info("leading")
	m.leading.Set(1)
	cfg.State.setTerm(Status{Error: "waiting for the caches to sync"})
	defer func() {
		cfg.Log.Info("no longer leading")
		m.leading.Set(0)
		cfg.State.setTerm(Status{})
	}()
	c, err := newController(ctx, cfg, l, m)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return fmt.Errorf("start leading: %w", err)
	}
	c.run(ctx)
	return nil
}
