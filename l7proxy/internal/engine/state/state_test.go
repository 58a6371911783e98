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

func TestAllListsTheLiveValuesOfOneType(t *testing.T) {
	var store Store
	kept, dropped := store.NewLease(), store.NewLease()
	value := Get(kept, "kept", func() *counter {
		if all := All[*counter](&store); len(all) != 0 {
			t.Errorf("a value that is being made is listed: %v", all)
		}
		return new(counter)
	})
	Get(kept, "interface", func() Stopper { return new(counter) })
	Get(dropped, "dropped", func() *counter { return new(counter) })
	dropped.Release()
	if all := All[*counter](&store); len(all) != 1 || all["kept"] != value {
		t.Errorf("got %v, want only the one that is kept", all)
	}
}
