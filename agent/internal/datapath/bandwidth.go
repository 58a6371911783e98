package datapath

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/linux/shaper"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network/bitrate"
)

// A capped port has a second veth pair, in which its packets wait. bpf/src/queue.h says how they get there.
var queueName = regexp.MustCompile(`^w[qr][0-9a-f]{12}$`)

// queueEnd is one end of that pair, with the cap on what enters by it.
type queueEnd struct {
	name, direction string
	rate            bitrate.Rate
}

// queueEnds returns the end for what the port sends, and then the one for what it receives.
func queueEnds(port Port) [2]queueEnd {
	sum := sha256.Sum256([]byte(port.Interface))
	return [2]queueEnd{
		{fmt.Sprintf("wq%x", sum[:6]), "egress", port.Bandwidth.Egress},
		{fmt.Sprintf("wr%x", sum[:6]), "ingress", port.Bandwidth.Ingress},
	}
}

// Bandwidth returns the caps of an attached port.
func (d *Datapath) Bandwidth(name string) bitrate.Caps {
	port, _ := d.knownPort(name)
	return port.Bandwidth
}

// Uncapped returns what keeps an attached port from having its Bandwidth, or nil.
func (d *Datapath) Uncapped(port Port) error {
	if port.Bandwidth.Any() && d.fast.cache == nil {
		return fmt.Errorf("caps need the eBPF programs, which this node cannot run: %w", d.fast.unavailable)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.wired[port.Name].uncapped
}

func (d *Datapath) caps(port Port) bool {
	return port.Bandwidth.Any() && d.fast.cache != nil
}

// ensureQueues makes the pair of a capped port, whose own veth has this MTU.
func (d *Datapath) ensureQueues(port Port, mtu int) (bpf.Queues, error) {
	if !d.caps(port) {
		return bpf.Queues{}, nil
	}
	ends := queueEnds(port)
	_, err := d.host.LinkByName(ends[0].name)
	if veth.IsAbsent(err) {
		attrs := netlink.NewLinkAttrs()
		attrs.Name, attrs.MTU = ends[0].name, mtu
		pair := netlink.NewVeth(attrs)
		pair.PeerName = ends[1].name
		err = d.host.LinkAdd(pair)
	}
	if err != nil {
		return bpf.Queues{}, fmt.Errorf("create the queues %s and %s: %w", ends[0].name, ends[1].name, err)
	}
	sent, sentErr := d.ensureQueue(ends[0], mtu)
	received, receivedErr := d.ensureQueue(ends[1], mtu)
	return bpf.Queues{Sent: sent, Received: received, Exempt: d.exempt(port)}, errors.Join(sentErr, receivedErr)
}

func (d *Datapath) ensureQueue(end queueEnd, mtu int) (bpf.Queue, error) {
	link, err := d.findVeth(end.name)
	if err != nil {
		return bpf.Queue{}, err
	}
	if link.Attrs().MTU != mtu {
		if err := d.host.LinkSetMTU(link, mtu); err != nil {
			return bpf.Queue{}, fmt.Errorf("set the MTU of %s to %d: %w", end.name, mtu, err)
		}
		link.Attrs().MTU = mtu
	}
	queue := bpf.Queue{Ifindex: link.Attrs().Index, Rate: uint64(end.rate)}
	return queue, errors.Join(shaper.Set(d.host.ns, link, uint64(end.rate)), d.host.isolate(link))
}

// queuesIntact reports whether a port's pair is still as ensureQueues left it.
func (d *Datapath) queuesIntact(port Port, was devices, found inventory) bool {
	if !d.caps(port) {
		return was.queues == bpf.Queues{}
	}
	for i, end := range queueEnds(port) {
		link, hooked := found.links[end.name], [2]bpf.Queue{was.queues.Sent, was.queues.Received}[i]
		if link == nil || !isUp(link) || link.Attrs().MTU != was.mtu || !found.queues.Holds(link, uint64(end.rate)) ||
			hooked != (bpf.Queue{Ifindex: link.Attrs().Index, Rate: uint64(end.rate)}) {
			return false
		}
	}
	return was.queues.Exempt == d.exempt(port)
}

func (d *Datapath) exempt(port Port) bpf.Exempt {
	if d.cfg.Exempt == nil {
		return bpf.Exempt{}
	}
	return d.cfg.Exempt(port.Name)
}

func (d *Datapath) removeQueues(port Port) error {
	return veth.Delete(d.host.ns, queueEnds(port)[0].name)
}

// pruneQueues removes the pairs whose port's veth has gone. One whose port has only been lost keeps its cap until it is attached again.
func (d *Datapath) pruneQueues(found inventory) {
	wanted := map[string]bool{}
	for name := range found.links {
		for _, end := range queueEnds(Port{Interface: name}) {
			wanted[end.name] = true
		}
	}
	for name, link := range found.links {
		if link.Type() == "veth" && queueName.MatchString(name) && !wanted[name] {
			if err := veth.Delete(d.host.ns, name); err != nil {
				d.log.Warn("cannot remove the queues of a port that has gone", "error", err)
			}
		}
	}
}

// QueuedBandwidth returns the caps that the kernel has for the port on a veth, which outlast Open vSwitch's database.
func (d *Datapath) QueuedBandwidth(iface string) (bitrate.Caps, error) {
	queues, err := shaper.Read(d.host.Handle)
	ends := queueEnds(Port{Interface: iface})
	rate := func(end queueEnd) bitrate.Rate { return bitrate.Rate(queues.Of(d.host.Handle, end.name).Rate) }
	return bitrate.Caps{Egress: rate(ends[0]), Ingress: rate(ends[1])}, err
}

var (
	queueLabels  = []string{"port", "direction"}
	queueMetrics = shaper.Metrics{
		Limit: prometheus.NewDesc("weft_pod_bandwidth_limit_bytes",
			"Bytes a second to which a pod is held, by direction: ingress or egress. Its port is POD.NAMESPACE.", queueLabels, nil),
		Sent: prometheus.NewDesc("weft_pod_bandwidth_bytes_total",
			"Bytes that have passed under that cap.", queueLabels, nil),
		Dropped: prometheus.NewDesc("weft_pod_bandwidth_dropped_packets_total",
			"Packets that were dropped to keep to that cap.", queueLabels, nil),
	}
)

// BandwidthMetrics returns the collector of capped ports' queues.
func (d *Datapath) BandwidthMetrics() prometheus.Collector {
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		var queues shaper.Queues
		for _, port := range d.knownPorts() {
			if !d.caps(port) {
				continue
			}
			if queues == nil {
				queues, _ = shaper.Read(d.host.Handle) // The repair loop reports a failure.
			}
			for _, end := range queueEnds(port) {
				queueMetrics.Collect(out, queues.Of(d.host.Handle, end.name), port.Name, end.direction)
			}
		}
	})
}
