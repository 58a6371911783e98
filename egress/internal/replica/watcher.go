package replica

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/egress/internal/bindings"
	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/garp"
)

// watcher connects a failover.Machine to the interfaces. It never waits for netlink,
// which other work on the node can block for longer than a detection time.
type watcher struct {
	node             string
	probeNodeNetwork func(context.Context) error
	// changed is called, without blocking, when the held or the covered egress IPs, or the fault, change.
	changed func()
	// announced is Config.Announced.
	announced func(*plan.Plan, failover.Heartbeat)
	log       *slog.Logger

	askingNodeNetwork atomic.Bool
	copier            *bindings.Copier

	mu        sync.Mutex
	plan      *plan.Plan
	machine   *failover.Machine // nil until start and after stop
	sockets   [2]*sockets       // by failover.Interface
	timer     *time.Timer
	takeovers int
	// yieldUntil is when a replica that has called yield may hold egress IPs again.
	yieldUntil time.Time
	// covered holds the egress IPs of peers without an agent, each with when that was last so.
	covered map[int]time.Time
	// view is the copier's.
	view *bindings.View
}

// minInterval keeps a typo in the timers from spinning the CPU.
const minInterval = 10 * time.Millisecond

func failoverConfig(p *plan.Plan, node string) failover.Config {
	config := failover.Config{
		Self:     failover.ID(plan.ReplicaID(node)),
		Interval: max(p.Timers.Interval(), minInterval), Multiplier: p.Timers.Multiplier,
		Copies: !p.Outside.ViaNode, NeedsAgent: p.Outside.BFD,
	}
	for _, replica := range p.Replicas {
		if replica.Node == node {
			config.Yield = replica.Yield
		} else {
			config.Peers = append(config.Peers, failover.ID(plan.ReplicaID(replica.Node)))
		}
	}
	for _, egressIP := range p.EgressIPs {
		config.EgressIPs = config.EgressIPs.With(egressIP.Index)
		if egressIP.Home == node {
			config.Home = config.Home.With(egressIP.Index)
		}
	}
	return config
}

// configure puts a plan in force. held matters only the first time.
func (w *watcher) configure(p *plan.Plan, held failover.EgressIPSet) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.plan == p {
		return
	}
	w.plan, w.view = p, viewOf(p)
	if w.machine == nil {
		w.machine = failover.New(failoverConfig(p, w.node), held, time.Now())
		w.covered = map[int]time.Time{}
		w.timer = time.AfterFunc(time.Hour, func() { w.input(func(time.Time) {}) })
	}
	w.reconfigure(time.Now())
	w.machine.Reannounce()
	w.step(time.Now())
}

func (w *watcher) reconfigure(now time.Time) {
	config := failoverConfig(w.plan, w.node)
	config.Yield = config.Yield || now.Before(w.yieldUntil)
	w.machine.Configure(config)
}

// yieldTime is long enough for the leader to make the new holder the egress IP's home node.
const yieldTime = 10 * time.Second

// yield offers the egress IPs to the peers for yieldTime. If no peer is eligible, this replica keeps them.
func (w *watcher) yield() {
	w.input(func(now time.Time) {
		w.yieldUntil = now.Add(yieldTime)
		w.reconfigure(now)
	})
	time.AfterFunc(yieldTime, func() { w.input(w.reconfigure) })
}

// boundTo reports whether an interface's sockets are bound to a device as it now is.
func (w *watcher) boundTo(iface failover.Interface, index int, mac net.HardwareAddr) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sockets[iface] != nil && w.sockets[iface].index == index && bytes.Equal(w.sockets[iface].mac, mac)
}

// setSockets replaces an interface's sockets; nil only closes them.
func (w *watcher) setSockets(iface failover.Interface, next *sockets) {
	w.mu.Lock()
	previous := w.sockets[iface]
	w.sockets[iface] = next
	w.mu.Unlock()
	if previous != nil {
		previous.close()
	}
	if next == nil {
		return
	}
	go receive(next.bindings, func(frame []byte) { w.copier.Receive(iface, frame) })
	go receive(next.heartbeats, func(signed []byte) {
		w.input(func(now time.Time) {
			if heartbeat, err := failover.Verify(signed, w.plan.Key); err == nil {
				w.machine.Heard(iface, heartbeat, now)
				if w.plan.Outside.ViaNode { // such a replica has no external interface
					w.machine.Heard(failover.External, heartbeat, now)
				}
			}
		})
	})
	next.neighbours.Listen(func(answer garp.Answer) {
		w.input(func(now time.Time) { w.answered(iface, answer, now) })
	})
}

// input runs f on the machine, if there is one, and acts on the result.
func (w *watcher) input(f func(now time.Time)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.machine != nil {
		now := time.Now()
		f(now)
		w.step(now)
	}
}

func (w *watcher) answered(iface failover.Interface, answer garp.Answer, now time.Time) {
	switch {
	case iface == failover.Internal && bytes.Equal(answer.MAC, w.plan.RouterMAC()):
		w.machine.Answered(failover.Router, now)
	case iface == failover.External && slices.Contains(w.plan.Outside.Gateways, answer.Addr):
		w.machine.Answered(failover.Gateway, now)
	default:
		w.kernelAnswered(iface, answer, now)
	}
}

