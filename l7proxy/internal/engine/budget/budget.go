// Package budget shares the proxy's memory and processors among its tenants and their clients.
//
// Whatever a client makes the proxy hold is charged to an Account. When the sum nears the limit, the
// Accounts of those who hold the most are shed. Memory that the proxy can do without, such as a
// compressor, is borrowed by a Tenant from a Pool, and refused when there is little. Long computations take turns, by a Meter.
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
)

// Pool is memory that Tenants borrow for one purpose. What is taken from one leaves the others as they are.
type Pool uint8

// Traffic is part of the limit, and follows it. The others lie outside it, and keep the size that the first limit gave them.
const (
	Traffic Pool = iota
	Counters
	HashTables
	pools
)

var (
	poolNames = [pools]string{"traffic", "counters", "hash_tables"}
	// lendable is the most that Tenants borrow together, in sixteenths of the limit.
	lendable = [pools]int64{Traffic: 8, Counters: 3, HashTables: 4}
)

func (p Pool) String() string { return poolNames[p] }

// Budget is one proxy's memory for its clients. It is safe for concurrent use.
type Budget struct {
	sixteenth      atomic.Int64
	firstSixteenth int64
	// used leaves out dying, which the Accounts that have been shed still hold. It includes lent, which is for Traffic.
	used, dying, lent atomic.Int64
	lentOutside       [pools]atomic.Int64
	inKernel          atomic.Int64
	shards            [16]shard

	shedding sync.Mutex
	refused  atomic.Pointer[refusals]

	mu      sync.Mutex
	tenants map[*Tenant]struct{}
}

// New returns a Budget of limit bytes.
func New(limit int64) *Budget {
	b := &Budget{firstSixteenth: limit / 16, tenants: map[*Tenant]struct{}{}}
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
	borrowed  [pools]atomic.Int64
	dying     atomic.Int64 // its part of the Budget's
	// Shed counts the Accounts that were shed or refused memory, by whether they were idle.
	ShedIdle, ShedBusy atomic.Uint64
	// Refused counts the loans that it did not get, by Pool.
	Refused [pools]atomic.Uint64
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

// Borrow is BorrowFrom for Traffic.
func (t *Tenant) Borrow(size int64) bool { return t.BorrowFrom(Traffic, size) }

// Return is ReturnTo for Traffic.
func (t *Tenant) Return(size int64) { t.ReturnTo(Traffic, size) }

// BorrowFrom asks for memory that the caller can do without. A Tenant may have twice what is left to lend, so some always is.
func (t *Tenant) BorrowFrom(pool Pool, size int64) bool {
	if t == nil {
		return true
	}
	own, all := t.owe(pool, size)
	if own > 2*(t.budget.size(pool)-all) {
		t.owe(pool, -size)
		t.Refused[pool].Add(1)
		return false
	}
	return true
}

// ReturnTo gives back what was borrowed.
func (t *Tenant) ReturnTo(pool Pool, size int64) {
	if t != nil && size != 0 {
		t.owe(pool, -size)
	}
}

func (t *Tenant) owe(pool Pool, more int64) (own, all int64) {
	lent := &t.budget.lentOutside[pool]
	if pool == Traffic {
		lent = &t.budget.lent
		t.budget.used.Add(more)
	}
	return t.borrowed[pool].Add(more), lent.Add(more)
}

func (b *Budget) size(pool Pool) int64 {
	if pool == Traffic {
		return b.mark(lendable[pool])
	}
	return lendable[pool] * b.firstSixteenth
}
