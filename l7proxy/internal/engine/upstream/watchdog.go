package upstream

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const (
	// DefaultRequestTimeout bounds the wait for a response's head, in a rule that sets no timeout.
	DefaultRequestTimeout = 15 * time.Second
	// maxSleep keeps a timer from holding on to a finished exchange for long.
	maxSleep = DefaultRequestTimeout
)

// timeouts are a rule's limits. Zero is none.
type timeouts struct {
	request    time.Duration // from the end of the request
	head       time.Duration // the same, until the response starts
	try        time.Duration // from the start of a try or the end of the request, whichever is later
	tryHeaders time.Duration // the same, until the response starts
	stream     time.Duration // from the start of the request
	idle       time.Duration // from the last progress
}

func newTimeouts(rule *table.Rule, streamIdle time.Duration) timeouts {
	t := timeouts{head: DefaultRequestTimeout, stream: rule.Timeouts.MaxStream, idle: streamIdle}
	if try := rule.Timeouts.BackendRequest; try != nil {
		t.try = *try
	}
	if total := rule.RequestTimeout(); total != nil {
		t.request, t.head, t.idle = *total, 0, 0
		if *total > 0 {
			t.idle = max(*total, time.Hour)
		}
	}
	if rule.Retry != nil {
		t.tryHeaders = rule.Retry.PerTryTimeout
	}
	return t
}

// phase is how far an exchange has come, which decides the timeouts that apply.
type phase uint8

const (
	finished phase = iota
	betweenTries
	awaitingResponse
	receivingResponse
	tunnelling
)

// watchdog breaks off an exchange that runs out of time, or whose client goes away.
//
// Its timer is never stopped, and is moved only to make it fire sooner. When it fires it looks at
// the exchange of that moment, so a busy proxy does no timer work per request.
type watchdog struct {
	progress atomic.Int64 // a netio.Instant

	mu       sync.Mutex
	timer    *time.Timer
	firesAt  netio.Instant // zero if not set
	limits   timeouts
	phase    phase
	began    netio.Instant
	sent     netio.Instant // when the client's request ended; zero until then
	tryBegan netio.Instant

	cause  message.Failure // why the current try was broken off
	final  bool            // no further try may follow
	target message.Aborter // what the try is blocked on
	ctx    context.Context
	cancel context.CancelFunc
}

func (w *watchdog) begin(limits timeouts, began, now netio.Instant, sent bool) {
	w.progress.Store(int64(now))
	w.mu.Lock()
	defer w.mu.Unlock()
	w.limits = limits
	w.phase = betweenTries
	w.began = began
	w.sent = 0
	w.cause = ""
	w.final = false
	if sent {
		w.sent = now
	}
}

// beginTry returns why there can be no try, if so.
func (w *watchdog) beginTry(now netio.Instant) message.Failure {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.final {
		w.phase, w.tryBegan = awaitingResponse, now
		w.arm(now)
	}
	return w.cause
}

// endTry lets go of the try's connection, and reports whether the watchdog left it open.
func (w *watchdog) endTry(next phase) (intact bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	intact = w.cause == ""
	if w.cancel != nil {
		w.cancel()
	}
	w.phase = next
	w.target = nil
	w.ctx = nil
	w.cancel = nil
	if !w.final {
		w.cause = ""
	}
	return intact
}

func (w *watchdog) enter(p phase) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.phase = p
}

// standing returns the phase, and whether the client's request has ended.
func (w *watchdog) standing() (p phase, sent bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.phase, w.sent != 0
}

// Touch notes progress. It implements netio.Toucher.
func (w *watchdog) Touch() { netio.Advance(&w.progress) }

func (w *watchdog) requestEnded() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent = netio.Now()
	w.arm(w.sent)
}

// guard has target aborted if the try is broken off.
func (w *watchdog) guard(target message.Aborter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.target = target
	if w.cause != "" {
		target.Abort()
	}
}

// context is cancelled when the try ends or is broken off. It allocates, so a try on a pooled HTTP/1 connection never asks for it.
func (w *watchdog) context() context.Context {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx == nil {
		w.ctx, w.cancel = context.WithCancel(context.Background())
		if w.cause != "" {
			w.cancel()
		}
	}
	return w.ctx
}

// verdict returns why the try was broken off, if it was, and whether that ends the exchange.
func (w *watchdog) verdict() (cause message.Failure, final bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cause, w.final
}

// fail ends the exchange.
func (w *watchdog) fail(cause message.Failure) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.breakOff(cause, true)
}

func (w *watchdog) breakOff(cause message.Failure, final bool) {
	if w.final || w.phase == finished {
		return
	}
	w.cause, w.final = cause, final
	if w.cancel != nil {
		w.cancel()
	}
	if w.target != nil {
		w.target.Abort()
	}
}

// due returns the earliest deadline, or zero, and whether passing it ends the exchange or only the try.
func (w *watchdog) due() (deadline netio.Instant, final bool) {
	consider := func(since netio.Instant, limit time.Duration, ends bool) {
		at := since.Add(limit)
		running := since != 0 && limit > 0
		if running && (deadline == 0 || at < deadline) {
			deadline, final = at, ends
		}
	}
	if w.phase == finished || w.final {
		return 0, false
	}
	consider(w.began, w.limits.stream, true)
	if w.phase == tunnelling {
		return deadline, final
	}
	consider(w.sent, w.limits.request, true)
	if w.phase != receivingResponse {
		consider(w.sent, w.limits.head, true)
	}
	consider(netio.Instant(w.progress.Load()), w.limits.idle, true)
	if w.sent != 0 && w.phase != betweenTries && w.cause == "" {
		consider(max(w.sent, w.tryBegan), w.limits.try, false)
		if w.phase == awaitingResponse {
			consider(max(w.sent, w.tryBegan), w.limits.tryHeaders, false)
		}
	}
	return deadline, final
}

func (w *watchdog) arm(now netio.Instant) {
	deadline, _ := w.due()
	deadline = min(deadline, now.Add(maxSleep))
	if deadline == 0 || (w.firesAt != 0 && w.firesAt <= deadline) {
		return
	}
	w.firesAt = deadline
	if w.timer == nil {
		w.timer = time.AfterFunc(deadline.Sub(now), w.fire)
	} else {
		w.timer.Reset(deadline.Sub(now))
	}
}

func (w *watchdog) fire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := netio.Now()
	w.firesAt = 0
	if deadline, final := w.due(); deadline != 0 && deadline <= now {
		w.breakOff(message.Timeout, final)
	}
	w.arm(now)
}
