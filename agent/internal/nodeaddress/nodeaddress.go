// Package nodeaddress finds an address for a node whose Node has none yet. With an external
// cloud provider the kubelet leaves that to the cloud's controller, which may need Services to start.
package nodeaddress

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/veth"
)

// elsewhere are addresses for documentation, which only a default route leads to.
var elsewhere = []netip.Addr{netip.MustParseAddr("203.0.113.1"), netip.MustParseAddr("2001:db8:ffff::1")}

// Toward returns the source address of the node's route to the first suitable destination,
// or else that of its default route. It sends nothing.
func Toward(ns netns.NsHandle, destinations []netip.Addr) (netip.Addr, error) {
	handle, err := veth.Dial(ns)
	if err != nil {
		return netip.Addr{}, err
	}
	defer handle.Close()
	own, err := veth.Dump(func() ([]netlink.Addr, error) { return handle.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return netip.Addr{}, err
	}
	for _, destination := range slices.Concat(destinations, elsewhere) {
		// A virtual address that this node holds for now would be its own source, and may move.
		if slices.ContainsFunc(own, func(a netlink.Addr) bool { return ipnet.Prefix(a.IPNet) == ipnet.Host(destination) }) {
			continue
		}
		routes, _ := handle.RouteGet(destination.AsSlice()) // Without a route, the next destination is tried.
		if len(routes) > 0 && routes[0].Src.IsGlobalUnicast() {
			return ipnet.Addr(routes[0].Src), nil
		}
	}
	return netip.Addr{}, errors.New("the Node has no InternalIP, and no route shows the node's address; set the kubelet's --node-ip")
}
