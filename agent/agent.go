// Package agent is the process that runs on every node. It only wires things
// together: each feature is a type in a package of its own, and a short start
// function here gives it its inputs.
//
// Stopping the agent removes nothing from the node, so traffic outlives it.
package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weftnet/weft/internal/handover"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/servicecidr"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/version"
)

// features start in this order once the agent holds the node. A start function
// may wait for what it needs, and use the fields of node that earlier ones set.
var features = []feature{
	{"local API", startLocalAPI},
	{"doctor", startDoctor},
	{"bug reports", startEvidence},
	{"API server", awaitCaches},
	{"Service ranges", adoptServiceRanges},
	// Nothing above changes the node or the cluster.
	{"check for Kube-OVN", refuseKubeOVN},
	{"BGP announcer", prepareBGP},
	{"leader election", startLeader},
	{"datapath", startDatapath},
	{"fast path", startFastPathReports},
	{"reports", startReports},
	{"node gateway", startNodeGateway},
	{"VPC ports", startVPCPorts},
	{"routed Services", startMesh},
	{"CNI", startCNI},
	{"nodes' addresses", startNodeAddresses},
	{"Service datapath", startServicePath},
	{"Services", startServices},
	{"LoadBalancer addresses", startLoadBalancer},
	{"host firewall", startFirewall},
	{"egress", startEgress},
	{"debugging", startDebugging},
	{"BGP speaker", startBGP}, // after every feature that announces
}

type feature struct {
	name  string
	start func(context.Context, *node) error
}

var errSuperseded = errors.New("a newer agent has taken over")

// Run serves the node until ctx ends. If another agent takes the node over, Run
// idles, and resumes should that agent go away.
func Run(ctx context.Context, config Config) error {
	s, err := config.parse()
	if errors.Is(err, network.ErrOverlap) {
		config.ServiceCIDR = servicecidr.Primary(ctx, config.Kubeconfig, config.ServiceCIDR)
		s, err = config.parse()
	}
	if err != nil {
		return err
	}
	s.keepLog()
	client, err := kube.Connect(s.Kubeconfig)
	if err != nil {
		return err
	}
	probe, err := serveProbe(ctx, probeDir)
	if err != nil {
		return err
	}
	s.Logger.Info("starting", "version", version.Version, "node", s.NodeName)
	for err == nil {
		role := handover.Join(ctx, agentRole, s.Logger)
		err = serveTerm(ctx, s, client, role, probe)
		if errors.Is(err, errSuperseded) {
			s.Logger.Info("handed the node over; idling")
			err = role.WaitVacant(ctx)
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// serveTerm takes the node and serves it. It releases the node only after every task has ended.
func serveTerm(ctx context.Context, s settings, client *kube.Client, role *handover.Role, probe *probeServer) error {
	defer role.Release()
	n, ctx := newNode(ctx, s, client, role)
	probe.setReadiness(n.checks.Ready)
	n.tasks.Go(func() error {
		select {
		case <-role.Superseded():
			// Staying ready lets a roll finish even if it is the newer pod that has yielded.
			probe.setReadiness(func() error { return nil })
			return errSuperseded
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	n.tasks.Go(func() error { return n.start(ctx) })
	err := n.tasks.Wait()
	for _, closer := range slices.Backward(n.closers) {
		closer()
	}
	return err
}

func (n *node) start(ctx context.Context) error {
	n.starting.Set(errors.New("waiting to take over from the running agent, which needs the API server and Weft's CRDs"))
	if err := n.takeOver(ctx); err != nil {
		return err
	}
	for _, f := range features {
		n.starting.Set(fmt.Errorf("waiting for the %s; the agent's log says why", f.name))
		if err := f.start(ctx, n); err != nil {
			return fmt.Errorf("start the %s: %w", f.name, err)
		}
	}
	n.handover.CloseUnclaimed()
	n.starting.Set(nil)
	n.log.Info("started", "took", time.Since(n.started).Round(time.Millisecond))
	return nil
}

// takeOver displaces a running agent only once this one has shown that it can
// read the cluster, so that an update with bad credentials stalls and does no harm.
func (n *node) takeOver(ctx context.Context) error {
	for !n.view.HasSynced() {
		if held, err := n.handover.TryTakeOver(); held || err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(100 * time.Millisecond):
		}
	}
	if err := refuseKubeOVN(ctx, n); err != nil {
		return err
	}
	return n.handover.TakeOver(ctx)
}

func awaitCaches(ctx context.Context, n *node) error {
	// Caches go stale in silence, so "weft status" needs a check of its own.
	n.checks.Advise("API server", n.reconcile(ctx, "API server", nil, func(ctx context.Context) error {
		if err := n.kube.CoreV1().RESTClient().Get().AbsPath("/version").Timeout(repairInterval).Do(ctx).Error(); err != nil {
			return fmt.Errorf("traffic flows, but this node sees no changes: %w", err)
		}
		return nil
	}))
	return kube.WaitForSync(ctx, n.view)
}
