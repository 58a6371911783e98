package stage

import (
	"context"
	"slices"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// Quota is how one limit stands for one request.
type Quota struct {
	*Limit
	Global, Applies bool
	// Shared is true if every proxy counts in the same store.
	Shared bool
	// Left is nil if the counter was not read. Full says that this request would be refused.
	Left *counter.Result
}

// Limiter is a stage whose counters can be read without charging them.
type Limiter interface {
	// Quotas reads no counter if lease, that of the running rule, is nil.
	Quotas(ctx context.Context, lease *state.Lease, req *message.Request) ([]Quota, error)
}

func (q *Quota) settle(left counter.Result, req *message.Request) {
	left.Full = left.Full || left.Remaining < q.RequestCost.from(&req.Header)
	q.Left = new(q.enforce(left))
}

// Quotas implements Limiter.
func (l LocalLimits) Quotas(_ context.Context, lease *state.Lease, req *message.Request) ([]Quota, error) {
	defer req.Meter.Rest()
	quotas := make([]Quota, len(l))
	for i := range l {
		value, applies := l[i].Selector.Select(req)
		quotas[i] = Quota{Limit: &l[i], Applies: applies}
		if !applies || lease == nil {
			continue
		}
		if buckets, found := state.Peek[*counter.Buckets](lease, l[i].bucketsKey()); found {
			quotas[i].settle(buckets.Peek(time.Now(), value, l[i].Rate, 0), req)
		}
	}
	return quotas, nil
}

// Quotas implements Limiter. With an error, the quotas lack what is left.
func (g *GlobalLimits) Quotas(ctx context.Context, lease *state.Lease, req *message.Request) ([]Quota, error) {
	var c matchedLimits
	c.match(g.Limits, req)
	for i := range c.hits {
		c.hits[i].Cost = 0
	}
	var results []counter.Result
	var err error
	if lease != nil && len(c.hits) > 0 {
		results, err = g.Store.Take(ctx, c.hits)
	}
	_, inProcess := g.Store.(*counter.Memory)
	quotas := make([]Quota, len(g.Limits))
	for i := range g.Limits {
		at := slices.Index(c.limits, &g.Limits[i])
		quotas[i] = Quota{Limit: &g.Limits[i], Global: true, Shared: !inProcess, Applies: at >= 0}
		if at >= 0 && results != nil {
			quotas[i].settle(results[at], req)
		}
	}
	return quotas, err
}
