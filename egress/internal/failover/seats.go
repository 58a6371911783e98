package failover

import (
	"cmp"
	"time"
)

// release gives up the seats that another replica has, or should have.
func (m *Machine) release(now time.Time) {
	// A peer that is overdue may be dead, and is no one to yield to.
	present := func(p *peer) bool { return p.able(now) && now.Sub(p.lastHeard()) < m.overdue() }
	if !m.fit() && m.fault != Starting && m.anyPeer(present) {
		m.held = 0
	}
	for seat := range m.held.All() {
		wantsItBack := func(p *peer) bool {
			return present(p) && p.Home.Has(seat) && !p.wellSince.IsZero() && now.Sub(p.wellSince) >= settleTime
		}
		if m.losesConflict(seat, now) || (!m.config.Home.Has(seat) && m.anyPeer(wantsItBack)) {
			m.held &^= Seats(0).With(seat)
		}
	}
}

// losesConflict settles a seat that a peer holds too. Both sides reach the same verdict.
func (m *Machine) losesConflict(seat int, now time.Time) bool {
	return m.anyPeer(func(p *peer) bool {
		if !p.claims(seat, now) {
			return false
		}
		theirs := cmp.Or(
			compareBool(p.Fit && !p.Restarting, m.fit()),
			cmp.Compare(p.Terms[seat], m.seats[seat].term),
			cmp.Compare(p.Sender, m.config.Self),
		) > 0
		if !theirs && m.announceGap > m.config.Interval {
			m.Reannounce() // neighbours may have learnt the loser's MAC
		}
		return theirs
	})
}

// take claims the free seats that fall to this replica.
func (m *Machine) take(now time.Time) {
	for seat := range m.config.Seats.All() {
		state, taken := &m.seats[seat], m.held.Has(seat)
		for _, p := range m.peers {
			if p.Held.Has(seat) && !m.held.Has(seat) {
				state.term = max(state.term, p.Terms[seat])
			}
			taken = taken || p.claims(seat, now)
		}
		state.used = state.used || taken
		state.freeSince = since(state.freeSince, !taken, now)
		if !taken && m.fit() && !m.listening(now) && m.myTurn(seat, now) {
			state.term++
			state.used, state.freeSince = true, time.Time{}
			m.held = m.held.With(seat)
			m.Reannounce()
		}
	}
}

func (m *Machine) myTurn(seat int, now time.Time) bool {
	state, wait := m.seats[seat], time.Duration(0)
	if !state.used && !m.config.Home.Has(seat) {
		wait = newSeatGrace
	}
	self := m.state()
	if m.anyPeer(func(p *peer) bool { return p.able(now) && precedes(p.Heartbeat, self, seat) }) {
		wait += m.config.Hold() // in case that peer's plan lacks the seat
	}
	return now.Sub(state.freeSince) >= wait
}

// precedes orders the candidates for a seat: its home, then the least loaded,
// then by a mix that spreads several seats over several replicas.
func precedes(a, b Heartbeat, seat int) bool {
	const goldenRatio = 0x9e3779b97f4a7c15
	mix := func(id ID) uint64 { return (uint64(id) ^ uint64(seat+1)*goldenRatio) * goldenRatio }
	return cmp.Or(
		compareBool(b.Home.Has(seat), a.Home.Has(seat)),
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