func (w *watcher) step(now time.Time) {
	held, fault := w.machine.Held(), w.machine.Fault()
	actions := w.machine.Step(now)
	w.timer.Reset(w.machine.Deadline().Sub(now))
	if actions.Beat {
		w.beat(w.machine.Heartbeat(now))
	}
	if actions.Announce != 0 && w.announced != nil {
		w.announced(w.plan, w.machine.Heartbeat(now))
	}
	// Errors in sending are ignored: a broken interface shows as a witness that does not answer.
	for _, egressIP := range w.plan.EgressIPs {
		if actions.Announce.Has(egressIP.Index) {
			w.announce(egressIP)
		}
		if actions.Check.Has(egressIP.Index) {
			w.checkHolder(egressIP, now)
		}
	}
	for _, witness := range actions.Ask {
		w.ask(witness, now)
	}
	w.noteChanges(held, fault)
	w.updateView(now)
	w.updateCovered(now)
}

// announce sends gratuitous ARP and neighbour advertisements for an egress IP and its next hop.
// Those for the next hop are unicast to the router, because OVN delays learning from a broadcast.
func (w *watcher) announce(egressIP plan.EgressIP) {
	p, self := w.plan, plan.ReplicaID(w.node)
	inside, outside := w.sockets[failover.Internal], w.sockets[failover.External]
	switch hops := p.Inside.Hops.NextHops(egressIP.Index); {
	case inside == nil:
	case p.Outside.ViaNode:
		if mine, _ := p.Replica(w.node); mine.NodeMAC != "" {
			_ = inside.neighbours.Announce(mine.NodeMAC.Bytes(), p.RouterMAC(), hops...)
		}
	case outside != nil:
		_ = inside.neighbours.Announce(p.NextHopMAC(self, egressIP.Index), p.RouterMAC(), hops...)
		_ = outside.neighbours.Announce(p.ForwardingMAC(self, true), nil, p.OutsideAddrs(egressIP)...)
		for _, to := range []net.HardwareAddr{plan.MAC(p.Inside.SubnetRouterMAC).Bytes(), nil} {
			_ = inside.neighbours.Announce(p.NextHopMAC(self, egressIP.Index), to, p.Inside.LAN...)
		}
	}
}

func (w *watcher) ask(witness failover.Witness, now time.Time) {
	switch inside, outside := w.sockets[failover.Internal], w.sockets[failover.External]; {
	case witness == failover.Router:
		if inside != nil {
			_ = inside.neighbours.Query(w.plan.Inside.Hops.RouterAddrs()[0])
		}
	case witness == failover.Gateway && !w.plan.Outside.ViaNode:
		if outside != nil {
			_ = outside.neighbours.Query(w.plan.Outside.Gateways[0])
		}
	case witness == failover.Gateway && len(w.plan.Replicas) == 1: // a lone replica cannot be partitioned from a peer
		w.machine.Answered(witness, now)
	case w.askingNodeNetwork.CompareAndSwap(false, true):
		go w.askNodeNetwork(witness)
	}
}

func (w *watcher) noteChanges(held failover.EgressIPSet, fault failover.Fault) {
	if w.machine.Held() == held && w.machine.Fault() == fault {
		return
	}
	gained := w.machine.Held() &^ held
	w.takeovers += (gained &^ failoverConfig(w.plan, w.node).Home).Len()
	w.changed()
	// Logging can block on a full pipe.
	reason := describe(w.machine.Fault(), w.plan).Reason
	go w.log.Info("egress replica changed", "held", slices.Collect(w.machine.Held().All()), "fault", reason)
}

// askNodeNetwork probes the node network. For a centralized Subnet, which has no external gateway, that also answers for failover.Gateway.
func (w *watcher) askNodeNetwork(witness failover.Witness) {
	defer w.askingNodeNetwork.Store(false)
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if w.probeNodeNetwork(ctx) == nil {
		w.input(func(now time.Time) { w.machine.Answered(witness, now) })
	}
}

func (w *watcher) beat(heartbeat failover.Heartbeat) {
	signed := heartbeat.Sign(w.plan.Key)
	macs := [...]func(uint64) net.HardwareAddr{failover.Internal: w.plan.InternalMAC, failover.External: w.plan.ExternalMAC}
	for _, id := range w.machine.Recipients() {
		for iface, s := range w.sockets {
			if s != nil {
				send(s.heartbeats, signed, macs[iface](uint64(id)))
			}
		}
	}
}

// stop sends a last heartbeat, as edited by farewell if that is not nil, and closes the sockets.
func (w *watcher) stop(farewell func(*failover.Heartbeat)) {
	w.mu.Lock()
	if w.machine != nil {
		w.timer.Stop()
		if farewell != nil {
			heartbeat := w.machine.Heartbeat(time.Now())
			farewell(&heartbeat)
			for range 3 {
				w.beat(heartbeat)
			}
		}
		w.machine = nil
	}
	w.mu.Unlock()
	w.copier.Close()
	w.setSockets(failover.Internal, nil)
	w.setSockets(failover.External, nil)
}

// holding returns the plan in force, which is nil at first, and the egress IPs held under it.
func (w *watcher) holding() (*plan.Plan, failover.EgressIPSet) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.machine == nil {
		return nil, 0
	}
	return w.plan, w.machine.Held()
}
