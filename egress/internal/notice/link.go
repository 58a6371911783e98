package notice

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/network"
)

const (
	// etherType is the heartbeats' too. The replicas on the join Subnet discard notices, which have another key.
	etherType = 0x88b5
	// receiveBuffer holds the notices of a few thousand gateways that move at once.
	receiveBuffer = 4 << 20
	reopenPause   = 250 * time.Millisecond
	sendTimeout   = 5 * time.Millisecond
)

// link is the node's port in the join Subnet, which may come and go.
type link struct{ conn atomic.Pointer[packet.Conn] }

// broadcast reports no error: the notice is repeated, and OVN learns of the move in any case.
func (l *link) broadcast(notice []byte) {
	if conn := l.conn.Load(); conn != nil {
		_ = conn.SetWriteDeadline(time.Now().Add(sendTimeout))
		_, _ = conn.WriteTo(notice, &packet.Addr{HardwareAddr: net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}})
	}
}

// listen passes on the notices that arrive, until ctx ends.
func (l *link) listen(ctx context.Context, config Config, received chan<- []byte) {
	for warned := false; ctx.Err() == nil; {
		conn, err := open(config.Netns)
		if err == nil {
			l.conn.Store(conn)
			read(ctx, conn, received)
		} else if !warned && !errors.As(err, new(netlink.LinkNotFoundError)) { // the node gateway reports a missing port
			config.Logger.Warn("cannot hear of egress IPs' moves, so their traffic waits for OVN", "error", err)
			warned = true
		}
		select {
		case <-ctx.Done():
		case <-time.After(reopenPause):
		}
	}
}

// read closes conn and returns when ctx ends, or when the device goes down or away.
func read(ctx context.Context, conn *packet.Conn, received chan<- []byte) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	for buffer := make([]byte, 1500); ; {
		n, _, err := conn.ReadFrom(buffer)
		if err != nil {
			return
		}
		select {
		case received <- bytes.Clone(buffer[:n]):
		case <-ctx.Done():
		}
	}
}

func open(path string) (conn *packet.Conn, err error) {
	ns := netns.None()
	if path != "" {
		ns, err = netns.GetFromPath(path)
		if err != nil {
			return nil, err
		}
		defer ns.Close()
	}
	err = namespaces.Do(ns, func() error {
		device, err := netlink.LinkByName(network.JoinInterface)
		if err != nil {
			return err
		}
		port := &net.Interface{Index: device.Attrs().Index, HardwareAddr: device.Attrs().HardwareAddr}
		conn, err = packet.Listen(port, packet.Datagram, etherType, nil)
		return err
	})
	if err != nil {
		return nil, err
	}
	// With the default buffer, more notices are lost in a burst and wait for their repetition.
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBuffer) })
	}
	return conn, nil
}
