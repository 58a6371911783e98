package nft

import (
	"encoding/binary"
	"math"
	"net/netip"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// firstPortAboveNodePorts follows Kubernetes' default range of node ports.
const firstPortAboveNodePorts = 32768

// Masquerade returns rules that masquerade the packets that match. UDP keeps clear
// of node ports, where eBPF would take a reply for a new client's request.
func Masquerade(comment string, match []expr.Any) []Rule {
	return []Rule{
		NewRule(comment+" UDP", match, Meta(expr.MetaKeyL4PROTO, unix.IPPROTO_UDP), []expr.Any{
			&expr.Immediate{Register: 1, Data: binary.BigEndian.AppendUint16(nil, firstPortAboveNodePorts)},
			&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, math.MaxUint16)},
			&expr.Masq{ToPorts: true, RegProtoMin: 1, RegProtoMax: 2},
		}),
		NewRule(comment, match, Do(&expr.Masq{FullyRandom: true})),
	}
}

// MasqueradeAs is Masquerade with a chosen one of the node's addresses.
func MasqueradeAs(comment string, match []expr.Any, source netip.Addr) []Rule {
	family := uint32(unix.NFPROTO_IPV6)
	if source.Is4() {
		family = unix.NFPROTO_IPV4
	}
	comment, address := comment+" as "+source.String(), Do(&expr.Immediate{Register: 1, Data: source.AsSlice()})
	return []Rule{
		NewRule(comment+" UDP", match, Meta(expr.MetaKeyL4PROTO, unix.IPPROTO_UDP), address, []expr.Any{
			&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, firstPortAboveNodePorts)},
			&expr.Immediate{Register: 3, Data: binary.BigEndian.AppendUint16(nil, math.MaxUint16)},
			&expr.NAT{Type: expr.NATTypeSourceNAT, Family: family, RegAddrMin: 1, RegProtoMin: 2, RegProtoMax: 3, Specified: true},
		}),
		NewRule(comment, match, address, Do(&expr.NAT{Type: expr.NATTypeSourceNAT, Family: family, RegAddrMin: 1, FullyRandom: true})),
	}
}
