package datapath

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/ovn/vswitch"
)

// The userspace datapath ends tunnels only on a bridge whose own device has
// the tunnel address. That bridge gets a copy of the address and stays down,
// so the node keeps its addresses and routes where they were, and stays
// reachable while Open vSwitch is away.
const physicalBridge = "br-phy"

// ownerKey, in a bridge's external_ids, tells Weft's br-phy from an administrator's.
const ownerKey = "weft-owned"

func (d *Datapath) ensureUserspace(ctx context.Context, up uplink) error {
	if have, err := d.ovs.Bridge(physicalBridge); err == nil && have.ExternalIDs[ownerKey] == "" {
		return fmt.Errorf("the userspace datapath needs the bridge name %s, which is taken; remove or rename that bridge", physicalBridge)
	}
	err := d.ovs.EnsureBridge(ctx, vswitch.Bridge{
		Name: physicalBridge, DatapathType: "netdev", FailMode: "standalone",
		ExternalIDs: map[string]string{ownerKey: "true"},
		OtherConfig: map[string]string{"hwaddr": up.link.Attrs().HardwareAddr.String()},
	})
	if err != nil {
		return err
	}
	bridge, err := d.awaitDevice(ctx, physicalBridge)
	if err != nil {
		return err
	}
	if err := d.host.copyAddress(bridge, up.address); err != nil {
		return err
	}
	if err := d.dropKernelRoutes(ctx, bridge); err != nil {
		return err
	}
	if d.fast.cache != nil {
		// Conntrack sees only some of a cached flow's packets. The kernel datapath allows for that by itself.
		if _, err := d.appctl(ctx, "dpctl/ct-disable-tcp-seq-chk", "netdev@ovs-netdev"); err != nil {
			return err
		}
	}
	if d.usesTaps() && up.hookable() == nil {
		return d.tapUplink(ctx, up)
	}
	d.warnOf("uplink", d.hookUplink(up, 0))
	return d.bridgeUplink(ctx, up)
}

const (
	uplinkTap = "wo-uplink"
	// madeUpMAC is the one that the uplink tap's program gives when it is asked.
	madeUpMAC = "02:77:65:66:74:01"
)

// tapUplink gives Open vSwitch a tap in place of the uplink. All its tunnels
// lead to one made-up neighbour there, and the kernel routes them from the tap.
// So no packet is lost to Open vSwitch's own neighbour discovery, which drops while it asks.
func (d *Datapath) tapUplink(ctx context.Context, up uplink) error {
	port := vswitch.Port{Bridge: physicalBridge, Name: uplinkTap, Type: "internal", MTU: up.link.Attrs().MTU}
	if err := d.setPhysicalPort(ctx, port); err != nil {
		return err
	}
	tap, err := d.awaitTap(ctx, uplinkTap)
	if err != nil {
		return err
	}
	if err := d.hookUplink(up, tap); err != nil {
		return err
	}
	d.warnOf("uplink", nil)
	// The neighbour has the bridge's own address, the one address sure to be on its network.
	neighbour := up.address.Addr()
	if _, err := d.appctl(ctx, "tnl/neigh/set", physicalBridge, neighbour.String(), madeUpMAC); err != nil {
		return err
	}
	// Open vSwitch ranks an added route as if its prefix were 32 bits longer. In IPv4 these two then beat any of the kernel's.
	if neighbour.Is4() {
		return d.setTunnelRoutes(ctx, map[netip.Prefix]netip.Addr{
			netip.MustParsePrefix("0.0.0.0/1"): neighbour, netip.MustParsePrefix("128.0.0.0/1"): neighbour,
		})
	}
	routes, err := d.host.routes(up)
	if err != nil {
		return err
	}
	want := map[netip.Prefix]netip.Addr{
		netip.MustParsePrefix("::/1"): neighbour, netip.MustParsePrefix("8000::/1"): neighbour, up.address.Masked(): neighbour,
	}
	for prefix := range routes {
		if prefix.Addr().IsGlobalUnicast() && prefix != netip.PrefixFrom(neighbour, neighbour.BitLen()) {
			want[prefix] = neighbour
		}
	}
	return d.setTunnelRoutes(ctx, want)
}

