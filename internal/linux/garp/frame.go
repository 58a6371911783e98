package garp

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
)

const (
	etherTypeARP  = 0x0806
	etherTypeIPv6 = 0x86dd
	ethernetLen   = 14
	ipv6Len       = 40

	arpRequest = 1
	arpReply   = 2
	arpLen     = 28

	protocolICMPv6 = 58
	solicitation   = 135
	advertisement  = 136
	neighbourLen   = 24
	flagOverride   = 0x20
	optionSource   = 1
	optionTarget   = 2
	// onLinkHopLimit shows that a packet has not been routed (RFC 4861, section 7.1).
	onLinkHopLimit = 255
)

var (
	broadcast = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	noMAC     = make(net.HardwareAddr, 6)
)

// announceFrames says that addr is at owner, to one neighbour or, if to is nil, to all.
func announceFrames(addr netip.Addr, owner, to net.HardwareAddr) [][]byte {
	if addr.Is6() {
		allNodes := netip.IPv6LinkLocalAllNodes()
		if to == nil {
			to = multicastMAC(allNodes)
		}
		body := neighbourMessage(advertisement, flagOverride, addr, optionTarget, owner)
		return [][]byte{icmpv6Frame(owner, to, addr, allNodes, body)}
	}
	if to == nil {
		to = broadcast
	}
	// Some devices heed only requests, and others only replies (RFC 5227, section 3).
	return [][]byte{
		arpFrame(arpRequest, to, owner, addr, noMAC, addr),
		arpFrame(arpReply, to, owner, addr, owner, addr),
	}
}

// queryFrame asks who has addr. It names no address that could move, so it
// cannot mislead a neighbour's cache.
func queryFrame(addr netip.Addr, from net.HardwareAddr) []byte {
	if addr.Is4() {
		return arpFrame(arpRequest, broadcast, from, netip.IPv4Unspecified(), noMAC, addr)
	}
	target := addr.As16()
	group := netip.AddrFrom16([16]byte{0: 0xff, 1: 0x02, 11: 0x01, 12: 0xff, 13: target[13], 14: target[14], 15: target[15]})
	body := neighbourMessage(solicitation, 0, addr, optionSource, from)
	return icmpv6Frame(from, multicastMAC(group), LinkLocal(from), group, body)
}

// parseAnswer reads an ARP reply, a neighbour advertisement or a vacancy.
func parseAnswer(frame []byte) (Answer, bool) {
	if len(frame) < ethernetLen {
		return Answer{}, false
	}
	sender, payload := net.HardwareAddr(slices.Clone(frame[6:12])), frame[ethernetLen:]
	switch binary.BigEndian.Uint16(frame[12:]) {
	case etherTypeARP:
		if len(payload) >= arpLen && binary.BigEndian.Uint16(payload[6:]) == arpReply {
			return Answer{Addr: netip.AddrFrom4([4]byte(payload[14:18])), MAC: sender}, true
		}
	case etherTypeLocal:
		return parseVacancy(sender, payload)
	case etherTypeIPv6:
		if len(payload) >= ipv6Len+neighbourLen && payload[6] == protocolICMPv6 &&
			payload[7] == onLinkHopLimit && payload[ipv6Len] == advertisement {
			return Answer{Addr: netip.AddrFrom16([16]byte(payload[ipv6Len+8:])), MAC: sender}, true
		}
	}
	return Answer{}, false
}

func ethernetHeader(to, from net.HardwareAddr, etherType uint16) []byte {
	return binary.BigEndian.AppendUint16(slices.Concat(to, from), etherType)
}

func arpFrame(op byte, to, sender net.HardwareAddr, senderIP netip.Addr, target net.HardwareAddr, targetIP netip.Addr) []byte {
	ethernetToIPv4 := []byte{0, 1, 0x08, 0x00, 6, 4, 0, op}
	return slices.Concat(ethernetHeader(to, sender, etherTypeARP), ethernetToIPv4,
		sender, senderIP.AsSlice(), target, targetIP.AsSlice())
}

func neighbourMessage(kind, flags byte, target netip.Addr, option byte, mac net.HardwareAddr) []byte {
	return slices.Concat([]byte{kind, 0, 0, 0, flags, 0, 0, 0}, target.AsSlice(), []byte{option, 1}, mac)
}

// icmpv6Frame wraps body, which is short and of even length, and fills in its checksum.
func icmpv6Frame(from, to net.HardwareAddr, source, destination netip.Addr, body []byte) []byte {
	addresses := slices.Concat(source.AsSlice(), destination.AsSlice())
	sum := uint32(protocolICMPv6) + uint32(len(body))
	for word := range slices.Chunk(slices.Concat(addresses, body), 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	binary.BigEndian.PutUint16(body[2:], ^uint16(sum))
	header := []byte{0x60, 0, 0, 0, 0, byte(len(body)), protocolICMPv6, onLinkHopLimit}
	return slices.Concat(ethernetHeader(to, from, etherTypeIPv6), header, addresses, body)
}

func multicastMAC(group netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x33, 0x33}, group.AsSlice()[12:]...)
}

// LinkLocal derives an interface's address by modified EUI-64.
func LinkLocal(mac net.HardwareAddr) netip.Addr {
	return netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 8: mac[0] ^ 0x02, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}
