package failover

import "time"

// catchUpLimit is how long a move waits for the copying of NAT bindings, which a flood of connections can keep from ending.
const catchUpLimit = 30 * time.Second

// Copied records that this replica has all the NAT bindings of some egress IPs, and follows their changes.
func (m *Machine) Copied(ips EgressIPSet) { m.copied |= ips }

// Lost records that this replica may have missed a peer's changes.
func (m *Machine) Lost(id ID) {
	if p := m.peers[id]; p != nil {
		m.copied &^= p.Held
	}
}

// Lacking reports whether this replica lacks NAT bindings that a peer has.
func (m *Machine) Lacking() bool { return !m.behindSince.IsZero() }

// behind reports whether moves should wait for this replica's copies.
func (m *Machine) behind(now time.Time) bool {
	return m.config.Copies && (m.listening(now) || !m.behindSince.IsZero() && now.Sub(m.behindSince) < catchUpLimit)
}

func (m *Machine) updateBehind(now time.Time) {
	m.copied |= m.held
	lacking := m.anyPeer(func(p *peer) bool { return p.Copies && p.Held&m.config.EgressIPs&^m.copied != 0 })
	m.behindSince = since(m.behindSince, lacking, now)
}

// Copiers returns the running peers that exchange NAT bindings, with what each holds.
func (m *Machine) Copiers(now time.Time) map[ID]EgressIPSet {
	copiers := map[ID]EgressIPSet{}
	for id, p := range m.peers {
		if p.Copies && !p.Restarting && p.speaking(now) {
			copiers[id] = p.Held
		}
	}
	return copiers
}
