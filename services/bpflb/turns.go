package bpflb

import (
	"iter"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/bpf/servicemap"
)

const (
	// A namespace writes entriesPerSecond, which takes about an eighth of a core, and entriesAtOnce after a rest.
	entriesPerSecond = 50_000
	entriesAtOnce    = 10_000
	// turnInterval is how long the namespaces that are behind wait for their next turn.
	turnInterval = 50 * time.Millisecond
)

// turns shares out the agent's time among the namespaces whose Services have changed. They write one frontend
// each in turn, so a huge Service delays only those of its own namespace, and leaves the node its CPU.
type turns struct {
	write func(types.NamespacedName, servicemap.Pause)
	now   func() time.Time
	// lanes has the namespaces that have work, or have had some lately.
	lanes map[string]*lane
}

type lane struct {
	allowance *rate.Limiter
	waiting   []types.NamespacedName
	queued    map[types.NamespacedName]bool
	// step goes on with the Service under way, if there is one, and returns what that has cost.
	step func() (entries int, more bool)
}

func newTurns(write func(types.NamespacedName, servicemap.Pause), now func() time.Time) *turns {
	return &turns{write: write, now: now, lanes: map[string]*lane{}}
}

// add has a Service written. One that is under way is written again afterwards.
func (t *turns) add(name types.NamespacedName) {
	l := t.lanes[name.Namespace]
	if l == nil {
		l = &lane{allowance: rate.NewLimiter(entriesPerSecond, entriesAtOnce), queued: map[types.NamespacedName]bool{}}
		t.lanes[name.Namespace] = l
	}
	if !l.queued[name] {
		l.queued[name], l.waiting = true, append(l.waiting, name)
	}
}

// isWaiting reports whether a Service has been added, and its turn has not come.
func (t *turns) isWaiting(name types.NamespacedName) bool {
	l := t.lanes[name.Namespace]
	return l != nil && l.queued[name]
}

// run writes until no namespace has both work and allowance, and reports whether work is left. Unless paced, it writes everything.
func (t *turns) run(paced bool) (left bool) {
	// The clock stands still, or busy namespaces could keep the caller from hearing of further changes.
	now := t.now()
	var busy []*lane
	for namespace, l := range t.lanes {
		if l.hasWork() {
			busy = append(busy, l)
		} else if l.allowance.TokensAt(now) >= entriesAtOnce {
			delete(t.lanes, namespace)
		}
	}
	for len(busy) > 0 {
		l := busy[0]
		busy = busy[1:]
		if paced && l.allowance.TokensAt(now) <= 0 {
			left = true
			continue
		}
		entries := t.advance(l)
		for ; paced && entries > 0; entries -= entriesAtOnce {
			l.allowance.ReserveN(now, min(entries, entriesAtOnce))
		}
		if l.hasWork() {
			busy = append(busy, l)
		}
	}
	return left
}

func (l *lane) hasWork() bool { return l.step != nil || len(l.waiting) > 0 }

func (t *turns) advance(l *lane) (entries int) {
	if l.step == nil {
		name := l.waiting[0]
		l.waiting = l.waiting[1:]
		delete(l.queued, name)
		// Every write is stepped to its end, so none needs to be stopped.
		l.step, _ = iter.Pull(func(yield func(int) bool) { t.write(name, func(entries int) { yield(entries) }) })
	}
	entries, more := l.step()
	if !more {
		l.step = nil
	}
	return entries
}
