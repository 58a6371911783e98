package counter

import (
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter/redistest"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// century is a window that no test sees the end of.
const century = 100 * 365 * 24 * time.Hour

func connect(t *testing.T, config RedisConfig) *Redis {
	t.Helper()
	if config.Timeout == 0 {
		config.Timeout = time.Minute
	}
	store, err := Connect(config, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return store
}

func take(t *testing.T, store Store, hits ...Hit) []Result {
	t.Helper()
	results, err := store.Take(t.Context(), hits)
	if err != nil {
		t.Fatal(err)
	}
	return results
}

func hit(name string, limit int64, mode Mode) Hit {
	return Hit{Shard: "route", Name: name, Rate: Rate{limit, century}, Cost: 1, Mode: mode}
}

func eachStore(t *testing.T, test func(*testing.T, Store)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) { test(t, new(Memory)) })
	t.Run("redis", func(t *testing.T) { test(t, connect(t, RedisConfig{URL: "redis://" + redistest.Start(t).Address})) })
}

func TestARefusalChargesNothing(t *testing.T) {
	eachStore(t, func(t *testing.T, store Store) {
		hits := []Hit{hit("tight", 1, Opened), hit("aligned", 10, Aligned), hit("opened", 10, Opened)}
		take(t, store, hits...)
		got := take(t, store, hits...)
		if !got[0].Full || got[1].Remaining != 9 || got[2].Remaining != 9 {
			t.Errorf("got %+v, want the first full, and 9 remaining in the others", got)
		}
	})
}

func TestConcurrentRequestsGetExactlyTheLimit(t *testing.T) {
	eachStore(t, func(t *testing.T, store Store) {
		var allowed atomic.Int64
		var clients sync.WaitGroup
		for range 300 {
			clients.Go(func() {
				if results, err := store.Take(t.Context(), []Hit{hit("x", 100, Opened)}); err == nil && !results[0].Full {
					allowed.Add(1)
				}
			})
		}
		clients.Wait()
		if allowed.Load() != 100 {
			t.Errorf("%d were allowed, want 100", allowed.Load())
		}
	})
}

func TestWindowsEnd(t *testing.T) {
	eachStore(t, func(t *testing.T, store Store) {
		aligned, opened := hit("aligned", 1, Aligned), hit("opened", 1, Opened)
		got := take(t, store, aligned, opened)
		if off := got[0].Reset - time.Until(time.Unix(0, int64(century))); off.Abs() > time.Minute || got[1].Reset != century {
			t.Errorf("got %+v, want one window counted from the epoch and one from now", got)
		}
		opened.Rate.Period = 50 * time.Millisecond
		take(t, store, opened)
		eventually(t, "a new window", func() bool { return !take(t, store, opened)[0].Full })
	})
}

func TestStoresAgree(t *testing.T) {
	t.Parallel()
	memory, redis := new(Memory), connect(t, RedisConfig{URL: "redis://" + redistest.Start(t).Address})
	random := rand.New(rand.NewPCG(1, 2))
	for step := range 500 {
		var hits []Hit
		for _, n := range random.Perm(6)[:1+random.IntN(3)] {
			h := hit(strconv.Itoa(n), random.Int64N(20), Mode(random.IntN(4)))
			h.Cost, h.Value = random.Int64N(3), Value{}.With([]byte{byte(step / 40)})
			hits = append(hits, h)
		}
		want := take(t, memory, hits...)
		for i, got := range take(t, redis, hits...) {
			if got.Full != want[i].Full || got.Remaining != want[i].Remaining {
				t.Fatalf("step %d, %+v: Redis gives %+v and the process %+v", step, hits[i], got, want[i])
			}
		}
	}
}

func TestMemoryIsBoundedPerLimitAndSwept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(Memory)
		quiet, flooded := hit("quiet", 1, Opened), hit("flooded", 1, Opened)
		flooded.Rate.Period = time.Hour
		take(t, store, quiet)
		for range windowsPerLimit + 100 {
			flooded.Value = flooded.Value.With(nil)
			take(t, store, flooded)
		}
		if n := store.limits[limitID{"route", "flooded", time.Hour}].lru.Len(); n != windowsPerLimit {
			t.Errorf("%d counters are held, want %d", n, windowsPerLimit)
		}
		time.Sleep(2 * time.Hour)
		if !take(t, store, quiet)[0].Full || len(store.limits) != 1 {
			t.Errorf("want the quiet limit kept and the flooded one dropped; %d are held", len(store.limits))
		}
	})
}

func TestBucketsRefillSmoothlyAndFollowEdits(t *testing.T) {
	buckets, start := NewBuckets(), time.Now()
	for i, step := range []struct {
		at          time.Duration
		limit, cost int64
		want        Result
	}{
		{0, 3, 2, Result{Remaining: 1}},
		{0, 3, 2, Result{Full: true, Reset: 20 * time.Second}},
		{0, 3, 1, Result{Reset: 20 * time.Second}},
		{10 * time.Second, 3, 0, Result{Full: true, Reset: 10 * time.Second}},
		{20 * time.Second, 3, 1, Result{Reset: 20 * time.Second}},
		{20 * time.Second, 5, 1, Result{Remaining: 1}},
		{20 * time.Second, 2, 1, Result{Full: true, Reset: 30 * time.Second}},
		{time.Hour, 2, 1, Result{Remaining: 1}},
		{time.Hour, 0, 1, Result{Full: true, Reset: time.Minute}},
	} {
		if got := buckets.Take(start.Add(step.at), Value{}, Rate{step.limit, time.Minute}, step.cost, nil); got != step.want {
			t.Errorf("step %d: got %+v, want %+v", i, got, step.want)
		}
	}
}

func TestBucketsAreBounded(t *testing.T) {
	buckets := NewBuckets()
	var value Value
	for range bucketsPerLimit + 100 {
		value = value.With(nil)
		buckets.Take(time.Now(), value, Rate{1, time.Hour}, 1, nil)
	}
	if n := buckets.recent.lru.Len(); n != bucketsPerLimit {
		t.Errorf("%d buckets are held, want %d", n, bucketsPerLimit)
	}
}

func TestCountersAreKeptWhileTrafficHasBorrowedAllItCan(t *testing.T) {
	tenant := budget.New(16<<20).Tenant(new(state.Store).NewLease(), "shop")
	for tenant.Borrow(1 << 10) {
	}
	buckets, windows, once := NewBuckets(), new(Memory), Rate{Limit: 1, Period: century}
	ask := func(client int) (bucketFull, windowFull bool) {
		value := Value{}.With([]byte(strconv.Itoa(client)))
		window := take(t, windows, Hit{Name: "each", Value: value, Rate: once, Cost: 1, Tenant: tenant})[0]
		return buckets.Take(time.Now(), value, once, 1, tenant).Full, window.Full
	}
	for client := range 1000 {
		ask(client)
	}
	if bucketFull, windowFull := ask(0); !bucketFull || !windowFull {
		t.Errorf("the first client is refused by its bucket: %t, and by its window: %t", bucketFull, windowFull)
	}
	for client := range 8000 {
		ask(client)
	}
	if kept := buckets.recent.lru.Len(); kept >= 8000 || tenant.Refused[budget.Counters].Load() == 0 {
		t.Errorf("%d buckets are kept, which is more than the namespace has room for", kept)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for", what)
		}
	}
}
