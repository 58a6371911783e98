package upstream

import (
	"fmt"
	"sync"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// retryBudget limits retries to a share of all the tries sent to a backend.
type retryBudget struct {
	config table.RetryBudget

	mu                    sync.Mutex
	tries, retries, floor window
}

func leaseBudget(lease *state.Lease, config table.RetryBudget) *retryBudget {
	return state.Get(lease, fmt.Sprint(config), func() *retryBudget { return newBudget(config) })
}

func newBudget(config table.RetryBudget) *retryBudget {
	return &retryBudget{
		config:  config,
		tries:   newWindow(config.Interval),
		retries: newWindow(config.Interval),
		floor:   newWindow(config.MinInterval),
	}
}

func (b *retryBudget) countRequest(now netio.Instant) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tries.add(now)
}

// takeRetry counts a retry, if either the percentage or the floor allows one.
func (b *retryBudget) takeRetry(now netio.Instant) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	withinShare := (b.retries.sum(now)+1)*100 <= b.config.Percent*(b.tries.sum(now)+1)
	if !withinShare && b.floor.sum(now) >= b.config.MinRetries {
		return false
	}
	b.tries.add(now)
	b.retries.add(now)
	b.floor.add(now)
	return true
}

const windowSlots = 10

// window counts recent events. It forgets them in steps of a tenth of its length.
type window struct {
	step   netio.Instant
	counts [windowSlots]int
	steps  [windowSlots]netio.Instant // which step each count belongs to
}

func newWindow(length time.Duration) window {
	return window{step: netio.Instant(max(length/windowSlots, 1))}
}

func (w *window) add(now netio.Instant) {
	step := now / w.step
	slot := step % windowSlots
	if w.steps[slot] < step {
		w.steps[slot], w.counts[slot] = step, 0
	}
	w.counts[slot]++
}

func (w *window) sum(now netio.Instant) (total int) {
	for slot, step := range w.steps {
		if now/w.step-step < windowSlots {
			total += w.counts[slot]
		}
	}
	return total
}
