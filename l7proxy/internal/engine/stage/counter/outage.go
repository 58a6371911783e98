package counter

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// probeEvery is the pause between attempts to reach a store that has failed.
	probeEvery = 100 * time.Millisecond
	// forgetAfter ends an outage that no request has asked about, so that its limit's next request tries for itself.
	forgetAfter = time.Minute
)

var errCutOff = errors.New("it has failed, and does not yet answer again")

// outages keeps requests from waiting for a store that has just failed. Each shard of a Cluster fails by itself.
type outages struct {
	count atomic.Int64

	mu sync.Mutex
	// asked says, for each shard that is cut off, when a request last needed it.
	asked map[string]time.Time
}

func (o *outages) covers(shard string) bool {
	if o.count.Load() == 0 {
		return false
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	_, cutOff := o.asked[shard]
	if cutOff {
		o.asked[shard] = time.Now()
	}
	return cutOff
}

// cutOff fails a shard's requests at once, until a trial of the hits that failed has passed.
func (r *Redis) cutOff(shard string, hits []Hit, cause error) {
	o := &r.outages
	o.mu.Lock()
	defer o.mu.Unlock()
	if _, known := o.asked[shard]; known {
		return
	}
	o.asked[shard] = time.Now()
	first := o.count.Add(1) == 1
	if first {
		r.log.Warn("the counter store does not answer; global rate limits are not being counted in it", "error", cause)
	}
	// The trial writes, since a store that is full or read-only still answers anything else.
	trial := []Hit{{Shard: hits[0].Shard, Name: "probe", Rate: Rate{Period: time.Second}, Cost: 1, Mode: Debit}}
	go r.probe(shard, trial)
}

func (r *Redis) probe(shard string, trial []Hit) {
	o := &r.outages
	for ended := false; !ended; {
		ctx, cancel := context.WithTimeout(context.Background(), r.timeout)
		_, err := r.run(ctx, trial)
		cancel()
		o.mu.Lock()
		unwanted := r.sharded && time.Since(o.asked[shard]) > forgetAfter
		ended = err == nil || unwanted || r.closed.Load()
		if ended {
			delete(o.asked, shard)
			last := o.count.Add(-1) == 0
			if last && err == nil {
				r.log.Info("the counter store answers again")
			}
		}
		o.mu.Unlock()
		if !ended {
			time.Sleep(probeEvery)
		}
	}
}

// Failing reports whether any of the store is cut off.
func (r *Redis) Failing() bool { return r.outages.count.Load() > 0 }

// Failures returns how many calls of Take have failed.
func (r *Redis) Failures() uint64 { return r.failures.Load() }

// Fallback is a Store that counts in the process while the shared one fails.
type Fallback struct {
	Shared Store
	local  Memory
}

// Take implements Store, and never fails.
func (f *Fallback) Take(ctx context.Context, hits []Hit) ([]Result, error) {
	results, err := f.Shared.Take(ctx, hits)
	if err != nil {
		return f.local.Take(ctx, hits)
	}
	f.local.sweepIfDue()
	return results, nil
}
