package failover

import (
	"slices"
	"time"
)

// Interface is one of a replica's two interfaces.
type Interface int

// The interfaces.
const (
	Internal Interface = iota
	External
	interfaceCount
)

type peer struct {
	Heartbeat
	heard [interfaceCount]time.Time
	// healthySince is when the peer became eligible and heard on both interfaces. It is zero while it is not.
	healthySince time.Time
	// ineligibleSince is zero unless the peer says that it is so.
	ineligibleSince time.Time
	// answered is when its kernel last answered on each interface, and answeringSince when the external answers began.
	answered       [interfaceCount]time.Time
	answeringSince time.Time
	// rivalled is when it last answered for an egress IP that this replica holds.
	rivalled time.Time
}

func (p *peer) lastHeard() time.Time { return latest(p.heard[Internal], p.heard[External]) }

func (p *peer) heardOn(iface Interface, now time.Time) bool { return now.Sub(p.heard[iface]) < p.Hold }

// speaking reports whether the peer's agent is running.
func (p *peer) speaking(now time.Time) bool { return now.Sub(p.lastHeard()) < p.Hold }

func (p *peer) alive(now time.Time) bool { return p.speaking(now) || p.forwarding(now) }

// available reports whether the peer would take an egress IP.
func (p *peer) available(now time.Time) bool { return p.Eligible && !p.Restarting && p.speaking(now) }

// holds reports whether the peer has an egress IP and may keep it. A peer that stays ineligible
// and does not give up its egress IPs cannot be hearing this replica, so it no longer counts as the holder.
func (p *peer) holds(ip int, now time.Time) bool {
	return p.Held.Has(ip) && p.alive(now) && (p.Eligible || p.Restarting || now.Sub(p.ineligibleSince) < 2*p.Hold)
}

// Heard records a heartbeat that arrived on interface.
func (m *Machine) Heard(iface Interface, h Heartbeat, now time.Time) {
	if h.Sender == m.config.Self {
		return
	}
	p := m.peers[h.Sender]
	if p == nil {
		p = &peer{}
		m.peers[h.Sender] = p
		m.nextBeat = now // answer at once, so that the new peer need not wait to hear from this replica
	}
	// Sequence numbers come from the sender's clock, which may have gone backwards while it was down.
	if h.Sequence > p.Sequence || !p.speaking(now) {
		p.Heartbeat, p.answered = h, [interfaceCount]time.Time{}
		p.ineligibleSince = since(p.ineligibleSince, !h.Eligible && !h.Restarting, now)
	}
	p.heard[iface], m.lastHeard[iface] = now, now
}

func (m *Machine) updatePeers(now time.Time) {
	for id, p := range m.peers {
		if !p.alive(now) && (p.Held&m.held == 0 || !p.mayRival(now)) && !slices.Contains(m.config.Peers, id) {
			delete(m.peers, id)
			continue
		}
		healthy := p.available(now) && p.heardOn(Internal, now) && p.heardOn(External, now)
		p.healthySince = since(p.healthySince, healthy, now)
	}
}

func (m *Machine) anyPeer(test func(*peer) bool) bool {
	for _, p := range m.peers {
		if test(p) {
			return true
		}
	}
	return false
}

// PeerView is what a replica knows of another.
type PeerView struct {
	// Internal and External say which interfaces carry its heartbeats.
	Internal, External bool
	// Unattended means that its kernel forwards while its agent is restarting, paused or dead.
	Unattended bool
	// Behind is true while it lacks some NAT bindings.
	Behind bool
	Held   EgressIPSet
}

// Peer returns the view of one peer.
func (m *Machine) Peer(id ID, now time.Time) PeerView {
	p := m.peers[id]
	if p == nil || !p.alive(now) {
		return PeerView{}
	}
	attended := p.speaking(now) && !p.Restarting
	return PeerView{
		Internal: p.heardOn(Internal, now), External: p.heardOn(External, now), Unattended: !attended,
		Behind: attended && p.Behind, Held: p.Held,
	}
}

// since tracks when a condition began to hold; it is zero while it does not.
func since(start time.Time, holds bool, now time.Time) time.Time {
	switch {
	case !holds:
		return time.Time{}
	case start.IsZero():
		return now
	default:
		return start
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
