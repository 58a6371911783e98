package budget

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestAShortComputationTakesNoTurn(t *testing.T) {
	var m Meter
	equal(t, "allowed", m.Spend("a", stepsPerCheck-1), true)
	equal(t, "paced", m.Paced(), false)
}

func TestALongComputationIsPacedAndThenRefused(t *testing.T) {
	m := Meter{spent: MaxComputation - 20*time.Millisecond}
	for deadline := time.Now().Add(time.Minute); m.Spend("a", StepsPerSlice); {
		if time.Now().After(deadline) {
			t.Fatal("it was never refused")
		}
	}
	equal(t, "paced", m.Paced(), true)
	m.Rest()
	equal(t, "allowed after a rest", m.Spend("a", 1), false)
	equal(t, "turns that were not given back", processors.made-len(processors.free), 0)
}

func TestExhaustRefusesAtOnce(t *testing.T) {
	var m Meter
	m.Exhaust()
	equal(t, "allowed", m.Spend("a", 1), false)
}

func TestNamespacesTakeTurns(t *testing.T) {
	g := gate[string]{made: math.MaxInt}
	arrivals := strings.Fields("a1 a2 a3 a4 b1 c1 b2")
	var waiting []chan *turn
	for _, name := range arrivals {
		_, queued := g.join(name[:1])
		waiting = append(waiting, queued)
	}
	var served []string
	only := new(turn)
	for range arrivals {
		g.pass(only)
		at := slices.IndexFunc(waiting, func(queued chan *turn) bool { return len(queued) > 0 })
		only, served = <-waiting[at], append(served, arrivals[at])
	}
	equal(t, "order", strings.Join(served, " "), "a1 b1 c1 a2 b2 a3 a4")
	g.pass(only)
	equal(t, "the turn, with nobody waiting", g.await("d"), only)
	equal(t, "queues left", len(g.queues), 0)
}
