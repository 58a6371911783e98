package upstream

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/upstream/orca"
)

// weights shares requests among a backend's members by the load that they report.
type weights struct {
	config  *table.Utilization
	serving []int32
	loads   []*load // per member

	turn   atomic.Uint64
	due    atomic.Int64              // the netio.Instant of the next update
	bounds atomic.Pointer[[]float64] // the running total of serving's weights
}

// load is what one endpoint has reported to one rule.
type load struct {
	mu          sync.Mutex
	weight      float64
	since, last netio.Instant // the ends of its current run of reports
}

func newWeights(lease *state.Lease, key string, config *table.Utilization, c *cluster) *weights {
	w := &weights{config: config, serving: c.serving}
	for _, m := range c.members {
		w.loads = append(w.loads, state.Get(lease, key+"|"+hostKey(m.Endpoint), func() *load { return new(load) }))
	}
	w.turn.Store(rand.Uint64())
	w.update(netio.Now())
	return w
}

// take notes the report that a member put among fields, if any.
func (w *weights) take(member int32, fields *message.Header, now netio.Instant) {
	weight := weigh(orca.Read(fields), w.config)
	if !w.config.KeepReports {
		orca.Remove(fields)
	}
	if weight == 0 {
		return
	}
	l := w.loads[member]
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.weight == 0 || now.Sub(l.last) >= w.config.Expiry {
		l.since = now
	}
	l.weight, l.last = weight, now
}

// weigh returns the requests per second that would fully load the endpoint, or zero if the report does not tell.
func weigh(report orca.Report, config *table.Utilization) float64 {
	var named float64
	for _, name := range config.Metrics {
		named = max(named, report[name])
	}
	utilization := cmp.Or(report[orca.Application], named, report[orca.CPU])
	rate := cmp.Or(report[orca.RequestsPerSecond], 1)
	if utilization == 0 {
		return 0
	}
	weight := rate / (utilization + config.ErrorPenalty*report[orca.ErrorsPerSecond]/rate)
	if math.IsInf(weight, 0) {
		return 0
	}
	return weight
}

// believed returns zero while the endpoint's reports are too new or too old.
func (l *load) believed(config *table.Utilization, now netio.Instant) float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if now.Sub(l.since) < config.Blackout || now.Sub(l.last) >= config.Expiry {
		return 0
	}
	return l.weight
}

// update gives each member its believed weight, or else the median of the others'.
func (w *weights) update(now netio.Instant) {
	bounds := make([]float64, len(w.serving))
	for i, member := range w.serving {
		bounds[i] = w.loads[member].believed(w.config, now)
	}
	known := slices.DeleteFunc(slices.Sorted(slices.Values(bounds)), func(weight float64) bool { return weight == 0 })
	median, highest := 1.0, 1.0
	if n := len(known); n > 0 {
		median = known[(n-1)/2] + (known[n/2]-known[(n-1)/2])/2
		highest = known[n-1]
	}
	var total float64
	for i, weight := range bounds {
		total += cmp.Or(weight, median) / highest // so that the sum cannot overflow
		bounds[i] = total
	}
	w.bounds.Store(&bounds)
	w.due.Store(int64(now.Add(w.config.UpdatePeriod)))
}

// draw returns the member whose turn it is. The one caller that finds an update due makes it.
func (w *weights) draw(now netio.Instant) int32 {
	due := w.due.Load()
	claimed := int64(now) >= due && w.due.CompareAndSwap(due, math.MaxInt64)
	if claimed {
		w.update(now)
	}
	bounds := *w.bounds.Load()
	point := float64(w.turn.Add(goldenStride)) / (1 << 64) * bounds[len(bounds)-1]
	i, _ := slices.BinarySearch(bounds, point)
	return w.serving[i]
}
