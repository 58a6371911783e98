// Package garp tells the neighbours on an Ethernet link where an address
// now lives, by gratuitous ARP or unsolicited neighbour advertisement, and asks
// them who has one. It needs CAP_NET_RAW.
package garp

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netns"
	"golang.org/x/net/bpf"

	"github.com/weftnet/weft/internal/linux/namespaces"
)

// Send announces once that addrs are at the named interface in ns;
// netns.None() means the process's own namespace. Frames get lost, so callers repeat it.
func Send(ns netns.NsHandle, name string, addrs ...netip.Addr) error {
	link, err := Open(ns, name)
	if err != nil {
		return err
	}
	defer link.Close()
	return link.Announce(link.mac, nil, addrs...)
}

// Answer is a neighbour's statement that it has an address.
type Answer struct {
	Addr netip.Addr
	// MAC is the frame's source.
	MAC net.HardwareAddr
	// Vacant reverses it: the neighbour has given the address up, or has found that nobody has it.
	Vacant bool
}

// Link sends and receives neighbour discovery frames on one interface.
type Link struct {
	name            string
	mac             net.HardwareAddr
	arp, ndp, local *packet.Conn
}

// Open opens the named interface in ns.
func Open(ns netns.NsHandle, name string) (*Link, error) {
	link := &Link{name: name}
	if err := namespaces.Do(ns, link.listen); err != nil {
		return nil, fmt.Errorf("open %s for announcements: %w", name, err)
	}
	return link, nil
}

func (l *Link) listen() error {
	device, err := net.InterfaceByName(l.name)
	if err != nil {
		return err
	}
	l.mac = device.HardwareAddr
	if len(l.mac) != len(broadcast) {
		return errors.New("not an Ethernet interface")
	}
	onlyAdvertisements, err := bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: ethernetLen + 6, Size: 1},
		bpf.JumpIf{Val: protocolICMPv6, SkipFalse: 3},
		bpf.LoadAbsolute{Off: ethernetLen + ipv6Len, Size: 1},
		bpf.JumpIf{Val: advertisement, SkipFalse: 1},
		bpf.RetConstant{Val: ethernetLen + ipv6Len + neighbourLen},
		bpf.RetConstant{Val: 0},
	})
	if err != nil {
		return err
	}
	l.arp, err = packet.Listen(device, packet.Raw, etherTypeARP, nil)
	if err != nil {
		return err
	}
	l.ndp, err = packet.Listen(device, packet.Raw, etherTypeIPv6, &packet.Config{Filter: onlyAdvertisements})
	if err != nil {
		l.arp.Close()
		return err
	}
	l.local, err = packet.Listen(device, packet.Raw, etherTypeLocal, nil)
	if err != nil {
		l.arp.Close()
		l.ndp.Close()
	}
	return err
}

// Close releases the sockets and ends Listen.
func (l *Link) Close() error { return errors.Join(l.arp.Close(), l.ndp.Close(), l.local.Close()) }

// Announce says that addrs are at owner. It tells one neighbour or, if to is nil, all.
func (l *Link) Announce(owner, to net.HardwareAddr, addrs ...netip.Addr) error {
	var errs []error
	for _, addr := range addrs {
		for _, frame := range announceFrames(addr, owner, to) {
			errs = append(errs, l.write(addr, frame))
		}
	}
	return errors.Join(errs...)
}

// Query asks who has addr. The interface needs no address of its own.
func (l *Link) Query(addr netip.Addr) error { return l.write(addr, queryFrame(addr, l.mac)) }

// writeTimeout keeps a stuck transmit queue from holding up the caller.
const writeTimeout = 100 * time.Millisecond

func (l *Link) write(addr netip.Addr, frame []byte) error {
	if addr.Is4() {
		return l.writeTo(l.arp, addr, frame)
	}
	return l.writeTo(l.ndp, addr, frame)
}

func (l *Link) writeTo(conn *packet.Conn, addr netip.Addr, frame []byte) error {
	err := conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	if err == nil {
		_, err = conn.WriteTo(frame, &packet.Addr{HardwareAddr: frame[:6]})
	}
	if err != nil {
		return fmt.Errorf("send a frame about %s on %s: %w", addr, l.name, err)
	}
	return nil
}

// Listen calls heard, from other goroutines, with each Answer that arrives until Close.
func (l *Link) Listen(heard func(Answer)) {
	for _, conn := range []*packet.Conn{l.arp, l.ndp, l.local} {
		go func() {
			frame := make([]byte, 128)
			for {
				n, _, err := conn.ReadFrom(frame)
				if errors.Is(err, syscall.ENETDOWN) { // reported once each time the link goes down
					continue
				}
				if err != nil {
					return
				}
				if answer, ok := parseAnswer(frame[:n]); ok {
					heard(answer)
				}
			}
		}()
	}
}
