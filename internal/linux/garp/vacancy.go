package garp

import (
	"bytes"
	"net"
	"net/netip"
	"slices"
)

// Neither ARP nor neighbour discovery can say that an address has been given up, so that has
// a frame of its own, under IEEE 802's EtherType for local use.
const etherTypeLocal = 0x88b5

var vacancyTag = []byte("weft-vacant/1")

// Vacate tells the other nodes on the link that nobody has addr.
func (l *Link) Vacate(addr netip.Addr) error {
	address := addr.As16()
	return l.writeTo(l.local, addr, slices.Concat(ethernetHeader(broadcast, l.mac, etherTypeLocal), vacancyTag, address[:]))
}

func parseVacancy(sender net.HardwareAddr, payload []byte) (Answer, bool) {
	address, tagged := bytes.CutPrefix(payload, vacancyTag)
	if !tagged || len(address) < net.IPv6len {
		return Answer{}, false
	}
	return Answer{Addr: netip.AddrFrom16([16]byte(address)).Unmap(), MAC: sender, Vacant: true}, true
}
