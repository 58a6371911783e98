package governor

import (
	"context"
	"runtime/debug"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

func TestHowTheLimitIsDivided(t *testing.T) {
	const mib = 1 << 20
	for name, test := range map[string]struct{ limit, live, unexplained, inKernel, forHeap, forClients int64 }{
		"at rest, clients may have half":              {limit: 512, live: 20, unexplained: 20, forHeap: 448, forClients: 256},
		"what sockets hold comes off the heap":        {limit: 512, live: 20, inKernel: 100, forHeap: 348, forClients: 256},
		"a large configuration leaves clients less":   {limit: 564, live: 200, unexplained: 200, forHeap: 500, forClients: 200},
		"clients always keep a quarter":               {limit: 512, live: 340, unexplained: 340, forHeap: 448, forClients: 128},
		"the heap's limit stays above what is live":   {limit: 512, live: 800, unexplained: 800, forHeap: 1000, forClients: 128},
		"the smallest limit leaves clients something": {limit: SmallestLimit / mib, live: 40, unexplained: 40, forHeap: 64, forClients: 32},
	} {
		forHeap, forClients := divide(test.limit*mib, test.live*mib, test.unexplained*mib, test.inKernel*mib)
		if forHeap != test.forHeap*mib || forClients != test.forClients*mib {
			t.Errorf("%s: the heap has %d MiB and clients %d, want %d and %d", name, forHeap/mib, forClients/mib, test.forHeap, test.forClients)
		}
	}
}

func TestALimitThatIsNotGivenIsStillUsable(t *testing.T) {
	if got := Limit(0); got < SmallestLimit || got > 1<<50 {
		t.Errorf("the limit is %d", got)
	}
}

func TestTheCollectorAndTheClientsGetTheirLimits(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	ctx, stop := context.WithCancel(t.Context())
	stop()
	clients := budget.New(0)
	Run(ctx, 1<<30, clients)
	if heap := debug.SetMemoryLimit(-1); heap != 1<<30-program || clients.Limit() != 512<<20 {
		t.Errorf("the heap may have %d bytes, and clients %d", heap, clients.Limit())
	}
}

func TestCollectionsAreRarerWhileClientsHoldMuch(t *testing.T) {
	t.Setenv("GOGC", "")
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	defer debug.SetGCPercent(debug.SetGCPercent(usualPercent))
	ctx, stop := context.WithCancel(t.Context())
	stop()
	clients, account := budget.New(1<<30), new(budget.Account)
	clients.Open(account, budget.HolderFunc(func(bool) {}), nil, budget.Client{})
	for _, step := range []struct {
		change int64
		want   int
	}{{1 << 20, usualPercent}, {100 << 20, crowdedPercent}, {-100 << 20, usualPercent}} {
		account.Keep(step.change)
		Run(ctx, 1<<30, clients)
		got := debug.SetGCPercent(step.want)
		if got != step.want {
			t.Errorf("with %d MiB held the percentage is %d, want %d", clients.Used()>>20, got, step.want)
		}
	}
}
