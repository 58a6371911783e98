// Package governor keeps the proxy's process within a limit on its memory. It sets the garbage
// collector's limit, and leaves clients less when the configuration takes more.
//
// It touches the Go runtime's settings, and reads the process's cgroup.
package governor

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

const (
	// DefaultLimit applies outside a container that has a limit.
	DefaultLimit = 512 << 20
	// SmallestLimit leaves clients 32 MiB or more.
	SmallestLimit = 128 << 20
	// program is the pages of the executable, and what the runtime does not count.
	program = 64 << 20

	// A collection reads every goroutine's stack, and delays all requests meanwhile. So once clients hold one part in crowded
	// of their memory, the heap may grow further between two, up to the limit.
	crowded, usualPercent, crowdedPercent = 8, 100, 400

	// What is loaded lives long, and keeps every page that it shares with garbage. So there is little garbage meanwhile.
	loadingPercent = 20

	// The kernel's own records of the sockets are taken to be one part in socketsPart of what clients hold.
	socketsPart = 8

	interval = 250 * time.Millisecond
	// rereadEvery lets the limit follow a container that is resized.
	rereadEvery = 40
)

// Limit returns asked, or for zero the container's limit, or DefaultLimit.
func Limit(asked int64) int64 {
	if asked > 0 {
		return asked
	}
	limit, err := memlimit.FromCgroup()
	if err != nil {
		return DefaultLimit
	}
	return max(int64(limit), SmallestLimit)
}

// ForClients returns the most of a limit that clients may hold.
func ForClients(limit int64) int64 { return limit / 2 }

// ForConfiguration returns the most of a limit that tenants' expressions, templates and pages may take.
func ForConfiguration(limit int64) int64 { return limit / 4 }

// Loading has the collector run often, until done is called.
func Loading() (done func()) {
	before := debug.SetGCPercent(loadingPercent)
	return sync.OnceFunc(func() {
		debug.FreeOSMemory()
		debug.SetGCPercent(before)
	})
}

// Run governs until ctx ends. asked is as for Limit.
func Run(ctx context.Context, asked int64, clients *budget.Budget) {
	samples := []metrics.Sample{
		{Name: "/gc/cycles/total:gc-cycles"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/gc/gogc:percent"},
	}
	var limit, unexplained, heldBefore int64
	var cycles uint64
	for round, tick := 0, time.Tick(interval); ; round++ {
		if round%rereadEvery == 0 {
			limit = Limit(asked)
		}
		metrics.Read(samples)
		live, inKernel := int64(samples[1].Value.Uint64()+samples[2].Value.Uint64()), clients.InKernel()
		held := clients.Used() - inKernel
		// The live heap is known only as of a collection.
		if now := samples[0].Value.Uint64(); now != cycles {
			cycles, unexplained = now, max(live-max(held, heldBefore), 0)
		}
		heldBefore = held
		forHeap, forClients := divide(limit, live, unexplained, inKernel+held/socketsPart)
		debug.SetMemoryLimit(forHeap)
		clients.SetLimit(forClients)
		// Any other percentage is that of Loading.
		switch percent := samples[3].Value.Uint64(); {
		case os.Getenv("GOGC") != "":
		case percent == usualPercent && held > forClients/crowded:
			debug.SetGCPercent(crowdedPercent)
		case percent == crowdedPercent && held < forClients/crowded/2:
			debug.SetGCPercent(usualPercent)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// divide leaves a fifth for garbage. The heap's limit stays above what is live, or the collector would do nothing else.
func divide(limit, live, unexplained, inKernel int64) (forHeap, forClients int64) {
	usable := limit - program
	forClients = min(max(usable*4/5-unexplained, ForClients(limit)/2), ForClients(limit))
	return max(usable-inKernel, live*5/4), forClients
}
