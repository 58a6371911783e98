package replica

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

var (
	accept = []expr.Any{&expr.Verdict{Kind: expr.VerdictAccept}}
	drop   = []expr.Any{&expr.Counter{}, &expr.Verdict{Kind: expr.VerdictDrop}}
)

// ipFamily describes where a family's header keeps its addresses.
type ipFamily struct {
	name         string
	protocol     byte
	keyType      nftables.SetDatatype
	sourceOffset uint32
}

var (
	ipv4 = ipFamily{"ipv4", unix.NFPROTO_IPV4, nftables.TypeIPAddr, 12}
	ipv6 = ipFamily{"ipv6", unix.NFPROTO_IPV6, nftables.TypeIP6Addr, 8}
)

func ipFamilyOf(addr netip.Addr) ipFamily {
	if addr.Is4() {
		return ipv4
	}
	return ipv6
}

func (f ipFamily) match() []expr.Any           { return metaIs(expr.MetaKeyNFPROTO, f.protocol) }
func (f ipFamily) loadSource() []expr.Any      { return f.load(f.sourceOffset) }
func (f ipFamily) loadDestination() []expr.Any { return f.load(f.sourceOffset + f.keyType.Bytes) }

func (f ipFamily) load(offset uint32) []expr.Any {
	return append(f.match(), &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.keyType.Bytes})
}

func equals(data []byte) []expr.Any {
	return []expr.Any{&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: data}}
}

func metaIs(key expr.MetaKey, data ...byte) []expr.Any {
	return append([]expr.Any{&expr.Meta{Key: key, Register: 1}}, equals(data)...)
}

func device(key expr.MetaKey, name string) []expr.Any {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return metaIs(key, padded...)
}

func fromMAC(mac net.HardwareAddr) []expr.Any {
	return append([]expr.Any{&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseLLHeader, Offset: 6, Len: 6}}, equals(mac)...)
}

func setMark(mark uint32) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: native32(mark)},
		&expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true},
	}
}

func markHas(bits uint32) []expr.Any {
	return slices.Concat([]expr.Any{&expr.Meta{Key: expr.MetaKeyMARK, Register: 1}}, anyBit(bits))
}

// isReply matches packets of a connection that conntrack knows, and errors about one.
func isReply() []expr.Any {
	return slices.Concat([]expr.Any{&expr.Ct{Key: expr.CtKeySTATE, Register: 1}}, anyBit(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED))
}

func isUntranslated() []expr.Any {
	const sourceNAT = 1 << 4 // IPS_SRC_NAT
	return slices.Concat([]expr.Any{
		&expr.Ct{Key: expr.CtKeySTATUS, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: native32(sourceNAT), Xor: native32(0)},
	}, equals(native32(0)))
}

func toPort(protocol byte, port uint16) []expr.Any {
	load := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2}
	return slices.Concat(metaIs(expr.MetaKeyL4PROTO, protocol), []expr.Any{load}, equals(binary.BigEndian.AppendUint16(nil, port)))
}

func isInvalid() []expr.Any {
	return slices.Concat([]expr.Any{&expr.Ct{Key: expr.CtKeySTATE, Register: 1}}, anyBit(expr.CtStateBitINVALID))
}

func fromPrefix(prefix netip.Prefix) []expr.Any {
	family, mask := ipFamilyOf(prefix.Addr()), net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())
	keepNetwork := &expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: family.keyType.Bytes, Mask: mask, Xor: make([]byte, len(mask))}
	return slices.Concat(family.loadSource(), []expr.Any{keepNetwork}, equals(prefix.Addr().AsSlice()))
}

func translateTo(addr netip.Addr) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: addr.AsSlice()},
		&expr.NAT{Type: expr.NATTypeSourceNAT, Family: uint32(ipFamilyOf(addr).protocol), RegAddrMin: 1},
	}
}

func anyBit(bits uint32) []expr.Any {
	return []expr.Any{
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: native32(bits), Xor: native32(0)},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: native32(0)},
	}
}
