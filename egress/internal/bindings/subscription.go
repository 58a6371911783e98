package bindings

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/internal/linux/conntrack"
)

// subscription is the receiving end of a stream.
type subscription struct {
	stream, next uint64
	// began is the mark with which its latest complete dump began. failed is true if a write has failed since.
	began  uint32
	failed bool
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
	// mark is on every entry written, and rises with each dump that begins. The kernel's own entries have 0.
	mark uint32
	// fullness is the share of the table that was in use at the time measured.
	fullness float64
	measured time.Time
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
			continue
		}
		s.copier.sendVia(failover.External, sub.ack(peer), nil)
		s.copier.sendVia(failover.Internal, sub.ack(peer), nil)
	}
}

func (s *subscriptions) subscribe(peer failover.ID) {
	s.streams[peer] = &subscription{stream: uint64(time.Now().UnixNano()), wanted: time.Now()}
	s.copier.config.Lost(peer)
}

func (sub *subscription) ack(peer failover.ID) header {
	return header{Kind: frameAck, To: peer, Stream: sub.stream, Sequence: sub.next}
}

// receive returns how many records it has acted on.
func (s *subscriptions) receive(f frame, view *View) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	var records []record
	switch sub := s.streams[f.From]; {
	case s.table == nil || sub == nil || sub.stream != f.Stream:
		return 0
	case f.Kind == frameReset:
		s.subscribe(f.From)
	case f.Sequence == sub.next:
		sub.next++
		records = parseRecords(f.payload)
		s.apply(f.From, records, view)
	}
	s.copier.send(s.streams[f.From].ack(f.From), nil)
	return len(records)
}

func (s *subscriptions) apply(peer failover.ID, records []record, view *View) {
	sub := s.streams[peer]
	for len(records) > 0 {
		run := slices.IndexFunc(records, func(r record) bool { return r.kind >= recordBegin })
		if run < 0 {
			run = len(records)
		}
		switch first, began := records[0], sub.began; {
		case run > 0:
			s.noteFailure(peer, s.write(records[:run], view))
		case first.kind == recordBegin:
			s.mark++
			sub.began, sub.failed = s.mark, false
		case first.kind == recordEnd && first.egressIPs != 0:
			s.copier.workers.Go(func() { s.finishDump(peer, sub, began, first.egressIPs) })
		}
		records = records[max(run, 1):]
	}
}

func (s *subscriptions) noteFailure(peer failover.ID, err error) {
	if err == nil {
		return
	}
	s.streams[peer].failed = true
	s.copier.config.Lost(peer)
	if time.Since(s.warned) > time.Minute { // a full table refuses every frame's entries
		s.warned = time.Now()
		s.copier.warn(err)
	}
}

// Shares of the table, past which a flood of unanswered flows is not copied, and copies give way to the replica's own connections.
const (
	unansweredShare = 0.5
	assuredShare    = 0.75
)

// write puts and deletes bindings. One that opens and ends within the same records is never put.
func (s *subscriptions) write(records []record, view *View) error {
	err := s.measure()
	var put, ended []conntrack.Entry
	superseded := make(map[connection]bool, len(records))
	for _, r := range slices.Backward(records) {
		r.Mark, r.Assured = s.mark, r.Replied && s.fullness < assuredShare
		switch {
		case r.kind == recordEnded:
			ended = append(ended, r.Entry)
		case superseded[connectionOf(r.Entry)] || !r.Replied && s.fullness >= unansweredShare:
		case r.kind == recordDumped && view.Owners.in(view.Held, r.Entry): // from a former holder that has yet to give way
		default:
			put = append(put, r.Entry)
		}
		superseded[connectionOf(r.Entry)] = true
	}
	return errors.Join(err, s.table.Delete(ended), s.table.Put(put, lifetimes))
}

func (s *subscriptions) measure() error {
	if time.Since(s.measured) < 100*time.Millisecond {
		return nil
	}
	count, countErr := conntrack.Count(s.copier.config.Netns)
	size, sizeErr := conntrack.Size(s.copier.config.Netns)
	s.measured, s.fullness = time.Now(), 0
	if size > 0 {
		s.fullness = float64(count) / float64(size)
	}
	return errors.Join(countErr, sizeErr)
}
