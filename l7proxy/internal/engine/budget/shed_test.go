package budget

import (
	"strings"
	"testing"
	"time"
)

// chosenAmong takes holdings such as "a1i:30": a namespace, a client, idle, busy or carrying, and a size. The first is the oldest.
func chosenAmong(holdings string, need int64) string {
	r, names := newRig(), strings.Fields(holdings)
	var all []*candidate
	for i, name := range names {
		s := standing{tenant: r.tenant(name[:1]), client: client(name[1]), since: time.Duration(i)}
		s.activity = Activity(strings.IndexByte("ibc", name[2]))
		for _, digit := range name[4:] {
			s.held = 10*s.held + int64(digit-'0')
		}
		all = append(all, &candidate{standing: s})
	}
	choose(all, need)
	var chosen []string
	for i, c := range all {
		if c.chosen {
			chosen = append(chosen, names[i])
		}
	}
	return strings.Join(chosen, " ")
}

func TestTheOrderOfShedding(t *testing.T) {
	for _, test := range []struct {
		what, holdings string
		need           int64
		want           string
	}{
		{"the namespace that holds most", "a1i:50 b2b:40 b3b:30", 10, "b2b:40"},
		{"the client that holds most", "a1i:10 a2b:40 a2b:50", 10, "a2b:50"},
		{"idle before busy", "a1b:50 a1i:10", 10, "a1i:10"},
		{"idle longest first", "a1i:10 a1i:30 a1i:20", 15, "a1i:10 a1i:30"},
		{"streams before their connection", "a1c:50 a1b:10 a1b:20", 25, "a1b:10 a1b:20"},
		{"idle first among like clients", "a1b:11 a2b:11 a3b:11 a4b:11 a5b:11 a6b:11 a7b:11 a8b:11 a9i:10", 5, "a9i:10"},
		{"namespaces are cut to one height", "a1b:30 a1b:31 b2b:29 b2b:28 c3i:20", 50, "a1b:31 b2b:29"},
		{"a client that spreads over namespaces", "a1b:31 b1b:30 c1b:29 d2i:50", 10, "a1b:31"},
		{"everything, if that is needed", "a1i:10 b2c:20", 100, "a1i:10 b2c:20"},
		{"nothing from nobody", "", 10, ""},
	} {
		equal(t, test.what, chosenAmong(test.holdings, test.need), test.want)
	}
}

func TestOthersAreShedForAClientThatHoldsLittle(t *testing.T) {
	r, told := newRig(), make(chan bool)
	idle, busy := r.hold("greedy", 1, Idle, 400), r.hold("greedy", 1, Busy, 1000)
	idle.Hold(HolderFunc(func(idle bool) { told <- idle }))
	equal(t, "shed before there is pressure", idle.WasShed(), false)
	equal(t, "granted", r.hold("modest", 2, Busy, 0).Take(100), true)
	equal(t, "told that it was idle", <-told, true)
	equal(t, "the busy one was shed", busy.WasShed(), false)
	equal(t, "counted", [2]uint64{r.tenant("greedy").ShedIdle.Load(), r.tenant("greedy").ShedBusy.Load()}, [2]uint64{1, 0})
	equal(t, "used until it has gone", r.Used(), 1500)
	equal(t, "Close reports it", idle.Close(), true)
	equal(t, "used afterwards", r.Used(), 1100)
}

func TestTheClientThatHoldsMostIsRefused(t *testing.T) {
	r := newRig()
	modest, greedy := r.hold("modest", 2, Idle, 300), r.hold("greedy", 1, Busy, 1000)
	equal(t, "granted", greedy.Take(200), false)
	equal(t, "the other was shed", modest.WasShed(), false)
}

func TestWhatCouldNeverFitShedsNobody(t *testing.T) {
	r := newRig()
	other := r.hold("a", 1, Idle, 100)
	equal(t, "granted", r.hold("a", 2, Busy, 0).Take(limit), false)
	equal(t, "the other was shed", other.WasShed(), false)
	equal(t, "used", r.Used(), 100)
}

func TestMemoryThatIsSlowToComeBackHoldsUpOnlyItsOwnNamespace(t *testing.T) {
	r := newRig()
	burst := r.hold("greedy", 1, Busy, 2*limit)
	equal(t, "shed", burst.WasShed(), true)
	equal(t, "granted in another namespace", r.hold("modest", 2, Busy, 0).Take(10), true)
	equal(t, "granted in the same", r.hold("greedy", 3, Busy, 0).Take(10), false)
	burst.Close()
	equal(t, "granted once it is back", r.hold("greedy", 3, Busy, 0).Take(10), true)
}

func TestMakeRoomWaitsForWhatItHasShed(t *testing.T) {
	r := newRig()
	first, second := r.hold("a", 1, Idle, 100), r.hold("a", 1, Busy, 100)
	r.MakeRoom()
	r.MakeRoom()
	equal(t, "shed", [2]bool{first.WasShed(), second.WasShed()}, [2]bool{true, false})
	first.Close()
	r.MakeRoom()
	equal(t, "shed once the first has gone", second.WasShed(), true)
}

func TestNobodyIsShedForMemoryThatHasJustComeBack(t *testing.T) {
	r := newRig()
	bystander := r.hold("modest", 2, Idle, 100)
	r.used.Add(2 * limit) // as a shedder sees an Account that closes before it is read
	equal(t, "spared", r.relieve(bystander), true)
}

func TestAmongManyAccountsTheHeaviestTenantIsShedBesideTheRequests(t *testing.T) {
	const each, crowd = 1 << 10, 4 * stepsPerTurn
	b := New(crowd * each)
	heavy, light := &Tenant{Namespace: "heavy", budget: b}, &Tenant{Namespace: "light", budget: b}
	shed := make(chan *Tenant, 2*crowd)
	for i := range crowd + crowd/4 {
		tenant, account := heavy, new(Account)
		if i%16 == 0 {
			tenant = light
		}
		b.Open(account, HolderFunc(func(bool) { account.Close(); shed <- tenant }), tenant, Client{})
		account.Keep(each)
		account.YieldIfCrowded()
		if used := b.used.Load(); used > b.Limit()+each {
			t.Fatalf("%d bytes are in use", used)
		}
	}
	for range crowd / 4 {
		equal(t, "whose was shed", (<-shed).Namespace, "heavy")
	}
}
