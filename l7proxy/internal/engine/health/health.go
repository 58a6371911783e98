// Package health judges endpoints: actively by probing them, and passively by
// the outcome of real requests. Its verdicts are kept in the engine's state, so
// they survive changes to routes and to the set of endpoints.
//
// It touches only the network, through the dialer of each target.
package health

import (
	"fmt"

	"golang.org/x/time/rate"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// ProbesPerSecond is the most that one namespace's checks send. Beyond it their intervals stretch.
const ProbesPerSecond = 1000

// Check is a table.HealthCheck. An endpoint is healthy if both halves, where set, say so.
type Check struct {
	Active  *Active
	Passive *Passive
}

// Watch implements table.HealthCheck.
func (c *Check) Watch(lease *state.Lease, key string, targets []table.Target) table.Health {
	w := new(watch)
	if c.Active != nil {
		for _, target := range targets {
			pace := state.Get(lease, target.Namespace, func() *rate.Limiter { return rate.NewLimiter(ProbesPerSecond, ProbesPerSecond/10) })
			// The key leaves out the rule: all rules that probe an endpoint alike share one prober.
			name := fmt.Sprintf("%s %d %#v", target.Key, target.Protocol, *c.Active)
			w.probers = append(w.probers, state.Get(lease, name, func() *prober { return startProber(*c.Active, target, pace) }))
		}
	}
	if c.Passive != nil {
		name := fmt.Sprintf("%s %#v", key, *c.Passive)
		w.detector = state.Get(lease, name, func() *detector { return startDetector(*c.Passive) })
		w.hosts = w.detector.track(targets, w.probers)
	}
	return w
}

type watch struct {
	probers  []*prober
	detector *detector
	hosts    []*host
}

func (w *watch) Healthy(target int) bool {
	return (w.probers == nil || w.probers[target].healthy.Load()) && (w.hosts == nil || !w.hosts[target].ejected.Load())
}

func (w *watch) Observe(target, status int, failure message.Failure) {
	// Neither a client that left nor the proxy's own breaker says anything about the endpoint.
	if w.hosts != nil && failure != message.ClientGone && failure != message.Overflow {
		w.detector.observe(w.hosts[target], status)
	}
}
