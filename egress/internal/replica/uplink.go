package replica

import (
	"cmp"
	"errors"
	"fmt"
	"net"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/veth"
)

func uplinkFault(reason, format string, args ...any) error {
	return plan.Fault{Reason: reason, Message: fmt.Sprintf(format, args...), Lasting: true}
}

// Bridge finds the Open vSwitch bridge that has the node's interface, and returns a port of it on a VLAN or,
// with 0, untagged. If no bridge has the interface the result is empty, unless claim is set: then it makes such a bridge.
type Bridge func(iface string, vlan int, claim bool) (device string, err error)

// findParent returns the node's device that leads to the external network.
func (s *namespace) findParent(uplink plan.Uplink, bridge Bridge) (netlink.Link, error) {
	link, err := s.findUplink(uplink.Interface)
	if err != nil {
		return nil, err
	}
	throughBridge := func(claim bool) (netlink.Link, error) {
		if bridge == nil {
			return nil, nil
		}
		device, err := bridge(link.Attrs().Name, uplink.VLAN, claim)
		if device == "" || err != nil {
			return nil, err
		}
		return s.host.LinkByName(device)
	}
	if port, err := throughBridge(false); port != nil || err != nil {
		return port, err
	}
	if uplink.VLAN == 0 {
		return link, nil
	}
	// A failure to list is not a fault of the uplink, which would take the external interface away.
	tagged, err := s.findVLAN(link, uplink.VLAN)
	if tagged != nil || err != nil {
		return tagged, err
	}
	tagged, err = s.addVLAN(link, uplink.VLAN)
	if errors.Is(err, unix.EOPNOTSUPP) { // the kernel has no 8021q module
		if port, err := throughBridge(true); port != nil || err != nil {
			return port, err
		}
	}
	if err != nil {
		return nil, uplinkFault("UplinkUnusable",
			"cannot add VLAN %d to %s: %v; correct the Vlan's id or the interface", uplink.VLAN, link.Attrs().Name, err)
	}
	return tagged, nil
}

// ensureOutside makes the interface on the external network, and returns the device for its heartbeats.
// A macvlan leaves the parent's own addresses and routes as they are.
func (s *namespace) ensureOutside(p *plan.Plan, node string, parent netlink.Link) (device string, err error) {
	mine, _ := p.Replica(node)
	self, name := plan.ReplicaID(node), parent.Attrs().Name
	mtu := cmp.Or(mine.Uplink.MTU, parent.Attrs().MTU)
	if mtu > parent.Attrs().MTU {
		return "", uplinkFault("UplinkUnusable", "the MTU %d exceeds that of %s, %d; lower it", mtu, name, parent.Attrs().MTU)
	}
	ensure := func(device string, mac net.HardwareAddr) error {
		attrs := netlink.LinkAttrs{Name: device, HardwareAddr: mac, MTU: mtu}
		err := s.ensureMacvlan(s.host, parent, netlink.Macvlan{LinkAttrs: attrs, Mode: macvlanModes[mine.Uplink.Mode]})
		if errors.Is(err, unix.EBUSY) {
			return uplinkFault("UplinkUnusable", "%s belongs to a bridge or a bond; name that device instead", name)
		}
		return err
	}
	// ExternalMAC moves between outsideLink and watchLink when Outside.MAC is set or cleared. The device that loses it changes first.
	if p.Outside.MAC == "" {
		return outsideLink, errors.Join(deleteLink(s.links, watchLink), ensure(outsideLink, p.ExternalMAC(self)))
	}
	held, err := s.heldEgressIPs(p)
	if err != nil {
		return "", err
	}
	return watchLink, cmp.Or(ensure(outsideLink, p.ForwardingMAC(self, held != 0)), ensure(watchLink, p.ExternalMAC(self)))
}

func (s *namespace) removeOutside() error {
	return errors.Join(deleteLink(s.links, outsideLink), deleteLink(s.links, watchLink))
}

func (s *namespace) findUplink(name string) (netlink.Link, error) {
	if name == "" {
		return s.defaultRouteLink()
	}
	link, err := findLink(s.host, name)
	if err == nil && link == nil {
		err = uplinkFault("UplinkNotFound",
			"there is no interface %q; correct the name, or keep the gateway off this node with spec.nodeSelector", name)
	}
	return link, err
}

func (s *namespace) defaultRouteLink() (netlink.Link, error) {
	routes, err := veth.Dump(func() ([]netlink.Route, error) { return s.host.RouteList(nil, netlink.FAMILY_ALL) })
	if err != nil {
		return nil, fmt.Errorf("list the node's routes: %w", err)
	}
	for _, route := range routes {
		if route.LinkIndex != 0 && route.Type == unix.RTN_UNICAST && prefixOf(route.Dst).Bits() == 0 {
			return s.host.LinkByIndex(route.LinkIndex)
		}
	}
	return nil, uplinkFault("UplinkNotFound", "the node has no default route; name the interface in the attachment's \"master\"")
}

// findVLAN returns the node's device that tags frames on parent, or nil.
func (s *namespace) findVLAN(parent netlink.Link, id int) (netlink.Link, error) {
	links, err := veth.Dump(s.host.LinkList)
	if err != nil {
		return nil, fmt.Errorf("list the node's devices: %w", err)
	}
	for _, link := range links {
		if vlan, ok := link.(*netlink.Vlan); ok && vlan.ParentIndex == parent.Attrs().Index && vlan.VlanId == id {
			return vlan, nil
		}
	}
	return nil, nil
}

// addVLAN makes a VLAN device. It is never removed, because other gateways and the node itself may be using it.
func (s *namespace) addVLAN(parent netlink.Link, id int) (netlink.Link, error) {
	name := fmt.Sprintf("wv%x.%d", parent.Attrs().Index, id)
	attrs := netlink.LinkAttrs{Name: name, ParentIndex: parent.Attrs().Index, Flags: net.FlagUp, TxQLen: -1}
	if err := s.host.LinkAdd(&netlink.Vlan{LinkAttrs: attrs, VlanId: id}); err != nil {
		return nil, err
	}
	return s.host.LinkByName(name)
}
