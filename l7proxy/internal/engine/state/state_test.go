package state

import "testing"

type counter struct{ stops int }

func (c *counter) Stop() { c.stops++ }

func TestValueLivesWhileAnyLeaseHoldsIt(t *testing.T) {
	var store Store
	create := func() *counter { return new(counter) }
	older, newer := store.NewLease(), store.NewLease()
	value := Get(older, "key", create)
	if Get(newer, "key", create) != value || Get(newer, "key", func() int { return 7 }) != 7 {
		t.Fatal("a key must find one value for each type")
	}
	older.Release()
	if value.stops != 0 {
		t.Fatal("stopped while held")
	}
	newer.Release()
	newer.Release()
	if value.stops != 1 || store.Len() != 0 {
		t.Fatalf("stopped %d times, with %d values left", value.stops, store.Len())
	}
	if Get(store.NewLease(), "key", create) == value {
		t.Fatal("a stopped value came back")
	}
}
