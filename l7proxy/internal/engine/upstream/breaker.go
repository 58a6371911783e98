package upstream

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
)

// breaker counts what one rule has under way. The limits come with each call, so they can change under it.
type breaker struct {
	requests    counter
	connections gate
	pending     counter
	retries     counter
}

// prefetch starts the load that locking the gate would otherwise stall on, when thousands of rules share the cache.
func (b *breaker) prefetch() { b.requests.Load() }

type counter struct{ atomic.Int64 }

func (c *counter) acquire(limit int64) bool {
	if c.Add(1) > limit {
		c.Add(-1)
		return false
	}
	return true
}

func (c *counter) release() { c.Add(-1) }

// gate is a semaphore whose waiters enter in order.
type gate struct {
	mu      sync.Mutex
	inside  int64
	limit   int64 // as last stated
	waiters list.List
}

func (g *gate) tryEnter(limit int64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limit = limit
	g.admit()
	if g.inside >= limit {
		return false
	}
	g.inside++
	return true
}

// wait enters after a failed tryEnter, unless ctx ends first.
func (g *gate) wait(ctx context.Context) bool {
	admitted := make(chan struct{})
	g.mu.Lock()
	place := g.waiters.PushBack(admitted)
	g.admit()
	g.mu.Unlock()
	select {
	case <-admitted:
		return true
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-admitted:
		g.inside--
		g.admit()
	default:
		g.waiters.Remove(place)
	}
	return false
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inside--
	g.admit()
}

func (g *gate) admit() {
	for g.inside < g.limit && g.waiters.Len() > 0 {
		admitted, _ := g.waiters.Remove(g.waiters.Front()).(chan struct{})
		g.inside++
		close(admitted)
	}
}
