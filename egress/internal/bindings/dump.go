package bindings

import (
	"context"
	"time"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/internal/linux/conntrack"
)

const (
	// dumpBacklog is as far as a dump fills the backlog, so that changes never wait long behind it.
	dumpBacklog = 1024

	// A dump follows a takeover after dumpDelay, which leaves the CPU to the takeover,
	// and an overrun no sooner than dumpGap after the last.
	dumpDelay = 500 * time.Millisecond
	dumpGap   = 5 * time.Second
	// No event says that a packet has renewed a timeout, so copies are renewed by dumps.
	udpRenewal = time.Minute
	tcpRenewal = 10 * time.Minute
)

// lifetimes outlast the kernel's own timeouts, of two minutes and five days, counted from the last renewal.
var lifetimes = conntrack.Lifetimes{UDP: 2*time.Minute + udpRenewal, TCP: 5*24*time.Hour + tcpRenewal}

// keepDumping decides when a dump is due.
func (f *feed) keepDumping() {
	var complete, renewed time.Time
	var dumped failover.EgressIPSet
	for {
		held := f.copier.view.Load().Held
		dumped &= held
		f.mu.Lock()
		overrun := f.overrun
		f.mu.Unlock()
		switch {
		case held != dumped && !complete.IsZero():
			f.sleep(dumpDelay)
			fallthrough
		case time.Since(complete) >= tcpRenewal || overrun && time.Since(complete) >= dumpGap:
			dumped = f.dumpAll()
			complete, renewed = time.Now(), time.Now()
		case time.Since(renewed) >= udpRenewal:
			f.copier.warn(f.dump(held, func(e conntrack.Entry) bool { return e.Protocol == unix.IPPROTO_UDP }))
			renewed = time.Now()
		}
		f.work.Fire()
		select {
		case <-f.ctx.Done():
			return
		case <-f.reconsider:
		}
	}
}

func (f *feed) sleep(d time.Duration) {
	select {
	case <-f.ctx.Done():
	case <-time.After(d):
	}
}

// dumpAll returns the egress IPs that it has dumped in full.
func (f *feed) dumpAll() failover.EgressIPSet {
	held := f.copier.view.Load().Held
	f.mu.Lock()
	f.overrun = false
	f.mu.Unlock()
	f.queue(record{kind: recordBegin})
	if err := f.dump(held, func(conntrack.Entry) bool { return true }); err != nil {
		f.copier.warn(err)
		f.sleep(dumpGap)
		return 0
	}
	held &= f.copier.view.Load().Held
	f.queue(record{kind: recordEnd, egressIPs: held})
	return held
}

func (f *feed) dump(held failover.EgressIPSet, wanted func(conntrack.Entry) bool) error {
	if held == 0 {
		return nil
	}
	follow := func(changed map[connection]bool) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.changed = changed
	}
	follow(map[connection]bool{})
	defer follow(nil)
	owners := f.copier.view.Load().Owners
	return eachOpen(f.ctx, f.copier.config.Netns, func(e conntrack.Entry) {
		if wanted(e) && owners.in(held, e) {
			f.queue(record{kind: recordDumped, Entry: e})
		}
	})
}

// queue waits for room in the backlog.
func (f *feed) queue(r record) {
	for f.ctx.Err() == nil && !f.tryQueue(r) {
		select {
		case <-f.ctx.Done():
		case <-f.room:
		}
	}
}

func (f *feed) tryQueue(r record) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.backlog) >= dumpBacklog {
		f.work.Fire() // not sooner, or each record would get a frame of its own
		return false
	}
	if r.kind != recordDumped || !f.changed[connectionOf(r.Entry)] {
		f.backlog = append(f.backlog, r)
	}
	return true
}

// eachOpen spares a replica that has no entries the walk through the whole node's.
func eachOpen(ctx context.Context, ns netns.NsHandle, visit func(conntrack.Entry)) error {
	count, err := conntrack.Count(ns)
	if count == 0 {
		return err
	}
	const emptyWalk = 2000 // what the walk itself costs, in entries
	if err := nodeWalks.WaitN(ctx, min(count+emptyWalk, nodeWalks.Burst())); err != nil {
		return err
	}
	return conntrack.Each(ns, func(e conntrack.Entry) {
		if e.Open() {
			visit(e)
		}
	})
}
