package bfd

import (
	"math/rand/v2"
	"testing"
	"time"
)

const ms = time.Millisecond

var (
	epoch = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	fast  = Timers{MinTX: 100 * ms, MinRX: 100 * ms, Multiplier: 3}
)

const ours, theirs = 11, 22

func testMachine(config SessionConfig) *machine {
	return newMachine(config, ours, rand.New(rand.NewPCG(1, 2)).Float64, epoch)
}

func from(state State) packet {
	return packet{state: state, multiplier: 3, myDiscriminator: theirs, yourDiscriminator: ours, minTX: 100 * ms, minRX: 100 * ms}
}

func hear(t *testing.T, m *machine, p packet) {
	t.Helper()
	if err := m.receive(p, epoch); err != nil {
		t.Fatal(err)
	}
}

func sentAt(t *testing.T, m *machine, now time.Time) []packet {
	t.Helper()
	var packets []packet
	for _, data := range m.transmit(now) {
		p, err := decode(data)
		if err != nil {
			t.Fatalf("sent % x: %v", data, err)
		}
		packets = append(packets, p)
	}
	return packets
}

// machineIn returns a machine that has just heard its peer and has nothing to send.
func machineIn(t *testing.T, state State) *machine {
	t.Helper()
	m := testMachine(SessionConfig{Timers: fast})
	switch state {
	case AdminDown:
		m.setAdminDown(true)
	case Init:
		hear(t, m, from(Down))
	case Up:
		hear(t, m, from(Init))
		finishPoll(t, m)
	}
	m.transmit(epoch)
	return m
}

func finishPoll(t *testing.T, m *machine) {
	t.Helper()
	final := from(Up)
	final.final = true
	hear(t, m, final)
	hear(t, m, from(Up))
}

func TestTransitions(t *testing.T) {
	// For each local state, the result of hearing AdminDown, Down, Init and Up.
	for local, results := range map[State][4]State{
		AdminDown: {AdminDown, AdminDown, AdminDown, AdminDown},
		Down:      {Down, Init, Up, Down},
		Init:      {Down, Init, Up, Up},
		Up:        {Down, Down, Up, Up},
	} {
		for remote, want := range results {
			m := machineIn(t, local)
			hear(t, m, from(State(remote)))
			if m.state != want {
				t.Errorf("%v hearing %v became %v, want %v", local, State(remote), m.state, want)
			}
			if want == Down && local != Down && m.diagnostic != NeighborSignaledDown {
				t.Errorf("%v hearing %v has the diagnostic %v", local, State(remote), m.diagnostic)
			}
			if sent := sentAt(t, m, epoch); (len(sent) == 1) != (want != local) {
				t.Errorf("%v hearing %v at once sent %+v", local, State(remote), sent)
			}
		}
	}
}

func TestExpiresOnTheDeadlineAndNotBefore(t *testing.T) {
	for _, state := range []State{Init, Up} {
		m := machineIn(t, state)
		slow := from(m.remote.state)
		slow.minTX, slow.multiplier = 200*ms, 5
		hear(t, m, slow)
		m.expire(epoch.Add(time.Second - 1))
		if m.state != state {
			t.Errorf("%v expired early", state)
		}
		m.expire(epoch.Add(time.Second))
		want := packet{state: Down, diagnostic: DetectionTimeExpired, multiplier: 3, myDiscriminator: ours, minTX: slowTX, minRX: 100 * ms}
		if sent := m.transmit(epoch.Add(time.Second)); len(sent) != 1 || string(sent[0]) != string(want.encode()) {
			t.Errorf("%v on expiry sent % x, want %+v", state, sent, want)
		}
	}
}

func TestPacketForAnotherSessionIsDiscarded(t *testing.T) {
	m, stray := machineIn(t, Up), from(Down)
	stray.yourDiscriminator++
	if err := m.receive(stray, epoch); err == nil || m.state != Up {
		t.Errorf("got %v in state %v", err, m.state)
	}
}

