package upstream

import (
	"context"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

func TestTimeoutDefaults(t *testing.T) {
	const idle = 5 * time.Minute
	second, off := new(time.Second), new(time.Duration(0))
	for name, test := range map[string]struct {
		rule table.Rule
		want timeouts
	}{
		"none":            {table.Rule{}, timeouts{head: 15 * time.Second, idle: idle}},
		"off":             {table.Rule{Timeouts: table.Timeouts{Request: off}}, timeouts{}},
		"request":         {table.Rule{Timeouts: table.Timeouts{Request: second}}, timeouts{request: time.Second, idle: time.Hour}},
		"backend request": {table.Rule{Timeouts: table.Timeouts{BackendRequest: second}}, timeouts{request: time.Second, try: time.Second, idle: time.Hour}},
		"backend off":     {table.Rule{Timeouts: table.Timeouts{BackendRequest: off}}, timeouts{}},
		"with retries": {
			table.Rule{Timeouts: table.Timeouts{BackendRequest: second}, Retry: &table.Retry{}},
			timeouts{head: 15 * time.Second, try: time.Second, idle: idle},
		},
	} {
		if got := newTimeouts(&test.rule, idle); got != test.want {
			t.Errorf("%s: got %+v, want %+v", name, got, test.want)
		}
	}
}

func TestBackoffGrowsToItsCap(t *testing.T) {
	for n, milliseconds := range map[int]int{1: 25, 2: 75, 3: 175, 4: 250, 1000: 250} {
		var longest time.Duration
		for range 1000 {
			longest = max(longest, backoff(&table.Retry{}, n))
		}
		if ceiling := time.Duration(milliseconds) * time.Millisecond; longest >= ceiling || longest < ceiling*9/10 {
			t.Errorf("retry %d: longest wait %v, want just under %v", n, longest, ceiling)
		}
	}
}

func TestBudgetForgets(t *testing.T) {
	b := newBudget(table.RetryBudget{Percent: 50, Interval: 10 * time.Second, MinRetries: 2, MinInterval: time.Second})
	takeAll := func(at time.Duration) (n int) {
		for b.takeRetry(netio.Instant(at)) {
			n++
		}
		return n
	}
	for range 10 {
		b.countRequest(netio.Instant(time.Hour))
	}
	for _, step := range []struct {
		after time.Duration
		want  int
	}{{0, 10}, {500 * time.Millisecond, 0}, {time.Second, 2}, {time.Minute, 2}} {
		if got := takeAll(time.Hour + step.after); got != step.want {
			t.Errorf("after %v: %d retries, want %d", step.after, got, step.want)
		}
	}
}

func TestSemaphoreLosesNoSlotToAWaiterWhoLeft(t *testing.T) {
	var s semaphore
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if !s.tryAcquire(1) || s.tryAcquire(1) || s.wait(gone, func() bool { return false }) {
		t.Fatal("the semaphore admitted other than one")
	}
	s.release()
	if !s.tryAcquire(1) {
		t.Fatal("the slot was lost")
	}
}
