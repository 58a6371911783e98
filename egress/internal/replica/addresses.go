package replica

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// deviceAddr is an address on a device.
type deviceAddr struct {
	device string
	addr   netip.Addr
}

// addresses returns the namespace's global addresses, each with its device's index.
func (s *namespace) addresses() (map[deviceAddr]int, error) {
	links, err := s.links.LinkList()
	if err != nil {
		return nil, fmt.Errorf("list devices: %w", err)
	}
	addrs, err := s.links.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	names := map[int]string{}
	for _, link := range links {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	found := map[deviceAddr]int{}
	for _, a := range addrs {
		if addr := ipnet.Addr(a.IP); a.Scope == unix.RT_SCOPE_UNIVERSE {
			found[deviceAddr{names[a.LinkIndex], addr}] = a.LinkIndex
		}
	}
	return found, nil
}

// heldEgressIPs returns the egress IPs that an earlier agent left this replica answering for.
func (s *namespace) heldEgressIPs(p *plan.Plan) (held failover.EgressIPSet, err error) {
	have, err := s.addresses()
	for _, egressIP := range p.EgressIPs {
		mark := deviceAddr{loopbackLink, p.Inside.Hops.NextHops(egressIP.Index)[0]}
		if !p.Outside.ViaNode {
			mark = deviceAddr{outsideLink, egressIP.External[0]}
		}
		if _, ok := have[mark]; ok {
			held = held.With(egressIP.Index)
		}
	}
	return held, err
}

// wantedAddresses maps each address to its lifetime, which is 0 for one that no other replica may take.
func wantedAddresses(p *plan.Plan, node string, held failover.EgressIPSet, lease time.Duration) map[deviceAddr]time.Duration {
	want := map[deviceAddr]time.Duration{}
	add := func(device string, addrs []netip.Addr, lifetime time.Duration) {
		for _, addr := range addrs {
			want[deviceAddr{device, addr}] = lifetime
		}
	}
	for _, egressIP := range p.EgressIPs {
		if egressIP.Home == node {
			add(nextHopLink(egressIP.Index), egressIP.Internal, 0)
		}
		switch {
		case !held.Has(egressIP.Index):
		case p.Outside.ViaNode:
			// On the loopback device they answer no ARP. They only record, for the next agent, what this replica holds.
			add(loopbackLink, p.Inside.Hops.NextHops(egressIP.Index), lease)
		default:
			add(nextHopLink(egressIP.Index), p.Inside.Hops.NextHops(egressIP.Index), lease)
			add(nextHopLink(egressIP.Index), p.Inside.LAN, lease)
			add(outsideLink, p.OutsideAddrs(egressIP), lease)
		}
	}
	if p.Outside.ViaNode && !namespaces.HasIPv6() {
		add(insideLink, []netip.Addr{p.Inside.Hops.ProbeAddr()}, 0)
	}
	mine, _ := p.Replica(node)
	add(outsideLink, mine.Addrs, 0)
	return want
}

// setAddresses adds, renews and removes addresses, and reports whether the set changed.
func (s *namespace) setAddresses(want map[deviceAddr]time.Duration) (changed bool, err error) {
	have, err := s.addresses()
	if err != nil {
		return false, err
	}
	var errs []error
	for b, lifetime := range want {
		_, present := have[b]
		if present && lifetime == 0 {
			continue
		}
		changed = changed || !present
		link, err := s.links.LinkByName(b.device)
		if err == nil {
			err = s.links.AddrReplace(link, kernelAddress(b.addr, lifetime))
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("put %s on %s: %w", b.addr, b.device, err))
		}
	}
	for _, b := range slices.Collect(maps.Keys(have)) {
		if _, wanted := want[b]; wanted {
			continue
		}
		changed = true
		link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: have[b], Name: b.device}}
		if err := s.links.AddrDel(link, kernelAddress(b.addr, 0)); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			errs = append(errs, fmt.Errorf("take %s off %s: %w", b.addr, b.device, err))
		}
	}
	return changed, errors.Join(errs...)
}

func kernelAddress(addr netip.Addr, lifetime time.Duration) *netlink.Addr {
	seconds := int((lifetime + time.Second - 1) / time.Second)
	return &netlink.Addr{
		IPNet: netipx.AddrIPNet(addr), Flags: unix.IFA_F_NODAD | unix.IFA_F_NOPREFIXROUTE,
		ValidLft: seconds, PreferedLft: seconds,
	}
}
