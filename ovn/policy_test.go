package ovn

import (
	"maps"
	"testing"
)

func TestPrioritiesAreSpacedOutWithoutTies(t *testing.T) {
	for name, test := range map[string]struct{ heights, want map[int]int }{
		"room to spare":          {map[int]int{10: 2, 20: 1}, map[int]int{10: 10, 20: 20}},
		"at the bottom":          {map[int]int{0: 1, 1: 2, 2: 1}, map[int]int{0: 3, 1: 4, 2: 6}},
		"at the top":             {map[int]int{32766: 2, 32767: 1}, map[int]int{32766: 32765, 32767: 32767}},
		"under the own Subnets":  {map[int]int{30998: 2, 30999: 1, 31001: 1}, map[int]int{30998: 30997, 30999: 30999, 31001: 31001}},
		"under the nodes' level": {map[int]int{29999: 2}, map[int]int{29999: 29998}},
	} {
		if got := spaceOut(test.heights, true); !maps.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
