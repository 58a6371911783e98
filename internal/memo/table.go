package memo

import (
	"iter"
	"reflect"
)

// Table holds values by key. They must not be modified once they are in it.
type Table[K comparable, V any] struct {
	same    func(a, b V) bool
	entries map[K]V
	// owners has the entries that were Put.
	owners    map[K]owner
	ofKey     subscribersByKey[K]
	ofAll     subscribers
	followers []func(K, V)
}

// NewTable returns an empty Table. A new value that is the same as the old one replaces it, and disturbs nobody.
// So same must compare all that the Table's readers use.
func NewTable[K comparable, V any](same func(a, b V) bool) *Table[K, V] {
	return &Table[K, V]{same: same, entries: map[K]V{}, owners: map[K]owner{}, ofKey: subscribersByKey[K]{}}
}

// Identical compares with ==, for NewTable.
func Identical[V comparable](a, b V) bool { return a == b }

// Never counts every new value as a change, for NewTable.
func Never[V any](_, _ V) bool { return false }

// DeepEqual compares with reflect.DeepEqual, for NewTable.
func DeepEqual[V any](a, b V) bool { return reflect.DeepEqual(a, b) }

// Get returns an entry, and has r run again when it comes, changes or goes.
func (t *Table[K, V]) Get(r *Reader, key K) (V, bool) {
	t.ofKey.add(key, r)
	return t.Peek(key)
}

// Peek returns an entry without following it.
func (t *Table[K, V]) Peek(key K) (V, bool) {
	value, ok := t.entries[key]
	return value, ok
}

// All yields every entry in no order, and has r run again after any change.
func (t *Table[K, V]) All(r *Reader) iter.Seq2[K, V] {
	t.ofAll.add(r)
	return t.PeekAll()
}

// PeekAll yields every entry in no order, without following them.
func (t *Table[K, V]) PeekAll() iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for key, value := range t.entries {
			if !yield(key, value) {
				return
			}
		}
	}
}

// Len returns the number of entries, without following it.
func (t *Table[K, V]) Len() int { return len(t.entries) }

// Set stores an entry until it is set again or deleted.
func (t *Table[K, V]) Set(key K, value V) {
	before, had := t.entries[key]
	t.entries[key] = value
	if had && t.same(before, value) {
		return
	}
	if had {
		t.tellFollowers(key, before)
	}
	t.tellFollowers(key, value)
	t.Touch(key)
}

// Delete removes an entry, if it is there.
func (t *Table[K, V]) Delete(key K) {
	before, had := t.entries[key]
	if !had {
		return
	}
	delete(t.entries, key)
	delete(t.owners, key)
	t.tellFollowers(key, before)
	t.Touch(key)
}

// Replace makes the Table hold exactly entries.
func (t *Table[K, V]) Replace(entries map[K]V) {
	for key := range t.entries {
		if _, stays := entries[key]; !stays {
			t.Delete(key)
		}
	}
	for key, value := range entries {
		t.Set(key, value)
	}
}

// Touch has the Readers of a key run again, as if it had changed.
func (t *Table[K, V]) Touch(key K) {
	t.ofKey[key].notify()
	t.ofAll.notify()
}

// Put stores an entry for as long as r's runs go on putting it. A key may pass from
// one Reader to another, but two must not want it at once.
func (t *Table[K, V]) Put(r *Reader, key K, value V) {
	t.owners[key] = r.owner()
	r.outputs = append(r.outputs, tableOutput[K, V]{t, key})
	t.Set(key, value)
}

type tableOutput[K comparable, V any] struct {
	table *Table[K, V]
	key   K
}

func (o tableOutput[K, V]) retract(r *Reader) {
	if o.table.owners[o.key].lapsed(r) {
		o.table.Delete(o.key)
	}
}

func (t *Table[K, V]) tellFollowers(key K, value V) {
	for _, follower := range t.followers {
		follower(key, value)
	}
}

func (t *Table[K, V]) onChange(follower func(K, V)) {
	t.followers = append(t.followers, follower)
	for key, value := range t.entries {
		follower(key, value)
	}
}

// OnKey calls follower with every key, now and whenever its entry comes, changes or goes.
func (t *Table[K, V]) OnKey(follower func(K)) { t.onChange(func(key K, _ V) { follower(key) }) }

// Narrow returns a copy of t whose readers notice only the changes that same tells apart.
func Narrow[K comparable, V any](g *Graph, stage Stage, t *Table[K, V], same func(a, b V) bool) *Table[K, V] {
	narrowed := NewTable[K](same)
	NewRule(g, stage, func(_ *Reader, key K) {
		if value, ok := t.Peek(key); ok {
			narrowed.Set(key, value)
		} else {
			narrowed.Delete(key)
		}
	}).FollowKeys(t)
	return narrowed
}

// Value is a Table of one entry, which is zero until it is set.
type Value[V any] struct{ table *Table[struct{}, V] }

// NewValue takes same as NewTable does.
func NewValue[V any](same func(a, b V) bool) Value[V] { return Value[V]{NewTable[struct{}](same)} }

// Get returns the value, and has r run again when it changes.
func (v Value[V]) Get(r *Reader) V {
	v.table.ofAll.add(r)
	return v.Peek()
}

// Peek returns the value without following it.
func (v Value[V]) Peek() V { return v.table.entries[struct{}{}] }

// Set replaces the value.
func (v Value[V]) Set(value V) { v.table.Set(struct{}{}, value) }
