package bfd

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

// Session is one BFD session. It is safe for concurrent use.
type Session struct {
	config   SessionConfig
	endpoint *Endpoint
	sender   socket
	receiver *receiver
	route    route

	mu                      sync.Mutex
	machine                 *machine
	timer                   *time.Timer
	status                  Status
	sendFault, receiveFault error
	unreported              []Status // for OnChange; the first is being reported
	ended                   bool
}

func (s *Session) start(discriminator uint32) {
	if s.config.MinTTL == 0 && !s.config.Multihop {
		s.config.MinTTL = maxTTL
	}
	now := time.Now()
	s.machine = newMachine(s.config, discriminator, rand.Float64, now)
	s.status = Status{Path: s.config.Path, State: Down, Resuming: s.machine.resuming(), Since: now}
	s.timer = time.AfterFunc(time.Hour, s.wake)
	s.receiver.add(s)
	s.step(func(time.Time) {})
}

// Status returns a snapshot of the session.
func (s *Session) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.statusLocked()
}

func (s *Session) statusLocked() Status {
	status, m := s.status, s.machine
	status.Diagnostic, status.RemoteState, status.RemoteDiagnostic = m.diagnostic, m.remote.state, m.remote.diagnostic
	status.TXInterval, status.DetectionTime = m.txInterval(), m.detectionTime()
	if fault := cmp.Or(s.sendFault, s.receiveFault); fault != nil {
		status.Fault = fault.Error()
	}
	return status
}

// SetTimers changes the timers without disturbing the session.
func (s *Session) SetTimers(timers Timers) error {
	err := timers.validate()
	if err == nil && !s.step(func(time.Time) { s.machine.setTimers(timers) }) {
		err = net.ErrClosed
	}
	if err != nil {
		return fmt.Errorf("set the timers of the BFD session with %v: %w", s.config.Path, err)
	}
	return nil
}

// SetAdminDown holds the session in AdminDown, which tells the peer that the
// path has not failed, or lets it come up again.
func (s *Session) SetAdminDown(down bool) {
	s.step(func(time.Time) { s.machine.setAdminDown(down) })
}

// Close tells the peer AdminDown and ends the session.
func (s *Session) Close() {
	s.end(func(m *machine) {
		m.setAdminDown(true)
		// Nothing follows these packets, so they allow for some loss.
		const copies = 3
		for i := 0; i < copies && !m.silent(); i++ {
			s.send(m.farewell(0))
		}
	})
}

// Detach ends the session without telling the peer, which then sees a failure
// unless a session with Resume takes over in time. The peer is asked to wait for
// grace, up to 255 intervals; with 0 it waits for its usual detection time.
func (s *Session) Detach(grace time.Duration) {
	s.end(func(m *machine) {
		if grace > 0 && m.state == Up {
			s.send(m.farewell(grace))
		}
	})
}

func (s *Session) end(farewell func(*machine)) {
	s.mu.Lock()
	first := !s.ended
	if first {
		s.ended = true
		s.timer.Stop()
		farewell(s.machine)
		s.status.State = AdminDown
	}
	s.mu.Unlock()
	if first {
		s.endpoint.remove(s)
	}
}

func (s *Session) wake() {
	// If this process was starved, the peer's packets are waiting unread, and
	// that is no failure of the path.
	woke := time.Now()
	s.receiver.catchUp()
	s.step(func(time.Time) { s.machine.expire(woke) })
}

func (s *Session) receive(a arrival) {
	s.step(func(now time.Time) {
		p, err := decode(a.data)
		switch {
		case err != nil:
		case a.ttl < s.config.MinTTL:
			err = fmt.Errorf("the packet has TTL %d, below %d, so it crossed a router", a.ttl, s.config.MinTTL)
		default:
			err = s.machine.receive(p, now)
		}
		s.receiveFault = err
		if err != nil {
			s.status.Discarded++
		} else {
			s.status.Received++
		}
	})
}

// step changes the machine and acts on the result, unless the session has ended.
func (s *Session) step(change func(now time.Time)) (done bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	now := time.Now()
	change(now)
	for _, data := range s.machine.transmit(now) {
		s.send(data)
	}
	if at := s.machine.wakeAt(); !at.IsZero() {
		s.timer.Reset(at.Sub(now))
	}
	if s.status.State != s.machine.state || s.status.Resuming != s.machine.resuming() {
		s.recordChange(now)
	}
	return true
}

func (s *Session) send(data []byte) {
	if err := s.sender.send(data, s.config.Path); err != nil {
		s.sendFault = fmt.Errorf("cannot send: %w", err)
		return
	}
	s.sendFault = nil
	s.status.Sent++
}

func (s *Session) recordChange(now time.Time) {
	if s.status.State == Up {
		s.status.Downs++
	}
	s.status.State, s.status.Resuming, s.status.Since = s.machine.state, s.machine.resuming(), now
	if s.config.OnChange == nil {
		return
	}
	s.unreported = append(s.unreported, s.statusLocked())
	if len(s.unreported) == 1 {
		go s.report()
	}
}

// report runs apart from the protocol, so that a slow OnChange delays no packet.
func (s *Session) report() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.unreported) > 0 && !s.ended; s.unreported = s.unreported[1:] {
		status := s.unreported[0]
		s.mu.Unlock()
		s.config.OnChange(status)
		s.mu.Lock()
	}
}
