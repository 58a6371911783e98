package agent

import (
	"context"
	"errors"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/bgp"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/linux/firewall"
	"github.com/weftnet/weft/services/bpflb"
	"github.com/weftnet/weft/services/loadbalancer"
)

func startLoadBalancer(
	ctx context.Context, sup *supervisor.Supervisor, s settings, c cluster, services *bpflb.Watcher,
	announcer *bgp.Announcer, hostFirewall *firewall.Keeper,
) error {
	const name = "LoadBalancer addresses"
	sup.Step(name)
	vips, err := loadbalancer.NewVIPManager(netns.None(), balancerStateFile, sup.Log.With("part", name))
	if err != nil {
		return err
	}
	sup.OnStop(vips.Close)
	wake := kube.NewTrigger()
	var planner interface{ Plan() []loadbalancer.Address }
	if len(s.balancerRanges.Ranges()) == 0 {
		planner, err = loadbalancer.NewExternalPlanner(ctx, c.client, services.IsNode, wake.Fire)
	} else {
		planner, err = loadbalancer.NewPlanner(ctx, c.client, s.NodeName, s.balancerRanges, s.proxyNodes, services, wake.Fire)
		c.view.NotifyModel(wake.Fire)
	}
	if err != nil {
		return err
	}
	// The BGP sessions must open with the routes of the first call.
	sup.SyncAndAdvise(ctx, name, wake, func(context.Context) error {
		addresses := planner.Plan()
		hostFirewall.SetPorts(name, loadbalancer.ProxyPorts(addresses))
		routed, err := vips.Sync(addresses)
		if len(routed) > 0 {
			announcer.Announce(name, balancerRoutes(routed))
		} else if err == nil {
			announcer.Withdraw(name)
		}
		return err
	})
	sup.Go(ctx, name, func(ctx context.Context) error {
		var watching sync.WaitGroup
		watching.Go(func() { vips.WatchProxy(ctx, pingProxy, wake.Fire) })
		err := vips.Run(ctx)
		watching.Wait()
		if !errors.Is(context.Cause(ctx), errSuperseded) {
			vips.Part(pingProxy)
		}
		return err
	})
	sup.Metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "weft_load_balancer_addresses", Help: "LoadBalancer addresses that this node holds.",
	}, func() float64 { return float64(vips.Count()) }))
	return nil
}

var proxyClient = agentapi.NewClient(agentapi.DefaultProxySocket)

// pingProxy takes any answer for a sign of life, a refusal too.
func pingProxy(ctx context.Context) error {
	_, err := proxyClient.Read(ctx, agentapi.ProxyAlivePath)
	if _, silent := errors.AsType[*agentapi.UnreachableError](err); silent {
		return err
	}
	return nil
}

func balancerRoutes(addresses []loadbalancer.Address) (announcement bgp.Announcement) {
	for _, a := range addresses {
		announcement.Routes = append(announcement.Routes, bgp.Route{Prefix: ipnet.Host(a.Addr), Owner: "Service/" + a.Service})
	}
	return announcement
}
