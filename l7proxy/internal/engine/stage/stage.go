// Package stage holds the policy features that sit on a request's path, one to
// a file. Each is a table.Stage that knows nothing of Kubernetes, and a rule
// carries only those that its policies ask for.
//
// It does no I/O of its own, but calls the counter store and the tracer that it is given.
package stage

import (
	"math/rand/v2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// Why a stage answered a request itself.
const (
	rateLimited   message.Failure = "rate_limited"
	storeFailed   message.Failure = "counter_store_failed"
	faultInjected message.Failure = "fault_injected"
	bodyTooLarge  message.Failure = "body_too_large"
)

// chance is true for the given fraction of calls.
func chance(fraction float64) bool { return rand.Float64() < fraction }
