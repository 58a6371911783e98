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

// toward returns the source address of the node's route to the first suitable destination,
// or else that of its default route. It sends nothing.
func toward(ns netns.NsHandle, destinations []netip.Addr) (netip.Addr, error) {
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
		if source := sourceOf(handle.RouteGet(destination.AsSlice())); source.IsGlobalUnicast() {
			return source, nil
		}
	}
	return netip.Addr{}, errors.New("the Node has no InternalIP, and no route shows the node's address; set the kubelet's --node-ip")
}

// SourceFor asks the kernel which address the node would send from.
func SourceFor(destination netip.Addr) (netip.Addr, bool) {
	source := sourceOf(netlink.RouteGet(destination.AsSlice()))
	return source, source.IsValid()
}

// sourceOf takes the result of a route look-up, and returns no address if there is no route.
func sourceOf(routes []netlink.Route, err error) netip.Addr {
	if err != nil || len(routes) == 0 {
		return netip.Addr{}
	}
	return ipnet.Addr(routes[0].Src)
}
