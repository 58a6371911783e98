package health

import (
	"context"
	"log/slog"
	"time"
)

const retryInterval = 500 * time.Millisecond

// Reconcile calls sync at once, after each wake-up, and at every interval to
// repair drift, until ctx ends. It retries a failure sooner, records each
// result in the Outcome, and logs a failure once however long it lasts.
func (o *Outcome) Reconcile(
	ctx context.Context, log *slog.Logger, wake <-chan struct{}, interval time.Duration, sync func(context.Context) error,
) {
	retry := retryInterval
	for {
		err := sync(ctx)
		if ctx.Err() != nil {
			return
		}
		changed := o.Set(err)
		switch {
		case changed && err != nil:
			log.Warn("not in the wanted state; retrying", "error", err)
		case changed:
			log.Info("in the wanted state")
		}
		delay := interval
		if err != nil {
			delay = min(retry, interval)
			retry = min(2*retry, interval)
		} else {
			retry = retryInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-time.After(delay):
		}
	}
}
