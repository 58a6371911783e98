// Package state keeps values that must outlive a route table: pools, health and counters.
//
// A value is found by its key and lives for as long as some Lease holds it. The engine
// builds a new table before it releases the old one's leases, so a key that both use keeps its value.
//
// It touches nothing outside the process.
package state

import "sync"

// Stopper is implemented by values that own goroutines or sockets.
// Stop is called once, after the last lease is released. Requests may still be using the value.
type Stopper interface{ Stop() }

// Store holds the values. The zero Store is ready to use.
type Store struct {
	mu      sync.Mutex
	entries map[kind]map[string]*entry
}

// kind stands for a value's type. Each has names of its own, so that packages cannot collide.
type kind interface{ isKind() }

type kindOf[T any] struct{}

func (kindOf[T]) isKind() {}

type entry struct {
	kind    kind
	name    string
	holders int32
	once    sync.Once
	value   any // of its kind, or nil until it is made; set under the Store's lock
}

// Lease is one user's hold on values in a Store. It is safe for concurrent use.
type Lease struct {
	store *Store
	held  []*entry // guarded by store.mu
}

// NewLease returns a lease that holds nothing yet.
func (s *Store) NewLease() *Lease { return &Lease{store: s} }

// Len returns the number of live values.
func (s *Store) Len() (n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, named := range s.entries {
		n += len(named)
	}
	return n
}

// Store returns the store behind l, for values that need leases of their own.
func (l *Lease) Store() *Store { return l.store }

// Get returns the T stored under name, made by create if there is none, and adds it to the lease.
// Anything that should reset the value when it changes belongs in name.
func Get[T any](l *Lease, name string, create func() T) T {
	e := l.hold(kindOf[T]{}, name)
	e.once.Do(func() {
		value := create()
		l.store.mu.Lock()
		defer l.store.mu.Unlock()
		e.value = value
	})
	value, _ := e.value.(T) // its kind is T
	return value
}

// All returns the live values of type T, by name.
func All[T any](s *Store) map[string]T {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[string]T{}
	for name, e := range s.entries[kindOf[T]{}] {
		if value, made := e.value.(T); made {
			all[name] = value
		}
	}
	return all
}

func (l *Lease) hold(k kind, name string) *entry {
	s := l.store
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[k][name]
	if e == nil {
		if s.entries == nil {
			s.entries = map[kind]map[string]*entry{}
		}
		if s.entries[k] == nil {
			s.entries[k] = map[string]*entry{}
		}
		e = &entry{kind: k, name: name}
		s.entries[k][name] = e
	}
	e.holders++
	l.held = append(l.held, e)
	return e
}

// Release lets go of everything l holds, and stops the values that nobody else holds.
func (l *Lease) Release() {
	var unused []*entry
	l.store.mu.Lock()
	for _, e := range l.held {
		e.holders--
		if e.holders == 0 {
			delete(l.store.entries[e.kind], e.name)
			unused = append(unused, e)
		}
	}
	l.held = nil
	l.store.mu.Unlock()
	for _, e := range unused {
		if s, ok := e.value.(Stopper); ok {
			s.Stop()
		}
	}
}
