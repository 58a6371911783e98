package budget

import (
	"math/rand"
	"net/netip"
	"testing"
	"testing/quick"
)

func TestEndGivesBackOnlyWhatARequestTook(t *testing.T) {
	r := newRig()
	a := r.hold("a", 1, Busy, 100)
	a.Take(20)
	a.Charge(3)
	equal(t, "during the request", r.Used(), 123)
	a.End()
	equal(t, "after it", r.Used(), 100)
	a.Close()
	a.Charge(50)
	equal(t, "after a late charge to a closed account", r.Used(), 0)
}

func TestAnIPv6NetworkIsOneClient(t *testing.T) {
	at := func(address string) Client { return ClientAt(netip.MustParseAddr(address), 0) }
	equal(t, "one network", at("2001:db8::1") == at("2001:db8::2"), true)
	equal(t, "two networks", at("2001:db8::1") == at("2001:db8:0:1::1"), false)
	equal(t, "two IPv4 addresses", at("192.0.2.1") == at("192.0.2.2"), false)
}

// step is one thing that happens to one of a few Accounts.
type step struct{ Action, Account, Tenant, Client, Size uint8 }

func (s step) apply(r rig, accounts []*Account) {
	namespace, n, size := string('a'+rune(s.Tenant%3)), s.Client%3, 3*int64(s.Size)
	at := int(s.Account) % len(accounts)
	a := accounts[at]
	if a == nil {
		accounts[at] = r.hold(namespace, n, Activity(s.Action%3), size)
		return
	}
	switch s.Action % 9 {
	case 0:
		a.Take(size)
	case 1:
		a.Charge(size)
	case 2:
		a.Charge(-min(size, a.taken))
	case 3:
		a.Admit(size)
	case 4:
		a.End()
	case 5:
		a.Assign(r.tenant(namespace), client(n))
	case 6:
		a.Begin(Busy)
	case 7:
		r.MakeRoom()
	case 8:
		a.Close()
		accounts[at] = nil
	}
}

func TestAccountsAddUpAndStayWithinTheLimit(t *testing.T) {
	holds := func(steps [100]step) bool {
		r, accounts := newRig(), make([]*Account, 12)
		for _, s := range steps {
			s.apply(r, accounts)
			var all, spared int64
			for _, a := range accounts {
				if a != nil {
					all += a.held
				}
				if a != nil && !a.WasShed() {
					spared += a.held
				}
			}
			if all != r.Used() || spared > r.mark(shedAbove) {
				return false
			}
		}
		for _, a := range accounts {
			if a != nil {
				a.Close()
			}
		}
		for _, tenant := range r.Tenants() {
			if tenant.dying.Load() != 0 {
				return false
			}
		}
		return r.used.Load() == 0 && r.dying.Load() == 0
	}
	if err := quick.Check(holds, &quick.Config{MaxCount: 300, Rand: rand.New(rand.NewSource(1))}); err != nil {
		t.Error(err)
	}
}
