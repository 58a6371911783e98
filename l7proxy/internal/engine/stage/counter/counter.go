// Package counter keeps the state of rate limits: token buckets in the process,
// and fixed windows in the process or in Redis or Valkey. State is found by
// name and records what was used, not what is left, so it outlives route tables
// and follows an edited limit at once.
//
// It touches the store over the network, and reads the store's password and certificate files.
package counter

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

// Value stands for the request attributes that split a limit into counters. It
// is a digest, so that a client can neither choose a key's size nor forge
// another's, and no credential reaches the store. The zero Value is the only
// counter of an undivided limit.
type Value [16]byte

// With returns the Value that also covers part.
func (v Value) With(part []byte) Value {
	buf := make([]byte, 0, 128)
	buf = append(buf, v[:]...)
	sum := sha256.Sum256(append(buf, part...))
	return Value(sum[:len(v)])
}

// Rate is a number of requests in a period.
type Rate struct {
	Limit  int64
	Period time.Duration
}

// Mode says when a window starts and how it is charged. A request that any window refuses is charged to none.
type Mode uint8

const (
	// Aligned windows follow the Unix epoch.
	Aligned Mode = iota
	// Shadow is Aligned, except that being full refuses nothing.
	Shadow
	// Opened windows start at their first request.
	Opened
	// Debit charges an Aligned window for work already done, even beyond its limit.
	Debit
	// refund takes back a charge, where one shard of a Cluster has made it and another has refused.
	refund
)

// Hit is one request's claim on one window.
type Hit struct {
	// Shard groups the limits that Redis Cluster must keep together, and Name identifies one of them.
	Shard, Name string
	Value       Value
	Rate        Rate
	// Cost may be zero, which only checks that something is left.
	Cost int64
	Mode Mode
	// Tenant pays for a counter that is kept in the process.
	Tenant *budget.Tenant
}

// Result is a counter's state after a request.
type Result struct {
	// Full means that the counter had no room for the request.
	Full      bool
	Remaining int64
	// Reset is the time until the window ends, or until an empty bucket has a token.
	Reset time.Duration
}

// Store keeps fixed windows.
type Store interface {
	// Take judges and charges the hits of one request, and returns a Result for each. It does not keep hits.
	Take(ctx context.Context, hits []Hit) ([]Result, error)
}

func result(hit Hit, full bool, used int64, reset time.Duration) Result {
	if full {
		return Result{Full: true, Reset: reset}
	}
	return Result{Remaining: max(hit.Rate.Limit-used, 0), Reset: reset}
}
