package replica

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
)

// The main table routes to the external network, and insideTable to the VPC's router. The interface
// that a packet came in on picks the table, so a tenant's addresses may overlap the external network's.
const insideTable = 100

// ensureRoutes must follow each change of address, because the kernel drops a
// device's IPv4 routes along with its last address.
func (s *namespace) ensureRoutes(p *plan.Plan) error {
	inside, err := s.links.LinkByName(insideLink)
	if err != nil {
		return fmt.Errorf("look up device %s: %w", insideLink, err)
	}
	outside, err := s.links.LinkByName(outsideLink)
	if err != nil {
		return fmt.Errorf("look up device %s: %w", outsideLink, err)
	}
	var want []netlink.Route
	var errs []error
	for _, router := range p.Inside.Hops.RouterAddrs() {
		want = append(want, route(insideTable, inside, ipnet.Default(router), router))
		errs = append(errs, s.ensureRules(router, p.Inside.BFDPort), s.pinNeighbour(inside, router, p.RouterMAC()))
	}
	for _, prefix := range p.Outside.Prefixes {
		want = append(want, route(unix.RT_TABLE_MAIN, outside, prefix, netip.Addr{}))
	}
	for _, gateway := range p.Outside.Gateways {
		want = append(want, route(unix.RT_TABLE_MAIN, outside, ipnet.Default(gateway), gateway))
	}
	return errors.Join(append(errs, s.setRoutes(want))...)
}

// route builds a route through via or, if that is unset, an on-link route.
func route(table int, link netlink.Link, to netip.Prefix, via netip.Addr) netlink.Route {
	r := netlink.Route{
		Table: table, LinkIndex: link.Attrs().Index, Dst: netipx.PrefixIPNet(to), Protocol: unix.RTPROT_STATIC, Scope: netlink.SCOPE_LINK,
	}
	if via.IsValid() {
		r.Gw, r.Flags, r.Scope = via.AsSlice(), int(netlink.FLAG_ONLINK), netlink.SCOPE_UNIVERSE
	}
	return r
}

func (s *namespace) pinNeighbour(link netlink.Link, addr netip.Addr, mac net.HardwareAddr) error {
	entry := &netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: addr.AsSlice(), HardwareAddr: mac}
	if err := s.links.NeighSet(entry); err != nil {
		return fmt.Errorf("add neighbour %s: %w", addr, err)
	}
	return nil
}

func (s *namespace) setRoutes(want []netlink.Route) error {
	have, err := s.links.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Protocol: unix.RTPROT_STATIC},
		netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_TABLE)
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	same := func(a netlink.Route) func(netlink.Route) bool {
		return func(b netlink.Route) bool {
			return a.Table == b.Table && a.LinkIndex == b.LinkIndex && prefixOf(a.Dst) == prefixOf(b.Dst) && a.Gw.Equal(b.Gw)
		}
	}
	var errs []error
	for _, r := range have {
		if !slices.ContainsFunc(want, same(r)) {
			r.Flags = 0 // the kernel refuses its own status flags
			errs = append(errs, s.links.RouteDel(&r))
		}
	}
	for _, r := range want {
		if slices.ContainsFunc(have, same(r)) {
			continue
		}
		if err := s.links.RouteReplace(&r); err != nil {
			errs = append(errs, fmt.Errorf("add a route to %s: %w", r.Dst, err))
		}
	}
	return errors.Join(errs...)
}

// ensureRules adds one family's routing rules. insideTable takes what came in on the external interface,
// what the VPC sends to its own external addresses, the kernel's replies to what came from the VPC, and BFD packets for the Vpc's bfdPort.
func (s *namespace) ensureRules(family netip.Addr, port []netip.Addr) error {
	rule := func(priority int, from string, table int) *netlink.Rule {
		r := netlink.NewRule()
		r.Family, r.Priority, r.IifName, r.Table = familyOf(family), priority, from, table
		return r
	}
	hairpin := rule(99, "", insideTable)
	hairpin.Mark, hairpin.Mask = markHairpin, new(uint32(markHairpin))
	inbound := rule(100, outsideLink, insideTable)
	replies := rule(101, loopbackLink, insideTable)
	replies.Mark, replies.Mask = markInside, new(uint32(markInside))
	own := rule(103, loopbackLink, unix.RT_TABLE_MAIN)
	// Only the firewall marks packets, so this rule keeps any from leaving untranslated once the firewall has gone.
	// When the kernel destroys a namespace, it removes the firewall before the devices.
	unmarked := rule(104, "", unix.RT_TABLE_UNSPEC)
	unmarked.Mask, unmarked.Type = new(uint32(markSteered)), unix.FR_ACT_BLACKHOLE
	want := []*netlink.Rule{hairpin, inbound, replies, own, unmarked}
	if peer := ipnet.FirstOfFamily(port, family); peer.IsValid() {
		toPort := rule(102, loopbackLink, insideTable)
		toPort.Dst = netipx.AddrIPNet(peer)
		want = append(want, toPort)
	}
	for _, r := range want {
		if err := s.links.RuleAdd(r); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("add routing rule %d: %w", r.Priority, err)
		}
	}
	return nil
}