// routes returns the gateway, or none, of each of the kernel's routes through the uplink, in the tunnels' family.
func (h *host) routes(up uplink) (map[netip.Prefix]netip.Addr, error) {
	family := netlink.FAMILY_V6
	if up.address.Addr().Is4() {
		family = netlink.FAMILY_V4
	}
	routes, err := veth.Dump(func() ([]netlink.Route, error) { return h.RouteList(up.link, family) })
	if err != nil {
		return nil, fmt.Errorf("list the routes of %s: %w", up.link.Attrs().Name, err)
	}
	gateways := map[netip.Prefix]netip.Addr{}
	for _, route := range routes {
		// Of several routes to one prefix, Open vSwitch can use only one whose gateway is in the uplink's own network.
		if route.Dst != nil && !up.address.Contains(gateways[ipnet.Prefix(route.Dst)]) {
			gateway, _ := netip.AddrFromSlice(route.Gw)
			gateways[ipnet.Prefix(route.Dst)] = gateway.Unmap()
		}
	}
	return gateways, nil
}

func (d *Datapath) removeUserspace(ctx context.Context) error {
	if have, err := d.ovs.Bridge(physicalBridge); err == nil && have.ExternalIDs[ownerKey] != "" {
		return d.ovs.RemoveBridge(ctx, physicalBridge)
	}
	return nil
}

// awaitDevice returns the device of an internal port once ovs-vswitchd has made it.
func (d *Datapath) awaitDevice(ctx context.Context, name string) (netlink.Link, error) {
	if _, err := d.ovs.WaitPort(ctx, name, func(p vswitch.Port) bool { return p.OFPort > 0 }); err != nil {
		return nil, fmt.Errorf("wait for ovs-vswitchd to add %s: %w", name, err)
	}
	link, err := d.host.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("find %s, which ovs-vswitchd should have made: %w", name, err)
	}
	return link, nil
}

// copyAddress leaves the bridge's device down, with want as its only address and no route.
func (h *host) copyAddress(bridge netlink.Link, want netip.Prefix) error {
	if isUp(bridge) {
		if err := h.LinkSetDown(bridge); err != nil {
			return fmt.Errorf("take %s down: %w", physicalBridge, err)
		}
	}
	addresses, err := h.addresses(bridge)
	if err != nil {
		return err
	}
	found := false
	for _, a := range addresses {
		if ipnet.Prefix(a.IPNet) == want {
			found = true
		} else if err := h.AddrDel(bridge, &a); err != nil {
			return fmt.Errorf("remove %s from %s: %w", a.IPNet, physicalBridge, err)
		}
	}
	if found {
		return nil
	}
	ipNet := &net.IPNet{IP: want.Addr().AsSlice(), Mask: net.CIDRMask(want.Bits(), want.Addr().BitLen())}
	if err := h.AddrAdd(bridge, &netlink.Addr{IPNet: ipNet, Flags: unix.IFA_F_NOPREFIXROUTE | unix.IFA_F_NODAD}); err != nil {
		return fmt.Errorf("add %s to %s: %w", want, physicalBridge, err)
	}
	return nil
}

