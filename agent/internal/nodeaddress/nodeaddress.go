// Package nodeaddress finds this node's own address, from which its tunnels start. That is the first of
// network.InternalIPs. With an external cloud provider the Node has none until the cloud's controller runs,
// which may need Services to start, so until then the node's routes decide. It reads the kernel's routes and sends nothing.
package nodeaddress

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/internal/network"
)

// retryInterval is how often Await looks at the routes again.
const retryInterval = 10 * time.Second

// stated returns the first InternalIP of the node's Node. registered is false while there is no Node.
func stated(view *nodeview.View) (address netip.Addr, registered bool) {
	node, registered := view.OwnNode()
	if !registered {
		return address, false
	}
	if addresses := network.InternalIPs(node); len(addresses) > 0 {
		address = addresses[0]
	}
	return address, true
}

// Await waits for the node's Node, and returns its address. If it states none, the result is provisional: the source
// of the route to the API server or, for an API server behind a proxy on the loopback, to one of OVN's databases.
func Await(ctx context.Context, view *nodeview.View, apiServer string, databases []netip.AddrPort, log *slog.Logger) (netip.Addr, error) {
	for {
		changed := view.Changed()
		address, registered := stated(view)
		if address.IsValid() {
			return address, nil
		}
		if !registered {
			log.Info("waiting for the Node to be registered", "node", view.NodeName())
		} else if address, err := toward(netns.None(), controlPlane(ctx, apiServer, databases)); err != nil {
			log.Warn("waiting for the node's address", "error", err)
		} else {
			log.Info("the Node has no InternalIP yet; using the address of the route to the API server", "address", address)
			return address, nil
		}
		select {
		case <-changed:
		case <-time.After(retryInterval):
		case <-ctx.Done():
			return netip.Addr{}, context.Cause(ctx)
		}
	}
}

func controlPlane(ctx context.Context, apiServer string, databases []netip.AddrPort) (addresses []netip.Addr) {
	servers, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", apiServer) // The databases will do.
	for _, server := range servers {
		addresses = append(addresses, server.Unmap())
	}
	for _, database := range databases {
		addresses = append(addresses, database.Addr())
	}
	return addresses
}

// Follow calls set with the address that the Node states, after each change to the Node.
// An address that it ceases to state stays in use.
func Follow(view *nodeview.View, set func(netip.Addr)) {
	view.Node.Notify(func() {
		if address, _ := stated(view); address.IsValid() {
			set(address)
		}
	})
}
