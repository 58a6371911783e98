package replica

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/bindings"
	"github.com/weftnet/weft/internal/linux/garp"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// The Ethernet types are IEEE 802's two for local experiments. Bare frames
// need no address on either network, and pass neither ACLs nor conntrack.
const (
	heartbeatEtherType = 0x88b5
	bindingsEtherType  = 0x88b6
)

// bindingsBuffer holds a full window of frames from each of a gateway's other replicas.
const bindingsBuffer = 1 << 20

// sockets are one interface's packet sockets, for heartbeats, for NAT bindings, and for ARP and neighbour discovery.
type sockets struct {
	// index and mac are the device's when the sockets were opened.
	index                int
	mac                  net.HardwareAddr
	heartbeats, bindings *packet.Conn
	neighbours           *garp.Link
}

func openSockets(ns netns.NsHandle, name string) (*sockets, error) {
	s := &sockets{}
	err := namespaces.Do(ns, func() error {
		device, err := net.InterfaceByName(name)
		if err != nil {
			return err
		}
		s.index, s.mac = device.Index, device.HardwareAddr
		s.heartbeats, err = packet.Listen(device, packet.Datagram, heartbeatEtherType, nil)
		if err == nil {
			s.bindings, err = listenForBindings(device)
			if err != nil {
				s.heartbeats.Close()
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open %s for heartbeats: %w", name, err)
	}
	s.neighbours, err = garp.Open(ns, name)
	if err != nil {
		s.heartbeats.Close()
		s.bindings.Close()
		return nil, err
	}
	return s, nil
}

func listenForBindings(device *net.Interface) (*packet.Conn, error) {
	conn, err := packet.Listen(device, packet.Datagram, bindingsEtherType, nil)
	if err != nil {
		return nil, err
	}
	// If the buffer stays small, more frames are sent twice.
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, bindingsBuffer)
		})
	}
	return conn, nil
}

func (s *sockets) close() {
	s.heartbeats.Close()
	s.bindings.Close()
	s.neighbours.Close()
}

// send reports no error: peers and witnesses show a broken interface, whatever its cause.
func send(conn *packet.Conn, frame []byte, to net.HardwareAddr) {
	_ = conn.SetWriteDeadline(time.Now().Add(5 * time.Millisecond))
	_, _ = conn.WriteTo(frame, &packet.Addr{HardwareAddr: to})
}

// receive passes each frame to heard until the socket is closed.
func receive(conn *packet.Conn, heard func(frame []byte)) {
	buffer := make([]byte, bindings.MaxFrame)
	for {
		n, _, err := conn.ReadFrom(buffer)
		if errors.Is(err, syscall.ENETDOWN) { // reported once each time the link goes down
			continue
		}
		if err != nil {
			return
		}
		heard(buffer[:n])
	}
}
