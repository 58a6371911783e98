package netio

import (
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// The states of a side.
const (
	// drained says that a call would find nothing, unless a signal follows.
	drained = iota
	ready
	waiting // a goroutine is
	parked  // a Task is
)

// The flags of a side.
const (
	closed = 1 << iota
	expired
	// uncertain says that a short read may have stopped at the end of the stream, an error or urgent data, of which no signal will follow.
	uncertain
)

// side is one direction of a Socket. Whoever sets a flag then signals, and whoever takes a signal then reads the flags.
type side struct {
	mu           sync.Mutex // held for a whole call
	state, flags atomic.Uint32
	wake         chan struct{}
	task         Task
	// ahead is the Reader that waits, if the poller may fill it.
	ahead *Reader

	// Guarded by the Socket's lock. The timer is moved only to make it fire sooner, so a busy connection seldom touches it.
	deadline, firesAt Instant
	timer             *time.Timer
}

func (d *side) signal() { d.signalAndRead(false) }

// signalAndRead can make the first read for whoever waits, so that a crowd's reads follow one another as its writes do.
func (d *side) signalAndRead(read bool) {
	if d.state.Load() == ready {
		return
	}
	was := d.state.Swap(ready)
	if read && was >= waiting && d.ahead != nil {
		d.ahead.readAhead()
	}
	switch was {
	case waiting:
		d.wake <- struct{}{}
	case parked:
		Go(d.task)
	}
}

func (d *side) raise(flag uint32) {
	d.flags.Or(flag)
	d.signal()
}

// failure returns why no call can be made, if so.
func (d *side) failure() error {
	switch flags := d.flags.Load(); {
	case flags&closed != 0:
		return net.ErrClosed
	case flags&expired != 0:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// due reports whether a read may find anything.
func (d *side) due() bool { return d.state.Load() == ready || d.flags.Load() != 0 }

// await returns once d is ready.
func (s *Socket) await(d *side, ahead *Reader) {
	s.enrol()
	d.ahead = ahead
	if d.wake == nil {
		d.wake = make(chan struct{}, 1)
	}
	if d.state.CompareAndSwap(drained, waiting) {
		<-d.wake
	}
}

// enrol is put off until a call has to wait, which a short connection's never does.
func (s *Socket) enrol() {
	if s.watched.Load() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fd >= 0 && !s.watched.Swap(true) && watch(s) != nil {
		s.in.raise(closed)
		s.out.raise(closed)
	}
}

// ReadUntil sets the deadline for reads. Zero is none.
func (s *Socket) ReadUntil(deadline Instant) { s.setDeadline(&s.in, deadline) }

func (s *Socket) setDeadline(d *side, deadline Instant) {
	s.mu.Lock()
	d.deadline = deadline
	if d.flags.Load()&expired != 0 {
		d.flags.And(^uint32(expired))
	}
	if deadline != 0 && (d.firesAt == 0 || deadline < d.firesAt) {
		s.arm(d)
	}
	s.mu.Unlock()
}

// arm needs the lock.
func (s *Socket) arm(d *side) {
	left := d.deadline.Sub(Now())
	switch {
	case s.fd < 0, d.deadline == 0:
	case left <= 0:
		d.raise(expired)
	case d.timer != nil:
		d.firesAt = d.deadline
		d.timer.Reset(left)
	default:
		d.firesAt = d.deadline
		d.timer = time.AfterFunc(left, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			d.firesAt = 0
			s.arm(d)
		})
	}
}

// SetReadDeadline implements net.Conn. It does not fail.
func (s *Socket) SetReadDeadline(t time.Time) error {
	s.setDeadline(&s.in, At(t))
	return nil
}

// SetWriteDeadline implements net.Conn. It does not fail.
func (s *Socket) SetWriteDeadline(t time.Time) error {
	s.setDeadline(&s.out, At(t))
	return nil
}

// SetDeadline implements net.Conn. It does not fail.
func (s *Socket) SetDeadline(t time.Time) error {
	s.setDeadline(&s.in, At(t))
	return s.SetWriteDeadline(t)
}

// LimitWrites fails each Write that has waited for its peer for longer than limit. Zero is no limit.
func (s *Socket) LimitWrites(limit time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeLimit = limit
}

// startWriteLimit reports whether it has set a deadline.
func (s *Socket) startWriteLimit() bool {
	s.mu.Lock()
	limit, other := s.writeLimit, s.out.deadline
	s.mu.Unlock()
	if limit == 0 || other != 0 {
		return false
	}
	s.setDeadline(&s.out, Now().Add(limit))
	return true
}
