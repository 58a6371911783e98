package doctor

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/firewall"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
)

// ownDevice matches the devices that are meant to hold addresses of Weft's ranges. kube-proxy's holds ClusterIPs.
var ownDevice = regexp.MustCompile(`^(ovn0|weft-.*|wk[0-9a-f]{12}|kube-ipvs0)$`)

// spareRanges are suggested in this order. The first two are set aside for benchmarks, and seldom routed.
var spareRanges = []netip.Prefix{
	netip.MustParsePrefix("198.18.0.0/16"), netip.MustParsePrefix("198.19.0.0/16"), netip.MustParsePrefix("172.29.0.0/16"),
	netip.MustParsePrefix("172.30.0.0/16"), netip.MustParsePrefix("10.216.0.0/16"), netip.MustParsePrefix("10.217.0.0/16"),
	netip.MustParsePrefix("fd77:6566:7401::/64"), netip.MustParsePrefix("fd77:6566:7402::/64"),
	netip.MustParsePrefix("fd77:6566:7403::/64"),
}

const serviceValue = "network.serviceCIDR"

// use is something on the node, other than Weft, that lays claim to a range.
type use struct {
	prefix netip.Prefix
	what   string
	// yields is set for a route of the main table, which loses to a longer one of Weft's.
	yields bool
	// exempt are the ranges that earlier routing rules send to the main table.
	exempt []netip.Prefix
}

func (e *exam) checkRanges(ctx context.Context, r *report) string {
	cluster, known := e.Cluster()
	if !known {
		return r.skip(startedAgent)
	}
	ranges := cluster.Ranges
	uses, err := e.routingUses()
	if err != nil {
		r.fail("", err.Error(), "run this as root")
	}
	taken := slices.Concat(ranges.PodCIDR, ranges.JoinCIDR, ranges.ServiceCIDR, ranges.Reserved)
	for _, u := range uses {
		taken = append(taken, u.prefix)
	}
	// The reserved range always has both families, and is used in those that pods have.
	reserved := slices.DeleteFunc(slices.Clone(ranges.Reserved), func(p netip.Prefix) bool {
		_, used := network.OfFamily(ranges.JoinCIDR, p.Addr())
		return !used
	})
	for _, own := range []struct {
		value    string
		prefixes []netip.Prefix
	}{
		{"network.joinCIDR", ranges.JoinCIDR},
		{"network.reservedCIDR", reserved},
		{"network.podCIDR", ranges.PodCIDR},
		{serviceValue, ranges.ServiceCIDR},
	} {
		for _, prefix := range own.prefixes {
			var clashes report
			judgeUses(prefix, uses, &clashes)
			if own.value != serviceValue {
				e.judgeSourceDrops(ctx, prefix, &clashes)
			}
			if len(clashes.findings) == 0 {
				continue
			}
			spare := spareRange(prefix, taken)
			taken = append(taken, spare)
			for _, f := range clashes.findings {
				r.add(f.Result, own.value, f.Message, rangeRemedy(own.value, spare))
			}
		}
	}
	checked := slices.Concat(ranges.PodCIDR, ranges.JoinCIDR, ranges.ServiceCIDR, reserved)
	return "no address, route or rule of the node's claims " + network.Join(checked)
}

func judgeUses(own netip.Prefix, uses []use, r *report) {
	for _, u := range uses {
		switch {
		case !u.prefix.Overlaps(own):
		case slices.ContainsFunc(u.exempt, func(p netip.Prefix) bool { return p.Overlaps(own) && p.Bits() <= own.Bits() }):
		case u.yields && u.prefix.Bits() < own.Bits():
			r.warn("", fmt.Sprintf("%s hides a part of %s from the node and its pods", own, u.what), "")
		default:
			r.fail("", fmt.Sprintf("%s overlaps %s", own, u.what), "")
		}
	}
}

// judgeSourceDrops reports firewall rules that drop a range's packets. One that names just
// that range, or a part of it, is probably deliberate and only gets a warning.
func (e *exam) judgeSourceDrops(ctx context.Context, own netip.Prefix, r *report) {
	drops, _ := firewall.SourceDrops(ctx, e.Netns, own) // The firewall's check has the error.
	for _, drop := range drops {
		record := r.warn
		if drop.Source.Bits() < own.Bits() {
			record = r.fail
		}
		record("", fmt.Sprintf("%s overlaps %s, whose packets %s drops", own, drop.Source, drop.Chain), "")
	}
}

// spareRange returns a range of own's family that nothing here uses, or none.
func spareRange(own netip.Prefix, taken []netip.Prefix) netip.Prefix {
	for _, spare := range spareRanges {
		if network.SameFamily(spare.Addr(), own.Addr()) && !slices.ContainsFunc(taken, spare.Overlaps) {
			return spare
		}
	}
	return netip.Prefix{}
}

