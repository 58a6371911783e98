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
	"github.com/weftnet/weft/services/servicehost"
)

func startServicePath(ctx context.Context, n *node) error {
	services := n.datapath.Services()
	if services == nil {
		return servicehost.Remove(netns.None())
	}
	n.services = services
	wake, wakeGates := kube.NewTrigger(), kube.NewTrigger()
	n.allNodes.OnChange(func(before, after *corev1.Node) {
		if before == nil || after == nil || !slices.Equal(before.Status.Addresses, after.Status.Addresses) {
			wake.Fire()
		}
	})
	n.view.NotifyModel(wake.Fire)
	n.checks.Require("Service datapath", n.reconcile(ctx, "Service datapath", wake, func(context.Context) error {
		model, _ := n.view.Model()
		return errors.Join(services.SetUnserved(servicehost.Unserved(model)), servicehost.Apply(netns.None(), services, servicehost.State{
			Ranges: n.config.ranges, MTU: n.datapath.PodMTU(), Nodes: nodeAddresses(n.allNodes.List()),
			Databases: nodegateway.DatabaseEndpoints(n.config.Northbound + "," + n.config.Southbound), OwnPorts: n.config.ownPorts,
		}))
	}))
	services.NotifyVpcs(wakeGates.Fire)
	n.checks.Advise("Services in VPCs", n.reconcile(ctx, "Services in VPCs", wakeGates, func(ctx context.Context) error {
		return servicehost.SyncGates(ctx, services, n.vpcPorts.Gate)
	}))
	var alarm servicehost.Alarm
	n.checks.Advise("Service maps", n.reconcile(ctx, "Service maps", nil, func(context.Context) error {
		return errors.Join(services.Expire(), alarm.Check(services.Pressure(), time.Now()))
	}))
	n.metrics.MustRegister(servicehost.Metrics(services.Pressure))
	return nil
}

func nodeAddresses(nodes []*corev1.Node) (addresses []netip.Addr) {
	for _, node := range nodes {
		for _, a := range node.Status.Addresses {
			if addr, err := netip.ParseAddr(a.Address); err == nil && a.Type == corev1.NodeInternalIP {
				addresses = append(addresses, addr)
			}
		}
	}
	return addresses
}
