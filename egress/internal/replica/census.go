package replica

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/weftnet/weft/egress/internal/bindings"
	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
)

const (
	censusInterval = 2 * time.Second
	// retirementLimit is how long a retiring egress IP stays for connections that do not end.
	retirementLimit = time.Hour
)

// censusTime holds all of the node's replicas to 2% of a core for counting. Its tokens are microseconds.
var censusTime = rate.NewLimiter(20_000, 2_000_000)

// census is the latest count of a replica's NAT bindings.
type census struct {
	// retiring holds when each egress IP was first seen to be so.
	retiring map[int]time.Time

	mu      sync.Mutex
	usage   map[netip.Addr]bindings.Usage
	drained []int
}

func (c *census) latest() (usage map[netip.Addr]bindings.Usage, drained []int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.usage, c.drained
}

// record reports whether the drained egress IPs have changed.
func (c *census) record(p *plan.Plan, held failover.EgressIPSet, usage map[netip.Addr]bindings.Usage, now time.Time) bool {
	var drained []int
	retiring := map[int]time.Time{}
	for _, egressIP := range p.EgressIPs {
		if !egressIP.Retiring {
			continue
		}
		// The first count does not do, because the router may not have stopped sending new connections.
		since, seen := c.retiring[egressIP.Index]
		if !seen {
			since = now
		}
		retiring[egressIP.Index] = since
		used := slices.ContainsFunc(egressIP.External, func(addr netip.Addr) bool { return usage[addr].Open > 0 })
		if held.Has(egressIP.Index) && seen && (!used || now.Sub(since) >= retirementLimit) {
			drained = append(drained, egressIP.Index)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	changed := !slices.Equal(drained, c.drained)
	c.retiring, c.usage, c.drained = retiring, usage, drained
	return changed
}

func (r *Replica) keepCounting(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(censusInterval):
		}
		p, held := r.watcher.holding()
		if p == nil || p.Outside.ViaNode {
			continue
		}
		start := time.Now()
		usage, err := bindings.Census(r.namespace.ns, ownersOf(p))
		if err != nil {
			r.config.Logger.Warn("cannot count an egress replica's connections", "error", err)
		} else if r.census.record(p, held, usage, start) {
			r.config.Changed()
		}
		_ = censusTime.WaitN(ctx, min(int(time.Since(start).Microseconds()), censusTime.Burst())) // it fails only when ctx ends
	}
}
