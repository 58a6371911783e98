package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/mdlayher/packet"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/network"
)

const echoTTL = 64

// pingAsPod injects echo requests into the node as the switch would a pod's, and waits for a reply to come back
// the same way. They pass the node's routes, rules, firewall and masquerading in both directions.
func (e *exam) pingAsPod(ctx context.Context, from, to netip.Addr) error {
	if !from.IsValid() {
		return fmt.Errorf("pods have no %s address", familyName(to))
	}
	conn, nodeMAC, err := e.openSwitchEnd(from)
	if err != nil {
		return err
	}
	defer conn.Close()
	token := []byte(rand.Text())
	request, err := echoFrame(nodeMAC, from, to, token)
	if err != nil {
		return err
	}
	buffer := make([]byte, len(request)+1)
	for end := time.Now().Add(e.timeout); ctx.Err() == nil && time.Now().Before(end); {
		_, err := conn.WriteTo(request, &packet.Addr{HardwareAddr: nodeMAC})
		if err := errors.Join(err, conn.SetReadDeadline(time.Now().Add(resendInterval))); err != nil {
			return err
		}
		for {
			n, _, err := conn.ReadFrom(buffer)
			if err != nil {
				break
			}
			// An ICMP error quotes the request, and is longer.
			if n == len(request) && bytes.HasSuffix(buffer[:n], token) {
				return nil
			}
		}
	}
	return errNoAnswer
}

// openSwitchEnd returns a socket on the switch's end of ovn0 that reads only what is sent to one address.
func (e *exam) openSwitchEnd(to netip.Addr) (conn *packet.Conn, nodeMAC net.HardwareAddr, err error) {
	filter, err := destinationFilter(to)
	if err != nil {
		return nil, nil, err
	}
	err = namespaces.Do(e.Netns, func() error {
		near, nearErr := net.InterfaceByName(network.JoinInterface)
		far, farErr := net.InterfaceByName(nodegateway.SwitchInterface)
		if err := errors.Join(nearErr, farErr); err != nil {
			return fmt.Errorf("find %s: %w", network.JoinInterface, err)
		}
		nodeMAC = near.HardwareAddr
		conn, err = packet.Listen(far, packet.Raw, unix.ETH_P_ALL, &packet.Config{Filter: filter})
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	// The fast path's hook would otherwise learn from the request as if the switch had sent it.
	if err := bypassHooks(conn); err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return conn, nodeMAC, nil
}

func bypassHooks(conn syscall.Conn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1) })
	return errors.Join(controlErr, err)
}

// destinationFilter compares the last four bytes of the address, which keeps a busy node's traffic out of the socket.
func destinationFilter(to netip.Addr) ([]bpf.RawInstruction, error) {
	const ethernetHeader = 14
	address := to.As16()
	last := binary.BigEndian.Uint32(address[12:])
	return bpf.Assemble([]bpf.Instruction{
		bpf.LoadAbsolute{Off: uint32(ethernetHeader + familyOf(to).header - 4), Size: 4},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: last, SkipFalse: 1},
		bpf.RetConstant{Val: 1 << 16},
		bpf.RetConstant{Val: 0},
	})
}

func echoFrame(nodeMAC net.HardwareAddr, from, to netip.Addr, payload []byte) ([]byte, error) {
	id := uint16(mathrand.Uint32())
	ethernet := &layers.Ethernet{SrcMAC: network.ReservedMAC(payload), DstMAC: nodeMAC, EthernetType: layers.EthernetTypeIPv4}
	parts := []gopacket.SerializableLayer{
		ethernet,
		&layers.IPv4{Version: 4, TTL: echoTTL, Protocol: layers.IPProtocolICMPv4, SrcIP: from.AsSlice(), DstIP: to.AsSlice()},
		&layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(layers.ICMPv4TypeEchoRequest, 0), Id: id},
	}
	if from.Is6() {
		ethernet.EthernetType = layers.EthernetTypeIPv6
		ip := &layers.IPv6{Version: 6, HopLimit: echoTTL, NextHeader: layers.IPProtocolICMPv6, SrcIP: from.AsSlice(), DstIP: to.AsSlice()}
		icmp := &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(layers.ICMPv6TypeEchoRequest, 0)}
		if err := icmp.SetNetworkLayerForChecksum(ip); err != nil {
			return nil, err
		}
		parts = []gopacket.SerializableLayer{ethernet, ip, icmp, &layers.ICMPv6Echo{Identifier: id}}
	}
	frame := gopacket.NewSerializeBuffer()
	options := gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}
	err := gopacket.SerializeLayers(frame, options, append(parts, gopacket.Payload(payload))...)
	return frame.Bytes(), err
}