func rangeRemedy(value string, spare netip.Prefix) string {
	switch {
	case value == serviceValue:
		return "the API server sets this range; take the node's other use out of it, or give the cluster another"
	case spare.IsValid():
		return fmt.Sprintf("install with the chart's %s set to a range that no node uses, such as %s; or remove the other use",
			value, spare)
	default:
		return fmt.Sprintf("install with the chart's %s set to a range that no node uses, or remove the other use", value)
	}
}

// routingUses lists the node's networks, and the routes and rules that a packet to Weft's ranges could take.
func (e *exam) routingUses() (uses []use, err error) {
	handle, err := veth.Dial(e.Netns)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	links, linkErr := veth.Dump(handle.LinkList)
	addresses, addrErr := veth.Dump(func() ([]netlink.Addr, error) { return handle.AddrList(nil, netlink.FAMILY_ALL) })
	routes, routeErr := veth.Dump(func() ([]netlink.Route, error) {
		return handle.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	})
	rules, ruleErr := veth.Dump(func() ([]netlink.Rule, error) { return handle.RuleList(netlink.FAMILY_ALL) })
	if err := errors.Join(linkErr, addrErr, routeErr, ruleErr); err != nil {
		return nil, fmt.Errorf("list the node's addresses, routes and rules: %w", err)
	}
	devices := map[int]string{}
	for _, link := range links {
		devices[link.Attrs().Index] = link.Attrs().Name
	}
	for _, a := range addresses {
		if device := devices[a.LinkIndex]; !ownDevice.MatchString(device) {
			uses = append(uses, use{prefix: ipnet.Prefix(a.IPNet).Masked(), what: fmt.Sprintf("the address %s of %s", a.IPNet, device)})
		}
	}
	routes = slices.DeleteFunc(routes, func(route netlink.Route) bool {
		return ownDevice.MatchString(devices[route.LinkIndex]) || route.Type == unix.RTN_THROW
	})
	for _, route := range routes {
		// A default route, or a VPN's two halves of one, is meant to give way. The kernel's routes follow from the addresses.
		if to := ipnet.Prefix(route.Dst); route.Table == unix.RT_TABLE_MAIN && to.Bits() > 1 && route.Protocol != unix.RTPROT_KERNEL {
			uses = append(uses, use{prefix: to, what: describeRoute(route, devices), yields: true})
		}
	}
	for _, family := range []int{netlink.FAMILY_V4, netlink.FAMILY_V6} {
		uses = append(uses, policyUses(family, rules, routes, devices)...)
	}
	return uses, nil
}

func describeRoute(route netlink.Route, devices map[int]string) string {
	text := "the route to " + ipnet.Prefix(route.Dst).String()
	if device := devices[route.LinkIndex]; device != "" {
		text += " by " + device
	}
	return text
}

// policyUses follows the rules, which the kernel lists in order, up to the first that looks in the main table for every packet.
func policyUses(family int, rules []netlink.Rule, routes []netlink.Route, devices map[int]string) (uses []use) {
	var exempt []netip.Prefix
	for _, rule := range rules {
		if rule.Family != family || rule.Table == unix.RT_TABLE_LOCAL || !takesPlainPackets(rule) {
			continue
		}
		only := ipnet.Prefix(rule.Dst)
		switch {
		case rule.Table == unix.RT_TABLE_MAIN && rule.Dst == nil:
			return uses
		case rule.Table == unix.RT_TABLE_MAIN:
			exempt = append(exempt, only)
		case rule.Table == unix.RT_TABLE_UNSPEC && rule.Dst != nil && rule.Goto < 0:
			uses = append(uses, use{prefix: only, what: fmt.Sprintf("%s, which routing rule %d refuses", only, rule.Priority)})
		default:
			for _, u := range tableUses(rule, routes, devices) {
				u.exempt = exempt
				uses = append(uses, u)
			}
		}
	}
	return uses
}

func tableUses(rule netlink.Rule, routes []netlink.Route, devices map[int]string) (uses []use) {
	only := ipnet.Prefix(rule.Dst)
	for _, route := range routes {
		to := ipnet.Prefix(route.Dst)
		if route.Table != rule.Table || route.Family != rule.Family || rule.Dst != nil && !to.Overlaps(only) {
			continue
		}
		if rule.Dst != nil && only.Bits() > to.Bits() {
			to = only
		}
		uses = append(uses, use{prefix: to, what: fmt.Sprintf("%s in table %d, which routing rule %d puts ahead of Weft's routes",
			describeRoute(route, devices), rule.Table, rule.Priority)})
	}
	return uses
}

// takesPlainPackets reports whether the rule applies to an unmarked packet from anywhere.
func takesPlainPackets(rule netlink.Rule) bool {
	selects := rule.Mark != 0 || rule.Src != nil || rule.IifName != "" || rule.OifName != "" || rule.Tos != 0 ||
		rule.IPProto != 0 || rule.Sport != nil || rule.Dport != nil || rule.UIDRange != nil
	return selects == rule.Invert
}
