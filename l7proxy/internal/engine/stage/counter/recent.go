package counter

import (
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// sweepEvery is how often the counters of idle and deleted limits are dropped.
const sweepEvery = time.Minute

// usage is what one counter has used.
type usage struct {
	used    float64
	updated time.Time // of a bucket
	expires time.Time // of a window
}

// recent holds the most recently used counters of one limit. Each limit has its
// own, so a flood of distinct values cannot evict another limit's counters.
type recent struct {
	lru *simplelru.LRU[Value, *usage]
}

func newRecent(size int) recent {
	lru, err := simplelru.NewLRU[Value, *usage](size, nil)
	if err != nil {
		panic(err) // only for a size below 1, and sizes are constants
	}
	return recent{lru}
}

func (r recent) get(value Value) *usage {
	u, ok := r.lru.Get(value)
	if !ok {
		u = new(usage)
		r.lru.Add(value, u)
	}
	return u
}

// sweep drops expired counters, oldest first, and reports whether none is left.
func (r recent) sweep(now time.Time) (empty bool) {
	for {
		_, u, ok := r.lru.GetOldest()
		if !ok || u.expires.After(now) {
			return !ok
		}
		r.lru.RemoveOldest()
	}
}
