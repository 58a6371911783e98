package failover

import "time"

// Witness is a third party whose answer shows that a silence is the peer's fault and not ours.
type Witness int

const (
	// Router is the VPC's router. The local switch answers for it.
	Router Witness = iota
	// Gateway is the external network's gateway.
	Gateway
	// NodeNetwork is something across the node network. It is asked when peers
	// live but the tunnels do not carry their heartbeats.
	NodeNetwork
	witnessCount
)

// Fault says why a replica cannot forward.
type Fault int

// The faults. The last three name the witness that does not answer.
const (
	None Fault = iota
	Starting
	RouterSilent
	GatewaySilent
	NodeNetworkSilent
)

// witnessRefresh spaces the queries of a replica that stays alone.
const witnessRefresh = time.Second

// Answered records a witness's answer.
func (m *Machine) Answered(w Witness, now time.Time) { m.answered[w] = now }

func (w Witness) iface() Interface {
	if w == Gateway {
		return External
	}
	return Internal
}

// vouches reports whether w has answered within the given time, and since its interface fell silent.
func (m *Machine) vouches(w Witness, within time.Duration, now time.Time) bool {
	return m.answered[w].After(m.lastHeard[w.iface()].Add(m.config.Interval)) && now.Sub(m.answered[w]) < within
}

// split reports whether heartbeats go on outside after stopping inside.
func (m *Machine) split(now time.Time) bool {
	return m.anyPeer(func(p *peer) bool {
		return !p.Restarting && p.heardOn(External, now) && p.heard[External].After(m.lastHeard[Internal].Add(m.config.Interval/2))
	})
}

func (m *Machine) witnessesToAsk(now time.Time) (ask []Witness) {
	for w := range witnessCount {
		silent := now.Sub(m.lastHeard[w.iface()]) >= m.overdue()
		if !silent || (w == NodeNetwork && !m.split(now)) || m.vouches(w, witnessRefresh, now) {
			continue
		}
		if now.Sub(m.asked[w]) >= m.config.Interval/2 {
			m.asked[w] = now
			ask = append(ask, w)
		}
	}
	return ask
}

func (m *Machine) judgeInterfaces(now time.Time) {
	hold := m.config.Hold()
	works := func(w Witness) bool {
		return now.Sub(m.lastHeard[w.iface()]) < hold || m.vouches(w, witnessRefresh+m.config.Interval+hold, now)
	}
	// The two copies of a heartbeat never arrive together, so a split counts only once it has lasted.
	m.splitSince = since(m.splitSince, m.split(now), now)
	fault := None
	switch {
	case !works(Gateway):
		fault = GatewaySilent
	case !works(Router):
		fault = RouterSilent
	case !m.splitSince.IsZero() && now.Sub(m.splitSince) >= hold-m.config.Interval && !works(NodeNetwork):
		fault = NodeNetworkSilent
	}
	if fault != None && m.fault == Starting && now.Sub(m.started) < hold {
		return
	}
	if fault == None && m.fault != None {
		m.listenSince = now
		m.Reannounce()
	}
	m.fault = fault
}
