package stage

import (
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
	return message.HandlerFunc(func(req *message.Request) *message.Response {
		var few [4]bucketHit
		hits := matchBuckets(limits, req, few[:0])
		if req.Meter.Exhausted() {
			return message.NoTime()
		}
		var resp *message.Response
		nearest := chargeBuckets(hits, req)
		if nearest.result.Full {
			resp = tooManyRequests("local_rate_limited", nearest.result.Reset)
		} else {
			resp = next.Serve(req)
		}
		if resp.Failure == rateLimited || resp.Failure == storeFailed {
			refund(hits)
		}
		nearest.advertise(resp, nil)
		return resp
	})
}

// bucketHit is a request's claim on one bucket.
type bucketHit struct {
	limit   *localLimit
	value   counter.Value
	cost    int64
	charged bool
}

func matchBuckets(limits []localLimit, req *message.Request, hits []bucketHit) []bucketHit {
	defer req.Meter.Rest()
	for i := range limits {
		if value, ok := limits[i].Selector.Select(req); ok {
			hits = append(hits, bucketHit{limit: &limits[i], value: value, cost: limits[i].RequestCost.from(&req.Header)})
		}
	}
	return hits
}

// chargeBuckets looks at all before it takes from any, so that a client who is refused never holds another's token.
func chargeBuckets(hits []bucketHit, req *message.Request) (nearest tightest) {
	now, tenant := time.Now(), req.Account.Tenant()
	for i := 0; len(hits) > 1 && i < len(hits); i++ {
		h := &hits[i]
		if result := h.limit.enforce(h.limit.buckets.Peek(now, h.value, h.limit.Rate, h.cost)); result.Full {
			nearest.consider(&h.limit.Limit, result)
		}
	}
	for i := 0; i < len(hits) && !nearest.result.Full; i++ {
		h := &hits[i]
		result := h.limit.buckets.Take(now, h.value, h.limit.Rate, h.cost, tenant)
		h.charged = !result.Full
		nearest.consider(&h.limit.Limit, h.limit.enforce(result))
	}
	return nearest
}

// refund undoes the charges of a request that a later limit has refused.
func refund(hits []bucketHit) {
	for _, h := range hits {
		if h.charged {
			h.limit.buckets.Refund(h.value, h.cost)
		}
	}
}
