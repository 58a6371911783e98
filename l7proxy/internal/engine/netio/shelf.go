package netio

import (
	"slices"
	"sync"
	"time"
)

// shelfLife is how long a thing may go unused, at the least, before it is discarded.
const shelfLife = time.Second

// shelf is a pool of things that must be closed. It hands out the one last used, which the CPU's cache still has.
type shelf[T any] struct {
	limit   int
	discard func(T)

	mu       sync.Mutex
	items    []T
	unused   int // how many have stayed since the last sweep
	sweeping bool
}

func (s *shelf[T]) take() (item T, ok bool) {
	s.mu.Lock()
	last := len(s.items) - 1
	if last >= 0 {
		item, s.items[last] = s.items[last], item
		s.items, s.unused = s.items[:last], min(s.unused, last)
	}
	s.mu.Unlock()
	return item, last >= 0
}

func (s *shelf[T]) put(item T) {
	s.mu.Lock()
	if len(s.items) == s.limit {
		s.discard(item)
	} else {
		s.items = append(s.items, item)
	}
	if !s.sweeping {
		s.sweeping = true
		time.AfterFunc(shelfLife, s.sweep)
	}
	s.mu.Unlock()
}

func (s *shelf[T]) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range s.items[:s.unused] {
		s.discard(item)
	}
	s.items = slices.Delete(s.items, 0, s.unused)
	s.unused, s.sweeping = len(s.items), len(s.items) > 0
	if s.sweeping {
		time.AfterFunc(shelfLife, s.sweep)
	}
}
