package upstream

import (
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// weighed is three endpoints on a clock that the test moves.
type weighed struct {
	*weights
	t   *testing.T
	now netio.Instant
}

func newWeighed(t *testing.T, store *state.Store, config table.Utilization) *weighed {
	c := &cluster{members: make([]member, 3)}
	for i := range c.members {
		c.members[i].Address = netip.AddrPortFrom(netip.IPv6Loopback(), uint16(i+1))
	}
	c.group("")
	return &weighed{newWeights(store.NewLease(), "rule", &config, c), t, netio.Now()}
}

func (w *weighed) report(metrics ...string) {
	for i, text := range metrics {
		var fields message.Header
		fields.Add("endpoint-load-metrics", "TEXT "+text)
		w.take(int32(i), &fields, w.now)
	}
}

func (w *weighed) wantAfter(wait time.Duration, what string, want ...float64) {
	w.t.Helper()
	w.now = w.now.Add(wait)
	var got [3]float64
	for range 600 {
		got[w.draw(w.now)]++
	}
	for i := range got {
		if math.Abs(got[i]-want[i]) > 6 {
			w.t.Fatalf("%s: shares are %v, want %v", what, got, want)
		}
	}
}

func TestWeightsFollowTheirPeriods(t *testing.T) {
	w := newWeighed(t, new(state.Store), table.Utilization{Blackout: 10 * time.Second, Expiry: time.Minute, UpdatePeriod: time.Second})
	w.report("cpu_utilization=0.2", "cpu_utilization=0.6")
	w.wantAfter(9*time.Second, "in the blackout", 200, 200, 200)
	w.wantAfter(time.Second, "after it, with the median for the silent one", 300, 100, 200)
	w.report("cpu_utilization=0.6", "cpu_utilization=0.2")
	w.wantAfter(time.Second/2, "before the next update", 300, 100, 200)
	w.wantAfter(time.Second/2, "at the update", 100, 300, 200)
	w.wantAfter(time.Minute, "once expired", 200, 200, 200)
	w.report("cpu_utilization=0.2", "cpu_utilization=0.6")
	w.wantAfter(9*time.Second, "in a new blackout", 200, 200, 200)
	w.wantAfter(time.Second, "after that", 300, 100, 200)
}

func TestWeightsOutliveTheTable(t *testing.T) {
	store, config := new(state.Store), table.Utilization{Expiry: time.Hour}
	newWeighed(t, store, config).report("cpu_utilization=0.2", "cpu_utilization=0.6")
	newWeighed(t, store, config).wantAfter(0, "in the next table", 300, 100, 200)
}

func TestExtremeReportsKeepTheSharesSound(t *testing.T) {
	w := newWeighed(t, new(state.Store), table.Utilization{Expiry: time.Hour})
	const vast = "cpu_utilization=1,rps_fractional=1.7e308"
	w.report(vast, vast, "cpu_utilization=1e-300,rps_fractional=1e300")
	w.wantAfter(0, "weights near and past the largest float", 200, 200, 200)
}
