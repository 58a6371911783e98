package nodegateway

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
)

// routeProtocol marks the routes that are Weft's to remove. No routing daemon has registered it.
const routeProtocol netlink.RouteProtocol = 87

// routable leaves out the networks whose route would cut the node off, or has no next hop.
func routable(end veth.End, want State) (served []Network, refused map[string]error, err error) {
	own, err := veth.Dump(func() ([]netlink.Addr, error) { return end.AddrList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, nil, fmt.Errorf("list the node's addresses: %w", err)
	}
	refused = map[string]error{}
	for _, network := range want.Networks {
		clash := slices.IndexFunc(own, func(a netlink.Addr) bool { return ipnet.Prefix(a.IPNet).Overlaps(network.Prefix) })
		switch {
		case clash >= 0:
			refused[network.Subnet] = fmt.Errorf("%s of Subnet %s overlaps the node's own %s; give the Subnet another cidrBlock",
				network.Prefix, network.Subnet, own[clash].IPNet)
		// A family that the join Subnet lacks works between pods only, as the Subnet's condition says.
		case ipnet.FirstOfFamily(want.Gateways, network.Prefix.Addr()).IsValid():
			served = append(served, network)
		}
	}
	return served, refused, nil
}

type route struct {
	destination netip.Prefix
	gateway     netip.Addr
	mtu         int
}

func syncRoutes(end veth.End, networks []Network, gateways []netip.Addr) error {
	index := end.Link.Attrs().Index
	have, err := veth.Dump(func() ([]netlink.Route, error) {
		filter := &netlink.Route{LinkIndex: index, Protocol: routeProtocol}
		return end.RouteListFiltered(netlink.FAMILY_ALL, filter, netlink.RT_FILTER_OIF|netlink.RT_FILTER_PROTOCOL)
	})
	if err != nil {
		return fmt.Errorf("list the routes through %s: %w", network.JoinInterface, err)
	}
	present := map[route]bool{}
	for _, r := range have {
		present[route{ipnet.Prefix(r.Dst), ipnet.Addr(r.Gw), r.MTU}] = true
	}
	var errs []error
	wanted := map[netip.Prefix]bool{}
	for _, network := range networks {
		r := route{network.Prefix, ipnet.FirstOfFamily(gateways, network.Prefix.Addr()), min(network.MTU, end.Link.Attrs().MTU)}
		wanted[r.destination] = true
		if present[r] {
			continue
		}
		err := end.RouteReplace(&netlink.Route{
			LinkIndex: index, Protocol: routeProtocol, Dst: ipnet.From(r.destination), Gw: r.gateway.AsSlice(), MTU: r.mtu,
		})
		if err != nil {
			errs = append(errs, fmt.Errorf("add the route to %s: %w", r.destination, err))
		}
	}
	for _, r := range have {
		if !wanted[ipnet.Prefix(r.Dst)] {
			if err := end.RouteDel(&r); err != nil {
				errs = append(errs, fmt.Errorf("remove the route to %s: %w", r.Dst, err))
			}
		}
	}
	return errors.Join(errs...)
}
