package vpcdial

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
)

// nodePorts are those at which other hosts trust a node's source address: Geneve, which can carry any VPC's traffic, BFD and BGP.
var nodePorts = map[string][]int{"udp": {6081, 3784, 4784}, "tcp": {179}}

// Limits keep a route's author from using the node's privileges. Backends in the default VPC are dialled from the node's own address.
type Limits struct {
	Ranges func() network.Config
	// ClosedPorts are TCP ports at which Weft's servers trust a node's address.
	ClosedPorts []int
}

// confine prepares dialer for an address in the default VPC, or refuses it.
func (l Limits) confine(dialer *net.Dialer, protocol string, address netip.AddrPort) error {
	if protocol == "tcp" && address.Port() == network.CounterStorePort {
		return fmt.Errorf("tcp port %d is that of Weft's counter store, and closed to backends in the default VPC", address.Port())
	}
	port := int(address.Port())
	closed := slices.Contains(nodePorts[protocol], port) || protocol == "tcp" && slices.Contains(l.ClosedPorts, port)
	if closed && !ipnet.Covers(l.Ranges().PodCIDR, address.Addr()) {
		return fmt.Errorf("%s port %d is Weft's own, and closed to backends outside the pods' range", protocol, port)
	}
	// The kubelet's probes are routed into tenants' VPCs by their ports. This look-up has
	// none, and a socket that is bound to the device it finds cannot follow those routes. They may
	// lie in the pods' range too, once the default Subnet has been renumbered.
	routes, err := netlink.RouteGet(address.Addr().AsSlice())
	if err != nil || len(routes) == 0 {
		return fmt.Errorf("find the route to %s: %w", address.Addr(), err)
	}
	if routes[0].Type == unix.RTN_LOCAL {
		return nil
	}
	dialer.Control = func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) {
			err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_BINDTOIFINDEX, routes[0].LinkIndex)
		})
		return errors.Join(controlErr, err)
	}
	return nil
}
