package network

import (
	"cmp"
	"fmt"
	"math/big"
	"net/netip"
	"slices"
)

// DefaultExternalSubnet is where enableExternal attaches a router unless a setting or extraExternalSubnets says otherwise.
const DefaultExternalSubnet = "external"

// UsualExternalSubnet names the Subnet of a Vpc or an OvnEip that names none.
func (c Config) UsualExternalSubnet() string { return cmp.Or(c.ExternalSubnet, DefaultExternalSubnet) }

// MaxExternalLinks is how many external Subnets one router can be on.
const MaxExternalLinks = 16

// ExternalLink is a router's port on an external Subnet. An egress replica on a
// gateway node has the port's address, and the router reaches it over Hops.
type ExternalLink struct {
	Field  string
	Subnet *Subnet
	// Hops holds a block of the reserved range for each family. The router has the first host address and the replica the second.
	Hops []netip.Prefix
	// BFD has the port watch the Subnet's gateway.
	BFD bool
}

func (l ExternalLink) forwarder(family netip.Addr) netip.Addr {
	block, _ := OfFamily(l.Hops, family)
	return block.Addr().Next().Next()
}

// EgressBlock returns the nth block of 16 addresses in the upper half of the
// reserved range, for each family. In every VPC the bfdPort has block 0,
// external links have the next MaxExternalLinks, and egress gateways the rest.
func (c Config) EgressBlock(n int) (blocks []netip.Prefix, ok bool) {
	const blockBits = 4
	for _, reserved := range c.Reserved {
		base, hostBits := reserved.Addr().AsSlice(), reserved.Addr().BitLen()-reserved.Bits()
		offset := new(big.Int).Lsh(big.NewInt(1), uint(hostBits-1))
		offset.Add(offset, big.NewInt(int64(n)<<blockBits))
		if offset.BitLen() > hostBits {
			return nil, false
		}
		start := offset.Add(offset, new(big.Int).SetBytes(base))
		first, _ := netip.AddrFromSlice(start.FillBytes(base))
		blocks = append(blocks, netip.PrefixFrom(first, first.BitLen()-blockBits))
	}
	return blocks, true
}

func (r *resolver) resolveExternalLinks(v *Vpc) {
	spec, report := v.Object.Spec, r.report("Vpc", v.Name)
	const list = "spec.extraExternalSubnets"
	names := spec.ExtraExternalSubnets
	switch {
	case !spec.EnableExternal:
		if len(names) > 0 {
			report.Warning(list, "ExternalNotEnabled", "has no effect until spec.enableExternal is true")
		}
		if spec.EnableBFD {
			report.Warning("spec.enableBfd", "ExternalNotEnabled", "has no effect until spec.enableExternal is true")
		}
		return
	case len(names) == 0:
		names = []string{r.model.Config.UsualExternalSubnet()}
	case len(names) > MaxExternalLinks:
		report.Invalid(list, "TooManyExternalSubnets", "has %d entries, and only the first %d are used", len(names), MaxExternalLinks)
		names = names[:MaxExternalLinks]
	}
	for i, name := range names {
		field := "spec.enableExternal"
		if len(spec.ExtraExternalSubnets) > 0 {
			field = fmt.Sprintf("%s[%d]", list, i)
		}
		switch s := r.model.Subnets[name]; {
		case s == nil || s.Deleting():
			report.Unresolved(field, "ExternalSubnetNotFound",
				"Subnet %q does not exist, was refused or is being deleted; "+
					"create it, or name yours in %s or in the chart's network.externalSubnet",
				name, list)
		case !s.External:
			report.Invalid(field, "SubnetNotExternal",
				"Subnet %q is part of Vpc %q; name one that has spec.vlan or a macvlan provider", name, s.Vpc)
		case v.overlapping(s) != nil:
			report.Invalid(field, "CIDROverlap",
				"Subnet %q overlaps Subnet %q, which the router is already on; leave one out", name, v.overlapping(s).Name)
		default:
			hops, _ := r.model.Config.EgressBlock(1 + i) // the smallest reserved range has room
			v.Externals = append(v.Externals, ExternalLink{Field: field, Subnet: s, Hops: hops, BFD: spec.EnableBFD})
		}
	}
}

// overlapping returns a Subnet that v's router is on and that shares an address with s, or nil.
func (v *Vpc) overlapping(s *Subnet) *Subnet {
	attached := slices.Clone(v.Subnets)
	for _, link := range v.Externals {
		attached = append(attached, link.Subnet)
	}
	for _, other := range attached {
		if _, _, found := FirstOverlap(s.Prefixes(), other.Prefixes()); found {
			return other
		}
	}
	return nil
}

// externalLinkTo returns the link whose Subnet holds hop.
func (v *Vpc) externalLinkTo(hop netip.Addr) (ExternalLink, bool) {
	for _, link := range v.Externals {
		if _, ok := link.Subnet.RangeOf(hop); ok {
			return link, true
		}
	}
	return ExternalLink{}, false
}

// routeThroughForwarders replaces each next hop on an external Subnet by the next hop of that port's
// egress replica, and gives each table the routes to those Subnets themselves.
func (v *Vpc) routeThroughForwarders() {
	redirect := func(hop *netip.Addr) {
		if link, ok := v.externalLinkTo(*hop); ok {
			*hop = link.forwarder(*hop)
		}
	}
	for i := range v.Routes {
		redirect(&v.Routes[i].NextHop)
	}
	for _, policy := range v.Policies {
		for i := range policy.NextHops {
			redirect(&policy.NextHops[i])
		}
	}
	v.addECMPRoutes()
	tables := []string{""}
	for _, s := range v.Subnets {
		tables = append(tables, s.RouteTable)
	}
	slices.Sort(tables)
	for _, table := range slices.Compact(tables) {
		for _, link := range v.Externals {
			for _, prefix := range link.Subnet.Prefixes() {
				if !slices.ContainsFunc(v.Routes, func(r Route) bool { return !r.Source && r.Table == table && r.Prefix == prefix }) {
					via := Link{External: link.Subnet.Name}
					v.Routes = append(v.Routes, Route{
						Field: link.Field, Table: table, Prefix: prefix, NextHop: link.forwarder(prefix.Addr()), Via: via,
					})
				}
			}
		}
	}
}

// routesOutByBFD reports whether s gets a generated route to an external port, and so needs none of the user's.
func (v *Vpc) routesOutByBFD(s *Subnet) bool {
	return s.Object.Spec.EnableECMP && v.Object.Spec.EnableBFD && !v.IsDefault()
}

// addECMPRoutes sends the unrouted traffic of Subnets with enableEcmp to the first external port of its family.
func (v *Vpc) addECMPRoutes() {
	for _, s := range v.Subnets {
		for _, prefix := range s.Prefixes() {
			at := slices.IndexFunc(v.Externals, func(link ExternalLink) bool {
				_, ok := OfFamily(link.Subnet.Prefixes(), prefix.Addr())
				return ok
			})
			routed := slices.ContainsFunc(v.Routes, func(r Route) bool { return r.Source && r.Table == s.RouteTable && r.Prefix == prefix })
			if at >= 0 && !routed && v.routesOutByBFD(s) {
				link := v.Externals[at]
				v.Routes = append(v.Routes, Route{
					Field: "spec.enableBfd", Table: s.RouteTable, Source: true, Prefix: prefix,
					NextHop: link.forwarder(prefix.Addr()), Via: Link{External: link.Subnet.Name},
				})
			}
		}
	}
}
