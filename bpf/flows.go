package bpf

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/internal/pinned"
)

// Flow is one direction of a connection that the cache carries.
type Flow struct {
	// Protocol is the IP protocol's number.
	Protocol            uint8
	Source, Destination netip.AddrPort
}

// Flows returns the flows from a port's veth that hold a lease now.
func (c *FlowCache) Flows(veth int) (live []Flow, err error) {
	var clock unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &clock); err != nil {
		return nil, fmt.Errorf("read the clock: %w", err)
	}
	err = pinned.Each(c.objects.Flows, func(_ uint64, flow object.CacheFlow) {
		if t := flow.Key.Tuple; flow.Key.Origin.Veth == uint32(veth) && flow.Answered != 0 && slices.Max(flow.Expires[:]) > uint64(clock.Nano()) {
			live = append(live, Flow{t.Protocol, flowEnd(t.Source.Word, t.SourcePort), flowEnd(t.Destination.Word, t.DestinationPort)})
		}
	})
	if err != nil {
		return nil, err
	}
	return live, nil
}

// flowEnd reads an address and a port that are stored in network byte order.
func flowEnd(words [4]uint32, port uint16) netip.AddrPort {
	var addr [16]byte
	for i, word := range words {
		binary.NativeEndian.PutUint32(addr[4*i:], word)
	}
	return netip.AddrPortFrom(netip.AddrFrom16(addr).Unmap(), binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, port)))
}
