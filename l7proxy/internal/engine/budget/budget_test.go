package budget

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// limit makes a sixteenth 100 bytes: shedding starts above 1400, and goes down to 1300.
const limit = 1600

// rig is a Budget whose Holders do nothing when they are shed, so what they hold stays until they are closed.
type rig struct {
	*Budget
	lease *state.Lease
}

func newRig() rig { return rig{New(limit), new(state.Store).NewLease()} }

func (r rig) tenant(namespace string) *Tenant { return r.Tenant(r.lease, namespace) }

func client(n byte) Client { return ClientAt(netip.AddrFrom4([4]byte{192, 0, 2, n}), 0) }

func (r rig) hold(namespace string, n byte, activity Activity, size int64) *Account {
	a := new(Account)
	r.Open(a, HolderFunc(func(bool) {}), r.tenant(namespace), client(n))
	a.Begin(activity)
	a.Keep(size)
	return a
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestNoTenantCanBorrowEverything(t *testing.T) {
	r := newRig()
	var loans []int64
	for _, namespace := range []string{"first", "second", "third"} {
		var loan int64
		for r.tenant(namespace).Borrow(1) {
			loan++
		}
		loans = append(loans, loan)
	}
	if want := []int64{533, 178, 59}; !slices.Equal(loans, want) {
		t.Errorf("of 800, each should get two thirds of what is left: got %v, want %v", loans, want)
	}
	equal(t, "used", r.Used(), 533+178+59)
	r.tenant("first").Return(533)
	equal(t, "a loan once another is repaid", r.tenant("third").Borrow(100), true)
}

func TestEachPoolIsBoundedWhateverTrafficDoes(t *testing.T) {
	r := newRig()
	exhaust := func(namespace string, pool Pool) (loan int64) {
		for r.tenant(namespace).BorrowFrom(pool, 1) {
			loan++
		}
		return loan
	}
	traffic := exhaust("first", Traffic)
	r.SetLimit(limit / 2)
	equal(t, "counters, of 300", exhaust("first", Counters), 200)
	equal(t, "another's counters", exhaust("second", Counters), 66)
	equal(t, "hash tables, of 400", exhaust("first", HashTables), 266)
	equal(t, "used", r.Used(), traffic)
	r.tenant("first").ReturnTo(Counters, 50)
	equal(t, "counters once some are repaid", exhaust("first", Counters), 6)
	equal(t, "refusals", r.tenant("first").Refused[Counters].Load(), 2)
}

func TestATenantLastsAsLongAsItsLeases(t *testing.T) {
	r := newRig()
	other := r.lease.Store().NewLease()
	equal(t, "under two leases", r.Tenant(other, "a"), r.tenant("a"))
	r.lease.Release()
	equal(t, "tenants under one", len(r.Tenants()), 1)
	other.Release()
	equal(t, "tenants under none", len(r.Tenants()), 0)
}
