package agent

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/pods/podport"
	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/agent/internal/vpcport"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/servicecidr"
	"github.com/weftnet/weft/internal/linux/firewall"
	"github.com/weftnet/weft/internal/linux/handover"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/bpflb"
	"github.com/weftnet/weft/services/relaypolicy"
	"github.com/weftnet/weft/services/servicehost"
)

// startServiceHost keeps the node around the Service maps in shape, and returns a check that the node can serve
// Services. With --services=ovn it removes what an earlier agent set up, and returns no check.
func startServiceHost(
	ctx context.Context, sup *supervisor.Supervisor, s settings, c cluster,
	dp *datapath.Datapath, ranges *servicecidr.Tracker, vpcPorts *vpcport.Ports,
) (healthy func() error, _ error) {
	// Setting the node up detaches the last agent's programs that this one has not taken over, so the filter's comes first.
	if err := startDNS(ctx, sup, s, c, dp); err != nil {
		return nil, err
	}
	const name = "Service datapath"
	sup.Step(name)
	services := dp.Services()
	if services == nil {
		return nil, servicehost.Remove(netns.None())
	}
	wake := kube.NewTrigger()
	c.nodes.OnChange(func(before, after *corev1.Node) {
		if !network.SameAddresses(before, after) {
			wake.Fire()
		}
	})
	c.view.NotifyModel(wake.Fire)
	applied := sup.Require(ctx, name, wake, func(context.Context) error {
		// This node's address may be provisional, and so in no Node.
		nodes := []netip.Addr{dp.NodeAddress()}
		for _, node := range c.nodes.List() {
			nodes = append(nodes, network.InternalIPs(node)...)
		}
		state := servicehost.State{Ranges: ranges.Current(), MTU: dp.PodMTU(), Nodes: nodes, Databases: s.databases, OwnPorts: s.ownPorts}
		return errors.Join(services.SetUnserved(servicehost.Unserved(c.view.Networks())), servicehost.Apply(netns.None(), services, state))
	})

	wakeVpcs, wakeClients := kube.NewTrigger(), kube.NewTrigger()
	services.NotifyVpcs(func() {
		wakeClients.Fire()
		wakeVpcs.Fire()
	})
	c.view.NotifyModel(wakeClients.Fire)
	sup.Advise(ctx, "Services' outside clients", wakeClients, func(context.Context) error {
		return services.ShowClients(c.view.Networks().HiddenClients)
	})
	sup.Advise(ctx, "Services in VPCs", wakeVpcs, func(ctx context.Context) error {
		return servicehost.SyncVpcInterfaces(ctx, services, vpcPorts.SNATInterface)
	})
	var alarm servicehost.Alarm
	sup.Advise(ctx, "Service maps", nil, func(context.Context) error {
		return errors.Join(services.Expire(), alarm.Check(services.Pressure(), time.Now()))
	})
	sup.Metrics.MustRegister(servicehost.Metrics(services.Pressure))
	return func() error { return errors.Join(dp.Healthy(), applied()) }, nil
}

// startServices returns once it has tried to write every Service to the maps. A new pod must pass the checks.
func startServices(
	ctx context.Context, sup *supervisor.Supervisor, s settings, c cluster, sockets *handover.Role,
	dp *datapath.Datapath, vpcPorts *vpcport.Ports, hostHealth func() error, hostFirewall *firewall.Keeper, enforcer *relaypolicy.Enforcer,
) (*bpflb.Watcher, []podport.ReadinessCheck, error) {
	const name = "Services"
	sup.Step(name)
	watcher, err := bpflb.Watch(ctx, c.client, c.view, s.services)
	if err != nil {
		return nil, nil, err
	}
	checks := []podport.ReadinessCheck{startClusterIPRoutes(ctx, sup, c, dp, watcher)}
	var serviceMaps servicemap.Programmer // It stays nil with --services=ovn.
	if services := dp.Services(); services != nil {
		serviceMaps = services
	}
	agentapi.Handle(sup.API, "GET "+agentapi.ServicesPath, func(*http.Request) ([]agentapi.Service, error) {
		return watcher.Report(serviceMaps)
	})
	if serviceMaps == nil {
		return watcher, checks, nil
	}

	guarded := enforcer.Guard(serviceMaps)
	hostPorts := startHostPorts(ctx, sup, s, c, watcher, guarded, dp.Services(), vpcPorts)
	serve := healthCheckServer(sup, sockets)
	writer := bpflb.NewSyncer(watcher, guarded, serve, sup.Metrics)
	nodeHealth := bpflb.NewNodeHealth(c.view.OwnNode, time.Now)
	sup.SyncAndAdvise(ctx, "kube-proxy health port", nil, nodeHealth.Listener(serve))
	// The first call claims the last agent's health-check sockets, and fills the maps before the node announces an address.
	sup.SyncAndAdvise(ctx, name, writer.Wake(), func(ctx context.Context) error {
		// A hostPort yields to a Service, and takes a port back from one. Its own loop reports failures.
		_ = hostPorts.Sync()
		err := writer.Sync(ctx)
		_ = hostPorts.Sync()
		hostFirewall.SetPorts(name, writer.HostPorts())
		// One Service that cannot be written must not take every node out of every balancer.
		if hostHealth() == nil {
			nodeHealth.Updated()
		}
		return err
	})
	return watcher, append(checks, hostPorts.Admit), nil
}

// startClusterIPRoutes serves the pods whose Subnets overlap the Service range.
func startClusterIPRoutes(
	ctx context.Context, sup *supervisor.Supervisor, c cluster, dp *datapath.Datapath, watcher *bpflb.Watcher,
) podport.ReadinessCheck {
	routes := &podport.ClusterIPRoutes{
		Datapath: dp, Cluster: c.view, ServedIn: watcher.ServedIn,
		ServiceCIDR: func() []netip.Prefix { return c.view.Networks().Config.ServiceCIDR },
	}
	wake := kube.NewTrigger()
	c.view.NotifyModel(wake.Fire)
	watcher.NotifyClusterIPs(func(clusterIP netip.Addr) {
		if routes.Concerns(clusterIP) {
			wake.Fire()
		}
	})
	sup.Advise(ctx, "ClusterIPs in Subnets", wake, routes.Sync)
	return routes.Admit
}

// healthCheckServer serves on sockets that pass from one agent to the next.
func healthCheckServer(sup *supervisor.Supervisor, sockets *handover.Role) bpflb.ServeFunc {
	return func(ctx context.Context, port uint16, handler http.Handler) error {
		address := fmt.Sprintf(":%d", port)
		listener, err := sockets.Listen("health-check"+address, func() (net.Listener, error) { return net.Listen("tcp", address) })
		if err == nil {
			sup.Serve(ctx, "health check on "+address, listener, handler)
		}
		return err
	}
}
