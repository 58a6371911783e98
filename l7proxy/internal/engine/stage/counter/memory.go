package counter

import (
	"context"
	"maps"
	"sync"
	"time"
)

// windowsPerLimit bounds the distinct values remembered for one limit in the process.
const windowsPerLimit = 100_000

// Memory is a Store in the process: exact, but for this node alone. The zero value is ready to use.
type Memory struct {
	mu        sync.Mutex
	limits    map[limitID]*recent
	nextSweep time.Time
}

type limitID struct {
	shard, name string
	period      time.Duration
}

// Take implements Store, and never fails. It mirrors take.lua.
func (m *Memory) Take(_ context.Context, hits []Hit) ([]Result, error) {
	results := make([]Result, len(hits))
	windows := make([]*usage, 0, 8)
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.sweep(now)

	refused := false
	for i, hit := range hits {
		windows = append(windows, m.window(hit, now))
		results[i].Full = hit.Mode != Debit && int64(windows[i].used)+max(hit.Cost, 1) > hit.Rate.Limit
		refused = refused || results[i].Full && hit.Mode != Shadow
	}
	for i, hit := range hits {
		w := windows[i]
		full := results[i].Full
		if !full && !refused {
			w.used += float64(hit.Cost)
		}
		results[i] = result(hit, full, int64(w.used), w.expires.Sub(now))
	}
	return results, nil
}

func (m *Memory) window(hit Hit, now time.Time) *usage {
	id := limitID{hit.Shard, hit.Name, hit.Rate.Period}
	limit, ok := m.limits[id]
	if !ok {
		if m.limits == nil {
			m.limits = make(map[limitID]*recent)
		}
		limit = newRecent(windowsPerLimit)
		m.limits[id] = limit
	}
	w := limit.get(hit.Value, hit.Tenant, now)
	if w.used == 0 || !now.Before(w.expires) {
		length := hit.Rate.Period
		if hit.Mode != Opened {
			length -= time.Duration(now.UnixNano()) % length
		}
		*w = usage{expires: now.Add(length)}
	}
	return w
}

func (m *Memory) sweepIfDue() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.limits) > 0 {
		m.sweep(time.Now())
	}
}

func (m *Memory) sweep(now time.Time) {
	if now.After(m.nextSweep) {
		m.nextSweep = now.Add(sweepEvery)
		maps.DeleteFunc(m.limits, func(_ limitID, limit *recent) bool {
			limit.sweep(now, windowsPerLimit)
			return limit.lru.Len() == 0
		})
	}
}
