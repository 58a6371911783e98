package stage

import (
	"context"
	"fmt"
	"net/http"
	"slices"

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

// Build implements table.Stage.
func (g *GlobalLimits) Build(_ *state.Lease, next message.Handler) message.Handler {
	return message.HandlerFunc(func(req *message.Request) *message.Response {
		c := g.matching(req)
		if req.Meter.Exhausted() {
			return message.NoTime()
		}
		if len(c.hits) == 0 {
			return next.Serve(req)
		}
		results, err := g.Store.Take(context.Background(), c.hits)
		if err != nil && slices.ContainsFunc(c.limits, func(l *Limit) bool { return l.FailClosed }) {
			return message.Reply(http.StatusInternalServerError, storeFailed, "rate limit store unavailable")
		}
		aligned, opened, windows := c.judge(results)
		var resp *message.Response
		switch {
		case aligned.result.Full:
			resp = tooManyRequests("", max(aligned.wait(), opened.wait()))
		case opened.result.Full:
			resp = tooManyRequests("Too Many Requests\n", opened.wait())
		default:
			g.debitWhenDone(req, c)
			resp = next.Serve(req)
		}
		aligned.advertise(resp, windows)
		return resp
	})
}

func (g *GlobalLimits) matching(req *message.Request) (c matchedLimits) {
	defer req.Meter.Rest()
	for i := range g.Limits {
		limit := &g.Limits[i]
		if value, ok := limit.Selector.Select(req); ok {
			c.limits = append(c.limits, limit)
			c.hits = append(c.hits, counter.Hit{
				Shard: limit.Shard, Name: limit.Name, Value: value,
				Rate: limit.Rate, Cost: limit.RequestCost.from(&req.Header), Mode: limit.Mode, Tenant: req.Account.Tenant(),
			})
		}
	}
	return c
}

// judge finds the tightest window of each sort, and lists the aligned ones for x-ratelimit-limit.
func (c matchedLimits) judge(results []counter.Result) (aligned, opened tightest, windows []byte) {
	for i, result := range results {
		limit := c.limits[i]
		if limit.Mode == counter.Opened {
			opened.consider(limit, result)
			continue
		}
		aligned.consider(limit, limit.enforce(result))
		windows = fmt.Appendf(windows, ", %d;w=%d", limit.Rate.Limit, WholeSeconds(limit.Rate.Period))
	}
	return aligned, opened, windows
}

// debitWhenDone charges response costs once the stream has ended, since a trailer may state them.
func (g *GlobalLimits) debitWhenDone(req *message.Request, c matchedLimits) {
	if !slices.ContainsFunc(c.limits, func(l *Limit) bool { return l.ResponseCost != Cost{} }) {
		return
	}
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
