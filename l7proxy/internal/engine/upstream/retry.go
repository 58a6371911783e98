package upstream

import (
	"cmp"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

var grpcTriggers = map[string]table.RetryOn{
	"1":  table.OnGRPCCancelled,
	"4":  table.OnGRPCDeadlineExceeded,
	"8":  table.OnGRPCResourceExhausted,
	"13": table.OnGRPCInternal,
	"14": table.OnGRPCUnavailable,
}

// prepareRetry decides whether to try again, and if so ends the try and waits out the back-off.
// Otherwise the try's own result stands, unless refusal replaces it.
func (x *exchange) prepareRetry(retries int, result outcome) (again bool, refusal message.Failure) {
	b := x.backend
	x.endRetry()
	if b.retry == nil || retries >= b.retry.Retries || !triggered(b.retry, result, &x.resp) {
		return false, ""
	}
	if _, final := x.watchdog.verdict(); final || (x.spool != nil && !x.spool.replayable()) {
		return false, ""
	}
	x.retrying = b.breaker.retries.acquire(b.limits.MaxRetries)
	if !x.retrying {
		return false, ""
	}
	if b.budget != nil && !b.budget.takeRetry(netio.Now()) {
		return false, message.RetryBudget
	}
	if x.spool != nil && !x.spool.rewind() {
		x.endRetry()
		return false, ""
	}
	if !slices.Contains(x.choice.tried, x.index) {
		x.choice.tried = append(x.choice.tried, x.index)
	}
	x.skipArrivedBody()
	x.endTry(betweenTries)
	select {
	case <-time.After(backoff(b.retry, retries+1)):
	case <-x.watchdog.context().Done(): // the next attempt reports why
	}
	return true, ""
}

func (x *exchange) endRetry() {
	if x.retrying {
		x.retrying = false
		x.backend.breaker.retries.release()
	}
}

func triggered(retry *table.Retry, result outcome, resp *message.Response) bool {
	if result.failure != "" {
		return retry.On&failureTriggers(result) != 0
	}
	if resp.Tunnel != nil {
		return false
	}
	return slices.Contains(retry.Statuses, resp.Status) || retry.On&responseTriggers(resp) != 0
}

func failureTriggers(result outcome) table.RetryOn {
	switch result.failure {
	case message.ConnectFailed, message.Reset, message.Timeout, message.ProtocolError:
	default:
		return 0
	}
	on := table.On5xx | table.OnGatewayError | table.OnReset
	if result.unsent {
		on |= table.OnResetBeforeRequest
	}
	if result.failure == message.ConnectFailed {
		on |= table.OnConnectFailure
	}
	if result.refused {
		on |= table.OnRefusedStream
	}
	return on
}

func responseTriggers(resp *message.Response) table.RetryOn {
	switch status := resp.Status; {
	case status == http.StatusConflict:
		return table.OnRetriable4xx
	case http.StatusBadGateway <= status && status <= http.StatusGatewayTimeout:
		return table.On5xx | table.OnGatewayError
	case status/100 == 5:
		return table.On5xx
	}
	return grpcTriggers[string(resp.Header.Get("grpc-status"))]
}

// backoff returns the wait before the nth retry: exponential, with full jitter.
func backoff(retry *table.Retry, n int) time.Duration {
	base := cmp.Or(retry.BaseInterval, 25*time.Millisecond)
	limit := cmp.Or(retry.MaxInterval, 10*base)
	ceiling := base
	for ; n > 1 && ceiling < limit; n-- {
		ceiling = 2*ceiling + base
	}
	return retry.MinInterval + rand.N(max(min(ceiling, limit), 1))
}
