package agent

import (
	"context"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/internal/agentapi"
)

func startDatapath(ctx context.Context, n *node) error {
	address, err := n.awaitAddress(ctx)
	if err != nil {
		return err
	}
	d, err := datapath.Open(ctx, datapath.Config{
		NodeName: n.config.NodeName, NodeAddress: address, TunnelInterface: n.config.TunnelInterface,
		Southbound: n.config.Southbound, Kind: n.config.datapathKind, MTU: n.config.MTU,
		FastPath: n.config.FastPath, MaxFlows: n.config.FastPathFlows, Services: n.config.Services == ServicesBPF,
		MaxConnections: n.config.ServiceConnections, MaxBackends: n.config.ServiceBackends,
		OVSRunDir: ovsRunDir, PinDir: pinDir, StateDir: stateDir, Logger: n.log.With("part", "datapath"),
	})
	if err != nil {
		return err
	}
	n.datapath = d
	n.followAddress()
	n.closers = append(n.closers, d.Close)
	n.run(ctx, "datapath", d.Run)
	n.checks.Require("datapath", d.Healthy)
	n.describeDatapath.Store(new(func(s *agentapi.Status) {
		fast, _ := d.FastPath() // The state is known even if the counters cannot be read.
		s.Datapath, s.FastPath, s.PodMTU = string(d.Kind()), fast.State, d.PodMTU()
	}))
	return nil
}
