package notice

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/kube"
)

const (
	// restingGap is the time between a replica's announcements from which they only repeat old news.
	restingGap    = 5 * time.Second
	pruneInterval = time.Minute
)

// Config places a Board on its node.
type Config struct {
	// Netns is the path of the node's network namespace; empty means the process's own.
	Netns string
	// Stored returns the text of the gateway's plan that is stored under a name, or "".
	Stored func(name string) string
	// Steer sends next hops' traffic to a MAC, and reports whether OVN would send it elsewhere.
	Steer  func(router net.HardwareAddr, hops []netip.Addr, to net.HardwareAddr) (behind bool)
	Logger *slog.Logger
}

// Board sends one node's notices, and acts on those of all nodes.
type Board struct {
	config Config
	link   link
	posted kube.Trigger

	mu sync.Mutex
	// unsent has the latest announcement of each of this node's replicas, by the name of its plan.
	unsent map[string]announcement

	// gateways is by the name of the plan. Only Run uses it.
	gateways map[string]*gateway
}

type announcement struct {
	plan   *plan.Plan
	holder failover.Heartbeat
}

// gateway is what a node remembers of one.
type gateway struct {
	// stored is plan's text. A plan is decoded only once a notice needs it.
	stored string
	plan   *plan.Plan
	// heard has the sequence of each sender's latest notice.
	heard map[failover.ID]uint64
	// announced is what this node's replica last said, at announcedAt.
	announced   failover.Heartbeat
	announcedAt time.Time
}

// New returns a Board, which does nothing until Run.
func New(config Config) *Board {
	return &Board{config: config, posted: kube.NewTrigger(), unsent: map[string]announcement{}, gateways: map[string]*gateway{}}
}

// Post takes the announcement of this node's replica of the plan with that name. It does not block.
func (b *Board) Post(name string, p *plan.Plan, holder failover.Heartbeat) {
	b.mu.Lock()
	b.unsent[name] = announcement{p, holder}
	b.mu.Unlock()
	b.posted.Fire()
}

// Run serves until ctx ends.
func (b *Board) Run(ctx context.Context) {
	received := make(chan []byte)
	var listening sync.WaitGroup
	defer listening.Wait()
	listening.Go(func() { b.link.listen(ctx, b.config, received) })
	for prune := time.Tick(pruneInterval); ; {
		select {
		case <-ctx.Done():
			return
		case notice := <-received:
			b.receive(notice)
		case <-b.posted:
			for _, notice := range b.takePosted(time.Now()) {
				b.link.broadcast(notice)
			}
		case <-prune:
			maps.DeleteFunc(b.gateways, func(name string, _ *gateway) bool { return b.config.Stored(name) == "" })
		}
	}
}

func (b *Board) gateway(name string) *gateway {
	if b.gateways[name] == nil {
		b.gateways[name] = &gateway{heard: map[failover.ID]uint64{}}
	}
	return b.gateways[name]
}

// takePosted acts on this node's announcements, and returns the notices for other nodes. A gateway at rest has none.
func (b *Board) takePosted(now time.Time) (notices [][]byte) {
	b.mu.Lock()
	unsent := b.unsent
	b.unsent = map[string]announcement{}
	b.mu.Unlock()
	for name, a := range unsent {
		g, behind := b.gateway(name), b.steer(a)
		changed := a.holder.Held != g.announced.Held || a.holder.Epochs != g.announced.Epochs
		if behind || changed || now.Sub(g.announcedAt) < restingGap {
			notices = append(notices, encode(name, a.plan, a.holder))
		}
		g.announced, g.announcedAt = a.holder, now
		g.heard[a.holder.Sender] = a.holder.Sequence
	}
	return notices
}

// receive ignores a notice that is malformed, forged or replayed, or is about a plan that this node cannot read.
func (b *Board) receive(notice []byte) {
	name, signed, ok := split(notice)
	if !ok {
		return
	}
	stored := b.config.Stored(name)
	if stored == "" {
		return
	}
	g := b.gateway(name)
	if g.stored != stored {
		g.stored = stored
		g.plan, _ = plan.Decode[plan.Plan](stored) // the node has logged the error
	}
	if g.plan == nil {
		return
	}
	holder, err := failover.Verify(signed, key(g.plan))
	if err == nil && holder.Sequence > g.heard[holder.Sender] {
		g.heard[holder.Sender] = holder.Sequence
		b.steer(announcement{g.plan, holder})
	}
}

func (b *Board) steer(a announcement) (behind bool) {
	for _, egressIP := range a.plan.EgressIPs {
		if !a.holder.Held.Has(egressIP.Index) {
			continue
		}
		if mac := holderMAC(a.plan, a.holder.Sender, egressIP.Index); mac != nil {
			behind = b.config.Steer(a.plan.RouterMAC(), a.plan.Inside.Hops.NextHops(egressIP.Index), mac) || behind
			if inside := a.plan.Inside; len(inside.LAN) > 0 {
				behind = b.config.Steer(plan.MAC(inside.SubnetRouterMAC).Bytes(), inside.LAN, mac) || behind
			}
		}
	}
	return behind
}
