package netio

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// ReadDatagram hands the next datagram to use. It holds no buffer while it waits, so idle flows are cheap.
func ReadDatagram(conn net.Conn, use func(datagram []byte)) error {
	if socket, ok := conn.(syscall.Conn); ok {
		raw, err := socket.SyscallConn()
		if err != nil {
			return err
		}
		var peekErr error
		err = raw.Read(func(fd uintptr) bool {
			_, _, peekErr = unix.Recvfrom(int(fd), nil, unix.MSG_PEEK|unix.MSG_DONTWAIT)
			return !errors.Is(peekErr, unix.EAGAIN)
		})
		if err := errors.Join(err, peekErr); err != nil {
			return err
		}
	}
	buffer := Borrow(true)
	defer buffer.Return()
	buf := buffer.Bytes()
	n, err := conn.Read(buf)
	if err == nil {
		use(buf[:n])
	}
	return err
}

// ReportDestinations has a socket that is bound to every address say which one each datagram was sent to.
func ReportDestinations(conn *net.UDPConn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var v4, v6 error
	err = raw.Control(func(fd uintptr) {
		v6 = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
		if v6 != nil {
			v4 = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
		}
	})
	if err := errors.Join(err, v4); err != nil {
		return fmt.Errorf("ask for datagrams' destinations: %w", err)
	}
	return nil
}

// ReplyFrom turns a received datagram's control data into that which answers from the same address.
// It returns nil if there was none.
func ReplyFrom(control []byte) []byte {
	messages, _ := unix.ParseSocketControlMessage(control) // what does not parse names no address
	for _, m := range messages {
		switch {
		case m.Header.Level == unix.IPPROTO_IPV6 && m.Header.Type == unix.IPV6_PKTINFO && len(m.Data) >= unix.SizeofInet6Pktinfo:
			return unix.PktInfo6(&unix.Inet6Pktinfo{Addr: [16]byte(m.Data)})
		case m.Header.Level == unix.IPPROTO_IP && m.Header.Type == unix.IP_PKTINFO && len(m.Data) >= unix.SizeofInet4Pktinfo:
			return unix.PktInfo4(&unix.Inet4Pktinfo{Spec_dst: [4]byte(m.Data[4:])})
		}
	}
	return nil
}
