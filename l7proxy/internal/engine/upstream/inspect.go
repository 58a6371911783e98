package upstream

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// verdicts is the health of one backend's endpoints, as one compiled rule sees it.
type verdicts struct{ table.Health }

// verdictsKey is unique to the lease, whose address cannot be reused: its rule keeps it alive for as long as the key exists.
func verdictsKey(lease *state.Lease, config *table.Backend) string {
	return fmt.Sprintf("%p|%p", lease, config)
}

func publishHealth(lease *state.Lease, config *table.Backend, health table.Health) {
	state.Get(lease, verdictsKey(lease, config), func() verdicts { return verdicts{health} })
}

// Forecast is what the balancer would now do with one of a rule's backends.
type Forecast struct {
	// Weight is the backend's own, plus its part of those of failing backends. It is 0 if others take over its requests.
	Weight float64
	// Health is indexed like the backend's endpoints, and nil if the rule checks none.
	Health table.Health
	// Panicking says that unhealthy endpoints get requests too.
	Panicking bool
	// Status is that of the proxy's own answer, or 0 if requests reach an endpoint.
	Status int
}

// Forecasts returns one for each of rule's Backends, and changes no state.
// lease is the one that rule was built with, or nil to take every endpoint as healthy.
func Forecasts(lease *state.Lease, rule *table.Rule) []Forecast {
	s := inertSplit(lease, rule)
	forecasts := make([]Forecast, len(s.shares))
	substitutes, substitutesWeight := s.substitutes(nil)
	var passedOn float64
	for i := range s.shares {
		forecasts[i] = s.shares[i].forecast()
		if len(substitutes) > 0 && s.shares[i].failing() {
			passedOn += forecasts[i].Weight
			forecasts[i].Weight = 0
		}
	}
	for i := range s.shares {
		if slices.Contains(substitutes, &s.shares[i]) {
			forecasts[i].Weight += passedOn * forecasts[i].Weight / float64(substitutesWeight)
		}
	}
	return forecasts
}

func (s *share) forecast() Forecast {
	f := Forecast{Weight: float64(s.weight)}
	if s.backend == nil {
		f.Status = invalidBackend.Serve(nil).Status
		return f
	}
	f.Health = s.backend.health
	f.Panicking = s.backend.panicking()
	if len(s.backend.cluster.serving) == 0 || s.backend.search(new(choice), f.Panicking) < 0 {
		f.Status = failureResponse(message.NoEndpoints).Status
	}
	return f
}

// inertSplit returns rule's split with the running rule's view of health, but with no pools, breakers or handlers.
func inertSplit(lease *state.Lease, rule *table.Rule) *split {
	s := &split{traffic: cmp.Or(rule.Traffic, &defaultTraffic), shares: make([]share, len(rule.Backends))}
	for i, ref := range rule.Backends {
		s.shares[i].weight = uint64(ref.Weight)
		if ref.Backend == nil {
			continue
		}
		b := &backend{requestSettings: requestSettings{traffic: s.traffic}, cluster: new(cluster)}
		for _, e := range ref.Backend.Endpoints {
			b.cluster.members = append(b.cluster.members, member{Endpoint: e})
		}
		b.cluster.group("")
		if lease != nil {
			published, _ := state.Peek[verdicts](lease, verdictsKey(lease, ref.Backend))
			b.health = published.Health
		}
		s.shares[i].backend = b
	}
	return s
}
