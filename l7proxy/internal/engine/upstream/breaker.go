package upstream

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// breaker counts what one rule has under way. The limits come with each call, so they can change under it.
type breaker struct {
	requests    counter
	connections semaphore
	pending     counter
	retries     counter
	stallers    stallers
}

// prefetch starts the load that locking the semaphore would otherwise stall on, when thousands of rules share the cache.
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

// semaphore admits its waiters in order. Unlike x/sync's, its limit may change while it is held.
type semaphore struct {
	mu      sync.Mutex
	held    int64
	limit   int64      // from the latest tryAcquire
	waiters *list.List // nil until one has had to wait
}

func (s *semaphore) tryAcquire(limit int64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = limit
	s.admit()
	if s.held >= limit {
		return false
	}
	s.held++
	return true
}

// wait acquires a slot after a failed tryAcquire, unless ctx ends first. Now and then it tries to get one otherwise.
func (s *semaphore) wait(ctx context.Context, otherwise func() bool) (acquired bool) {
	admitted := make(chan struct{})
	s.mu.Lock()
	if s.waiters == nil {
		s.waiters = list.New()
	}
	waiter := s.waiters.PushBack(admitted)
	s.admit()
	s.mu.Unlock()
	for !acquired && ctx.Err() == nil {
		select {
		case <-admitted:
			return true
		case <-ctx.Done():
		case <-time.After(recheckEvery):
			acquired = otherwise()
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-admitted:
		s.held--
		s.admit()
	default:
		s.waiters.Remove(waiter)
	}
	return acquired
}

// overdraw takes a slot beyond the limit.
func (s *semaphore) overdraw() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held++
}

func (s *semaphore) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held--
	s.admit()
}

func (s *semaphore) admit() {
	for s.held < s.limit && s.waiters != nil && s.waiters.Len() > 0 {
		admitted, _ := s.waiters.Remove(s.waiters.Front()).(chan struct{})
		s.held++
		close(admitted)
	}
}
