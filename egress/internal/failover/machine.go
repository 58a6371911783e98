// Package failover decides which of a gateway's egress IPs a replica holds, from the
// heartbeats that replicas exchange on both of their interfaces. It does no I/O and
// is given the time.
//
// These rules give each egress IP a single holder:
//   - An egress IP is taken only when no live peer holds it. A peer is alive while either interface carries its heartbeats
//     or, without those, while its kernel answers on both.
//   - A replica that hears no peer on an interface must get an answer from a Witness there, or it is ineligible.
//   - An ineligible replica takes nothing, and gives up what it holds as soon as it hears an eligible peer.
//   - A replica that has just started or recovered listens before it takes or announces anything.
//   - If two replicas hold one egress IP after a partition, the one that took it last keeps it and sends gratuitous ARP.
//
// A move that can wait does so until the next holder has its copies of the NAT bindings.
package failover

import (
	"maps"
	"slices"
	"time"
)

const (
	// RestartGrace is how long a replica may forward without its agent before peers give up on it.
	RestartGrace = time.Minute
	// preemptDelay is how long a replica must be healthy before it gets its own egress IP back.
	preemptDelay = 2 * time.Second
	// newIPGrace leaves a new egress IP to its home, which may be slower to start than the others.
	newIPGrace = 10 * time.Second

	firstAnnounceGap = 20 * time.Millisecond
	lastAnnounceGap  = 10 * time.Second
)

// Config is a replica's part of its gateway's plan.
type Config struct {
	Self ID
	// Peers are the other replicas. Any others that are heard count as well,
	// because a new plan reaches the nodes at different times.
	Peers []ID
	// EgressIPs are the gateway's, and Home those meant for this replica.
	EgressIPs, Home EgressIPSet
	// Yield makes the replica give its egress IPs to any eligible peer.
	Yield bool
	// Copies is true if the replica exchanges NAT bindings.
	Copies bool
	// NeedsAgent is true if the network stops sending to a holder whose agent is silent. Its kernel then counts only in a planned restart.
	NeedsAgent bool
	Interval   time.Duration
	Multiplier int
}

// Hold is the detection time. It spans two intervals at least, so that
// witnesses can be asked after the first missed heartbeat.
func (c Config) Hold() time.Duration { return c.Interval * time.Duration(max(c.Multiplier, 2)) }

// Actions is what the caller must do after a Step.
type Actions struct {
	// Beat asks for Heartbeat to be sent to Recipients on both interfaces.
	Beat bool
	// Ask lists the witnesses to query.
	Ask []Witness
	// Check lists egress IPs that a silent peer may hold. Query their addresses
	// on both interfaces, and pass answers to KernelAnswered.
	Check EgressIPSet
	// Announce lists the egress IPs whose addresses to announce.
	Announce EgressIPSet
}

// Machine is one replica's state. It is not safe for concurrent use.
type Machine struct {
	config Config
	peers  map[ID]*peer
	// answered and asked hold the latest exchange with each witness.
	answered, asked [witnessCount]time.Time

	held  EgressIPSet
	ips   [MaxEgressIPs]ipState
	fault Fault
	// lastHeard is when each interface last carried any peer's heartbeat.
	lastHeard [interfaceCount]time.Time
	// externalOnlySince is zero unless heartbeats arrive on the external interface alone.
	externalOnlySince time.Time

	// copied is the egress IPs whose NAT bindings this replica has. behindSince is zero unless it lacks some.
	copied      EgressIPSet
	behindSince time.Time
	// nextCheck and nextRivalCheck space the queries for others' egress IPs, and for this replica's own.
	nextCheck, nextRivalCheck time.Time

	started     time.Time
	listenSince time.Time
	deadline    time.Time
	nextBeat    time.Time
	sent        Heartbeat
	sequence    uint64

	nextAnnounce time.Time
	announceGap  time.Duration
}

type ipState struct {
	// epoch counts the changes of holder. It is this replica's while it holds the egress IP, and otherwise the highest heard.
	epoch uint32
	// used is true once anyone has been seen to hold the egress IP.
	used bool
	// freeSince is zero while someone holds it.
	freeSince time.Time
}

// New starts a Machine. held is what the kernel already answers for.
func New(config Config, held EgressIPSet, now time.Time) *Machine {
	m := &Machine{peers: map[ID]*peer{}, held: held, fault: Starting, started: now, deadline: now}
	m.Configure(config)
	return m
}

// Configure applies a new plan. Call Step afterwards.
func (m *Machine) Configure(config Config) {
	for ip := range (m.config.EgressIPs &^ config.EgressIPs).All() {
		m.ips[ip] = ipState{}
	}
	if config.Interval != m.config.Interval {
		m.nextBeat = time.Time{}
	}
	m.config = config
	m.held &= config.EgressIPs
	m.copied &= config.EgressIPs
}

