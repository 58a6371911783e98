package failover

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

const (
	interval = 100 * time.Millisecond
	hold     = 3 * interval
)

// sim runs Machines over a network that delivers in one millisecond.
type sim struct {
	t        *testing.T
	now      time.Time
	replicas []*simReplica
	inFlight []func()
	// learnt is the replica that neighbours send each egress IP's traffic to.
	learnt map[int]int
	// everShared is set if two running replicas held one egress IP at any time.
	everShared bool
}

type simReplica struct {
	*Machine
	index int
	// stopped silences the agent; its kernel still answers unless an interface is cut.
	stopped bool
	// dead silences its kernel too.
	dead bool
	cut  [interfaceCount]bool
	// tunnelCut leaves the local router reachable, but nothing on other nodes.
	tunnelCut bool
}

// newSim starts the replicas and lets them settle. Replica i is home to egress IP i.
func newSim(t *testing.T, replicas, ips int) *sim {
	s := &sim{t: t, now: time.Unix(1e9, 0), learnt: map[int]int{}}
	for i := range replicas {
		config := Config{Self: ID(i), EgressIPs: 1<<ips - 1, Interval: interval, Multiplier: 3}
		if i < ips {
			config.Home = config.Home.With(i)
		}
		for j := range replicas {
			if j != i {
				config.Peers = append(config.Peers, ID(j))
			}
		}
		s.replicas = append(s.replicas, &simReplica{Machine: New(config, 0, s.now), index: i})
	}
	s.run(time.Second)
	return s
}

func (s *sim) run(d time.Duration) {
	for end := s.now.Add(d); s.now.Before(end); {
		s.now = s.now.Add(time.Millisecond)
		arriving := s.inFlight
		s.inFlight = nil
		for _, deliver := range arriving {
			deliver()
		}
		var held EgressIPSet
		for _, r := range s.replicas {
			if r.stopped {
				continue
			}
			if !s.now.Before(r.Deadline()) {
				s.step(r)
			}
			s.everShared = s.everShared || held&r.Held() != 0
			held |= r.Held()
		}
	}
}

func (s *sim) later(to *simReplica, input func()) {
	s.inFlight = append(s.inFlight, func() {
		if !to.stopped {
			input()
			s.step(to)
		}
	})
}

func (r *simReplica) setPower(off bool) { r.stopped, r.dead = off, off }

func (r *simReplica) reaches(iface Interface) bool {
	return !r.cut[iface] && (iface == External || !r.tunnelCut)
}

func (s *sim) send(from *simReplica, h Heartbeat) {
	for _, id := range from.Recipients() {
		to := s.replicas[id]
		for iface := range interfaceCount {
			if from.reaches(iface) && to.reaches(iface) {
				s.later(to, func() { to.Heard(iface, h, s.now) })
			}
		}
	}
}

func (s *sim) step(r *simReplica) {
	actions := r.Step(s.now)
	if actions.Beat {
		s.send(r, r.Heartbeat(s.now))
	}
	for _, w := range actions.Ask {
		if !r.cut[w.iface()] && (w != NodeNetwork || !r.tunnelCut) {
			s.later(r, func() { r.Answered(w, s.now) })
		}
	}
	for _, other := range s.replicas {
		for iface := range interfaceCount {
			if asked := other.Held() & actions.Check; other != r && asked != 0 && !other.dead && r.reaches(iface) && other.reaches(iface) {
				s.later(r, func() { r.KernelAnswered(iface, ID(other.index), asked, s.now) })
			}
		}
	}
	if r.reaches(Internal) || r.reaches(External) {
		for ip := range actions.Announce.All() {
			s.learnt[ip] = r.index
		}
	}
}

// stopForRestart ends a replica's agent in the planned way.
func (s *sim) stopForRestart(r *simReplica) {
	h := r.Heartbeat(s.now)
	h.Restarting = true
	s.send(r, h)
	r.stopped = true
}

// holders lists who holds an egress IP, leaving out stopped replicas.
func (s *sim) holders(ip int) (holders []int) {
	for _, r := range s.replicas {
		if !r.stopped && r.Held().Has(ip) {
			holders = append(holders, r.index)
		}
	}
	return holders
}

// check tests that egress IP i is held by want[i] alone, and that neighbours know it.
func (s *sim) check(want ...int) error {
	for ip, holder := range want {
		if got := s.holders(ip); !slices.Equal(got, []int{holder}) || s.learnt[ip] != holder {
			return fmt.Errorf("egress IP %d: held by %v and last announced by %d, want %d", ip, got, s.learnt[ip], holder)
		}
	}
	return nil
}

func (s *sim) expect(want ...int) {
	s.t.Helper()
	if err := s.check(want...); err != nil {
		s.t.Fatal(err)
	}
}
