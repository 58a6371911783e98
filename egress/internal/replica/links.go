package replica

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/egress/internal/plan"
)

// Devices in a replica's namespace.
const (
	insideLink  = "inside"
	outsideLink = "outside"
	// watchLink carries the external heartbeats where outsideLink's MAC moves with the egress IP.
	watchLink    = "watch"
	loopbackLink = "lo"
	// nextHopLinkPrefix starts the name of the macvlan on insideLink that has one egress IP's next hop.
	// Running replicas have devices with this name, so it cannot change.
	nextHopLinkPrefix = "seat"
)

func nextHopLink(egressIP int) string { return nextHopLinkPrefix + strconv.Itoa(egressIP) }

// sysctls are first set before any device exists, so that each inherits the defaults.
var sysctls = map[string]string{
	// Traffic comes in on a next hop's macvlan, and replies leave by its parent.
	"ipv4/conf/all/rp_filter":     "0",
	"ipv4/conf/default/rp_filter": "0",
	// Only the device that has an address may answer for it.
	"ipv4/conf/all/arp_ignore":         "1",
	"ipv4/conf/default/arp_ignore":     "1",
	"ipv4/conf/default/proxy_arp":      "0",
	"ipv4/conf/all/proxy_arp":          "0",
	"ipv4/conf/all/send_redirects":     "0",
	"ipv4/conf/default/send_redirects": "0",
	// Duplicate detection would find the previous holder and give up.
	"ipv6/conf/all/accept_dad":        "0",
	"ipv6/conf/default/accept_dad":    "0",
	"ipv6/conf/default/accept_ra":     "0",
	"ipv6/conf/default/disable_ipv6":  "0",
	"ipv6/conf/default/addr_gen_mode": "0",
	// The kernel's own replies go back out of the interface that the packet came in on.
	"ipv4/fwmark_reflect": "1",
	"ipv6/fwmark_reflect": "1",
}

// conntrackSysctls let a replica carry connections that began on another.
// They exist only once the rules have loaded the module.
var conntrackSysctls = map[string]string{
	"netfilter/nf_conntrack_tcp_loose":      "1",
	"netfilter/nf_conntrack_tcp_be_liberal": "1",
	"netfilter/nf_conntrack_events":         "1",
	// After a change of buckets a replica may see one direction alone, and so no acknowledgements.
	// This is the least time for which RFC 5382 lets a NAT keep an idle connection.
	"netfilter/nf_conntrack_tcp_timeout_unacknowledged": "7440",
	"netfilter/nf_conntrack_tcp_timeout_max_retrans":    "7440",
}

var macvlanModes = map[string]netlink.MacvlanMode{
	"":        netlink.MACVLAN_MODE_BRIDGE,
	"bridge":  netlink.MACVLAN_MODE_BRIDGE,
	"private": netlink.MACVLAN_MODE_PRIVATE,
	"vepa":    netlink.MACVLAN_MODE_VEPA,
}

// findLink returns nil if there is no such device.
func findLink(handle *netlink.Handle, name string) (netlink.Link, error) {
	link, err := handle.LinkByName(name)
	if errors.As(err, new(netlink.LinkNotFoundError)) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look up device %s: %w", name, err)
	}
	return link, nil
}

// bringUp sets a device's MTU and brings it up, if it is not so already.
func bringUp(handle *netlink.Handle, name string, mtu int) error {
	link, err := handle.LinkByName(name)
	if err == nil && mtu != 0 && link.Attrs().MTU != mtu {
		err = handle.LinkSetMTU(link, mtu)
	}
	if err == nil && link.Attrs().Flags&net.FlagUp == 0 {
		err = handle.LinkSetUp(link)
	}
	if err != nil {
		return fmt.Errorf("bring up device %s: %w", name, err)
	}
	return nil
}

