package failover

import "time"

// Witness is a third party that a replica probes when it hears no peer on an interface.
// An answer shows that the interface works, and so that it is the peers that have failed.
type Witness int

const (
	// Router is the VPC's router. The local switch answers for it.
	Router Witness = iota
	// Gateway is the external network's gateway.
	Gateway
	// NodeNetwork is a host across the node network. It is asked when peers are
	// alive but the tunnels do not carry their heartbeats.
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

// answeredWithin reports whether w has answered within the given time, and since its interface fell silent.
func (m *Machine) answeredWithin(w Witness, within time.Duration, now time.Time) bool {
	return m.answered[w].After(m.lastHeard[w.iface()].Add(m.config.Interval)) && now.Sub(m.answered[w]) < within
}

// externalOnly reports whether heartbeats still arrive on the external interface after stopping on the internal one.
func (m *Machine) externalOnly(now time.Time) bool {
	return m.anyPeer(func(p *peer) bool {
		afterInternal := p.heard[External].After(m.lastHeard[Internal].Add(m.config.Interval / 2))
		return !p.Restarting && p.heardOn(External, now) && afterInternal
	})
}

func (m *Machine) witnessesToAsk(now time.Time) (ask []Witness) {
	for w := range witnessCount {
		silent := now.Sub(m.lastHeard[w.iface()]) >= m.overdue()
		if !silent || (w == NodeNetwork && !m.externalOnly(now)) || m.answeredWithin(w, witnessRefresh, now) {
			continue
		}
		if now.Sub(m.asked[w]) >= m.config.Interval/2 {
			m.asked[w] = now
			ask = append(ask, w)
		}
	}
	return ask
}

func (m *Machine) updateFault(now time.Time) {
	hold := m.config.Hold()
	works := func(w Witness) bool {
		return now.Sub(m.lastHeard[w.iface()]) < hold || m.answeredWithin(w, witnessRefresh+m.config.Interval+hold, now)
	}
	// The two copies of a heartbeat never arrive together, so the lack of one counts only once it has lasted.
	m.externalOnlySince = since(m.externalOnlySince, m.externalOnly(now), now)
	tunnelsSilent := !m.externalOnlySince.IsZero() && now.Sub(m.externalOnlySince) >= hold-m.config.Interval
	fault := None
	switch {
	case !works(Gateway):
		fault = GatewaySilent
	case !works(Router):
		fault = RouterSilent
	case tunnelsSilent && !works(NodeNetwork):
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
