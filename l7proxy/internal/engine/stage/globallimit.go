package stage

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// GlobalLimits refuses requests by fixed windows in a store. It holds the
// limits of BackendTrafficPolicy (aligned windows) and of RateLimitPolicy
// (opened windows) together, so that a request makes one round trip.
type GlobalLimits struct {
	Store  counter.Store
	Limits []Limit
}

// matchedLimits are the limits that cover one request, each with its hit.
type matchedLimits struct {
	limits []*Limit
	hits   []counter.Hit
}

var spareMatches = sync.Pool{New: func() any { return new(matchedLimits) }}

// Build implements table.Stage.
func (g *GlobalLimits) Build(_ *state.Lease, next message.Handler) message.Handler {
	return message.HandlerFunc(func(req *message.Request) *message.Response {
		var few [64]byte
		resp, aligned, windows := g.admit(req, few[:0])
		if resp == nil {
			resp = next.Serve(req)
		}
		aligned.advertise(resp, windows)
		return resp
	})
}

// admit returns no refusal if req may go on. It appends the aligned windows for x-ratelimit-limit.
func (g *GlobalLimits) admit(req *message.Request, windows []byte) (refusal *message.Response, aligned tightest, _ []byte) {
	c := spareMatches.Get().(*matchedLimits)
	defer spareMatches.Put(c)
	c.match(g.Limits, req)
	if req.Meter.Exhausted() {
		return message.NoTime(), aligned, nil
	}
	if len(c.hits) == 0 {
		return nil, aligned, nil
	}
	results, err := g.Store.Take(context.Background(), c.hits)
	if err != nil && slices.ContainsFunc(c.limits, func(l *Limit) bool { return l.FailClosed }) {
		return message.Reply(http.StatusInternalServerError, storeFailed, "rate limit store unavailable"), aligned, nil
	}
	aligned, opened, windows := c.judge(results, windows)
	switch {
	case aligned.result.Full:
		refusal = tooManyRequests("", max(aligned.wait(), opened.wait()))
	case opened.result.Full:
		refusal = tooManyRequests("Too Many Requests\n", opened.wait())
	case slices.ContainsFunc(c.limits, func(l *Limit) bool { return l.ResponseCost != Cost{} }):
		g.debitWhenDone(req, matchedLimits{slices.Clone(c.limits), slices.Clone(c.hits)})
	}
	return refusal, aligned, windows
}

func (c *matchedLimits) match(limits []Limit, req *message.Request) {
	defer req.Meter.Rest()
	c.limits, c.hits = c.limits[:0], c.hits[:0]
	for i := range limits {
		limit := &limits[i]
		if value, ok := limit.Selector.Select(req); ok {
			c.limits = append(c.limits, limit)
			c.hits = append(c.hits, counter.Hit{
				Shard: limit.Shard, Name: limit.Name, Value: value,
				Rate: limit.Rate, Cost: limit.RequestCost.from(&req.Header), Mode: limit.Mode, Tenant: req.Account.Tenant(),
			})
		}
	}
}

// judge finds the tightest window of each sort, and lists the aligned ones for x-ratelimit-limit.
func (c *matchedLimits) judge(results []counter.Result, windows []byte) (aligned, opened tightest, _ []byte) {
	for i, result := range results {
		limit := c.limits[i]
		if limit.Mode == counter.Opened {
			opened.consider(limit, result)
			continue
		}
		aligned.consider(limit, limit.enforce(result))
		windows = strconv.AppendInt(append(windows, ", "...), limit.Rate.Limit, 10)
		windows = strconv.AppendInt(append(windows, ";w="...), WholeSeconds(limit.Rate.Period), 10)
	}
	return aligned, opened, windows
}

// debitWhenDone charges response costs once the stream has ended, since a trailer may state them.
func (g *GlobalLimits) debitWhenDone(req *message.Request, c matchedLimits) {
	req.OnDone(func(done message.Result) {
		var headers []*message.Header
		if done.Response != nil {
			headers = []*message.Header{&done.Response.Trailer.Header, &done.Response.Header}
		}
		var debits []counter.Hit
		for i, hit := range c.hits {
			hit.Cost = c.limits[i].ResponseCost.from(headers...)
			hit.Mode = counter.Debit
			if hit.Cost > 0 {
				debits = append(debits, hit)
			}
		}
		if len(debits) > 0 {
			_, _ = g.Store.Take(context.Background(), debits) // the store logs its own outages
		}
	})
}