// ensureInside makes the veth pair between the namespace and the node.
func (s *namespace) ensureInside(hostEnd string, mac net.HardwareAddr, mtu int) error {
	link, err := findLink(s.links, insideLink)
	if err != nil {
		return err
	}
	if link == nil {
		// The end of a pair whose namespace is still being destroyed may be in the way.
		if err := deleteLink(s.host, hostEnd); err != nil {
			return err
		}
		err := s.host.LinkAdd(&netlink.Veth{
			LinkAttrs: netlink.LinkAttrs{Name: hostEnd, MTU: mtu, TxQLen: -1},
			PeerName:  insideLink, PeerHardwareAddr: mac, PeerNamespace: netlink.NsFd(s.ns), PeerTxQLen: -1,
		})
		if err != nil {
			return fmt.Errorf("create veth %s: %w", hostEnd, err)
		}
	}
	return errors.Join(bringUp(s.host, hostEnd, mtu), bringUp(s.links, insideLink, mtu), bringUp(s.links, loopbackLink, 0))
}

func deleteLink(handle *netlink.Handle, name string) error {
	link, err := findLink(handle, name)
	if link == nil {
		return err
	}
	if err := handle.LinkDel(link); err != nil {
		return fmt.Errorf("delete device %s: %w", name, err)
	}
	return nil
}

// ensureMacvlan makes a macvlan in the namespace, on a parent that owner can see.
func (s *namespace) ensureMacvlan(owner *netlink.Handle, parent netlink.Link, want netlink.Macvlan) error {
	link, err := findLink(s.links, want.Name)
	if err != nil {
		return err
	}
	have, ok := link.(*netlink.Macvlan)
	if !ok || have.ParentIndex != parent.Attrs().Index || have.Mode != want.Mode {
		if err := deleteLink(s.links, want.Name); err != nil {
			return err
		}
		want.ParentIndex, want.Namespace, want.TxQLen = parent.Attrs().Index, netlink.NsFd(s.ns), -1
		if err := owner.LinkAdd(&want); err != nil {
			return fmt.Errorf("create a macvlan on %s: %w", parent.Attrs().Name, err)
		}
	}
	return errors.Join(s.setMAC(want.Name, want.HardwareAddr), bringUp(s.links, want.Name, want.MTU))
}

// setMAC passes over a device that does not exist.
func (s *namespace) setMAC(name string, mac net.HardwareAddr) error {
	link, err := findLink(s.links, name)
	if link == nil || bytes.Equal(link.Attrs().HardwareAddr, mac) {
		return err
	}
	if err := s.links.LinkSetHardwareAddr(link, mac); err != nil {
		return fmt.Errorf("give device %s the MAC %s: %w", name, mac, err)
	}
	return nil
}

// ensureNextHopLinks gives every egress IP a device, held or not, so that a takeover creates nothing.
func (s *namespace) ensureNextHopLinks(p *plan.Plan, self uint64) error {
	links, err := s.links.LinkList()
	if err != nil {
		return fmt.Errorf("list devices: %w", err)
	}
	for _, link := range links {
		name := link.Attrs().Name
		wanted := slices.ContainsFunc(p.EgressIPs, func(egressIP plan.EgressIP) bool { return nextHopLink(egressIP.Index) == name })
		if strings.HasPrefix(name, nextHopLinkPrefix) && !wanted {
			if err := deleteLink(s.links, name); err != nil {
				return err
			}
		}
	}
	inside, err := s.links.LinkByName(insideLink)
	if err != nil {
		return fmt.Errorf("look up device %s: %w", insideLink, err)
	}
	for _, egressIP := range p.EgressIPs {
		if p.Outside.ViaNode { // its traffic goes straight to the node
			break
		}
		attrs := netlink.LinkAttrs{
			Name: nextHopLink(egressIP.Index), HardwareAddr: p.NextHopMAC(self, egressIP.Index), MTU: inside.Attrs().MTU,
		}
		if err := s.ensureMacvlan(s.links, inside, netlink.Macvlan{LinkAttrs: attrs, Mode: netlink.MACVLAN_MODE_PRIVATE}); err != nil {
			return err
		}
	}
	return nil
}
