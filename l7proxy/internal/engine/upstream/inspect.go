package upstream

import (
	"fmt"

	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// DefaultRequestTimeout applies to a rule that sets none.
const DefaultRequestTimeout = defaultRequestTimeout

// verdicts is the health of one backend's endpoints, as one compiled rule sees it.
type verdicts struct{ table.Health }

// verdictsKey is private to the lease. That is kept alive by its rule for as long as the key exists.
func verdictsKey(lease *state.Lease, config *table.Backend) string {
	return fmt.Sprintf("%p|%p", lease, config)
}

func publishHealth(lease *state.Lease, config *table.Backend, health table.Health) {
	state.Get(lease, verdictsKey(lease, config), func() verdicts { return verdicts{health} })
}

// HealthOf returns the verdicts on config's endpoints for the rule that was built with lease, or nil if it checks none.
func HealthOf(lease *state.Lease, config *table.Backend) table.Health {
	found, _ := state.Peek[verdicts](lease, verdictsKey(lease, config))
	return found.Health
}
