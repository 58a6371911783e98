package bpf

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/internal/pinned"
)

// Queues is the veth pair in which a capped port's packets wait. The zero value is for a port without a cap.
type Queues struct {
	// Sent and Received are the ends by which the port's packets, and those for it, enter the pair.
	Sent, Received Queue
}

// Queue is one end of such a pair.
type Queue struct {
	Ifindex int
	// Capped is false for a direction whose packets need not wait.
	Capped bool
}

func ofQueues(name string) bool {
	return name == object.CacheMapQueues || name == object.CacheMapPortQueues
}

func (q Queue) entrance() uint32 { return uint32(q.Ifindex) * bit[uint32](q.Capped) }

// setQueues opens the ways out of a port's queues before it sends packets in.
func (c *FlowCache) setQueues(port object.CachePort, q Queues) error {
	var want object.CacheQueues
	var exits map[uint32]*ebpf.Program
	if q != (Queues{}) {
		want = object.CacheQueues{Veth: port.Veth, Sent: q.Sent.entrance(), Received: q.Received.entrance()}
		exits = map[uint32]*ebpf.Program{
			uint32(q.Received.Ifindex): c.objects.FromSentQueue,
			uint32(q.Sent.Ifindex):     c.objects.FromReceivedQueue,
		}
	}
	for end, program := range exits {
		c.queues[end] = want
		if err := errors.Join(pinned.Ensure(c.objects.Queues, end, want), c.attach(ingress(end), program)); err != nil {
			return err
		}
	}
	err := pinned.Ensure(c.objects.PortQueues, port.Slot, want)
	if exits != nil {
		c.queues[port.Veth] = want
		err = errors.Join(err, pinned.Ensure(c.objects.Queues, port.Veth, want))
	}
	for device, have := range c.queues {
		if have.Veth != port.Veth || exits[device] != nil || exits != nil && device == port.Veth {
			continue
		}
		delete(c.queues, device)
		err = errors.Join(err, pinned.Drop(c.objects.Queues, device))
		if device != port.Veth {
			err = errors.Join(err, c.detach(device))
		}
	}
	if err != nil {
		return fmt.Errorf("record the queues of port %d: %w", port.Veth, err)
	}
	return nil
}

func (c *FlowCache) adoptQueues() error {
	c.queues = map[uint32]object.CacheQueues{}
	return pinned.Each(c.objects.Queues, func(device uint32, q object.CacheQueues) { c.queues[device] = q })
}

func (c *FlowCache) repairQueues(r *pinned.Repair) {
	bySlot := map[uint32]object.CacheQueues{}
	for veth, port := range c.ports {
		bySlot[port.Slot] = c.queues[veth]
	}
	pinned.Restore(r, c.objects.Queues, c.queues)
	pinned.RestoreArray(r, c.objects.PortQueues, bySlot)
}
