package counter

import (
	"math"
	"sync"
	"time"
)

// bucketsPerLimit bounds the distinct values remembered for one local limit.
const bucketsPerLimit = 10_000

// Buckets keeps the token buckets of one limit. Each starts full and refills smoothly.
type Buckets struct {
	mu     sync.Mutex
	recent recent
}

// NewBuckets returns full buckets.
func NewBuckets() *Buckets { return &Buckets{recent: newRecent(bucketsPerLimit)} }

// Take removes cost tokens from the bucket of value, if it has them.
func (b *Buckets) Take(now time.Time, value Value, rate Rate, cost int64) Result {
	if rate.Limit <= 0 {
		return Result{Full: true, Reset: rate.Period}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.recent.get(value).draw(now, rate, cost)
}

func (u *usage) draw(now time.Time, rate Rate, cost int64) Result {
	limit := float64(rate.Limit)
	perToken := float64(rate.Period) / limit
	// Callers read the clock before they lock, so it may seem to run backwards.
	if elapsed := now.Sub(u.updated); elapsed > 0 {
		u.used = max(min(u.used, limit)-float64(elapsed)/perToken, 0)
		u.updated = now
	}
	if lacking := min(u.used, limit) + float64(max(cost, 1)) - limit; lacking > 0 {
		return Result{Full: true, Reset: time.Duration(min(lacking, limit) * perToken)}
	}
	u.used += float64(cost)
	left := limit - u.used
	return Result{Remaining: int64(left), Reset: time.Duration(math.Max(1-left, 0) * perToken)}
}