func TestJitterStaysWithinItsBounds(t *testing.T) {
	for multiplier, longest := range map[int]time.Duration{3: time.Second, 1: 900 * ms} {
		m := testMachine(SessionConfig{Timers: Timers{MinTX: ms, MinRX: ms, Multiplier: multiplier}})
		low, high := time.Hour, time.Duration(0)
		for now, i := epoch, 0; i < 1000; i++ {
			if len(m.transmit(now)) != 1 || len(m.transmit(m.wakeAt().Add(-1))) != 0 {
				t.Fatalf("packet %d is not on time", i)
			}
			gap := m.wakeAt().Sub(now)
			low, high, now = min(low, gap), max(high, gap), m.wakeAt()
		}
		if low < 750*ms || low > 760*ms || high > longest || high < longest-10*ms {
			t.Errorf("multiplier %d: gaps run from %v to %v, want 750ms to %v", multiplier, low, high, longest)
		}
	}
}

func TestPollIsAnsweredAtOnceAndNeverWithPoll(t *testing.T) {
	m, poll := machineIn(t, Up), from(Up)
	m.setTimers(Timers{MinTX: time.Second, MinRX: time.Second, Multiplier: 3})
	poll.poll = true
	hear(t, m, poll)
	if sent := sentAt(t, m, epoch); len(sent) != 1 || !sent[0].final || sent[0].poll {
		t.Errorf("answered with %+v", sent)
	}
}

func TestRiskyTimerChangesWaitForFinal(t *testing.T) {
	m := machineIn(t, Up)
	m.setTimers(Timers{MinTX: 100 * ms, MinRX: 500 * ms, Multiplier: 3})
	if m.detectionTime() != 1500*ms {
		t.Errorf("a longer MinRX should count at once; the detection time is %v", m.detectionTime())
	}
	finishPoll(t, m)

	m.setTimers(Timers{MinTX: 400 * ms, MinRX: 100 * ms, Multiplier: 3})
	if p := m.packet(); !p.poll || p.minTX != 400*ms || m.txInterval() != 100*ms || m.detectionTime() != 1500*ms {
		t.Errorf("before Final: %+v every %v, detecting in %v", p, m.txInterval(), m.detectionTime())
	}
	finishPoll(t, m)
	if p := m.packet(); p.poll || m.txInterval() != 400*ms || m.detectionTime() != 300*ms {
		t.Errorf("after Final: %+v every %v, detecting in %v", p, m.txInterval(), m.detectionTime())
	}
}

func TestLateFinalDoesNotEndTheNextPoll(t *testing.T) {
	m, final := machineIn(t, Up), from(Up)
	final.final = true
	m.setTimers(Timers{MinTX: 200 * ms, MinRX: 100 * ms, Multiplier: 3})
	m.setTimers(Timers{MinTX: 900 * ms, MinRX: 100 * ms, Multiplier: 3})
	hear(t, m, final)
	hear(t, m, final)
	hear(t, m, from(Up))
	if p := m.packet(); !p.poll || p.minTX != 900*ms || m.txInterval() != 200*ms {
		t.Errorf("sends %+v every %v", p, m.txInterval())
	}
}

func TestPeerCanStopPeriodicPackets(t *testing.T) {
	demand, none := from(Up), from(Up)
	demand.demand, none.minRX = true, 0
	for _, p := range []packet{demand, none} {
		m := machineIn(t, Up)
		hear(t, m, p)
		if sent := sentAt(t, m, epoch.Add(200*ms)); len(sent) != 0 {
			t.Errorf("after %+v it sent %+v", p, sent)
		}
	}
}

func TestPassiveEndWaitsForThePeer(t *testing.T) {
	m := testMachine(SessionConfig{Timers: fast, Passive: true})
	if len(m.transmit(epoch)) != 0 || !m.wakeAt().IsZero() {
		t.Error("it spoke first")
	}
	hear(t, m, from(Down))
	if len(m.transmit(epoch)) != 1 {
		t.Error("it did not answer")
	}
}

