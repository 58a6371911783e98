package counter

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

const (
	// sweepEvery is how often the counters of idle and deleted limits are dropped.
	sweepEvery = time.Minute
	// A limit has room for one block of counters, and borrows for each further one.
	block, blockCost = 32, 32 * 240
)

// usage is what one counter has used.
type usage struct {
	used    float64
	updated time.Time // of a bucket
	expires time.Time // when it is as good as new
}

// recent holds the most recently used counters of one limit. Each limit has its
// own, so a flood of distinct values cannot evict another limit's counters.
type recent struct {
	lru *simplelru.LRU[Value, *usage]
	// tenant, the first to need a block, pays for all.
	tenant *budget.Tenant
	blocks int
}

func newRecent(size int) *recent {
	lru, err := simplelru.NewLRU[Value, *usage](size, nil)
	if err != nil {
		panic(err) // only for a size below 1, and sizes are constants
	}
	return &recent{lru: lru}
}

// get makes room for a new value by forgetting the oldest, if that has expired or tenant can borrow no more.
func (r *recent) get(value Value, tenant *budget.Tenant, now time.Time) *usage {
	u, ok := r.lru.Get(value)
	if ok {
		return u
	}
	r.sweep(now, 2)
	if r.lru.Len() >= (r.blocks+1)*block {
		if r.blocks == 0 {
			r.tenant = tenant
		}
		granted := r.tenant.BorrowFrom(budget.Counters, blockCost)
		if granted {
			r.blocks++
		} else {
			r.lru.RemoveOldest()
		}
	}
	u = new(usage)
	r.lru.Add(value, u)
	return u
}

// sweep drops up to limit expired counters, oldest first.
func (r *recent) sweep(now time.Time, limit int) {
	for range limit {
		if _, u, ok := r.lru.GetOldest(); !ok || u.expires.After(now) {
			break
		}
		r.lru.RemoveOldest()
	}
	r.repay(r.lru.Len() / block)
}

// repay gives back the blocks beyond those to keep.
func (r *recent) repay(keep int) {
	if r.blocks > keep {
		r.tenant.ReturnTo(budget.Counters, int64(r.blocks-keep)*blockCost)
		r.blocks = keep
	}
}
