// Package maglev builds the consistent-hashing table of Eisenbud et al., "Maglev" (NSDI 2016), section 3.4,
// for Services in eBPF and for the proxy's balancer. It touches nothing.
//
// Every node must build the same table from the same backends, also while two releases run side by side,
// so what Table returns for a given input may never change.
package maglev

import "slices"

// ID is what a slot holds to name its backend. The value with every bit set is reserved.
type ID interface{ ~uint16 | ~int32 }

// Backend is one candidate for the table's slots.
type Backend[T ID] struct {
	ID T
	// OffsetHash and SkipHash are independent hashes of the backend's address.
	// They choose the slot that it prefers most, and the distance from each preference to the next.
	OffsetHash, SkipHash uint64
}

// Table returns size slots, shared evenly among backends, of which there must be at least one. They take turns,
// in the order given, to claim their most preferred free slot, so adding or removing one moves few of the others' slots.
//
// size must be prime: with any other, a backend's preferences could miss the free slots for ever.
func Table[T ID](size int, backends []Backend[T]) []T {
	type cursor struct{ slot, skip int }
	cursors := make([]cursor, len(backends))
	for i, b := range backends {
		cursors[i] = cursor{slot: int(b.OffsetHash % uint64(size)), skip: int(b.SkipHash%uint64(size-1)) + 1}
	}
	free := ^T(0)
	slots := slices.Repeat([]T{free}, size)
	for turn := range size {
		i := turn % len(backends)
		slot, skip := cursors[i].slot, cursors[i].skip
		for slots[slot] != free {
			slot += skip
			if slot >= size {
				slot -= size
			}
		}
		slots[slot] = backends[i].ID
		cursors[i].slot = slot
	}
	return slots
}

// Size returns the smallest size for a table that has at least n slots.
func Size(n int) int {
	n = max(n, 2)
	for divisor := 2; divisor*divisor <= n; divisor++ {
		if n%divisor == 0 {
			return Size(n + 1)
		}
	}
	return n
}
