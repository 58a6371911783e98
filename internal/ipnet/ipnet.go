// Package ipnet holds small helpers for addresses and prefixes, and converts them for netlink.
//
// It touches nothing outside the process.
package ipnet

import (
	"net"
	"net/netip"
	"slices"

	"go4.org/netipx"
)

// From converts a prefix, keeping its host bits.
func From(prefix netip.Prefix) *net.IPNet { return netipx.PrefixIPNet(prefix) }

// Prefix converts back. It returns the zero Prefix for nil.
func Prefix(n *net.IPNet) netip.Prefix {
	if n == nil {
		return netip.Prefix{}
	}
	prefix, _ := netipx.FromStdIPNet(n)
	return prefix
}

// Addr converts an address, in either of its IPv4 forms. It returns the zero Addr for nil.
func Addr(ip net.IP) netip.Addr {
	addr, _ := netipx.FromStdIP(ip)
	return addr
}

// Host returns the prefix that holds only addr.
func Host(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, addr.BitLen()) }

// Default returns the prefix that holds all of addr's family.
func Default(addr netip.Addr) netip.Prefix { return netip.PrefixFrom(addr, 0).Masked() }

// Addrs drops the prefixes' lengths.
func Addrs(prefixes []netip.Prefix) []netip.Addr {
	addrs := make([]netip.Addr, len(prefixes))
	for i, prefix := range prefixes {
		addrs[i] = prefix.Addr()
	}
	return addrs
}

// Covers reports whether any of prefixes holds addr.
func Covers(prefixes []netip.Prefix, addr netip.Addr) bool {
	return slices.ContainsFunc(prefixes, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// FirstOfFamily returns the first of addrs in like's family, or the zero Addr.
func FirstOfFamily(addrs []netip.Addr, like netip.Addr) netip.Addr {
	for _, addr := range addrs {
		if addr.Is4() == like.Is4() {
			return addr
		}
	}
	return netip.Addr{}
}

// IsDefaultRoute reports whether prefix covers every address of its family.
func IsDefaultRoute(prefix netip.Prefix) bool { return prefix.Bits() == 0 }

// Encloses reports whether inner is outer, or a part of it.
func Encloses(outer, inner netip.Prefix) bool {
	return outer.Bits() <= inner.Bits() && outer.Contains(inner.Addr())
}

// Hosts returns each address as a Host.
func Hosts(addrs []netip.Addr) (prefixes []netip.Prefix) {
	for _, addr := range addrs {
		prefixes = append(prefixes, Host(addr))
	}
	return prefixes
}
