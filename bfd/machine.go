package bfd

import (
	"errors"
	"math"
	"time"
)

// slowTX is the shortest interval between packets while not Up (RFC 5880, section 6.8.3).
const slowTX = time.Second

// shortestResumeWait outlasts the interval of a peer that is not Up.
const shortestResumeWait = 2 * slowTX

var errDiscriminator = errors.New("the packet is for an earlier session")

type intervals struct{ tx, rx time.Duration }

type pollPhase uint8

const (
	pollIdle pollPhase = iota
	pollActive
	// pollSettling waits for a packet without Final, so that a late answer to
	// one Poll Sequence cannot end the next (RFC 5880, section 6.8.3).
	pollSettling
)

// machine is one end of a session. It does no I/O and reads no clock: the
// caller passes in the time, calls transmit after every change, and calls expire
// and transmit at the time that wakeAt gives. Section numbers are RFC 5880's.
type machine struct {
	state         State
	diagnostic    Diagnostic
	discriminator uint32
	passive       bool
	auth          *authenticator
	random        func() float64 // in [0, 1)

	wanted     Timers
	advertised intervals
	agreed     intervals // what the peer is known to have seen
	poll       pollPhase

	remote      packet // the peer's latest, or silentPeer
	lastRX      time.Time
	authExpires time.Time
	resumeUntil time.Time

	lastTX    time.Time
	jitter    float64 // the share of the interval to wait after lastTX
	changed   bool    // the peer should hear of the state now
	owesFinal bool
}

// silentPeer is what is assumed of a peer that is not heard (section 6.8.1).
var silentPeer = packet{state: Down, minRX: time.Microsecond}

func newMachine(config SessionConfig, discriminator uint32, random func() float64, now time.Time) *machine {
	m := &machine{
		state: Down, discriminator: discriminator, passive: config.Passive, random: random, remote: silentPeer,
		auth: newAuthenticator(config.Auth, uint32(random()*math.MaxUint32)),
	}
	m.setTimers(config.Timers)
	if config.Resume && config.Auth == nil {
		m.resumeUntil = now.Add(max(shortestResumeWait, config.MinRX*time.Duration(config.Multiplier)))
	}
	return m
}

func (m *machine) resuming() bool { return !m.resumeUntil.IsZero() }

func (m *machine) setTimers(timers Timers) {
	m.wanted = timers
	m.negotiate()
}

// negotiate moves the advertised intervals to the wanted ones: at once while
// not Up, and otherwise by one Poll Sequence at a time (section 6.8.3).
func (m *machine) negotiate() {
	target := intervals{m.wanted.MinTX, m.wanted.MinRX}
	switch {
	case m.state != Up:
		target.tx = max(target.tx, slowTX)
		m.advertised, m.agreed = target, target
		m.poll = pollIdle
	case m.poll == pollIdle && m.advertised != target:
		m.advertised, m.poll = target, pollActive
	}
}

// txInterval uses a shorter interval at once, and a longer one when the peer has agreed.
func (m *machine) txInterval() time.Duration {
	return max(min(m.advertised.tx, m.agreed.tx), m.remote.minRX)
}

// detectionTime is 0 while the peer is silent (section 6.8.4).
func (m *machine) detectionTime() time.Duration {
	return time.Duration(m.remote.multiplier) * max(m.advertised.rx, m.agreed.rx, m.remote.minTX)
}

func (m *machine) enter(state State, diagnostic Diagnostic) {
	m.state, m.diagnostic, m.changed = state, diagnostic, true
	m.negotiate()
}

// setAdminDown follows section 6.8.16.
func (m *machine) setAdminDown(down bool) {
	switch {
	case down && m.state != AdminDown:
		m.resumeUntil = time.Time{}
		m.enter(AdminDown, AdministrativelyDown)
	case !down && m.state == AdminDown:
		m.enter(Down, m.diagnostic)
	}
}

// receive follows section 6.8.6. An error means that the packet was discarded.
func (m *machine) receive(p packet, now time.Time) error {
	if p.yourDiscriminator != 0 && p.yourDiscriminator != m.discriminator && !m.resuming() {
		return errDiscriminator
	}
	if err := m.auth.verify(p, now.Before(m.authExpires)); err != nil {
		return err
	}
	p.signed = nil
	m.remote, m.lastRX = p, now
	if m.resuming() {
		m.resume()
	}
	switch {
	case p.final && m.poll == pollActive:
		m.agreed, m.poll = m.advertised, pollSettling
	case !p.final && m.poll == pollSettling:
		m.poll = pollIdle
	}
	m.negotiate()
	m.authExpires = now.Add(2 * m.detectionTime())
	if m.state != AdminDown {
		m.follow(p.state)
		m.owesFinal = m.owesFinal || p.poll
	}
	return nil
}

