package engine

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

func TestRefusedBorrowingIsCountedByNamespaceAndPool(t *testing.T) {
	memory, registry := budget.New(1<<20), prometheus.NewPedanticRegistry()
	newHarness(t, Config{Budget: memory, Metrics: registry})
	// As under an engine that drains, the namespace has two Tenants.
	for range 2 {
		memory.Tenant(new(state.Store).NewLease(), "shop").BorrowFrom(budget.HashTables, 1<<20)
	}
	var series []string
	for _, family := range must(registry.Gather())(t) {
		for _, m := range family.GetMetric() {
			if family.GetName() == "weft_proxy_borrowing_refused_total" {
				series = append(series, fmt.Sprintln(m.GetLabel()[0].GetValue(), m.GetLabel()[1].GetValue(), m.GetCounter().GetValue()))
			}
		}
	}
	equal(t, "series", strings.Join(series, ""), "shop hash_tables 2\n")
}
