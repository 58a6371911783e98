package replica

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/garp"
)

// shortLease leaves room for late renewals, and for the kernel's rounding to seconds.
const shortLease = 4 * time.Second

// lifetime is how long the held addresses may outlast this agent: for as long as no peer would take them.
func (w *watcher) lifetime(restarting bool) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.machine == nil:
		return failover.RestartGrace
	case w.machine.Irreplaceable(time.Now()):
		return endless
	case w.plan.Outside.BFD && !restarting:
		return shortLease
	default:
		return max(failover.RestartGrace, failoverConfig(w.plan, w.node).Hold())
	}
}

// checkHolder asks the kernel of an egress IP's holder, whose agent is silent, for a sign of life.
func (w *watcher) checkHolder(egressIP plan.EgressIP, now time.Time) {
	switch inside, outside := w.sockets[failover.Internal], w.sockets[failover.External]; {
	case inside == nil:
	case outside != nil:
		_ = outside.neighbours.Query(egressIP.External[0])
		_ = inside.neighbours.Query(w.plan.Inside.Hops.NextHops(egressIP.Index)[0])
	case w.plan.Outside.ViaNode && !w.machine.Held().Has(egressIP.Index):
		_ = inside.neighbours.Query(w.plan.Inside.Hops.ProbeAddr())
		for _, id := range w.machine.Recipients() {
			if w.machine.Peer(id, now).Held.Has(egressIP.Index) {
				_ = inside.neighbours.Query(garp.LinkLocal(w.plan.InternalMAC(uint64(id))))
			}
		}
	}
}

// kernelAnswered tells the machine whose kernel an answer to checkHolder came from.
func (w *watcher) kernelAnswered(iface failover.Interface, answer garp.Answer, now time.Time) {
	p := w.plan
	if p.Outside.ViaNode {
		for _, id := range w.machine.Recipients() {
			if held := w.machine.Peer(id, now).Held; held != 0 && bytes.Equal(answer.MAC, p.InternalMAC(uint64(id))) {
				w.machine.KernelAnswered(failover.Internal, id, held, now)
				w.machine.KernelAnswered(failover.External, id, held, now)
			}
		}
		return
	}
	at := slices.IndexFunc(p.EgressIPs, func(egressIP plan.EgressIP) bool {
		return answer.Addr == egressIP.External[0] || answer.Addr == p.Inside.Hops.NextHops(egressIP.Index)[0]
	})
	if at < 0 {
		return
	}
	index := p.EgressIPs[at].Index
	// A MAC that moves with the egress IP may be this replica's own, and does not say which peer has it.
	shared := iface == failover.External && p.Outside.MAC != ""
	if shared && w.machine.Held().Has(index) {
		return
	}
	for _, id := range w.machine.Recipients() {
		mac := p.NextHopMAC(uint64(id), index)
		if iface == failover.External {
			mac = p.ForwardingMAC(uint64(id), true)
		}
		if bytes.Equal(answer.MAC, mac) && (!shared || w.machine.Peer(id, now).Held.Has(index)) {
			w.machine.KernelAnswered(iface, id, failover.EgressIPSet(0).With(index), now)
		}
	}
}

// coverTime lets an agent that has come back set up its BGP sessions.
const coverTime = 30 * time.Second

func (w *watcher) updateCovered(now time.Time) {
	before := len(w.covered)
	for _, id := range w.machine.Recipients() {
		if peer := w.machine.Peer(id, now); peer.Unattended {
			for egressIP := range (peer.Held &^ w.machine.Held()).All() {
				w.covered[egressIP] = now
			}
		}
	}
	most := len(w.covered)
	maps.DeleteFunc(w.covered, func(egressIP int, last time.Time) bool {
		return now.Sub(last) >= coverTime || w.machine.Held().Has(egressIP)
	})
	if most != before || most != len(w.covered) {
		w.changed()
	}
}
