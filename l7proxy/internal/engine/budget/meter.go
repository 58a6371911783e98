package budget

import (
	"time"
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
	// Grace is how far a call may go past its slice without delaying the next.
	Grace time.Duration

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
		m.turn.overran = now() - m.until - m.Grace
		processors.pass(m.turn)
	}
	m.turn, m.since, m.steps = nil, 0, 0
}

// processors is the process's, as they are.
var processors gate[string]
