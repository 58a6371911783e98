package kube

import "sync"

// Trigger turns a burst of events into one wake-up of the loop that receives from it.
type Trigger chan struct{}

// NewTrigger returns a Trigger with no wake-up pending.
func NewTrigger() Trigger { return make(Trigger, 1) }

// Fire asks for a wake-up and never blocks.
func (t Trigger) Fire() {
	select {
	case t <- struct{}{}:
	default:
	}
}

// Dirty collects the keys that changed since a loop last looked. The zero value is ready to use.
type Dirty[K comparable] struct {
	mu   sync.Mutex
	keys map[K]struct{}
}

// Mark records that key changed.
func (d *Dirty[K]) Mark(key K) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.keys == nil {
		d.keys = make(map[K]struct{})
	}
	d.keys[key] = struct{}{}
}

// Take returns the marked keys and forgets them. The caller may add to the set.
func (d *Dirty[K]) Take() map[K]struct{} {
	d.mu.Lock()
	defer d.mu.Unlock()
	keys := d.keys
	if keys == nil {
		keys = make(map[K]struct{})
	}
	d.keys = nil
	return keys
}
