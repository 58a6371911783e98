package agent

import (
	"context"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/agent/internal/supervisor"
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/internal/network"
)

const joinPortTimeout = 15 * time.Second

func startNodeGateway(
	ctx context.Context, sup *supervisor.Supervisor, s settings, view *nodeview.View, dp *datapath.Datapath,
) *nodegateway.Gateway {
	gateway := nodegateway.New(netns.None())
	wake := kube.NewTrigger()
	view.NotifyModel(wake.Fire)
	joinName := network.NodeRecordName(s.NodeName)
	view.IPs.OnChange(func(_, after *kubeovnv1.IP) {
		if after != nil && after.Name == joinName {
			wake.Fire()
		}
	})
	sup.Require(ctx, "node gateway", wake, func(ctx context.Context) error {
		join, err := view.JoinRecord()
		if err != nil {
			return err
		}
		state := nodegateway.StateOf(join, view.Networks(), dp.PodMTU())
		state.Databases = s.databases
		state.OwnPorts = s.ownPorts
		state.OwnPortClients = s.metricsClients
		return gateway.Apply(state, func() error { return attachJoinPort(ctx, dp, join) })
	})
	sup.Checks.Advise("node routes", gateway.Refused)
	return gateway
}

func attachJoinPort(ctx context.Context, d *datapath.Datapath, join *network.Record) error {
	ctx, cancel := context.WithTimeout(ctx, joinPortTimeout)
	defer cancel()
	err := d.Attach(ctx, datapath.Port{
		Name: join.Name, Interface: nodegateway.SwitchInterface, VPC: join.Vpc, MAC: join.MAC, Addresses: join.Addrs(), Forwards: true,
	})
	if err != nil {
		return err
	}
	return d.WaitInstalled(ctx, join.Name)
}
