package nft

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// AddressMap describes a map from one of the family's addresses to another.
func (f Family) AddressMap() nftables.Set {
	return nftables.Set{IsMap: true, KeyType: f.AddressType, DataType: f.AddressType}
}

// SourceNATByMap is "snat to ip saddr map @MAP", or ip6, for an AddressMap.
func (f Family) SourceNATByMap(m *nftables.Set) Exprs {
	translate := &expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(f.protocol), RegAddrMin: 1}
	return All(f.Match(), f.loadSource(), lookUp(m), Exprs{translate})
}

// DestinationNATByMap is "dnat to ip daddr map @MAP", or ip6, for an AddressMap.
func (f Family) DestinationNATByMap(m *nftables.Set) Exprs {
	translate := &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.protocol), RegAddrMin: 1}
	return All(f.Match(), f.loadDestination(), lookUp(m), Exprs{translate})
}

// PortMap describes a map whose elements come from PortElement.
func (f Family) PortMap() nftables.Set {
	return nftables.Set{
		IsMap:    true,
		KeyType:  nftables.MustConcatSetType(f.AddressType, nftables.TypeInetProto, nftables.TypeInetService, nftables.TypeMark),
		DataType: nftables.MustConcatSetType(f.AddressType, nftables.TypeInetService),
	}
}

// PortElement leads from a port to one of its choices, which count from 0.
func PortElement(protocol byte, from netip.AddrPort, choice int, to netip.AddrPort) nftables.SetElement {
	// Each part fills whole registers of four bytes.
	port := func(at netip.AddrPort) []byte { return append(port16(at.Port()), 0, 0) }
	return nftables.SetElement{
		Key: slices.Concat(from.Addr().AsSlice(), []byte{protocol, 0, 0, 0}, port(from), native32(uint32(choice))),
		Val: slices.Concat(to.Addr().AsSlice(), port(to)),
	}
}

// DestinationNATByPortMap is "dnat to ip daddr . meta l4proto . th dport . numgen random mod CHOICES map @MAP", or ip6.
func (f Family) DestinationNATByPortMap(m *nftables.Set, choices int) Exprs {
	afterAddress := unix.NFT_REG32_00 + f.AddressType.Bytes/4
	return All(f.Match(), f.loadDestination(), Exprs{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: afterAddress},
		&expr.Payload{DestRegister: afterAddress + 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Numgen{Register: afterAddress + 2, Modulus: uint32(choices), Type: unix.NFT_NG_RANDOM},
	}, lookUp(m), Exprs{
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.protocol), RegAddrMin: 1, RegProtoMin: afterAddress, Specified: true},
	})
}

// lookUp replaces the key that starts at register 1 with its value.
func lookUp(m *nftables.Set) Exprs {
	return Exprs{&expr.Lookup{SourceRegister: 1, DestRegister: 1, IsDestRegSet: true, SetName: m.Name, SetID: m.ID}}
}
