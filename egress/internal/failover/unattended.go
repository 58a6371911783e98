package failover

import (
	"slices"
	"time"
)

// A replica's kernel forwards whatever becomes of its agent. So when heartbeats stop, peers ask
// for the egress IPs by ARP or neighbour solicitation, and take them only if nothing answers.

const (
	// internalPatience is the least that an answer through the VPC is waited for. Open vSwitch is slow on a node that is overloaded.
	internalPatience = time.Second
	// unendingPatience is that for a kernel whose addresses do not expire, since a mistake leaves two holders.
	unendingPatience = 5 * time.Second
	rivalInterval    = time.Second
)

// punctual reports whether a peer's latest heartbeat is not yet overdue. p may be nil.
func (m *Machine) punctual(p *peer, now time.Time) bool {
	return p != nil && now.Sub(p.lastHeard()) < m.overdue()
}

// foundUnattended reports whether the peer was already without its agent when its kernel was found.
// It then had no peer to leave its addresses to, so they do not expire.
func (p *peer) foundUnattended() bool { return p.answeringSince.Sub(p.lastHeard()) >= RestartGrace }

// patience is how long the peer's kernel may be silent.
func (p *peer) patience() time.Duration {
	if p.foundUnattended() {
		return max(p.Hold, unendingPatience)
	}
	return p.Hold
}

// forwarding reports whether the peer's kernel answers, and has not been given up on.
func (p *peer) forwarding(now time.Time) bool {
	return now.Sub(p.answered[External]) < p.patience() &&
		now.Sub(latest(p.answered[Internal], p.answeringSince)) < max(p.patience(), internalPatience) &&
		(p.foundUnattended() || now.Sub(p.lastHeard()) < RestartGrace)
}

// mayRival reports whether the peer's kernel has shown a sign of life recently enough to still have its addresses.
func (p *peer) mayRival(now time.Time) bool {
	return now.Sub(latest(p.lastHeard(), latest(p.answered[External], p.rivalled))) < RestartGrace
}

// Irreplaceable reports whether this replica works, and no peer could take over from it.
func (m *Machine) Irreplaceable(now time.Time) bool {
	return m.fault == None && !m.anyPeer(func(p *peer) bool { return p.Eligible && p.alive(now) })
}

// KernelAnswered records that a peer's kernel answered for egress IPs.
func (m *Machine) KernelAnswered(iface Interface, id ID, ips EgressIPSet, now time.Time) {
	p := m.peers[id]
	switch {
	case m.punctual(p, now):
		return
	case ips&m.held != 0: // it has come back without its agent, and neighbours may have learnt its MAC
		m.Reannounce()
		if p != nil {
			p.rivalled = now
		}
		return
	case m.config.NeedsAgent && p != nil && !p.Restarting && !p.lastHeard().IsZero():
		return
	case p == nil:
		p = &peer{Heartbeat: Heartbeat{Sender: id, Hold: m.config.Hold(), Eligible: true}}
		m.peers[id] = p
	}
	if iface == External && now.Sub(p.answered[External]) >= p.patience() {
		p.answeringSince = now
	}
	p.answered[iface] = now
	p.Held |= ips
}

// egressIPsToCheck returns those that are due to be asked for.
func (m *Machine) egressIPsToCheck(now time.Time) (check EgressIPSet) {
	unaccounted, rivalled, answering := m.config.EgressIPs&^m.held, EgressIPSet(0), true
	for _, p := range m.peers {
		switch {
		case m.punctual(p, now):
			unaccounted &^= p.Held
		case p.mayRival(now):
			rivalled |= p.Held & m.held
		}
	}
	for ip := range unaccounted.All() {
		answering = answering && m.anyPeer(func(p *peer) bool { return p.Held.Has(ip) && now.Sub(p.answered[External]) < m.overdue() })
	}
	silent := slices.ContainsFunc(m.config.Peers, func(id ID) bool { return !m.punctual(m.peers[id], now) })
	if silent && unaccounted != 0 && !now.Before(m.nextCheck) {
		check, m.nextCheck = unaccounted, now.Add(m.config.Interval/2)
		if answering {
			m.nextCheck = now.Add(m.config.Interval)
		}
	}
	if rivalled != 0 && !now.Before(m.nextRivalCheck) {
		check, m.nextRivalCheck = check|rivalled, now.Add(rivalInterval)
	}
	return check
}
