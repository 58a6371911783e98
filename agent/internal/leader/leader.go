// Package leader runs the cluster-wide control plane on one elected agent: the election, and the loop that
// brings addresses, OVN's northbound rows and the objects' statuses up to date. Of the Rules in that loop it
// holds those for ports and NetworkPolicies. It writes to the API server and to OVN's databases.
//
// Each term of office starts from the API server's objects alone, and deletes
// nothing until its caches have synced. A deposed leader cannot write: the
// northbound database checks a writer token in each transaction, and the API
// client refuses changes once the lease may have run out.
package leader

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"
	coordinationv1 "k8s.io/api/coordination/v1"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/services/service"
)

// Config configures Run.
type Config struct {
	Kube *kube.Client
	// Network returns the cluster's ranges, and a channel that is closed when they change.
	Network  func() (_ network.Config, outdated <-chan struct{})
	Services service.Settings
	// Namespace holds the Lease.
	Namespace string
	NodeName  string
	// Northbound and Southbound list the databases' endpoints, separated by commas.
	// Without Southbound no chassis is removed, and no tunnel key pinned.
	Northbound, Southbound string
	// Certificates is the folder for their ssl: endpoints.
	Certificates string
	// Features are started anew for each term.
	Features []controlplane.Feature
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
		l := newLease(cfg)
		election := kube.Election{
			Lock:        l,
			Lead:        func(term context.Context) error { return lead(term, cfg, l, m) },
			OnNewLeader: func(identity string) { cfg.State.setLeader(kube.NodeOfIdentity(identity)) },
		}
		if err := election.Campaign(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Follow keeps State's leader up to date until ctx ends, for an agent that may not lead. Its metrics stay at zero.
func Follow(ctx context.Context, cfg Config) {
	newMetrics(cfg.Metrics)
	only := kube.Filter{Namespace: cfg.Namespace, Fields: "metadata.name=" + controlplane.LeaseName}
	leases := kube.Watch[coordinationv1.Lease](ctx, cfg.Kube.CoordinationV1().RESTClient(), "leases", only)
	leases.OnChange(func(_, lease *coordinationv1.Lease) {
		var holder string
		if lease != nil && lease.Spec.HolderIdentity != nil {
			holder = *lease.Spec.HolderIdentity
		}
		cfg.State.setLeader(kube.NodeOfIdentity(holder))
	})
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
	var err error
	for err == nil && ctx.Err() == nil {
		err = control(ctx, cfg, l, m)
	}
	return err
}

// control runs the loop until the term ends or the cluster's ranges change. Any result may depend on those, so it then starts afresh.
func control(ctx context.Context, cfg Config, l *lease, m *metrics) error {
	ranges, outdated := cfg.Network()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-outdated:
			cancel()
		case <-ctx.Done():
		}
	}()
	client, err := l.fencedClient()
	if err != nil {
		return fmt.Errorf("start leading: %w", err)
	}
	loop := controlplane.NewLoop(ctx, client, cfg.NodeName, cfg.Log)
	applier := ovn.NewApplier(ovn.ApplierConfig{
		Address: cfg.Northbound, Certificates: cfg.Certificates, Writer: l.Identity(), MayWrite: l.confirm, Changed: loop.Wake,
	})
	defer applier.Close()
	c, err := newController(ctx, cfg, ranges, loop, applier, m)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return fmt.Errorf("start leading: %w", err)
	}
	c.run(ctx)
	return nil
}
