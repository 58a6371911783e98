package e2e

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"
)

// forgery is an Ethernet frame with whatever addresses its sender likes.
type forgery struct {
	fromMAC, toMAC net.HardwareAddr
	from, to       netip.Addr
}

var broadcastMAC = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}

func be16(value int) []byte { return binary.BigEndian.AppendUint16(nil, uint16(value)) }

func internetChecksum(parts ...[]byte) []byte {
	data, sum := append(slices.Concat(parts...), 0), 0
	for ; len(data) > 1; data = data[2:] {
		sum += int(binary.BigEndian.Uint16(data))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return be16(^sum)
}

// ip wraps a transport header and its payload, and fills in their checksum at an offset.
func (f forgery) ip(protocol byte, transport []byte, checksumAt int) []byte {
	const hopLimit = 255 // as neighbour discovery and BFD demand
	addresses := slices.Concat(f.from.AsSlice(), f.to.AsSlice())
	copy(transport[checksumAt:], internetChecksum(addresses, []byte{0, protocol}, be16(len(transport)), transport))
	if f.to.Is6() {
		return slices.Concat(f.toMAC, f.fromMAC, be16(unix.ETH_P_IPV6), []byte{0x60, 0, 0, 0}, be16(len(transport)), []byte{protocol, hopLimit}, addresses, transport)
	}
	header := slices.Concat([]byte{0x45, 0}, be16(20+len(transport)), []byte{0, 0, 0x40, 0, hopLimit, protocol, 0, 0}, addresses)
	copy(header[10:], internetChecksum(header))
	return slices.Concat(f.toMAC, f.fromMAC, be16(unix.ETH_P_IP), header, transport)
}

func (f forgery) udp(fromPort, toPort int, payload []byte) []byte {
	return f.ip(unix.IPPROTO_UDP, slices.Concat(be16(fromPort), be16(toPort), be16(8+len(payload)), be16(0), payload), 6)
}

// claims returns the frames of ARP or neighbour discovery that say that addr is at fromMAC.
func (f forgery) claims(addr netip.Addr) (frames [][]byte) {
	if addr.Is4() {
		for _, target := range []netip.Addr{addr, f.to} {
			for _, operation := range []int{1, 2} {
				frames = append(frames, slices.Concat(f.toMAC, f.fromMAC, be16(unix.ETH_P_ARP), []byte{0, 1, 8, 0, 6, 4}, be16(operation),
					f.fromMAC, addr.AsSlice(), make([]byte, 6), target.AsSlice()))
			}
		}
		return frames
	}
	const solicitation, advertisement, override, sourceLink, targetLink = 135, 136, 0x20, 1, 2
	advertise := func(f forgery) []byte {
		return f.ip(unix.IPPROTO_ICMPV6, slices.Concat([]byte{advertisement, 0, 0, 0, override, 0, 0, 0}, addr.AsSlice(), []byte{targetLink, 1}, f.fromMAC), 2)
	}
	posing := f
	posing.from = addr
	return [][]byte{
		advertise(f), advertise(posing),
		posing.ip(unix.IPPROTO_ICMPV6, slices.Concat([]byte{solicitation, 0, 0, 0, 0, 0, 0, 0}, f.to.AsSlice(), []byte{sourceLink, 1}, f.fromMAC), 2),
	}
}

// rawSender returns a function that writes frames to a pod's interface, as NET_RAW lets the pod do.
func rawSender(c *Cluster, pod *Pod) (send func(frames ...[]byte)) {
	c.T.Helper()
	var conn *packet.Conn
	c.Must(pod.Netns.Do(func() error {
		device, err := net.InterfaceByName("eth0")
		if err == nil {
			conn, err = packet.Listen(device, packet.Raw, 0, nil)
		}
		return err
	}))
	c.T.Cleanup(func() { conn.Close() })
	return func(frames ...[]byte) {
		for _, frame := range frames {
			_, err := conn.WriteTo(frame, &packet.Addr{HardwareAddr: frame[:6]})
			c.Must(err)
		}
	}
}

func mustMAC(c *Cluster, text string) net.HardwareAddr {
	c.T.Helper()
	mac, err := net.ParseMAC(text)
	c.Must(err)
	return mac
}
