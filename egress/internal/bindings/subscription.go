package bindings

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/internal/linux/conntrack"
)

// subscription is the receiving end of a stream.
type subscription struct {
	stream, next uint64
	// mark is on every entry that the stream has written since its latest complete dump began.
	mark uint32
	// wanted is when the peer was last in the View.
	wanted time.Time
}

// subscriptions write the peers' streams into the table.
type subscriptions struct {
	copier *Copier

	mu      sync.Mutex
	streams map[failover.ID]*subscription
	// table is nil once it is closed.
	table  *conntrack.Table
	warned time.Time
}

func (s *subscriptions) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.table.Close()
	s.table = nil
}

// renew subscribes to new peers, and keeps the other streams alive.
func (s *subscriptions) renew(view *View) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for peer := range view.Peers {
		if s.streams[peer] == nil {
			s.subscribe(peer)
		}
		s.streams[peer].wanted = time.Now()
	}
	for peer, sub := range s.streams {
		if time.Since(sub.wanted) > feedTimeout {
			delete(s.streams, peer)
		} else {
			s.acknowledge(peer)
		}
	}
}

func (s *subscriptions) subscribe(peer failover.ID) {
	s.streams[peer] = &subscription{stream: uint64(time.Now().UnixNano()), wanted: time.Now()}
	s.copier.config.Lost(peer)
}

func (s *subscriptions) acknowledge(peer failover.ID) {
	sub := s.streams[peer]
	s.copier.send(header{Kind: frameAck, To: peer, Stream: sub.stream, Sequence: sub.next}, nil)
}

func (s *subscriptions) receive(f frame, view *View) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch sub := s.streams[f.From]; {
	case s.table == nil || sub == nil || sub.stream != f.Stream:
		return
	case f.Kind == frameReset:
		s.subscribe(f.From)
	case f.Sequence == sub.next:
		sub.next++
		// A full table refuses every frame's entries.
		if err := s.apply(f.From, parseRecords(f.payload), view); err != nil && time.Since(s.warned) > time.Minute {
			s.warned = time.Now()
			s.copier.warn(err)
		}
	}
	s.acknowledge(f.From)
}

func (s *subscriptions) apply(peer failover.ID, records []record, view *View) (err error) {
	sub := s.streams[peer]
	for len(records) > 0 {
		bindings := slices.IndexFunc(records, func(r record) bool { return r.kind >= recordBegin })
		switch {
		case bindings < 0:
			return errors.Join(err, s.write(records, sub.mark, view))
		case bindings > 0:
			err = errors.Join(err, s.write(records[:bindings], sub.mark, view))
		}
		switch marker := records[bindings]; marker.kind {
		case recordBegin:
			sub.mark = rand.Uint32() | 1 // the kernel's own entries have 0
		case recordEnd:
			err = errors.Join(err, s.sweep(peer, marker.egressIPs, view))
			s.copier.config.Copied(marker.egressIPs)
		}
		records = records[bindings+1:]
	}
	return err
}

// write puts and deletes bindings. One that opens and ends within the same records is never put.
func (s *subscriptions) write(records []record, mark uint32, view *View) error {
	var put, ended []conntrack.Entry
	superseded := make(map[connection]bool, len(records))
	for _, r := range slices.Backward(records) {
		r.Mark = mark
		switch {
		case r.kind == recordEnded:
			ended = append(ended, r.Entry)
		case superseded[connectionOf(r.Entry)]:
		case r.kind == recordDumped && view.Owners.in(view.Held, r.Entry): // from a former holder that has yet to give way
		default:
			put = append(put, r.Entry)
		}
		superseded[connectionOf(r.Entry)] = true
	}
	return errors.Join(s.table.Delete(ended), s.table.Put(put, lifetimes))
}

// sweep deletes the bindings that a complete dump did not have, among them a former holder's own. It spares an
// egress IP that another replica holds too, since the dump may be the stale one.
func (s *subscriptions) sweep(peer failover.ID, egressIPs failover.EgressIPSet, view *View) error {
	egressIPs &^= view.Held
	for other, held := range view.Peers {
		if other != peer {
			egressIPs &^= held
		}
	}
	if egressIPs == 0 {
		return nil
	}
	const batch = 1024
	var stale []conntrack.Entry
	var deleteErr error
	err := eachOpen(s.copier.config.Netns, func(e conntrack.Entry) {
		if e.Mark != s.streams[peer].mark && view.Owners.in(egressIPs, e) {
			stale = append(stale, e)
		}
		if len(stale) == batch {
			deleteErr, stale = s.table.Delete(stale), stale[:0]
		}
	})
	return errors.Join(err, deleteErr, s.table.Delete(stale))
}
