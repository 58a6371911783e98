package stage

import (
	"net/http"
	"strconv"
	"time"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/attribute"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/counter"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// maxCost keeps a counter far from overflow, whatever a header says.
const maxCost = 1 << 32

// Limit is one rate, and the requests that it covers.
type Limit struct {
	// Shard and Name identify the counters; see counter.Hit. Limits that agree in both share them.
	Shard, Name string
	Selector    attribute.Selector
	Rate        counter.Rate
	Mode        counter.Mode
	RequestCost Cost
	// Object and Field say where the limit is written.
	Object problem.Ref
	Field  string

	// For global limits only.
	ResponseCost Cost
	FailClosed   bool // answer 500 when the store does not
}

// CountLimits returns how many there are among a rule's stages.
func CountLimits(stages []table.Stage) (n int) {
	for _, s := range stages {
		switch limits := s.(type) {
		case LocalLimits:
			n += len(limits)
		case *GlobalLimits:
			n += len(limits.Limits)
		}
	}
	return n
}

// enforce returns a counter's result as it bears on the request. A limit in shadow mode is never full.
func (l *Limit) enforce(result counter.Result) counter.Result {
	result.Full = result.Full && l.Mode != counter.Shadow
	return result
}

// Cost is the number in a header, or Number where there is none.
type Cost struct {
	Number int64
	Header string
}

func (c Cost) from(headers ...*message.Header) int64 {
	if c.Header != "" {
		for _, header := range headers {
			if n, err := strconv.ParseUint(string(header.Get(c.Header)), 10, 64); err == nil {
				return int64(min(n, maxCost))
			}
		}
	}
	return min(c.Number, maxCost)
}

// tightest tracks the counter that a client will run into first.
type tightest struct {
	limit  *Limit
	result counter.Result
}

func (t *tightest) consider(limit *Limit, result counter.Result) {
	switch {
	case t.limit == nil, result.Full && !t.result.Full, result.Remaining < t.result.Remaining,
		result.Full && result.Reset > t.result.Reset:
		t.limit, t.result = limit, result
	}
}

// wait is how long the counter will go on refusing.
func (t *tightest) wait() time.Duration {
	if t.result.Full {
		return t.result.Reset
	}
	return 0
}

// advertise sets the x-ratelimit headers, unless an inner limit or the backend has named a tighter one.
func (t *tightest) advertise(resp *message.Response, windows []byte) {
	if t.limit == nil {
		return
	}
	if text, ok := resp.Header.Lookup("x-ratelimit-remaining"); ok {
		if inner, err := strconv.ParseInt(string(text), 10, 64); err == nil && inner <= t.result.Remaining {
			return
		}
	}
	var few [64]byte
	resp.Header.SetBytes("x-ratelimit-limit", append(strconv.AppendInt(few[:0], t.limit.Rate.Limit, 10), windows...))
	resp.Header.SetInt("x-ratelimit-remaining", t.result.Remaining)
	resp.Header.SetInt("x-ratelimit-reset", WholeSeconds(t.result.Reset))
}

func tooManyRequests(text string, wait time.Duration) *message.Response {
	resp := message.Reply(http.StatusTooManyRequests, rateLimited, text)
	resp.Header.SetInt("retry-after", max(WholeSeconds(wait), 1))
	return resp
}

// WholeSeconds rounds d up, as the x-ratelimit and retry-after headers do.
func WholeSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }
