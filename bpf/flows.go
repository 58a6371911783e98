package bpf

import (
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
		leased := flow.Answered != 0 && slices.Max(flow.Expires[:]) > uint64(clock.Nano())
		if leased && flow.Key.Origin.Veth == uint32(veth) {
			t := flow.Key.Tuple
			live = append(live, Flow{t.Protocol, decodeAddrPort(t.Source, t.SourcePort), decodeAddrPort(t.Destination, t.DestinationPort)})
		}
	})
	if err != nil {
		return nil, err
	}
	return live, nil
}
