package budget

import (
	"os"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Each has its own turns, so that nobody's burst waits for another's computation, and shedding waits for neither.
var (
	bursts gate[payer]
	relief gate[struct{}]
)

// Yield lets others go first, in a loop that may never block or that starts many goroutines. Clients that do so take turns.
func (a *Account) Yield() {
	if a == nil {
		return
	}
	a.mu.Lock()
	who := payer{a.tenant, a.client}
	a.mu.Unlock()
	bursts.yield(who)
}

// YieldIfCrowded is Yield while memory is short, when those who were shed may all come back at once.
func (a *Account) YieldIfCrowded() {
	if a.budget.used.Load() > a.budget.mark(refuseAbove) {
		a.Yield()
	}
}

// scan counts the steps of a choice among Accounts, which takes milliseconds, and lets requests in between.
type scan int

const stepsPerTurn = 1024

func (s *scan) step() {
	*s++
	if *s%stepsPerTurn == 0 {
		relief.yield(struct{}{})
	}
}

// gate hands out one turn fewer than there are processors, to each key in rotation.
type gate[K comparable] struct {
	mu     sync.Mutex
	made   int
	free   []*turn
	queues map[K][]chan *turn
	order  []K // those that wait
}

func (g *gate[K]) yield(key K) {
	turn := g.await(key)
	turn.yield()
	g.pass(turn)
}

func (g *gate[K]) await(key K) *turn {
	t, queued := g.join(key)
	if t == nil {
		t = <-queued
	}
	return t
}

func (g *gate[K]) join(key K) (*turn, chan *turn) {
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
	if g.queues == nil {
		g.queues = map[K][]chan *turn{}
	}
	queued := make(chan *turn, 1)
	if len(g.queues[key]) == 0 {
		g.order = append(g.order, key)
	}
	g.queues[key] = append(g.queues[key], queued)
	return nil, queued
}

func (g *gate[K]) pass(t *turn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.order) == 0 {
		g.free = append(g.free, t)
		return
	}
	key := g.order[0]
	queue := g.queues[key]
	queue[0] <- t
	g.order = slices.Delete(g.order, 0, 1)
	if len(queue) == 1 {
		delete(g.queues, key)
		return
	}
	g.queues[key] = queue[1:]
	g.order = append(g.order, key)
}

// turn is the right to compute on one processor.
type turn struct {
	until time.Duration
	// overran is how far a call that cannot be interrupted has gone past the last slice. The next starts that much later.
	overran time.Duration
	event   *os.File
}

// renew starts a slice if the last one is over, and returns what is left.
func (t *turn) renew() (from, until time.Duration) {
	from = now()
	if from >= t.until {
		if t.overran > 2*shortestSlice {
			time.Sleep(min(t.overran, longestSlice))
			from = now()
		}
		t.overran = 0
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