// dropKernelRoutes removes the local route that came with the bridge's address. Whenever a link changes, Open vSwitch
// forgets the kernel's routes and reads them again, and meanwhile ends no tunnel on a device that had one.
func (d *Datapath) dropKernelRoutes(ctx context.Context, bridge netlink.Link) error {
	filter := &netlink.Route{LinkIndex: bridge.Attrs().Index, Table: unix.RT_TABLE_LOCAL}
	routes, err := veth.Dump(func() ([]netlink.Route, error) {
		return d.host.RouteListFiltered(netlink.FAMILY_ALL, filter, netlink.RT_FILTER_OIF|netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return fmt.Errorf("list the routes of %s: %w", physicalBridge, err)
	}
	if len(routes) == 0 {
		return nil
	}
	for _, route := range routes {
		route.Flags = 0 // the kernel refuses its own status flags
		if err := d.host.RouteDel(&route); err != nil {
			return fmt.Errorf("remove the route %s of %s: %w", route.Dst, physicalBridge, err)
		}
	}
	// Only a route that is added after Open vSwitch has forgotten those makes it end tunnels there again.
	for {
		table, err := d.appctl(ctx, "ovs/route/show")
		if err != nil {
			return err
		}
		if len(parseTunnelRoutes(table, fromKernel)) == 0 {
			return d.setTunnelRoutes(ctx, nil)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// bridgeUplink lets Open vSwitch read and write the uplink itself, by the kernel's routes.
func (d *Datapath) bridgeUplink(ctx context.Context, up uplink) error {
	attrs := up.link.Attrs()
	if err := d.setPhysicalPort(ctx, vswitch.Port{Bridge: physicalBridge, Name: attrs.Name}); err != nil {
		return err
	}
	// Open vSwitch drops frames that were merged beyond the MTU.
	if err := disableOffload(d.host.ns, attrs.Index, unix.ETHTOOL_SGRO); err != nil {
		return err
	}
	routes, err := d.host.routes(up)
	if err != nil {
		return err
	}
	// Open vSwitch refuses a gateway outside the bridge's own network.
	maps.DeleteFunc(routes, func(_ netip.Prefix, gateway netip.Addr) bool { return !up.address.Contains(gateway) })
	routes[up.address.Masked()] = netip.Addr{}
	return d.setTunnelRoutes(ctx, routes)
}

// setPhysicalPort makes port the only one of the physical bridge, beside those of ProviderPort.
func (d *Datapath) setPhysicalPort(ctx context.Context, port vswitch.Port) error {
	rows, err := d.ovs.Ports(physicalBridge)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if row.Name != port.Name && !isProviderPort(row) {
			if err := d.ovs.RemovePort(ctx, row.Name); err != nil {
				return err
			}
		}
	}
	return d.ovs.EnsurePort(ctx, port)
}

// setTunnelRoutes sets the gateway, or none, of each prefix in ovs-vswitchd's
// own routing table, which it forgets when it restarts.
func (d *Datapath) setTunnelRoutes(ctx context.Context, want map[netip.Prefix]netip.Addr) error {
	table, err := d.appctl(ctx, "ovs/route/show")
	if err != nil {
		return err
	}
	have := parseTunnelRoutes(table, fromUser)
	if maps.Equal(have, want) {
		return nil
	}
	// Removing any route stops tunnels from ending on the bridge until one is added.
	for prefix := range have {
		if _, ok := want[prefix]; !ok {
			if _, err := d.appctl(ctx, "ovs/route/del", prefix.String()); err != nil {
				return err
			}
		}
	}
	for prefix, gateway := range want {
		args := []string{prefix.String(), physicalBridge}
		if gateway.IsValid() {
			args = append(args, gateway.String())
		}
		if _, err := d.appctl(ctx, "ovs/route/add", args...); err != nil {
			return err
		}
	}
	return nil
}

// The origins of routes in ovs-vswitchd's table.
const fromUser, fromKernel = "User:", "Cached:"

// parseTunnelRoutes reads lines such as "User: 0.0.0.0/0 dev br-phy GW 10.0.0.1 SRC 10.0.0.2".
func parseTunnelRoutes(table, origin string) map[netip.Prefix]netip.Addr {
	routes := map[netip.Prefix]netip.Addr{}
	for line := range strings.Lines(table) {
		words := strings.Fields(line)
		if len(words) < 6 || words[0] != origin || words[3] != physicalBridge {
			continue
		}
		prefix, err := netip.ParsePrefix(words[1])
		if err != nil {
			continue
		}
		var gateway netip.Addr
		if words[4] == "GW" {
			gateway, _ = netip.ParseAddr(words[5])
		}
		routes[prefix] = gateway
	}
	return routes
}
