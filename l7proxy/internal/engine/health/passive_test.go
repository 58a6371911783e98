package health

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

func watchHosts(t *testing.T, store *state.Store, config Passive, hosts ...int) table.Health {
	lease := store.NewLease()
	t.Cleanup(lease.Release)
	var targets []table.Target
	for _, host := range hosts {
		targets = append(targets, table.Target{Key: fmt.Sprint(host)})
	}
	return (&Check{Passive: &config}).Watch(lease, "rule", targets)
}

func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestSuccessRateEjectsTheOutlierGivenEnoughRequests(t *testing.T) {
	for volume, wantHealthy := range map[int]bool{successRateVolume - 1: true, successRateVolume: false} {
		synctest.Test(t, func(t *testing.T) {
			h := watchHosts(t, new(state.Store), Passive{Interval: time.Second, BaseEjection: time.Minute, MaxEjectionPercent: 100}, 0, 1, 2, 3, 4)
			for i := range 5 * volume {
				status := http.StatusOK
				if i%10 == 0 { // half of host 0's
					status = http.StatusInternalServerError
				}
				h.Observe(i%5, status, "")
			}
			advance(time.Second)
			if h.Healthy(0) != wantHealthy || !h.Healthy(1) {
				t.Errorf("with %d requests each, the outlier is healthy: %t, and its peer: %t", volume, h.Healthy(0), h.Healthy(1))
			}
		})
	}
}

func TestEjectionsLengthenUpToACap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := watchHosts(t, new(state.Store), Passive{Interval: time.Second, BaseEjection: 2 * time.Minute, Consecutive5xx: 1, MaxEjectionPercent: 100}, 0)
		for _, length := range []time.Duration{2 * time.Minute, 4 * time.Minute, maxEjection, maxEjection} {
			h.Observe(0, 0, message.ConnectFailed)
			advance(length - time.Second)
			if h.Healthy(0) {
				t.Fatalf("back before %v", length)
			}
			advance(time.Second)
			if !h.Healthy(0) {
				t.Fatalf("not back after %v", length)
			}
		}
	})
}

func TestEjectionsSurviveAChangeOfEndpoints(t *testing.T) {
	store, config := new(state.Store), Passive{Interval: time.Hour, BaseEjection: time.Hour, Consecutive5xx: 1, MaxEjectionPercent: 100}
	before := watchHosts(t, store, config, 7, 8)
	before.Observe(0, 0, message.ClientGone)
	before.Observe(1, http.StatusBadGateway, "")
	if after := watchHosts(t, store, config, 8, 9, 7); after.Healthy(0) || !after.Healthy(1) || !after.Healthy(2) {
		t.Error("want only the endpoint that failed to be ejected")
	}
}
