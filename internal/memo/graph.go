// Package memo keeps results current by working out again only those whose inputs changed.
//
// State lives in Tables. A Rule computes one result for each key, and its Reader records what that
// run read and what it put out. When an entry changes, its readers run again. Whatever a run put
// out lasts until the next run for that key no longer does. So a Rule is written as if it ran once,
// on a fresh start, and has no code to notice a change or to undo its own work.
//
// The package does no I/O. Only Graph.Post is safe for concurrent use.
package memo

import (
	"cmp"
	"slices"
	"sync"
)

// Stage orders Rules: none runs while one of an earlier Stage waits. Within a Stage, older Rules go first.
type Stage int

// Graph runs a set of Rules.
type Graph struct {
	rules []*schedule
	woken chan struct{}
	runs  int

	mu     sync.Mutex
	posted []func()
}

// schedule is what a Graph needs of a Rule, whatever its key.
type schedule struct {
	graph *Graph
	stage Stage
	// rank counts the Rules made before this one.
	rank       int
	waiting    bool
	runWaiting func()
}

// NewGraph returns a Graph with no Rules.
func NewGraph() *Graph { return &Graph{woken: make(chan struct{}, 1)} }

func (g *Graph) add(s *schedule) {
	s.rank = len(g.rules)
	g.rules = append(g.rules, s)
	slices.SortStableFunc(g.rules, func(a, b *schedule) int { return cmp.Compare(a.stage, b.stage) })
}

// Runs counts the runs of all Rules so far.
func (g *Graph) Runs() int { return g.runs }

// Post has the next Receive call change, which may then set Tables. It never blocks.
func (g *Graph) Post(change func()) {
	g.mu.Lock()
	g.posted = append(g.posted, change)
	g.mu.Unlock()
	g.Wake()
}

// Wake signals Woken, and never blocks.
func (g *Graph) Wake() {
	select {
	case g.woken <- struct{}{}:
	default:
	}
}

// Woken receives once for any number of reasons to call Receive and Settle.
func (g *Graph) Woken() <-chan struct{} { return g.woken }

// Receive makes the changes that were posted, in order.
func (g *Graph) Receive() {
	g.mu.Lock()
	posted := g.posted
	g.posted = nil
	g.mu.Unlock()
	for _, change := range posted {
		change()
	}
}

// Settle runs the Rules of the Stages from first to last until none of them waits.
// If that leaves an earlier Stage with work, Woken says so.
func (g *Graph) Settle(first, last Stage) {
	due := func(s *schedule) bool { return s.waiting && first <= s.stage && s.stage <= last }
	for at := slices.IndexFunc(g.rules, due); at >= 0; at = slices.IndexFunc(g.rules, due) {
		g.rules[at].runWaiting()
	}
	if slices.ContainsFunc(g.rules, func(s *schedule) bool { return s.waiting && s.stage < first }) {
		g.Wake()
	}
}
