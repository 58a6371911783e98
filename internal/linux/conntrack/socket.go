package conntrack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
)

// socket is a netlink connection that moves many messages with each call and allocates for none.
type socket struct {
	conn   *netlink.Conn
	raw    syscall.RawConn
	buffer [4096]byte
}

func openSocket(ns netns.NsHandle, groups uint32, readBuffer int) (*socket, error) {
	s := &socket{}
	err := namespaces.Do(ns, func() (err error) {
		s.conn, err = netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{Groups: groups})
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open conntrack: %w", err)
	}
	s.raw, err = s.conn.SyscallConn()
	if err := errors.Join(err, s.conn.SetReadBuffer(readBuffer), s.conn.SetOption(netlink.CapAcknowledge, true)); err != nil {
		s.conn.Close()
		return nil, fmt.Errorf("open conntrack: %w", err)
	}
	return s, nil
}

// message is one from the kernel. Its body is valid until the next is read.
type message struct {
	kind, flags uint16
	sequence    uint32
	body        []byte
}

func (m message) entry() Entry { return parse(m.body[min(nl.SizeofNfgenmsg, len(m.body)):]) }

// drain visits up to limit of the messages that are waiting. With wait, it first waits for one.
func (s *socket) drain(wait bool, limit int, visit func(message)) error {
	var failure error
	err := s.raw.Read(func(fd uintptr) bool {
		for read := range limit {
			n, err := unix.Read(int(fd), s.buffer[:])
			if errors.Is(err, unix.EAGAIN) {
				return read > 0 || !wait
			}
			if err != nil {
				failure = err
				break
			}
			// Neither an event nor an answer shares a datagram with another.
			order, data := binary.NativeEndian, s.buffer[:max(n, unix.NLMSG_HDRLEN)]
			visit(message{order.Uint16(data[4:]), order.Uint16(data[6:]), order.Uint32(data[8:]), data[unix.NLMSG_HDRLEN:]})
		}
		return true
	})
	return errors.Join(err, failure)
}
