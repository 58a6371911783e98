package budget

import (
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// Holder is a connection, a stream or a flow.
type Holder interface {
	// Shed ends it, and must not block. Its Account may have been closed meanwhile.
	Shed(idle bool)
}

// HolderFunc adapts a function to Holder.
type HolderFunc func(idle bool)

// Shed calls f.
func (f HolderFunc) Shed(idle bool) { f(idle) }

// Client tells a Tenant's clients apart.
type Client struct {
	address netip.Addr
	origin  uint64
}

// ClientAt takes an IPv6 network for one client, since a host can use all of it. origin, if not zero, tells pods apart.
func ClientAt(address netip.Addr, origin uint64) Client {
	if address.Is6() {
		address = netip.PrefixFrom(address, 64).Masked().Addr()
	}
	return Client{address, origin}
}

// Activity decides which of a client's Accounts is shed first. The first listed is.
type Activity uint8

// The activities.
const (
	Idle Activity = iota
	Busy
	// Carrying is for a connection whose streams have Accounts of their own.
	Carrying
)

// Account is the memory of one Holder. It is safe for concurrent use.
type Account struct {
	budget         *Budget
	shard          *shard
	previous, next *Account // guarded by the shard

	mu sync.Mutex
	standing
	// taken is the part of held that End gives back.
	taken int64
	open  bool
	shed  atomic.Bool // set with the lock held
}

// standing is what a choice among Accounts goes by.
type standing struct {
	holder   Holder
	tenant   *Tenant
	client   Client
	held     int64
	activity Activity
	since    time.Duration // when it last fell idle
}

// Epoch is where the engine's monotonic clock starts.
var Epoch = time.Now()

func now() time.Duration { return time.Since(Epoch) }

// Open enters a, which is new or has been closed, as idle and holding nothing.
func (b *Budget) Open(a *Account, holder Holder, tenant *Tenant, client Client) {
	b.open(a, standing{holder: holder, tenant: tenant, client: client, since: now()})
}

// OpenStream enters stream as busy, for the Tenant and the client of its connection's Account a.
func (a *Account) OpenStream(stream *Account, holder Holder) {
	a.mu.Lock()
	tenant, client := a.tenant, a.client
	a.mu.Unlock()
	a.budget.open(stream, standing{holder: holder, tenant: tenant, client: client, activity: Busy})
}

func (b *Budget) open(a *Account, s standing) {
	a.mu.Lock()
	a.budget, a.shard = b, &b.shards[rand.IntN(len(b.shards))]
	a.standing, a.taken, a.open = s, 0, true
	if a.shed.Load() {
		a.shed.Store(false)
	}
	a.mu.Unlock()
	a.shard.add(a)
}

// Close gives everything back. If a was shed, Shed may yet be called, so the Holder must not be reused.
func (a *Account) Close() (shed bool) {
	a.shard.remove(a)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.add(-a.held)
	a.open, a.holder, a.tenant = false, nil, nil
	return a.shed.Load()
}

// Hold names who is told from now on if a is shed.
func (a *Account) Hold(holder Holder) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.holder = holder
	if a.shed.Load() {
		go holder.Shed(false)
	}
}

// WasShed reports whether a has been chosen to go.
func (a *Account) WasShed() bool { return a != nil && a.shed.Load() }

// Assign moves a, with all that it holds, to another Tenant and client, unless it has been shed.
func (a *Account) Assign(tenant *Tenant, client Client) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.shed.Load() {
		a.tenant, a.client = tenant, client
	}
}

// Tenant returns whom a is assigned to.
func (a *Account) Tenant() *Tenant {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.tenant
}

// Begin marks a as no longer idle.
func (a *Account) Begin(activity Activity) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.activity = activity
}

// End marks a as idle, and gives back what Take and Charge have added.
func (a *Account) End() { a.EndAt(now()) }

// EndAt is End for a caller that knows the time since Epoch.
func (a *Account) EndAt(now time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.add(-a.taken)
	a.taken, a.activity, a.since = 0, Idle, now
}

// Take asks for memory that a request needs. Under pressure others are shed for it, unless its own client is the one to go.
func (a *Account) Take(size int64) bool {
	if a == nil {
		return true
	}
	granted := !a.refused(size) && a.change(size, size)
	if granted {
		granted = a.budget.relieve(a)
	}
	return granted
}

// Charge adds memory that a request holds already or, if size is negative, gives some back.
func (a *Account) Charge(size int64) {
	if a != nil && size != 0 && a.change(size, size) && size > 0 {
		a.budget.relieve(a)
	}
}

// Keep is Charge for memory that outlasts a request.
func (a *Account) Keep(size int64) {
	if a != nil && size != 0 && a.change(size, 0) && size > 0 {
		a.budget.relieve(a)
	}
}

// KeepInKernel is Keep for a socket's queues. The caller gives them back, even after Close.
func (a *Account) KeepInKernel(size int64) {
	if a != nil && size != 0 {
		a.budget.inKernel.Add(size)
		a.Keep(size)
	}
}

// Admit is Take for memory that outlasts a request.
func (a *Account) Admit(size int64) bool {
	return !a.refused(size) && a.change(size, 0) && a.budget.relieve(a)
}

// refused reports whether more memory is out of the question, and counts that.
func (a *Account) refused(size int64) bool {
	b := a.budget
	used := b.used.Load() + size
	if used <= b.mark(refuseAbove) && used+b.dying.Load() <= b.mark(ceiling) {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	owing := a.tenant == nil || a.tenant.dying.Load() > 0
	tooMuch := owing && used+b.dying.Load() > b.mark(ceiling) || a.held+size > b.mark(shedDownTo)
	refused := a.open && (tooMuch || b.refused.Load().has(a.tenant, a.client))
	if refused && a.tenant != nil {
		a.tenant.ShedBusy.Add(1)
	}
	return refused
}

// change reports whether a is still in use.
func (a *Account) change(held, taken int64) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open {
		a.add(held)
		a.taken += taken
	}
	return a.open && !a.shed.Load()
}

// add needs a.mu.
func (a *Account) add(size int64) {
	a.held += size
	switch {
	case size == 0:
	case a.shed.Load():
		a.budget.dying.Add(size)
		if a.tenant != nil {
			a.tenant.dying.Add(size)
		}
	default:
		a.budget.used.Add(size)
	}
}

// shard is a part of the list of open Accounts.
type shard struct {
	mu    sync.Mutex
	first *Account
	count int
	_     [40]byte // a cache line to itself
}

func (s *shard) add(a *Account) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a.previous, a.next = nil, s.first
	if s.first != nil {
		s.first.previous = a
	}
	s.first = a
	s.count++
}

func (s *shard) remove(a *Account) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.next != nil {
		a.next.previous = a.previous
	}
	if a.previous != nil {
		a.previous.next = a.next
	} else {
		s.first = a.next
	}
	a.previous, a.next = nil, nil
	s.count--
}

func (s *shard) len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count
}

func (s *shard) each(yield func(*Account) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for a := s.first; a != nil && yield(a); {
		a = a.next
	}
}
