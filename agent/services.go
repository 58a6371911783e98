package agent

import (
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/services/syncer"
)

func startServices(ctx context.Context, n *node) (err error) {
	const name = "Services"
	n.serviceView, err = syncer.Watch(ctx, n.kube, n.view, n.allNodes, n.config.NodeName, n.config.services)
	if err != nil {
		return err
	}
	agentapi.Handle(n.api, "GET "+agentapi.ServicesPath, func(*http.Request) ([]agentapi.Service, error) { return n.serviceView.Report(n.services) })
	if n.services == nil {
		return nil
	}
	syncer := syncer.NewSyncer(n.serviceView, n.services, n.serveHealthCheck, n.metrics)
	health := n.serveNodeHealth(ctx)
	sync := func(ctx context.Context) error {
		err := syncer.Sync(ctx)
		n.firewall.SetPorts(name, syncer.HostPorts())
		// One Service that cannot be written must not take every node out of every balancer.
		if n.datapath.Healthy() == nil && n.serviceDatapath() == nil {
			health.Updated()
		}
		return err
	}
	// This claims the last agent's health-check sockets, and fills the maps before the node announces an address.
	// The loop reports any failure.
	_ = sync(ctx)
	n.checks.Advise(name, n.reconcile(ctx, name, syncer.Wake(), sync))
	return nil
}

func (n *node) serveHealthCheck(ctx context.Context, port uint16, handler http.Handler) error {
	address := fmt.Sprintf(":%d", port)
	listener, err := n.handover.Listen("health-check"+address, func() (net.Listener, error) { return net.Listen("tcp", address) })
	if err == nil {
		n.serve(ctx, "health check on "+address, listener, handler)
	}
	return err
}
