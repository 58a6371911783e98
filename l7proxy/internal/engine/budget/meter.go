package budget

import (
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A step is about one byte through one instruction of a regular expression. The clock is read after this many.
	stepsPerCheck = 4 << 10
	// StepsPerSlice is the most that should be announced at once by work that can be divided.
	StepsPerSlice = 16 << 10
	// A slice is how long a computation runs before the network is looked at. It is long only while that takes long.
	shortestSlice, longestSlice = 40 * time.Microsecond, 2 * time.Millisecond
	// MaxComputation is the processor time that one request's matches and expressions may take.
	MaxComputation = time.Second
)

// Meter paces one goroutine's computation. Go lets a goroutine run for 10 ms, and looks at the network only when none is
// runnable, so a few that compute would hold up every request. A Meter costs a short computation nothing. A long one
// runs in slices, namespace by namespace, with a look at the network in between. The zero Meter is ready to use.
type Meter struct {
	steps        int
	since, until time.Duration // the present slice; zero before the first
	spent        time.Duration
	turn         *turn
}

// Spend announces steps of work for a namespace, and may wait. It reports whether the work is within MaxComputation.
// Rest must follow before the goroutine blocks.
func (m *Meter) Spend(namespace string, steps int) bool {
	m.steps += steps
	if m.steps >= stepsPerCheck {
		m.check(namespace, steps > StepsPerSlice)
	}
	return !m.Exhausted()
}

// Exhaust makes Spend refuse from now on.
func (m *Meter) Exhaust() { m.spent += 2 * MaxComputation }

// Exhausted reports whether Spend has refused.
func (m *Meter) Exhausted() bool { return m.spent > MaxComputation }

// Paced reports whether the computation has proved long.
func (m *Meter) Paced() bool { return m.turn != nil }

func (m *Meter) check(namespace string, long bool) {
	m.steps = 0
	at := now()
	if m.since == 0 {
		m.since, m.until = at, at+shortestSlice
	}
	if at < m.until && (!long || m.turn != nil) {
		return
	}
	m.spent += min(at-m.since, 2*longestSlice) // more is the machine's doing
	m.Rest()
	m.turn = processors.await(namespace)
	m.since, m.until = m.turn.renew()
}

// Rest ends a stretch of computation.
func (m *Meter) Rest() {
	if m.turn != nil {
		processors.pass(m.turn)
	}
	m.turn, m.since, m.steps = nil, 0, 0
}

// Yield lets others go first, in a loop that may never block.
func (t *Tenant) Yield() {
	if t != nil {
		turn := processors.await(t.Namespace)
		turn.renew()
		processors.pass(turn)
	}
}

// processors is the process's, as they are.
var processors = gate{queues: map[string][]chan *turn{}}

// gate hands out one turn fewer than there are processors.
type gate struct {
	mu     sync.Mutex
	made   int
	free   []*turn
	queues map[string][]chan *turn
	order  []string // the namespaces that wait
}

func (g *gate) await(namespace string) *turn {
	t, queued := g.join(namespace)
	if t == nil {
		t = <-queued
	}
	return t
}

func (g *gate) join(namespace string) (*turn, chan *turn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if last := len(g.free) - 1; last >= 0 {
		t := g.free[last]
		g.free = g.free[:last]
		return t, nil
	}
	if g.made < max(runtime.GOMAXPROCS(0)-1, 1) {
		g.made++
		return new(turn), nil
	}
	queued := make(chan *turn, 1)
	if len(g.queues[namespace]) == 0 {
		g.order = append(g.order, namespace)
	}
	g.queues[namespace] = append(g.queues[namespace], queued)
	return nil, queued
}

func (g *gate) pass(t *turn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.order) == 0 {
		g.free = append(g.free, t)
		return
	}
	namespace := g.order[0]
	queue := g.queues[namespace]
	queue[0] <- t
	g.order = slices.Delete(g.order, 0, 1)
	if len(queue) == 1 {
		delete(g.queues, namespace)
		return
	}
	g.queues[namespace] = queue[1:]
	g.order = append(g.order, namespace)
}

// turn is the right to compute on one processor.
type turn struct {
	until time.Duration
	event *os.File
}

// renew starts a slice if the last one is over, and returns what is left.
func (t *turn) renew() (from, until time.Duration) {
	from = now()
	if from >= t.until {
		t.yield()
		waited := now() - from
		from += waited
		t.until = from + min(max(waited/4, shortestSlice), longestSlice)
	}
	return from, t.until
}

// yield lets every goroutine run whose socket is ready. It parks on an event that has already
// happened, which has the scheduler poll the network and costs far less than a timer.
func (t *turn) yield() {
	if t.event == nil {
		fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
		if err != nil {
			time.Sleep(shortestSlice) // no descriptor is free
			return
		}
		t.event = os.NewFile(uintptr(fd), "yield")
	}
	raw, _ := t.event.SyscallConn() // fails only for a nil file
	signalled := false
	_ = raw.Read(func(fd uintptr) (done bool) { // a failure only shortens the wait
		if signalled {
			return true
		}
		signalled = true
		_, err := unix.Write(int(fd), []byte{1, 0, 0, 0, 0, 0, 0, 0})
		return err != nil
	})
	runtime.Gosched()
}