// Held returns the egress IPs that this replica answers for.
func (m *Machine) Held() EgressIPSet { return m.held }

// Fault says why the replica cannot forward, if so.
func (m *Machine) Fault() Fault { return m.fault }

// Deadline is when Step must next be called if nothing happens.
func (m *Machine) Deadline() time.Time { return m.deadline }

// Recipients lists whom to send heartbeats to.
func (m *Machine) Recipients() []ID {
	ids := slices.AppendSeq(slices.Clone(m.config.Peers), maps.Keys(m.peers))
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Reannounce starts announcing afresh, as after a change of address.
func (m *Machine) Reannounce() { m.nextAnnounce, m.announceGap = time.Time{}, 0 }

// Step applies the rules. Call it after every input, and at Deadline.
func (m *Machine) Step(now time.Time) Actions {
	m.discountStall(now)
	m.updatePeers(now)
	m.updateFault(now)
	m.updateBehind(now)
	m.release(now)
	m.take(now)

	var actions Actions
	due := !now.Before(m.nextBeat)
	if due {
		m.nextBeat = now.Add(m.config.Interval)
	}
	if state := m.state(now); due || state != m.sent {
		m.sent = state
		actions.Beat = true
	}
	actions.Ask, actions.Check = m.witnessesToAsk(now), m.egressIPsToCheck(now)
	if m.mayAnnounce(now) && !now.Before(m.nextAnnounce) {
		m.announceGap = min(max(2*m.announceGap, firstAnnounceGap), lastAnnounceGap)
		m.nextAnnounce = now.Add(m.announceGap)
		actions.Announce = m.held
	}
	m.deadline = m.nextDeadline(now)
	return actions
}

// Heartbeat returns the next heartbeat to send.
func (m *Machine) Heartbeat(now time.Time) Heartbeat {
	h := m.state(now)
	m.sequence = max(m.sequence+1, uint64(now.UnixNano()))
	h.Sequence = m.sequence
	return h
}

func (m *Machine) state(now time.Time) Heartbeat {
	h := Heartbeat{
		Sender: m.config.Self, Hold: m.config.Hold(), Eligible: m.eligible(), Held: m.held, Home: m.config.Home,
		Copies: m.config.Copies, Behind: m.behind(now),
	}
	for ip := range m.held.All() {
		h.Epochs[ip] = m.ips[ip].epoch
	}
	return h
}

func (m *Machine) eligible() bool { return m.fault == None && !m.config.Yield }

func (m *Machine) mayAnnounce(now time.Time) bool {
	return m.held != 0 && m.fault == None && !m.listening(now)
}

// listening reports whether some peer may yet turn out to hold our egress IPs.
func (m *Machine) listening(now time.Time) bool {
	return now.Sub(m.listenSince) < m.config.Hold() && slices.ContainsFunc(m.config.Peers, func(id ID) bool {
		p := m.peers[id]
		return p == nil || p.lastHeard().Before(m.listenSince)
	})
}

// discountStall keeps a pause of this process from counting as the peers' silence.
// Their heartbeats may be waiting in the sockets.
func (m *Machine) discountStall(now time.Time) {
	late := now.Sub(m.deadline)
	if late < m.config.Interval/4 {
		return
	}
	shift := func(times []time.Time) {
		for i, t := range times {
			if !t.IsZero() && t.Before(m.deadline) {
				times[i] = t.Add(late)
			}
		}
	}
	shift(m.answered[:])
	shift(m.lastHeard[:])
	for _, p := range m.peers {
		shift(p.heard[:])
		shift(p.answered[:])
	}
	if late >= m.config.Hold()-m.config.Interval { // long enough for peers to have taken over
		m.listenSince = now
	}
}

func (m *Machine) nextDeadline(now time.Time) time.Time {
	deadline := m.nextBeat
	consider := func(t time.Time) {
		if t.After(now) && t.Before(deadline) {
			deadline = t
		}
	}
	consider(m.listenSince.Add(m.config.Hold()))
	consider(m.externalOnlySince.Add(m.config.Hold() - m.config.Interval))
	if m.mayAnnounce(now) {
		consider(m.nextAnnounce)
	}
	for iface := range interfaceCount {
		consider(m.lastHeard[iface].Add(m.overdue()))
		for _, p := range m.peers {
			consider(p.heard[iface].Add(p.Hold))
		}
	}
	for _, p := range m.peers {
		consider(p.healthySince.Add(preemptDelay))
		consider(p.lastHeard().Add(m.overdue()))
		consider(p.answered[External].Add(p.patience()))
	}
	consider(m.nextCheck)
	return deadline
}

// overdue is the silence after which a heartbeat has probably been missed.
func (m *Machine) overdue() time.Duration { return m.config.Interval * 3 / 2 }
