package counter

import (
	"math"
	"sync"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

// bucketsPerLimit bounds the distinct values remembered for one local limit.
const bucketsPerLimit = 10_000

// Buckets keeps the token buckets of one limit. Each starts full and refills smoothly.
type Buckets struct {
	mu      sync.Mutex
	recent  *recent
	stopped bool
}

// NewBuckets returns full buckets.
func NewBuckets() *Buckets { return &Buckets{recent: newRecent(bucketsPerLimit)} }

// Stop implements state.Stopper.
func (b *Buckets) Stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
	b.recent.repay(0)
}

// Take removes cost tokens from the bucket of value, if it has them. tenant pays for remembering many values.
func (b *Buckets) Take(now time.Time, value Value, rate Rate, cost int64, tenant *budget.Tenant) Result {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		tenant = nil // nobody would repay it
	}
	return b.recent.get(value, tenant, now).draw(now, rate, cost)
}

// Peek returns what Take would, and changes nothing.
func (b *Buckets) Peek(now time.Time, value Value, rate Rate, cost int64) Result {
	b.mu.Lock()
	defer b.mu.Unlock()
	var trial usage
	if u, ok := b.recent.lru.Get(value); ok {
		trial = *u
	}
	return trial.draw(now, rate, cost)
}

// Refund puts back what Take has removed.
func (b *Buckets) Refund(value Value, cost int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if u, ok := b.recent.lru.Peek(value); ok {
		u.used = max(u.used-float64(cost), 0)
	}
}

func (u *usage) draw(now time.Time, rate Rate, cost int64) Result {
	if rate.Limit <= 0 {
		return Result{Full: true, Reset: rate.Period}
	}
	limit := float64(rate.Limit)
	perToken := float64(rate.Period) / limit
	// Callers read the clock before they lock, so it may seem to run backwards.
	if elapsed := now.Sub(u.updated); elapsed > 0 {
		u.used = max(min(u.used, limit)-float64(elapsed)/perToken, 0)
		u.updated, u.expires = now, now.Add(rate.Period)
	}
	if lacking := min(u.used, limit) + float64(max(cost, 1)) - limit; lacking > 0 {
		return Result{Full: true, Reset: time.Duration(min(lacking, limit) * perToken)}
	}
	u.used += float64(cost)
	left := limit - u.used
	return Result{Remaining: int64(left), Reset: time.Duration(math.Max(1-left, 0) * perToken)}
}
