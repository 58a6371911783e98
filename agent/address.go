package agent

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/agent/internal/nodeaddress"
	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/internal/network"
)

// internalIP returns the address that the Node states, or none.
func (n *node) internalIP() netip.Addr {
	if object, found := n.view.Node.Get("", n.config.NodeName); found {
		if addresses := network.InternalIPs(object); len(addresses) > 0 {
			return addresses[0]
		}
	}
	return netip.Addr{}
}

// awaitAddress waits for the Node, and returns its address or, if it states none, a provisional one.
func (n *node) awaitAddress(ctx context.Context) (netip.Addr, error) {
	for {
		changed := n.view.Changed()
		if address := n.internalIP(); address.IsValid() {
			return address, nil
		}
		if _, found := n.view.Node.Get("", n.config.NodeName); !found {
			n.log.Info("waiting for the Node to be registered", "node", n.config.NodeName)
		} else if address, err := nodeaddress.Toward(netns.None(), n.controlPlaneAddresses(ctx)); err != nil {
			n.log.Warn("waiting for the node's address", "error", err)
		} else {
			n.log.Info("the Node has no InternalIP yet; using the address of the route to the API server", "address", address)
			return address, nil
		}
		select {
		case <-changed:
		case <-time.After(repairInterval):
		case <-ctx.Done():
			return netip.Addr{}, context.Cause(ctx)
		}
	}
}

// controlPlaneAddresses returns the API server's and then OVN's, for an API server behind a proxy on the loopback.
func (n *node) controlPlaneAddresses(ctx context.Context) (addresses []netip.Addr) {
	host := n.kube.CoreV1().RESTClient().Get().URL().Hostname()
	servers, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // The others will do.
	for _, server := range servers {
		addresses = append(addresses, server.Unmap())
	}
	for _, database := range nodegateway.DatabaseEndpoints(n.config.Southbound) {
		addresses = append(addresses, database.Addr())
	}
	return addresses
}

// followAddress moves the tunnels when the Node states another address. One that it ceases to state stays in use.
func (n *node) followAddress() {
	n.view.Node.Notify(func() {
		if address := n.internalIP(); address.IsValid() {
			n.datapath.SetNodeAddress(address)
		}
	})
}
