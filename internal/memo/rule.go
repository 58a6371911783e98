package memo

import "slices"

// Rule computes something for each key that is marked, and again when anything that it read for that key changes.
// It holds no memory for a key whose last run neither read through its Reader nor put anything out.
type Rule[K comparable] struct {
	schedule
	compute func(*Reader, K)
	order   func(a, b K) int
	runs    map[K]*keyedReader[K]
	queue   []*keyedReader[K]
}

type keyedReader[K comparable] struct {
	Reader
	rule *Rule[K]
	key  K
}

// NewRule returns a Rule that has no keys yet. Mark and Follow give it some.
func NewRule[K comparable](g *Graph, stage Stage, compute func(r *Reader, key K)) *Rule[K] {
	rule := &Rule[K]{compute: compute, runs: map[K]*keyedReader[K]{}}
	rule.schedule = schedule{graph: g, stage: stage, runWaiting: rule.runQueue}
	g.add(&rule.schedule)
	return rule
}

// Run makes a Rule with one result.
func Run(g *Graph, stage Stage, compute func(*Reader)) {
	NewRule(g, stage, func(r *Reader, _ struct{}) { compute(r) }).Mark(struct{}{})
}

// Each makes a Rule with a result for each entry of a Table. When the entry goes, so does what was put out for it.
func Each[K comparable, V any](g *Graph, stage Stage, t *Table[K, V], compute func(r *Reader, key K, value V)) *Rule[K] {
	rule := NewRule(g, stage, func(r *Reader, key K) {
		if value, ok := t.Peek(key); ok {
			compute(r, key, value)
		}
	})
	rule.FollowKeys(t)
	return rule
}

// Keyed is any Table with keys of one type.
type Keyed[K comparable] interface{ OnKey(func(K)) }

// FollowKeys marks every key of the Tables, now and whenever its entry comes, changes or goes.
// The Rule may then Peek at those entries for its own key.
func (rule *Rule[K]) FollowKeys(tables ...Keyed[K]) {
	for _, t := range tables {
		t.OnKey(rule.Mark)
	}
}

// Follow is FollowKeys for a Table with other keys. keyOf sees both the old and the new value of an entry.
func Follow[K, T comparable, V any](rule *Rule[K], t *Table[T, V], keyOf func(T, V) (key K, concerned bool)) {
	t.onChange(func(changed T, value V) {
		if key, concerned := keyOf(changed, value); concerned {
			rule.Mark(key)
		}
	})
}

// OrderBy sorts the keys that wait together. Otherwise they run in no particular order.
func (rule *Rule[K]) OrderBy(compare func(a, b K) int) { rule.order = compare }

// Mark has the Rule run for key.
func (rule *Rule[K]) Mark(key K) {
	run := rule.runs[key]
	if run == nil {
		run = &keyedReader[K]{rule: rule, key: key}
		run.task = run
		rule.runs[key] = run
	}
	run.enqueue()
}

func (run *keyedReader[K]) enqueue() {
	if run.queued {
		return
	}
	run.queued = true
	run.rule.queue = append(run.rule.queue, run)
	run.rule.waiting = true
}

func (run *keyedReader[K]) scheduledBy() *schedule { return &run.rule.schedule }

func (rule *Rule[K]) runQueue() {
	batch := rule.queue
	rule.queue, rule.waiting = nil, false
	if rule.order != nil {
		slices.SortFunc(batch, func(a, b *keyedReader[K]) int { return rule.order(a.key, b.key) })
	}
	rule.graph.runs += len(batch)
	for _, run := range batch {
		earlier := run.begin()
		rule.compute(&run.Reader, run.key)
		run.finish(earlier)
		if run.idle() {
			delete(rule.runs, run.key)
		}
	}
	// A map never shrinks, and a first pass marks every key.
	if len(rule.runs) == 0 && len(batch) > 1 {
		rule.runs = map[K]*keyedReader[K]{}
	}
}
