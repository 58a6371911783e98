package bfd

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// Ports and header values of RFC 5881 and RFC 5883.
const (
	singleHopPort   = 3784
	multihopPort    = 4784
	firstSourcePort = 49152
	sourcePorts     = 16384
	maxTTL          = 255
	networkControl  = 0xc0 // DSCP CS6
)

// socket is used through its descriptor, so that nothing blocks and no
// interface is looked up in the wrong network namespace.
type socket struct {
	net.PacketConn
	raw syscall.RawConn
}

func (e *Endpoint) socket(name string, open func() (net.PacketConn, error)) (socket, error) {
	conn, err := e.listen(name, open)
	if err != nil {
		return socket{}, err
	}
	descriptor, ok := conn.(syscall.Conn)
	if !ok {
		conn.Close()
		return socket{}, fmt.Errorf("a %T has no file descriptor", conn)
	}
	raw, err := descriptor.SyscallConn()
	if err != nil {
		conn.Close()
		return socket{}, err
	}
	return socket{PacketConn: conn, raw: raw}, nil
}

func control(raw syscall.RawConn, use func(fd int) error) (err error) {
	closed := raw.Control(func(fd uintptr) { err = use(int(fd)) })
	return cmp.Or(closed, err)
}

type option struct{ level, name, value int }

func listenUDP(address netip.AddrPort, device string, options ...option) (net.PacketConn, error) {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return control(raw, func(fd int) error {
			for _, o := range options {
				if err := unix.SetsockoptInt(fd, o.level, o.name, o.value); err != nil {
					return fmt.Errorf("set socket option %d: %w", o.name, err)
				}
			}
			if device == "" {
				return nil
			}
			return unix.BindToDevice(fd, device)
		})
	}}
	network := "udp6"
	if address.Addr().Is4() {
		network = "udp4"
	}
	return config.ListenPacket(context.Background(), network, address.String())
}

// wildcard is the address at which the peer's packets arrive.
func (p Path) wildcard() netip.AddrPort {
	address, port := netip.IPv6Unspecified(), uint16(singleHopPort)
	if p.Peer.Is4() {
		address = netip.IPv4Unspecified()
	}
	if p.Multihop {
		port = multihopPort
	}
	return netip.AddrPortFrom(address, port)
}

func openReceiver(address netip.AddrPort) (net.PacketConn, error) {
	if address.Addr().Is4() {
		return listenUDP(address, "", option{unix.IPPROTO_IP, unix.IP_RECVTTL, 1}, option{unix.IPPROTO_IP, unix.IP_PKTINFO, 1})
	}
	return listenUDP(address, "", option{unix.IPPROTO_IPV6, unix.IPV6_RECVHOPLIMIT, 1}, option{unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1})
}

// openSender gives a session the source port of its own that RFC 5881 asks for.
func openSender(path Path) (net.PacketConn, error) {
	options := []option{{unix.IPPROTO_IPV6, unix.IPV6_UNICAST_HOPS, maxTTL}, {unix.IPPROTO_IPV6, unix.IPV6_TCLASS, networkControl}}
	if path.Peer.Is4() {
		options = []option{{unix.IPPROTO_IP, unix.IP_TTL, maxTTL}, {unix.IPPROTO_IP, unix.IP_TOS, networkControl}}
	}
	options = append(options, option{unix.IPPROTO_IP, unix.IP_FREEBIND, 1}, option{unix.SOL_SOCKET, unix.SO_RCVBUF, 0})
	local, first := cmp.Or(path.Local, path.wildcard().Addr()), rand.IntN(sourcePorts)
	for i := range sourcePorts {
		port := uint16(firstSourcePort + (first+i)%sourcePorts)
		if conn, err := listenUDP(netip.AddrPortFrom(local, port), path.Interface, options...); !errors.Is(err, unix.EADDRINUSE) {
			return conn, err
		}
	}
	return nil, errors.New("every source port is in use")
}

// interfaceIndex looks a device up in the socket's network namespace. It is 0 for no name.
func (s socket) interfaceIndex(name string) (int, error) {
	if name == "" {
		return 0, nil
	}
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, err
	}
	err = control(s.raw, func(fd int) error { return unix.IoctlIfreq(fd, unix.SIOCGIFINDEX, request) })
	return int(request.Uint32()), err
}

func (s socket) send(data []byte, path Path) error {
	port := int(path.wildcard().Port())
	var to unix.Sockaddr = &unix.SockaddrInet6{Addr: path.Peer.As16(), Port: port}
	if path.Peer.Is4() {
		to = &unix.SockaddrInet4{Addr: path.Peer.As4(), Port: port}
	}
	return control(s.raw, func(fd int) error { return unix.Sendto(fd, data, unix.MSG_DONTWAIT, to) })
}

// route is the way that a packet came, and identifies the session that it is for.
type route struct {
	peer, local    netip.Addr
	interfaceIndex int
}

// arrival is a datagram. Its data lasts until the next is read.
type arrival struct {
	route
	ttl  uint8
	data []byte
}

// readBuffers fit the longest Control packet and the two control messages asked for.
type readBuffers struct{ data, control [256]byte }

func (b *readBuffers) read(fd int) (arrival, error) {
	n, controlLength, _, from, err := unix.Recvmsg(fd, b.data[:], b.control[:], unix.MSG_DONTWAIT)
	if err != nil {
		return arrival{}, err
	}
	a := arrival{data: b.data[:n]}
	switch from := from.(type) {
	case *unix.SockaddrInet4:
		a.peer = netip.AddrFrom4(from.Addr)
	case *unix.SockaddrInet6:
		a.peer = netip.AddrFrom16(from.Addr)
	}
	messages, err := unix.ParseSocketControlMessage(b.control[:controlLength])
	for _, m := range messages {
		switch level, kind := m.Header.Level, m.Header.Type; {
		case level == unix.IPPROTO_IP && kind == unix.IP_TTL, level == unix.IPPROTO_IPV6 && kind == unix.IPV6_HOPLIMIT:
			a.ttl = uint8(binary.NativeEndian.Uint32(m.Data))
		case level == unix.IPPROTO_IP && kind == unix.IP_PKTINFO: // struct in_pktinfo
			a.interfaceIndex, a.local = int(binary.NativeEndian.Uint32(m.Data)), netip.AddrFrom4([4]byte(m.Data[8:]))
		case level == unix.IPPROTO_IPV6 && kind == unix.IPV6_PKTINFO: // struct in6_pktinfo
			a.local, a.interfaceIndex = netip.AddrFrom16([16]byte(m.Data)), int(binary.NativeEndian.Uint32(m.Data[16:]))
		}
	}
	return a, err
}
