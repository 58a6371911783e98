package failover

import (
	"testing"
	"time"
)

// copyingSim has replicas that copy, and have all the bindings.
func copyingSim(t *testing.T, replicas, ips int) *sim {
	s := newSim(t, replicas, ips)
	for _, r := range s.replicas {
		r.config.Copies = true
		r.Copied(r.config.EgressIPs)
	}
	s.run(time.Second)
	return s
}

func TestMovesThatCanWaitDoSoForTheCopies(t *testing.T) {
	for name, test := range map[string]struct {
		// begin asks for egress IP moved to go to replica 1.
		begin func(holder, next *Config)
		moved int
	}{
		"hand-back": {begin: func(holder, next *Config) { holder.Home, next.Home = 0, 1 }},
		"drain":     {begin: func(holder, _ *Config) { holder.Yield = true }},
		"scale-up":  {begin: func(holder, next *Config) { holder.EgressIPs, next.EgressIPs, next.Home = 3, 3, 2 }, moved: 1},
	} {
		for outcome, catchUp := range map[string]func(*sim){
			"caught up": func(s *sim) { s.replicas[1].Copied(1) },
			"never":     func(s *sim) { s.run(catchUpLimit) },
		} {
			t.Run(name+"/"+outcome, func(t *testing.T) {
				s := copyingSim(t, 2, 1)
				holder, next := s.replicas[0], s.replicas[1]
				next.Lost(0)
				s.run(interval + slack)
				test.begin(&holder.config, &next.config)
				s.run(2 * preemptDelay)
				if next.Held() != 0 {
					t.Fatal("it moved to a replica without its bindings")
				}
				catchUp(s)
				s.run(2*preemptDelay + interval)
				if !next.Held().Has(test.moved) || holder.Held().Has(test.moved) {
					t.Fatalf("the replicas hold %b and %b", holder.Held(), next.Held())
				}
			})
		}
	}
}

func TestFailoverPrefersAReplicaWithTheCopiesAndWaitsForNone(t *testing.T) {
	s := copyingSim(t, 3, 1)
	first := 1
	if precedes(s.replicas[2].state(s.now), s.replicas[1].state(s.now), 0) {
		first = 2
	}
	s.replicas[first].Lost(0)
	s.run(interval + slack)
	s.replicas[0].setPower(true)
	s.run(hold + slack)
	s.expect(3 - first)
	s.replicas[3-first].setPower(true)
	s.run(hold + slack)
	s.expect(first)
}
