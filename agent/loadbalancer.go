package agent

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/bgp"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/services/loadbalancer"
)

func startLoadBalancer(ctx context.Context, n *node) error {
	const name = "LoadBalancer addresses"
	holder, err := loadbalancer.NewHolder(netns.None(), balancerLedger, n.log.With("part", name))
	if err != nil {
		return err
	}
	n.closers = append(n.closers, holder.Close)
	wake := kube.NewTrigger()
	var planner interface{ Plan() []loadbalancer.Address }
	if len(n.config.balancerRanges.Ranges()) == 0 {
		planner, err = loadbalancer.NewExternalPlanner(ctx, n.kube, wake.Fire)
	} else {
		planner, err = loadbalancer.NewPlanner(ctx, n.kube, n.config.NodeName, n.config.balancerRanges, n.config.proxyNodes, wake.Fire)
	}
	if err != nil {
		return err
	}
	sync := func(context.Context) error {
		addresses := planner.Plan()
		n.firewall.SetPorts(name, loadbalancer.ProxyPorts(addresses))
		routed, err := holder.Sync(addresses)
		if len(routed) > 0 {
			n.bgp.Announce(name, balancerRoutes(routed))
		} else if err == nil {
			n.bgp.Withdraw(name)
		}
		return err
	}
	// The BGP sessions must open with these routes. The loop reports any failure.
	_ = sync(ctx)
	n.checks.Advise(name, n.reconcile(ctx, name, wake, sync))
	n.run(ctx, name, holder.Run)
	n.metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weft_load_balancer_addresses", Help: "LoadBalancer addresses that this node holds.",
	}, func() float64 { return float64(holder.Held()) }))
	return nil
}

func balancerRoutes(addresses []loadbalancer.Address) (announcement bgp.Announcement) {
	for _, a := range addresses {
		announcement.Routes = append(announcement.Routes, bgp.Route{Prefix: ipnet.Host(a.Addr), Owner: "Service/" + a.Service})
	}
	return announcement
}
