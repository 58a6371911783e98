package failover

import (
	"math/rand/v2"
	"testing"
	"time"
)

const slack = 10 * time.Millisecond

func TestSurvivorTakesOverWithinTheDetectionTimeAndGivesBack(t *testing.T) {
	for name, test := range map[string]struct {
		set   func(r *simReplica, broken bool)
		fault Fault
	}{
		"node dies":     {(*simReplica).setPower, None},
		"uplink is cut": {func(r *simReplica, b bool) { r.cut[External] = b }, GatewaySilent},
		"switch dies":   {func(r *simReplica, b bool) { r.cut[Internal] = b }, RouterSilent},
		"tunnel is cut": {func(r *simReplica, b bool) { r.tunnelCut = b }, NodeNetworkSilent},
	} {
		t.Run(name, func(t *testing.T) {
			for phase := time.Duration(0); phase < interval; phase += 7 * time.Millisecond {
				s := newSim(t, 2, 2)
				s.run(phase)
				s.expect(0, 1)
				test.set(s.replicas[0], true)
				s.run(hold - interval - slack)
				if s.replicas[1].Held().Has(0) {
					t.Fatal("taken over before the detection time")
				}
				s.run(interval + 2*slack)
				s.expect(1, 1)
				if got := s.replicas[0].Fault(); got != test.fault {
					t.Errorf("fault = %d, want %d", got, test.fault)
				}
				s.run(5 * time.Second)
				if s.everShared {
					t.Error("two replicas held one egress IP")
				}

				test.set(s.replicas[0], false)
				s.run(preemptDelay / 2)
				s.expect(1, 1)
				s.run(preemptDelay)
				s.expect(0, 1)
			}
		})
	}
}

func TestStandbyIsFirstToTakeOver(t *testing.T) {
	s := newSim(t, 3, 2)
	s.replicas[1].setPower(true)
	s.run(hold + slack)
	s.expect(0, 2)
}

func TestIsolatedReplicaNeitherTakesNorAnnouncesOnItsReturn(t *testing.T) {
	s := newSim(t, 2, 2)
	s.replicas[0].cut = [interfaceCount]bool{true, true}
	s.run(10 * time.Second)
	if s.replicas[0].Held().Has(1) {
		t.Fatal("the isolated replica took its peer's egress IP")
	}
	s.replicas[0].cut = [interfaceCount]bool{}
	for range 1000 {
		s.run(time.Millisecond)
		if s.learnt[0] != 1 || s.learnt[1] != 1 {
			t.Fatalf("the returning replica drew traffic: %v", s.learnt)
		}
	}
	s.expect(1, 1)
}

func TestStallOfAllReplicasMovesNothing(t *testing.T) {
	s := newSim(t, 3, 3)
	s.now = s.now.Add(5 * time.Second)
	s.run(time.Second)
	s.expect(0, 1, 2)
	if s.everShared {
		t.Error("two replicas held one egress IP")
	}
}

func TestFirstHeartbeatMayArriveOutsideFirst(t *testing.T) {
	s := newSim(t, 2, 2)
	r, peer := s.replicas[0], s.replicas[1]
	r.Machine = New(r.config, r.Held(), s.now)
	r.Answered(Router, s.now)
	r.Answered(Gateway, s.now)
	r.Step(s.now)
	r.Heard(External, peer.Heartbeat(s.now), s.now)
	r.Step(s.now)
	s.expect(0, 1)
}

func TestYieldingReplicaKeepsItsEgressIPUntilAPeerIsEligible(t *testing.T) {
	s := newSim(t, 2, 1)
	s.replicas[1].cut[External] = true
	s.run(time.Second)
	config := s.replicas[0].config
	config.Yield = true
	s.replicas[0].Configure(config)
	s.run(time.Second)
	s.expect(0)
	s.replicas[1].cut[External] = false
	s.run(time.Second)
	s.expect(1)
}

func TestPlansThatDisagreeDoNotFlap(t *testing.T) {
	s := newSim(t, 2, 1)
	config := s.replicas[1].config
	config.Home = config.Home.With(0) // replica 0 has not seen this plan
	s.replicas[1].Configure(config)
	for range 100 {
		s.run(interval)
		s.expect(0)
	}
}

func TestAnyHistoryOfFaultsSettles(t *testing.T) {
	for seed := range uint64(60) {
		random := rand.New(rand.NewPCG(seed, 1))
		s := newSim(t, 4, 3)
		for range 30 {
			r := s.replicas[random.IntN(len(s.replicas))]
			*[]*bool{&r.stopped, &r.cut[Internal], &r.cut[External], &r.tunnelCut}[random.IntN(4)] = random.IntN(3) == 0
			r.dead = r.stopped
			s.run(time.Duration(random.Int64N(int64(2 * hold))))
		}
		s.run(3 * time.Second)
		well := func(r *simReplica) bool { return !r.stopped && r.reaches(Internal) && r.reaches(External) }
		for _, r := range s.replicas {
			for ip := 0; well(r) && ip < 3; ip++ {
				if holder := s.replicas[s.learnt[ip]]; !well(holder) || !holder.Held().Has(ip) {
					t.Fatalf("seed %d: egress IP %d points at replica %d, though %d is well", seed, ip, holder.index, r.index)
				}
			}
		}
		for _, r := range s.replicas {
			*r = simReplica{Machine: r.Machine, index: r.index}
		}
		s.run(2 * preemptDelay)
		if err := s.check(0, 1, 2); err != nil {
			t.Fatalf("seed %d, after repair: %v", seed, err)
		}
	}
}

func FuzzVerify(f *testing.F) {
	key := []byte("key")
	want := Heartbeat{Sender: 7, Sequence: 9, Hold: hold, Eligible: true, Restarting: true, Behind: true, Held: 5, Home: 1, Epochs: [MaxEgressIPs]uint32{3, 0, 4}}
	signed := want.Sign(key)
	if got, err := Verify(append(signed, 0, 0), key); err != nil || got != want {
		f.Fatalf("round trip gave %+v, %v", got, err)
	}
	f.Add(signed)
	f.Add(signed[:len(signed)-1])
	f.Add(Heartbeat{Sender: 8}.Sign([]byte("another key")))
	f.Fuzz(func(t *testing.T, packet []byte) {
		if got, err := Verify(packet, key); err == nil && got != want {
			t.Errorf("accepted a forgery: %+v", got)
		}
	})
}
