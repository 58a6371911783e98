package agent

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
)

// Go's default is 100. An agent's heap is mostly caches, which every node holds and which seldom change.
const (
	busyGCPercent = 30
	idleGCPercent = 25
)

// gcTuner has the garbage collector save time while the agent starts or leads, and memory otherwise.
type gcTuner struct {
	setPercent func(int)

	mu   sync.Mutex
	busy int
}

// newGCTuner leaves the percentage alone if the environment has GOGC.
func newGCTuner() *gcTuner {
	// Nothing reads a heap profile, whose tables would take 1.5 MiB.
	runtime.MemProfileRate = 0
	return &gcTuner{setPercent: func(percent int) {
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(percent)
		}
	}}
}

// busyDuring counts the agent as busy until ctx ends. Once nothing keeps it busy, its spare memory goes back to the kernel.
func (t *gcTuner) busyDuring(ctx context.Context) {
	t.add(1)
	context.AfterFunc(ctx, func() {
		idle := t.add(-1)
		if idle {
			debug.FreeOSMemory()
		}
	})
}

func (t *gcTuner) add(change int) (idle bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.busy += change
	if t.busy > 0 {
		t.setPercent(busyGCPercent)
		return false
	}
	t.setPercent(idleGCPercent)
	return true
}