// resume takes over the identity that the peer knows this end by.
func (m *machine) resume() {
	m.resumeUntil = time.Time{}
	if m.remote.yourDiscriminator != 0 {
		m.discriminator = m.remote.yourDiscriminator
	}
	if m.remote.state == Up {
		m.enter(Up, NoDiagnostic)
	}
}

// follow is the state diagram of section 6.2.
func (m *machine) follow(remote State) {
	switch {
	case remote == AdminDown && m.state != Down, remote == Down && m.state == Up:
		m.enter(Down, NeighborSignaledDown)
	case remote == Down && m.state == Down:
		m.enter(Init, m.diagnostic)
	case remote == Init && m.state != Up, remote == Up && m.state == Init:
		m.enter(Up, NoDiagnostic)
	}
}

// deadline is when the peer will count as lost, or the wait to resume ends. It is zero if neither applies.
func (m *machine) deadline() time.Time {
	if m.remote.multiplier == 0 {
		return m.resumeUntil
	}
	return m.lastRX.Add(m.detectionTime())
}

func (m *machine) overdue(now time.Time) bool {
	deadline := m.deadline()
	return !deadline.IsZero() && !now.Before(deadline)
}

// expire applies the detection timeout (section 6.8.4).
func (m *machine) expire(now time.Time) {
	if !m.overdue(now) {
		return
	}
	m.remote, m.resumeUntil = silentPeer, time.Time{}
	if m.state == Init || m.state == Up {
		m.enter(Down, DetectionTimeExpired)
	}
}

func (m *machine) silent() bool { return m.resuming() || m.passive && m.remote.myDiscriminator == 0 }

// nextTX is when a periodic packet is due, if the peer wants any (section 6.8.7).
func (m *machine) nextTX() (due time.Time, wanted bool) {
	onDemand := m.remote.demand && m.state == Up && m.remote.state == Up && m.poll != pollActive
	due = m.lastTX.Add(time.Duration(m.jitter * float64(m.txInterval())))
	return due, !m.silent() && m.remote.minRX > 0 && !onDemand
}

// transmit returns the packets to send now.
func (m *machine) transmit(now time.Time) [][]byte {
	var packets [][]byte
	if m.owesFinal {
		final := m.packet()
		final.poll, final.final = false, true
		m.owesFinal = false
		packets = append(packets, m.auth.sign(final.encode()))
	}
	due, wanted := m.nextTX()
	periodic := wanted && !now.Before(due)
	if periodic || (m.changed && !m.silent()) {
		const shortest = 0.75
		longest := 1.0
		if m.wanted.Multiplier == 1 {
			longest = 0.9
		}
		m.lastTX, m.changed = now, false
		m.jitter = shortest + (longest-shortest)*m.random()
		packets = append(packets, m.auth.sign(m.packet().encode()))
	}
	return packets
}

func (m *machine) packet() packet {
	return packet{
		state: m.state, diagnostic: m.diagnostic, poll: m.poll == pollActive, multiplier: uint8(m.wanted.Multiplier),
		myDiscriminator: m.discriminator, yourDiscriminator: m.remote.myDiscriminator, minTX: m.advertised.tx, minRX: m.advertised.rx,
	}
}

// farewell returns a last packet, with a multiplier that makes the peer's detection time at least grace,
// or as long as it can be. Changing the multiplier needs no Poll Sequence (section 6.8.12).
func (m *machine) farewell(grace time.Duration) []byte {
	p := m.packet()
	needed := int(grace/max(p.minTX, m.remote.minRX)) + 1
	p.multiplier = uint8(min(max(needed, m.wanted.Multiplier), math.MaxUint8))
	return m.auth.sign(p.encode())
}

// wakeAt is when expire or transmit will next have work, or zero for never.
func (m *machine) wakeAt() time.Time {
	deadline := m.deadline()
	if due, wanted := m.nextTX(); wanted && (deadline.IsZero() || due.Before(deadline)) {
		return due
	}
	return deadline
}
