package replica

import (
	"maps"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/egress/internal/bindings"
	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
)

func (w *watcher) startCopier(ns netns.NsHandle) (err error) {
	w.copier, err = bindings.Start(bindings.Config{
		Netns: ns, Self: failover.ID(plan.ReplicaID(w.node)), Send: w.sendBindings, Logger: w.log,
		Copied: func(ips failover.EgressIPSet) { w.input(func(time.Time) { w.machine.Copied(ips) }) },
		Lost:   func(peer failover.ID) { w.input(func(time.Time) { w.machine.Lost(peer) }) },
	})
	return err
}

// viewOf returns the part of the copier's view that a plan decides.
func viewOf(p *plan.Plan) *bindings.View {
	return &bindings.View{Key: bindings.NewKey(p.Key), Owners: ownersOf(p)}
}

func ownersOf(p *plan.Plan) bindings.Owners {
	owners := bindings.Owners{}
	for _, egressIP := range p.EgressIPs {
		for _, addr := range p.OutsideAddrs(egressIP) {
			owners[addr] = egressIP.Index
		}
	}
	return owners
}

// updateView tells the copier who holds what, if that has changed.
func (w *watcher) updateView(now time.Time) {
	peers := w.machine.Copiers(now)
	if held := w.machine.Held(); w.view.Peers == nil || held != w.view.Held || !maps.Equal(peers, w.view.Peers) {
		w.view = &bindings.View{Key: w.view.Key, Owners: w.view.Owners, Held: held, Peers: peers}
		w.copier.SetView(w.view)
	}
}

func (w *watcher) sendBindings(via failover.Interface, to failover.ID, frame []byte) {
	w.mu.Lock()
	s, mac := w.sockets[via], w.plan.InternalMAC
	if via == failover.External {
		mac = w.plan.ExternalMAC
	}
	w.mu.Unlock()
	if s != nil {
		send(s.bindings, frame, mac(uint64(to)))
	}
}
