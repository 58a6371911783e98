package failover

import (
	"cmp"
	"time"
)

// release gives up the egress IPs that another replica has, or should have.
func (m *Machine) release(now time.Time) {
	// Nothing is handed to a peer whose heartbeat is overdue, since it may be dead.
	present := func(p *peer) bool { return p.available(now) && m.punctual(p, now) }
	ready := func(p *peer) bool { return present(p) && !p.Behind }
	if m.fault > Starting && m.anyPeer(present) || m.fault == None && m.config.Yield && m.anyPeer(ready) {
		m.held = 0
	}
	for ip := range m.held.All() {
		wantsItBack := func(p *peer) bool {
			return ready(p) && p.Home.Has(ip) && !p.healthySince.IsZero() && now.Sub(p.healthySince) >= preemptDelay
		}
		if m.losesConflict(ip, now) || (!m.config.Home.Has(ip) && m.anyPeer(wantsItBack)) {
			m.held &^= EgressIPSet(0).With(ip)
		}
	}
}

// losesConflict reports whether a peer holds the egress IP too, and should keep it. The peer reaches the same verdict.
func (m *Machine) losesConflict(ip int, now time.Time) bool {
	return m.anyPeer(func(p *peer) bool {
		if !p.holds(ip, now) {
			return false
		}
		theirs := cmp.Or(
			compareBool(p.Eligible && !p.Restarting, m.eligible()),
			cmp.Compare(p.Epochs[ip], m.ips[ip].epoch),
			cmp.Compare(p.Sender, m.config.Self),
		) > 0
		if !theirs && m.announceGap > m.config.Interval {
			m.Reannounce() // neighbours may have learnt the loser's MAC
		}
		return theirs
	})
}

// take acquires the free egress IPs that fall to this replica.
func (m *Machine) take(now time.Time) {
	for ip := range m.config.EgressIPs.All() {
		state, taken := &m.ips[ip], m.held.Has(ip)
		for _, p := range m.peers {
			if p.Held.Has(ip) && !m.held.Has(ip) {
				state.epoch = max(state.epoch, p.Epochs[ip])
			}
			// A peer that is yielding waits for this replica's copies.
			taken = taken || p.holds(ip, now) || p.Held.Has(ip) && p.speaking(now) && m.behind(now)
		}
		state.used = state.used || taken
		state.freeSince = since(state.freeSince, !taken, now)
		if !taken && m.eligible() && !m.listening(now) && m.myTurn(ip, now) {
			state.epoch++
			state.used = true
			state.freeSince = time.Time{}
			m.held = m.held.With(ip)
			m.Reannounce()
		}
	}
}

// myTurn reports whether a free egress IP has been left long enough to the replicas that come before this one.
func (m *Machine) myTurn(ip int, now time.Time) bool {
	state, wait := m.ips[ip], time.Duration(0)
	if !state.used && !m.config.Home.Has(ip) {
		wait = newIPGrace
	}
	// A new egress IP gets its buckets once it is held, and with them connections that began with another.
	self := m.state(now)
	if !state.used && self.Behind {
		return false
	}
	if m.anyPeer(func(p *peer) bool { return p.available(now) && precedes(p.Heartbeat, self, ip) }) {
		wait += m.config.Hold() // in case that peer's plan lacks the egress IP
	}
	return now.Sub(state.freeSince) >= wait
}

// precedes orders the candidates for an egress IP: those that have the NAT bindings, then its home node,
// then the least loaded, then by a hash that spreads several egress IPs over several replicas.
func precedes(a, b Heartbeat, ip int) bool {
	const goldenRatio = 0x9e3779b97f4a7c15
	mix := func(id ID) uint64 { return (uint64(id) ^ uint64(ip+1)*goldenRatio) * goldenRatio }
	return cmp.Or(
		compareBool(a.Behind, b.Behind),
		compareBool(b.Home.Has(ip), a.Home.Has(ip)),
		cmp.Compare(a.Home.Len(), b.Home.Len()),
		cmp.Compare(mix(a.Sender), mix(b.Sender)),
	) < 0
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	default:
		return -1
	}
}
