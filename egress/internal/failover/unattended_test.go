package failover

import (
	"testing"
	"time"
)

func TestAbsentAgent(t *testing.T) {
	for name, stop := range map[string]func(*sim, *simReplica){
		"restarts": (*sim).stopForRestart,
		"pauses":   func(_ *sim, r *simReplica) { r.stopped = true },
	} {
		absent := func(t *testing.T) (*sim, *simReplica) {
			s := newSim(t, 2, 2)
			stop(s, s.replicas[0])
			s.run(RestartGrace / 2)
			if s.replicas[1].Held().Has(0) || !s.replicas[1].Peer(0, s.now).Unattended {
				t.Fatalf("its peer holds %b, and sees it as %+v", s.replicas[1].Held(), s.replicas[1].Peer(0, s.now))
			}
			return s, s.replicas[0]
		}
		t.Run(name+"/moves nothing", func(t *testing.T) {
			s, r := absent(t)
			r.stopped = false
			if name == "restarts" {
				r.Machine = New(r.config, r.Held(), s.now)
			}
			for range 1000 {
				s.run(time.Millisecond)
				s.expect(0, 1)
			}
		})
		t.Run(name+"/does not hide a cut uplink", func(t *testing.T) {
			s, r := absent(t)
			r.cut[External] = true
			s.run(hold + slack)
			s.expect(1, 1)

			// Its kernel answers again, and may mislead a neighbour.
			s.run(20 * time.Second)
			r.cut[External], s.learnt[0] = false, 0
			s.run(rivalInterval + interval)
			s.expect(1, 1)
		})
		t.Run(name+"/does not hide a dead switch", func(t *testing.T) {
			s, r := absent(t)
			r.cut[Internal] = true
			s.run(internalPatience + interval)
			s.expect(1, 1)
		})
		t.Run(name+"/may not last for ever", func(t *testing.T) {
			s, _ := absent(t)
			s.run(RestartGrace/2 + hold)
			s.expect(1, 1)
		})
	}
}

func TestNewcomerLeavesAnAddressToAKernelThatWasAlone(t *testing.T) {
	s := newSim(t, 2, 1)
	lone, newcomer := s.replicas[0], s.replicas[1]
	newcomer.setPower(true)
	s.run(time.Second)
	if !lone.Irreplaceable(s.now) {
		t.Error("the replica expects a dead peer to take over")
	}
	lone.stopped = true
	newcomer.setPower(false)
	newcomer.Machine = New(newcomer.config, 0, s.now)
	s.run(2 * RestartGrace)
	if newcomer.Held() != 0 {
		t.Fatal("two kernels answer for one address")
	}
	lone.cut[External] = true
	s.run(unendingPatience + slack)
	s.expect(1)

	// Its kernel answers again, long after the leader has taken it out of the plan.
	lone.cut[External], newcomer.config.Peers = false, nil
	s.run(2 * RestartGrace)
	s.learnt[0] = 0
	s.run(rivalInterval + interval)
	s.expect(1)
}

func TestAgentThatTheNetworkNeedsIsWaitedForOnlyInARestart(t *testing.T) {
	s := newSim(t, 3, 3)
	for _, r := range s.replicas {
		r.config.NeedsAgent = true
	}
	s.replicas[0].stopped = true
	s.stopForRestart(s.replicas[1])
	s.run(hold + slack)
	for range 2 {
		if held := s.replicas[2].Held(); !held.Has(0) || held.Has(1) {
			t.Fatalf("the running replica holds %b", held)
		}
		s.run(RestartGrace / 2)
	}
}
