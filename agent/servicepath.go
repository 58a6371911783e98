package agent

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/servicehost"
)

func startServicePath(ctx context.Context, n *node) error {
	services := n.datapath.Services()
	if services == nil {
		return servicehost.Remove(netns.None())
	}
	n.services = services
	wake, wakeVpcs := kube.NewTrigger(), kube.NewTrigger()
	n.allNodes.OnChange(func(before, after *corev1.Node) {
		if before == nil || after == nil || !slices.Equal(before.Status.Addresses, after.Status.Addresses) {
			wake.Fire()
		}
	})
	n.view.NotifyModel(wake.Fire)
	n.serviceDatapath = n.reconcile(ctx, "Service datapath", wake, func(context.Context) error {
		model, _ := n.view.Model()
		return errors.Join(services.SetUnserved(servicehost.Unserved(model)), servicehost.Apply(netns.None(), services, servicehost.State{
			Ranges: *n.currentRanges.Load(), MTU: n.datapath.PodMTU(), Nodes: n.nodeAddresses(),
			Databases: nodegateway.DatabaseEndpoints(n.config.Northbound + "," + n.config.Southbound), OwnPorts: n.config.ownPorts,
		}))
	})
	n.checks.Require("Service datapath", n.serviceDatapath)
	services.NotifyVpcs(wakeVpcs.Fire)
	n.checks.Advise("Services in VPCs", n.reconcile(ctx, "Services in VPCs", wakeVpcs, func(ctx context.Context) error {
		return servicehost.SyncVpcInterfaces(ctx, services, n.vpcPorts.SNATInterface)
	}))
	var alarm servicehost.Alarm
	n.checks.Advise("Service maps", n.reconcile(ctx, "Service maps", nil, func(context.Context) error {
		return errors.Join(services.Expire(), alarm.Check(services.Pressure(), time.Now()))
	}))
	n.metrics.MustRegister(servicehost.Metrics(services.Pressure))
	return nil
}

// nodeAddresses includes this node's provisional address, while its Node states none.
func (n *node) nodeAddresses() []netip.Addr {
	addresses := []netip.Addr{n.datapath.NodeAddress()}
	for _, node := range n.allNodes.List() {
		addresses = append(addresses, network.InternalIPs(node)...)
	}
	return addresses
}
