package bindings

import (
	"errors"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/internal/linux/conntrack"
)

// finishDump runs beside the streams, since a large table is slow to walk.
func (s *subscriptions) finishDump(peer failover.ID, sub *subscription, began uint32, egressIPs failover.EgressIPSet) {
	s.copier.warn(s.sweep(peer, began, egressIPs))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.streams[peer] == sub && !sub.failed {
		s.copier.config.Copied(egressIPs)
	}
}

// sweep deletes the bindings that no stream has written since a complete dump began, among them a former holder's own.
// It spares an egress IP that another replica holds too, since the dump may be the stale one.
func (s *subscriptions) sweep(peer failover.ID, began uint32, egressIPs failover.EgressIPSet) error {
	// An earlier agent's marks began at another random number.
	const dumpsMeanwhile = 1 << 10
	var stale []conntrack.Entry
	var deleteErr error
	flush := func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.table != nil {
			deleteErr = s.table.Delete(stale)
		}
		stale = stale[:0]
	}
	err := eachOpen(s.copier.ctx, s.copier.config.Netns, func(e conntrack.Entry) {
		if e.Mark != 0 && e.Mark-began < dumpsMeanwhile {
			return
		}
		if view := s.copier.view.Load(); view.Owners.in(egressIPs&view.heldOnlyBy(peer), e) {
			stale = append(stale, e)
		}
		if len(stale) == dumpBacklog {
			flush()
		}
	})
	flush()
	return errors.Join(err, deleteErr)
}

func (v *View) heldOnlyBy(peer failover.ID) failover.EgressIPSet {
	only := v.Peers[peer] &^ v.Held
	for other, held := range v.Peers {
		if other != peer {
			only &^= held
		}
	}
	return only
}
