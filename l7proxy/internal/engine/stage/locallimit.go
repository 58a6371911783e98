package stage

import (
	"cmp"
	"slices"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// LocalLimits refuses requests by token buckets in this process.
type LocalLimits []Limit

type localLimit struct {
	Limit
	buckets *counter.Buckets
}

func (l *Limit) bucketsKey() string { return l.Shard + " " + l.Name }

// Build implements table.Stage.
func (l LocalLimits) Build(lease *state.Lease, next message.Handler) message.Handler {
	limits := make([]localLimit, len(l))
	for i, limit := range l {
		limits[i] = localLimit{limit, state.Get(lease, limit.bucketsKey(), counter.NewBuckets)}
	}
	// Slowest first, so that a client who is over its own limit does not drain a wider one.
	slices.SortStableFunc(limits, func(a, b localLimit) int { return cmp.Compare(perSecond(a.Rate), perSecond(b.Rate)) })

	return message.HandlerFunc(func(req *message.Request) *message.Response {
		var resp *message.Response
		nearest := chargeBuckets(limits, req)
		if nearest.result.Full {
			resp = tooManyRequests("local_rate_limited", nearest.result.Reset)
		} else {
			resp = next.Serve(req)
		}
		nearest.advertise(resp, nil)
		return resp
	})
}

func chargeBuckets(limits []localLimit, req *message.Request) (nearest tightest) {
	now := time.Now()
	for i := 0; i < len(limits) && !nearest.result.Full; i++ {
		limit := &limits[i]
		if value, ok := limit.Selector.Select(req); ok {
			result := limit.buckets.Take(now, value, limit.Rate, limit.RequestCost.from(&req.Header))
			nearest.consider(&limit.Limit, limit.enforce(result))
		}
	}
	return nearest
}

func perSecond(rate counter.Rate) float64 { return float64(rate.Limit) / rate.Period.Seconds() }
