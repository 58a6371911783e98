// Package budget shares the proxy's memory and processors among its tenants and their clients.
//
// Whatever a client makes the proxy hold is charged to an Account. When the sum nears the limit, the
// Accounts of those who hold the most are shed. Memory that the proxy can do without, such as a
// compressor, is borrowed by a Tenant, and refused when there is little. Long computations take turns, by a Meter.
//
// A nil Account or Tenant grants everything. The package touches nothing outside the process.
package budget

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// Marks on the way to the limit, in sixteenths of it.
const (
	// refuseAbove is where those who have just been shed get nothing more.
	refuseAbove = 12
	shedDownTo  = 13
	shedAbove   = 14
	// ceiling includes what has been shed and is not yet free. Above it, the Tenants that hold such memory get no more.
	ceiling = 20
	// lendable is the most that Tenants borrow together.
	lendable = 8
)

// Budget is one proxy's memory for its clients. It is safe for concurrent use.
type Budget struct {
	sixteenth atomic.Int64
	// used leaves out dying, which the Accounts that have been shed still hold. It includes lent.
	used, dying, lent atomic.Int64
	inKernel          atomic.Int64
	shards            [16]shard

	shedding sync.Mutex
	refused  atomic.Pointer[refusals]

	mu      sync.Mutex
	tenants map[*Tenant]struct{}
}

// New returns a Budget of limit bytes.
func New(limit int64) *Budget {
	b := &Budget{tenants: map[*Tenant]struct{}{}}
	b.SetLimit(limit)
	return b
}

// SetLimit takes effect when memory is next asked for.
func (b *Budget) SetLimit(limit int64) { b.sixteenth.Store(limit / 16) }

// Limit returns the limit in bytes.
func (b *Budget) Limit() int64 { return b.mark(16) }

// Used returns the bytes that are held.
func (b *Budget) Used() int64 { return b.used.Load() + b.dying.Load() }

// InKernel returns the part of Used that sockets hold.
func (b *Budget) InKernel() int64 { return b.inKernel.Load() }

func (b *Budget) mark(sixteenths int64) int64 { return sixteenths * b.sixteenth.Load() }

// Ping returns once it has had each of the locks that requests need.
func (b *Budget) Ping() {
	b.shedding.Lock()
	defer b.shedding.Unlock()
	for i := range b.shards {
		b.shards[i].each(func(*Account) bool { return false })
	}
}

// Tenant is one namespace's part in a Budget.
type Tenant struct {
	Namespace string
	budget    *Budget
	borrowed  atomic.Int64
	dying     atomic.Int64 // its part of the Budget's
	// Shed counts the Accounts that were shed or refused memory, by whether they were idle.
	ShedIdle, ShedBusy atomic.Uint64
}

// Tenant returns a namespace's Tenant, which is the same for as long as some lease holds it.
func (b *Budget) Tenant(lease *state.Lease, namespace string) *Tenant {
	return state.Get(lease, namespace, func() *Tenant {
		t := &Tenant{Namespace: namespace, budget: b}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.tenants[t] = struct{}{}
		return t
	})
}

// Tenants returns those that some lease holds.
func (b *Budget) Tenants() []*Tenant {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Keys(b.tenants))
}

// Stop implements state.Stopper.
func (t *Tenant) Stop() {
	t.budget.mu.Lock()
	defer t.budget.mu.Unlock()
	delete(t.budget.tenants, t)
}

// Borrow asks for memory that the caller can do without. A Tenant may have twice what is left to lend, so some always is.
func (t *Tenant) Borrow(size int64) bool {
	if t == nil {
		return true
	}
	b := t.budget
	b.used.Add(size)
	own, all := t.borrowed.Add(size), b.lent.Add(size)
	if own > 2*(b.mark(lendable)-all) {
		t.Return(size)
		return false
	}
	return true
}

// Return gives back what was borrowed.
func (t *Tenant) Return(size int64) {
	if t != nil && size != 0 {
		t.borrowed.Add(-size)
		t.budget.lent.Add(-size)
		t.budget.used.Add(-size)
	}
}
