package replica

import (
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/internal/linux/garp"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// heartbeatEtherType is IEEE 802's first local experimental type. Bare frames
// need no address on either network, and pass neither ACLs nor conntrack.
const heartbeatEtherType = 0x88b5

// sockets are one interface's packet sockets, for heartbeats and for ARP and neighbour discovery.
type sockets struct {
	// index and mac are the device's when the sockets were opened.
	index      int
	mac        net.HardwareAddr
	heartbeats *packet.Conn
	neighbours *garp.Link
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
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open %s for heartbeats: %w", name, err)
	}
	s.neighbours, err = garp.Open(ns, name)
	if err != nil {
		s.heartbeats.Close()
		return nil, err
	}
	return s, nil
}

func (s *sockets) close() {
	s.heartbeats.Close()
	s.neighbours.Close()
}

// send reports no error: peers and witnesses show a broken interface, whatever its cause.
func (s *sockets) send(heartbeat []byte, to net.HardwareAddr) {
	_ = s.heartbeats.SetWriteDeadline(time.Now().Add(5 * time.Millisecond))
	_, _ = s.heartbeats.WriteTo(heartbeat, &packet.Addr{HardwareAddr: to})
}

// receive passes each heartbeat to heard until the sockets are closed.
func (s *sockets) receive(heard func(signed []byte)) {
	buffer := make([]byte, 256)
	for {
		n, _, err := s.heartbeats.ReadFrom(buffer)
		if errors.Is(err, syscall.ENETDOWN) { // reported once each time the link goes down
			continue
		}
		if err != nil {
			return
		}
		heard(buffer[:n])
	}
}
