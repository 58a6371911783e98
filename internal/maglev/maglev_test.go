package maglev

import (
	"slices"
	"testing"
)

func TestBackendsTakeTurnsByPreference(t *testing.T) {
	// Their preferences are 3 0 4 1 5 2 6, then 0 2 4 6 1 3 5, then 3 4 5 6 0 1 2.
	backends := []Backend[int32]{{ID: 0, OffsetHash: 3, SkipHash: 3}, {ID: 1, OffsetHash: 7, SkipHash: 1}, {ID: 2, OffsetHash: 3, SkipHash: 6}}
	if got, want := Table(7, backends), []int32{1, 0, 1, 0, 2, 2, 0}; !slices.Equal(got, want) {
		t.Errorf("the table is %v, want %v", got, want)
	}
	if got, want := Table(7, slices.Delete(backends, 1, 2)), []int32{0, 0, 0, 0, 2, 2, 2}; !slices.Equal(got, want) {
		t.Errorf("without backend 1 the table is %v, want %v", got, want)
	}
}

func TestSizeIsTheNextPrime(t *testing.T) {
	for n, want := range map[int]int{-1: 2, 0: 2, 2: 2, 4: 5, 24: 29, 1000: 1009, 65537: 65537} {
		if got := Size(n); got != want {
			t.Errorf("Size(%d) = %d, want %d", n, got, want)
		}
	}
}
