package memo

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// sums adds up, for each last digit, the inputs that end in it and whose tens are even, and multiplies by the input at key 0.
type sums struct {
	graph          *Graph
	inputs, totals *Table[int, int]
	byDigit        *Index[int, int, int]
	rules          []*Rule[int]
	runs, live     int
}

func newSums() *sums {
	s := &sums{
		graph: NewGraph(), inputs: NewTable[int](Identical[int]), totals: NewTable[int](Identical[int]),
		byDigit: NewIndex[int, int](Identical[int]),
	}
	// It is made first and must run last.
	add := Each(s.graph, 1, s.byDigit.Groups, func(r *Reader, digit int, _ struct{}) {
		s.runs++
		s.live++
		r.Undo(func() { s.live-- })
		total := 0
		for _, value := range s.byDigit.Select(r, digit, func(value int) bool { return value/10%2 == 0 }) {
			total += value
		}
		factor, _ := s.inputs.Get(r, 0)
		s.totals.Put(r, digit, total*factor)
	})
	file := Each(s.graph, 0, s.inputs, func(r *Reader, key, value int) { s.byDigit.Put(r, value%10, key, value) })
	s.rules = append(s.rules, add, file)
	return s
}

func TestAnyEditsEndWhereAFreshStartWould(t *testing.T) {
	random, s := rand.New(rand.NewPCG(1, 2)), newSums()
	for step := range 2000 {
		for range random.IntN(4) {
			if key := random.IntN(12); random.IntN(3) == 0 {
				s.inputs.Delete(key)
			} else {
				s.inputs.Set(key, random.IntN(40))
			}
		}
		s.graph.Settle(0, 1)
		want := map[int]int{}
		for _, value := range s.inputs.entries {
			want[value%10] += value * (1 - value/10%2) * s.inputs.entries[0]
		}
		if !maps.Equal(s.totals.entries, want) || s.live != len(want) {
			t.Fatalf("step %d: totals %v from %d live runs, want %v", step, s.totals.entries, s.live, want)
		}
	}
	for key := range 12 {
		s.inputs.Delete(key)
	}
	s.graph.Settle(0, 1)
	left := []int{len(s.rules[0].runs), len(s.rules[1].runs), len(s.byDigit.groups), len(s.inputs.ofKey), len(s.totals.owners)}
	if slices.Max(left) > 0 {
		t.Errorf("with no inputs, memory is still held: %v", left)
	}
}

func TestAChangeRunsOnlyItsReaders(t *testing.T) {
	s := newSums()
	for key := range 10 {
		s.inputs.Set(key, 20+key)
	}
	s.graph.Settle(0, 1)
	for _, tc := range []struct {
		name             string
		key, value, runs int
	}{
		{"the same value", 3, 23, 0},
		{"a value that no selection matches", 13, 13, 0},
		{"a value in one group", 3, 43, 1},
		{"a value that moves between groups", 3, 44, 2},
		{"what all of them read", 0, 40, 10},
	} {
		s.runs = 0
		s.inputs.Set(tc.key, tc.value)
		s.graph.Settle(0, 1)
		if s.runs != tc.runs {
			t.Errorf("%s caused %d runs, want %d", tc.name, s.runs, tc.runs)
		}
	}
}

func TestAnOutputPassesBetweenReadersInEitherOrder(t *testing.T) {
	g, chosen, out := NewGraph(), NewValue(Identical[int]), NewTable[string](Identical[int])
	rule := NewRule(g, 0, func(r *Reader, key int) {
		if chosen.Get(r) == key {
			out.Put(r, "key", key)
		}
	})
	rule.OrderBy(func(a, b int) int { return a - b })
	rule.Mark(1)
	rule.Mark(2)
	for _, want := range []int{1, 2, 1, 0} {
		chosen.Set(want)
		g.Settle(0, 0)
		if got, _ := out.Peek("key"); got != want {
			t.Errorf("the entry is %d, want %d", got, want)
		}
	}
}

func TestWorkForAnEarlierStageWaitsForTheNextPass(t *testing.T) {
	g, value, seen := NewGraph(), NewValue(Identical[int]), 0
	Run(g, 0, func(r *Reader) { seen = value.Get(r) })
	Run(g, 1, func(*Reader) { value.Set(7) })
	g.Settle(0, 0)
	g.Settle(1, 1)
	if seen != 0 || len(g.Woken()) != 1 {
		t.Fatalf("saw %d with %d wake-ups, want 0 and one", seen, len(g.Woken()))
	}
	g.Settle(0, 0)
	if seen != 7 {
		t.Errorf("saw %d, want 7", seen)
	}
}

func TestRunAgainIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, began := NewGraph(), time.Now()
		var ran []time.Duration
		Run(g, 0, func(r *Reader) {
			ran = append(ran, time.Since(began))
			if len(ran) == 1 {
				r.RunAgainIn(time.Minute)
			}
		})
		g.Settle(0, 0)
		<-g.Woken()
		g.Receive()
		g.Settle(0, 0)
		if want := []time.Duration{0, time.Minute}; !slices.Equal(ran, want) {
			t.Errorf("ran at %v, want %v", ran, want)
		}
	})
}
