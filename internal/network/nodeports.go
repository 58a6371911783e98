package network

import "net/netip"

// NodeBlock returns the part of a reserved range that nodes' ports into VPCs take: its second quarter.
// The first holds the router's catch-all port, and the upper half is for egress.
func NodeBlock(reserved netip.Prefix) netip.Prefix {
	return upperHalf(netip.PrefixFrom(reserved.Addr(), reserved.Bits()+1))
}

// ProbeBlock returns the part of NodeBlock that the kubelets' probes come from.
func ProbeBlock(reserved netip.Prefix) netip.Prefix { return upperHalf(NodeBlock(reserved)) }

func upperHalf(p netip.Prefix) netip.Prefix {
	bytes, bit := p.Addr().AsSlice(), p.Bits()
	bytes[bit/8] |= 0x80 >> (bit % 8)
	addr, _ := netip.AddrFromSlice(bytes)
	return netip.PrefixFrom(addr, bit+1)
}
