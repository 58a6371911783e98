package memo

import (
	"slices"
	"time"
)

// Reader stands for one key of one Rule. It records what the latest run read, and what it put out.
type Reader struct {
	task    task
	reads   []*subscription
	outputs []output
	undo    []func()
	// run counts the runs, so that an output can tell whether the latest one renewed it.
	run    uint32
	queued bool
}

type task interface {
	enqueue()
	scheduledBy() *schedule
}

// output is an entry that a run put in a Table or an Index.
type output interface {
	// retract removes the entry, unless r's latest run has put it again or another Reader has taken it over.
	retract(r *Reader)
}

// owner says which run put an entry. It is zero for one that was Set.
type owner struct {
	reader *Reader
	run    uint32
}

func (r *Reader) owner() owner { return owner{r, r.run} }

func (o owner) lapsed(r *Reader) bool { return o.reader == r && o.run != r.run }

// Undo has f called before the next run for this key. It is for outputs that are not kept in a Table.
func (r *Reader) Undo(f func()) { r.undo = append(r.undo, f) }

// RunAgainIn asks for another run after a delay, unless there is one sooner.
func (r *Reader) RunAgainIn(delay time.Duration) {
	graph, run := r.task.scheduledBy().graph, r.run
	timer := time.AfterFunc(delay, func() {
		graph.Post(func() {
			if r.run == run {
				r.task.enqueue()
			}
		})
	})
	r.Undo(func() { timer.Stop() })
}

// Rank is lower for a Rule that was made earlier.
func (r *Reader) Rank() int { return r.task.scheduledBy().rank }

// begin forgets the last run, and returns its outputs for finish.
func (r *Reader) begin() (earlier []output) {
	for _, s := range r.reads {
		s.cancel()
	}
	for _, f := range slices.Backward(r.undo) {
		f()
	}
	earlier = r.outputs
	r.reads, r.outputs, r.undo = nil, nil, nil
	r.run++
	r.queued = false
	return earlier
}

// finish comes after the run, so that an output that is put again with the same value disturbs nobody.
func (r *Reader) finish(earlier []output) {
	for _, o := range earlier {
		o.retract(r)
	}
}

func (r *Reader) idle() bool { return !r.queued && len(r.reads)+len(r.outputs)+len(r.undo) == 0 }

// subscribers lists the Readers of one thing.
type subscribers struct {
	first *subscription
	// deserted, if set, is called when the last Reader leaves.
	deserted func()
}

type subscription struct {
	subscribers    *subscribers
	reader         *Reader
	previous, next *subscription
}

func (list *subscribers) add(r *Reader) {
	// Only one Reader runs at a time, so if it is here already then it is first.
	if list.first != nil && list.first.reader == r {
		return
	}
	s := &subscription{subscribers: list, reader: r, next: list.first}
	if list.first != nil {
		list.first.previous = s
	}
	list.first = s
	r.reads = append(r.reads, s)
}

func (s *subscription) cancel() {
	list := s.subscribers
	if s.next != nil {
		s.next.previous = s.previous
	}
	if s.previous != nil {
		s.previous.next = s.next
	} else {
		list.first = s.next
	}
	if list.first == nil && list.deserted != nil {
		list.deserted()
	}
}

// notify has every Reader run again. list may be nil.
func (list *subscribers) notify() {
	if list == nil {
		return
	}
	for s := list.first; s != nil; s = s.next {
		s.reader.task.enqueue()
	}
}

// subscribersByKey has the subscribers of each key that has Readers.
type subscribersByKey[K comparable] map[K]*subscribers

func (all subscribersByKey[K]) add(key K, r *Reader) {
	list := all[key]
	if list == nil {
		list = &subscribers{deserted: func() { delete(all, key) }}
		all[key] = list
	}
	list.add(r)
}
