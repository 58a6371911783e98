package openflow

import (
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// RenewInterval is how often Steering.Changes must be called while it reports that it is busy.
	RenewInterval = time.Second
	// overrideTimeout is how long an override outlives an agent that has died.
	overrideTimeout = 5 * time.Second
	// moveLifetime is how long a move is believed unless it is repeated.
	moveLifetime = 30 * time.Second
)

// NextHop is an address behind the router port that has RouterMAC.
type NextHop struct {
	RouterMAC MAC
	Addr      netip.Addr
}

// Steering points next hops at new MACs for as long as OVN's rules have not followed.
// It does no I/O, is given the time, and is safe for concurrent use.
//
// It leaves alone the rules by which OVN tells whether an ARP packet is news, so OVN still learns from the next one.
type Steering struct {
	mu    sync.Mutex
	rules neighbours
	moves map[NextHop]*move
}

// move is the latest news of a next hop.
type move struct {
	to      MAC
	expires time.Time
	// seen is the MAC that OVN's rule last had, if there has been one.
	seen MAC
	// overtaken has the MACs of earlier moves that OVN has yet to show.
	overtaken []MAC
	// written is the override that was last sent to the switch, at writtenAt.
	written   *macBinding
	writtenAt time.Time
}

// NewSteering returns a Steering that knows no rules.
func NewSteering() *Steering { return &Steering{rules: newNeighbours(), moves: map[NextHop]*move{}} }

// Forget drops what is known of the rules, as when the connection to the switch is lost.
func (s *Steering) Forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules = newNeighbours()
}

// Apply takes in updates, and returns them without those that only renew an override.
// moved holds the routers at which a next hop has another MAC, by OVN's rule or by an override.
func (s *Steering) Apply(updates []Update) (news []Update, moved map[uint32]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	moved = map[uint32]bool{}
	return slices.DeleteFunc(updates, func(u Update) bool {
		old := s.rules.indexed[u.id]
		if u.override && old.override && !u.removed && old.setsDestination == u.setsDestination {
			return true
		}
		if u.override || old.binding != nil && old.setsDestination != u.setsDestination {
			moved[u.datapath] = true
		}
		s.rules.apply(u)
		return false
	}), moved
}

// Move records that a next hop is now at a MAC, and reports whether OVN's rule names another.
func (s *Steering) Move(hop NextHop, to MAC, now time.Time) (behind bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.moves[hop]
	if m == nil {
		m = &move{to: to}
		s.moves[hop] = m
	}
	learned := s.rules.find(hop)
	m.observe(learned, now)
	if m.to != to && m.to != m.seen && !slices.Contains(m.overtaken, m.to) {
		m.overtaken = append(m.overtaken, m.to)
	}
	m.to, m.expires = to, now.Add(moveLifetime)
	return learned != nil && learned.mac != to
}

// observe ends the move if OVN has learned of a later one, which this node has not heard.
func (m *move) observe(learned *macBinding, now time.Time) {
	if learned == nil || learned.mac == m.seen {
		return
	}
	if m.seen != (MAC{}) && learned.mac != m.to && !slices.Contains(m.overtaken, learned.mac) {
		m.expires = now
	}
	m.seen = learned.mac
	m.overtaken = slices.DeleteFunc(m.overtaken, func(mac MAC) bool { return mac == learned.mac })
}

// Changes returns what to send to the switch now. Call it after Move and Apply, and while it is busy.
func (s *Steering) Changes(now time.Time) (changes []Change, busy bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for hop, m := range s.moves {
		learned := s.rules.find(hop)
		m.observe(learned, now)
		if m.written == nil && learned != nil {
			m.written = s.rules.overrides[learned.neighbour] // an earlier agent's
		}
		over := !now.Before(m.expires)
		agreed := learned != nil && learned.mac == m.to
		switch {
		case over || agreed:
			if m.written != nil {
				changes = append(changes, Change{rule: *m.written, remove: true})
			}
			m.written = nil
		case learned == nil: // ovn-controller may be putting its rules back
		case m.written == nil || m.written.mac != m.to || now.Sub(m.writtenAt) >= RenewInterval:
			m.written, m.writtenAt = new(learned.override(m.to)), now
			changes = append(changes, Change{rule: *m.written})
		}
		if over || agreed && len(m.overtaken) == 0 {
			delete(s.moves, hop)
		}
	}
	return changes, len(s.moves) > 0
}