func TestResumeGivesUpOnASilentPeer(t *testing.T) {
	m := testMachine(SessionConfig{Timers: fast, Resume: true})
	if len(m.transmit(epoch)) != 0 {
		t.Error("it said Down to a peer that may be Up")
	}
	now := m.wakeAt()
	m.expire(now)
	if m.resuming() || len(m.transmit(now)) != 1 {
		t.Errorf("it is still silent after %v", now.Sub(epoch))
	}
}

// link joins two machines on a simulated clock.
type link struct {
	t     *testing.T
	ends  [2]*machine // nil while stopped
	now   time.Time
	lose  func() bool
	downs int
}

func newLink(t *testing.T, a, b SessionConfig) *link {
	l := &link{t: t, now: epoch, lose: func() bool { return false }}
	l.ends = [2]*machine{testMachine(a), newMachine(b, theirs, rand.New(rand.NewPCG(3, 4)).Float64, epoch)}
	return l
}

func (l *link) deliver(to *machine, data []byte) {
	p, err := decode(data)
	if err != nil {
		l.t.Fatalf("sent % x: %v", data, err)
	}
	if to != nil && !l.lose() {
		l.watch(to, func() { _ = to.receive(p, l.now) })
	}
}

func (l *link) watch(m *machine, change func()) {
	wasUp := m.state == Up
	change()
	if wasUp && m.state != Up {
		l.downs++
	}
}

func (l *link) run(d time.Duration) {
	for end := l.now.Add(d); l.now.Before(end); l.now = l.now.Add(ms) {
		for i, m := range l.ends {
			if m == nil {
				continue
			}
			l.watch(m, func() { m.expire(l.now) })
			for _, data := range m.transmit(l.now) {
				l.deliver(l.ends[1-i], data)
			}
		}
	}
}

func (l *link) want(state State, downs int) {
	l.t.Helper()
	if a, b := l.ends[0].state, l.ends[1].state; a != state || b != state || l.downs != downs {
		l.t.Fatalf("after %v the ends are %v and %v with %d downs, want %v with %d", l.now.Sub(epoch), a, b, l.downs, state, downs)
	}
}

func TestTimerChangesNeverDropTheSession(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	interval := func() time.Duration { return time.Duration(20+random.IntN(1500)) * ms }
	l := newLink(t, SessionConfig{Timers: fast}, SessionConfig{Timers: fast})
	l.run(10 * ms)
	for range 500 {
		l.ends[random.IntN(2)].setTimers(Timers{MinTX: interval(), MinRX: interval(), Multiplier: 1 + random.IntN(4)})
		l.run(interval())
		l.want(Up, 0)
	}
}

func TestRecoversFromAnyLoss(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	for _, auth := range []*Auth{nil, {Key: []byte("key"), Meticulous: true}} {
		l := newLink(t, SessionConfig{Timers: fast, Auth: auth}, SessionConfig{Timers: fast, Auth: auth, Passive: true})
		for range 50 {
			loss := random.Float64()
			l.lose = func() bool { return random.Float64() < loss }
			l.run(5 * time.Second)
			l.lose = func() bool { return false }
			l.run(10 * time.Second)
			l.want(Up, l.downs)
		}
		before := l.downs
		l.lose = func() bool { return true }
		l.run(301 * ms)
		l.want(Down, before+2)
	}
}

func TestResumeHidesARestartFromThePeer(t *testing.T) {
	l := newLink(t, SessionConfig{Timers: fast}, SessionConfig{Timers: fast})
	l.run(time.Second)
	l.deliver(l.ends[1], l.ends[0].farewell(5*time.Second))
	l.ends[0] = nil
	l.run(4800 * ms)
	l.ends[0] = newMachine(SessionConfig{Timers: fast, Resume: true}, ours+1, rand.Float64, l.now)
	l.run(time.Second)
	l.want(Up, 0)
	if got := l.ends[1].detectionTime(); got != 300*ms {
		t.Errorf("the peer still waits for %v", got)
	}
}
