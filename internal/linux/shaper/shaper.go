// Package shaper caps the rate at which a device sends. It touches the kernel's queueing disciplines.
//
// The root, an HTB, only sorts packets by their priority. Those of class Data wait in a TBF, which unlike
// an HTB splits merged packets. A packet of neither class is sent at once, and does not count.
package shaper

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/veth"
)

// The priorities that put a packet in a class. bpf/src/queue.h has them too. Their low bits mean "best effort" to a later device.
const (
	// Data is held to the cap.
	Data = root | 0x10
	// Neighbours has a twentieth of the cap to itself, so that a full queue does not stop ARP and neighbour discovery.
	Neighbours = root | 0x20
)

const (
	root   = 0x7765 << 16
	bucket = 0x7766 << 16

	neighboursShare = 20
	neighboursBurst = 4 << 10
	// fastest is the rate, in bits a second, of a class that holds nothing back.
	fastest = 4e12

	// burstTime makes up for timers that fire late on a busy node.
	burstTime = 25 * time.Millisecond
	// queueTime is the longest that a packet waits, unless leastQueue takes longer to send. That holds a merged packet, or any datagram.
	queueTime  = 50 * time.Millisecond
	leastQueue = 72 << 10
	// mostBytes bounds a burst and a queue, and so the memory that a sender can tie up.
	mostBytes = 4 << 20
	// frameHeaders has room for Ethernet and two VLAN tags.
	frameHeaders = 22
)

// Queue is a device's cap, and what it has done.
type Queue struct {
	// Rate is in bits a second, of Ethernet frames.
	Rate uint64
	// Sent counts bytes, and Dropped the packets for which there was no room.
	Sent, Dropped uint64

	limit uint32
}

// Queues holds the devices that Set has touched, by ifindex.
type Queues map[int]Queue

// Read lists a namespace's queues.
func Read(handle *netlink.Handle) (Queues, error) {
	qdiscs, err := veth.Dump(func() ([]netlink.Qdisc, error) { return handle.QdiscList(nil) })
	if err != nil {
		return nil, fmt.Errorf("list the queueing disciplines: %w", err)
	}
	queues := Queues{}
	for _, qdisc := range qdiscs {
		attrs := qdisc.Attrs()
		q := queues[attrs.LinkIndex]
		if tbf, ok := qdisc.(*netlink.Tbf); ok && attrs.Parent == Data {
			q.Rate, q.limit = 8*tbf.Rate, tbf.Limit
			if stats := attrs.Statistics; stats != nil && stats.Basic != nil && stats.Queue != nil {
				q.Sent, q.Dropped = stats.Basic.Bytes, uint64(stats.Queue.Drops)
			}
		} else if attrs.Handle != root {
			continue
		}
		queues[attrs.LinkIndex] = q
	}
	return queues, nil
}

// Of returns the queue of a device by its name. It is zero if there is no such device.
func (queues Queues) Of(handle *netlink.Handle, name string) Queue {
	link, err := handle.LinkByName(name)
	if err != nil {
		return Queue{}
	}
	return queues[link.Attrs().Index]
}

// Holds reports whether a device is as Set leaves it.
func (queues Queues) Holds(link netlink.Link, rate uint64) bool {
	q, shaped := queues[link.Attrs().Index]
	if rate == 0 {
		return !shaped
	}
	_, limit := sizes(link, rate)
	return q.Rate/8 == rate/8 && q.limit == limit
}

func sizes(link netlink.Link, rate uint64) (burst, limit uint32) {
	bytesIn := func(d time.Duration) uint32 { return uint32(min(float64(rate/8)*d.Seconds(), mostBytes)) }
	burst = max(bytesIn(burstTime), 2*uint32(link.Attrs().MTU+frameHeaders))
	return burst, burst + max(bytesIn(queueTime), leastQueue)
}

// ErrNoModules is in the error of Set on a kernel that cannot shape.
var ErrNoModules = errors.New("the kernel lacks the module sch_htb or sch_tbf; install both")

// Set caps a device in ns at rate bits a second, or with 0 lifts its cap. A change of rate loses no packet.
func Set(ns netns.NsHandle, link netlink.Link, rate uint64) error {
	err := namespaces.Do(ns, func() error { return set(link, rate) })
	if errors.Is(err, unix.ENOENT) {
		err = ErrNoModules
	}
	if err != nil {
		return fmt.Errorf("set the bandwidth of %s: %w", link.Attrs().Name, err)
	}
	return nil
}

func set(link netlink.Link, rate uint64) error {
	queues, err := Read(&netlink.Handle{})
	if err != nil || queues.Holds(link, rate) {
		return err
	}
	index := link.Attrs().Index
	sorter := netlink.NewHtb(netlink.QdiscAttrs{LinkIndex: index, Handle: root, Parent: netlink.HANDLE_ROOT})
	if rate == 0 {
		return netlink.QdiscDel(sorter)
	}
	if _, shaped := queues[index]; !shaped {
		if err := netlink.QdiscReplace(sorter); err != nil {
			return err
		}
	}
	for class, attrs := range map[uint32]netlink.HtbClassAttrs{
		Data:       {Rate: fastest, Buffer: math.MaxInt32, Prio: 1},
		Neighbours: {Rate: min(rate/neighboursShare, math.MaxUint32), Buffer: neighboursBurst},
	} {
		attrs.Cbuffer, attrs.Quantum = attrs.Buffer, leastQueue
		place := netlink.ClassAttrs{LinkIndex: index, Handle: class, Parent: root}
		if err := netlink.ClassReplace(netlink.NewHtbClass(place, attrs)); err != nil {
			return err
		}
	}
	return setBucket(link, rate)
}

// setBucket gives the burst in bytes. The library gives it as a time, which at a low rate cannot cover one packet.
func setBucket(link netlink.Link, rate uint64) error {
	burst, limit := sizes(link, rate)
	parameters := nl.TcTbfQopt{
		Rate: nl.TcRateSpec{Rate: uint32(min(rate/8, math.MaxUint32)), Linklayer: nl.LINKLAYER_ETHERNET}, Limit: limit,
	}
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	options.AddRtAttr(nl.TCA_TBF_PARMS, parameters.Serialize())
	options.AddRtAttr(nl.TCA_TBF_RATE64, nl.Uint64Attr(rate/8))
	options.AddRtAttr(nl.TCA_TBF_BURST, nl.Uint32Attr(burst))
	request := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{Ifindex: int32(link.Attrs().Index), Handle: bucket, Parent: Data})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("tbf")))
	request.AddData(options)
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}
