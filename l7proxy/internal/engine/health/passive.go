package health

import (
	"context"
	"log/slog"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Envoy's defaults, for which BackendTrafficPolicy has no fields.
const (
	maxEjection          = 300 * time.Second
	minComparedHosts     = 5
	successRateVolume    = 100
	successRateDeviation = 1.9
	failurePercentVolume = 50
)

// Passive says when real requests get an endpoint ejected. A count of zero switches its detector off.
type Passive struct {
	Interval, BaseEjection time.Duration

	Consecutive5xx, ConsecutiveGateway int
	// SplitLocal counts tries that got no answer towards ConsecutiveLocal alone. Otherwise they count as 503.
	SplitLocal       bool
	ConsecutiveLocal int
	FailurePercent   int

	MaxEjectionPercent int
	AlwaysEjectOne     bool
}

// host is one endpoint as one rule sees it.
type host struct {
	endpoint table.Endpoint
	ejected  atomic.Bool

	run5xx, runGateway, runLocal atomic.Int64 // failures in a row
	successes, failures          atomic.Int64 // since the last sweep

	// Guarded by detector.mu.
	prober    *prober
	passes    uint64 // the prober's, when the host was ejected
	ejections int    // recent ones, which lengthen the next
	until     time.Time
}

// detector ejects the outliers among one backend's endpoints.
type detector struct {
	config Passive
	stop   context.CancelFunc

	mu    sync.Mutex
	hosts map[string]*host
}

func startDetector(config Passive) *detector {
	ctx, stop := context.WithCancel(context.Background())
	d := &detector{config: config, stop: stop}
	go func() {
		for tick := time.Tick(config.Interval); ; {
			select {
			case <-ctx.Done():
				return
			case <-tick:
				d.sweep()
			}
		}
	}()
	return d
}

// Stop implements state.Stopper.
func (d *detector) Stop() { d.stop() }

// track replaces the set of endpoints, keeping what is known of those that stay.
func (d *detector) track(targets []table.Target, probers []*prober) []*host {
	d.mu.Lock()
	defer d.mu.Unlock()
	ordered := make([]*host, len(targets))
	known := d.hosts
	d.hosts = make(map[string]*host, len(targets))
	for i, target := range targets {
		h := known[target.Key]
		if h == nil {
			h = &host{endpoint: target.Endpoint}
		}
		h.prober = nil
		if probers != nil {
			h.prober = probers[i]
		}
		ordered[i], d.hosts[target.Key] = h, h
	}
	return ordered
}

// observe takes a lock only to eject. status is zero for a try that got no answer.
func (d *detector) observe(h *host, status int) {
	unanswered := status == 0
	eject := false
	if d.config.SplitLocal {
		eject = extend(&h.runLocal, unanswered, d.config.ConsecutiveLocal)
	} else if unanswered {
		status = http.StatusServiceUnavailable
	}
	if status != 0 {
		failed := status >= http.StatusInternalServerError
		if failed {
			h.failures.Add(1)
		} else {
			h.successes.Add(1)
		}
		gateway := status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
		eject = extend(&h.run5xx, failed, d.config.Consecutive5xx) || eject
		eject = extend(&h.runGateway, gateway, d.config.ConsecutiveGateway) || eject
	}
	if eject {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.eject(h, "consecutive failures")
	}
}

// extend lengthens or ends a run of failures, and starts it anew when it reaches threshold.
func extend(run *atomic.Int64, failed bool, threshold int) (reached bool) {
	reached = failed && threshold > 0 && run.Add(1) >= int64(threshold)
	if (reached || !failed) && run.Load() != 0 {
		run.Store(0)
	}
	return reached
}

func (d *detector) eject(h *host, reason string) {
	out := 1
	for _, other := range d.hosts {
		if other.ejected.Load() {
			out++
		}
	}
	allowed := out*100 <= d.config.MaxEjectionPercent*len(d.hosts) || out == 1 && d.config.AlwaysEjectOne
	if !allowed || h.ejected.Swap(true) {
		return
	}
	if time.Duration(h.ejections)*d.config.BaseEjection < maxEjection {
		h.ejections++
	}
	length := min(time.Duration(h.ejections)*d.config.BaseEjection, max(maxEjection, d.config.BaseEjection))
	h.until = time.Now().Add(length)
	if h.prober != nil {
		h.passes = h.prober.passes.Load()
	}
	slog.Info("endpoint ejected", "vpc", h.endpoint.VPC, "endpoint", h.endpoint.Address, "reason", reason, "for", length)
}

// sample is one host's requests between two sweeps.
type sample struct {
	host    *host
	volume  int64
	success float64 // percent
}

func (d *detector) sweep() {
	d.mu.Lock()
	defer d.mu.Unlock()
	var samples []sample
	for _, h := range d.hosts {
		good, bad := h.successes.Swap(0), h.failures.Swap(0)
		if h.ejected.Load() {
			h.readmit()
			continue
		}
		h.ejections = max(h.ejections-1, 0)
		if volume := good + bad; volume > 0 {
			samples = append(samples, sample{h, volume, 100 * float64(good) / float64(volume)})
		}
	}
	compared := busy(samples, successRateVolume)
	floor := successFloor(compared)
	for _, s := range compared {
		if s.success < floor {
			d.eject(s.host, "success rate below its peers'")
		}
	}
	for _, s := range busy(samples, failurePercentVolume) {
		if threshold := d.config.FailurePercent; threshold > 0 && 100-s.success >= float64(threshold) {
			d.eject(s.host, "failure percentage")
		}
	}
}

// readmit ends an ejection that has run its time, or after which a probe has passed.
func (h *host) readmit() {
	probed := h.prober != nil && h.prober.healthy.Load() && h.prober.passes.Load() > h.passes
	if probed || !time.Now().Before(h.until) {
		h.run5xx.Store(0)
		h.runGateway.Store(0)
		h.runLocal.Store(0)
		h.ejected.Store(false)
	}
}

// busy returns the samples with enough requests to judge by, if there are enough of those.
func busy(samples []sample, volume int64) (enough []sample) {
	for _, s := range samples {
		if s.volume >= volume {
			enough = append(enough, s)
		}
	}
	if len(enough) < minComparedHosts {
		return nil
	}
	return enough
}

func successFloor(samples []sample) float64 {
	var sum, squares float64
	n := float64(len(samples))
	for _, s := range samples {
		sum += s.success
	}
	for _, s := range samples {
		squares += (s.success - sum/n) * (s.success - sum/n)
	}
	return sum/n - successRateDeviation*math.Sqrt(squares/n)
}
