package agent

import (
	"cmp"
	"context"
	"time"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/nodegateway"
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
)

const joinPortTimeout = 15 * time.Second

func startNodeGateway(ctx context.Context, n *node) error {
	n.gateway = nodegateway.New(netns.None())
	name := network.NodeRecordName(n.config.NodeName)
	wake := kube.NewTrigger()
	n.view.NotifyModel(wake.Fire)
	n.view.IPs.OnChange(func(_, after *kubeovnv1.IP) {
		if after != nil && after.Name == name {
			wake.Fire()
		}
	})
	n.checks.Require("node gateway", n.reconcile(ctx, "node gateway", wake, func(ctx context.Context) error {
		record, err := n.view.Record(name)
		if err != nil {
			return err
		}
		model, _ := n.view.Model()
		state := gatewayState(record, model, n.datapath.PodMTU())
		state.Databases = nodegateway.DatabaseEndpoints(n.config.Northbound + "," + n.config.Southbound)
		state.OwnPorts, state.OwnPortClients = n.config.ownPorts, n.config.metricsClients
		return n.gateway.Apply(state, func() error { return attachJoinPort(ctx, n.datapath, record) })
	}))
	n.checks.Advise("node routes", n.gateway.Refused)
	n.podReadiness = append(n.podReadiness, func(ctx context.Context, _ *corev1.Pod, record *network.Record) error {
		if record.Vpc != network.DefaultVpc || record.Subnet == network.JoinSubnet {
			return nil
		}
		return n.gateway.Await(ctx, record.Subnet)
	})
	return nil
}

func gatewayState(join *network.Record, model *network.Model, podMTU int) nodegateway.State {
	state := nodegateway.State{MAC: join.MAC, MTU: cmp.Or(join.MTU, podMTU), Addresses: join.Addresses, Gateways: join.Gateways}
	for _, subnet := range model.Vpcs[network.DefaultVpc].Subnets {
		if subnet.Name == join.Subnet {
			continue
		}
		for _, prefix := range subnet.Prefixes() {
			served := nodegateway.Network{Subnet: subnet.Name, Prefix: prefix, MTU: subnet.MTU, Masquerade: subnet.NATOutgoing}
			if subnet.Central != nil {
				served.Source = ipnet.SameFamily(subnet.Central.Sources[join.Node], prefix.Addr())
			}
			state.Networks = append(state.Networks, served)
		}
	}
	return state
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
