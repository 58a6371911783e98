package ovn

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/ovntest"
)

// An Applier compares only what changed, and a new one everything, so the new one is the oracle.
func TestChangesOneByOneEndWhereAFreshStartWould(t *testing.T) {
	t.Parallel()
	o := ovntest.Start(t, ovntest.Newest)
	a, random := newTestApplier(t, o, "test", always), rand.New(rand.NewPCG(3, 4))
	all := fullScene(t, o).units()
	damages := []string{
		"--if-exists lsp-del a.test",
		"--if-exists ls-del two",
		"--if-exists lr-del blue",
		"--if-exists set Logical_Switch_Port b.test external_ids:\"weft:id\"=stale",
		"--if-exists set Logical_Switch_Port c.test port_security=[]",
		"--may-exist ls-add one",
		"--if-exists ls-del one",
		"create Logical_Router name=twin external_ids:\"weft:id\"=blue",
	}
	var added []*northbound.Unit
	units := slices.Clone(all)
	for step := range 80 {
		if flipped := all[random.IntN(len(all))]; !slices.Contains(units, flipped) {
			units = append(units, flipped)
		} else if random.IntN(2) == 0 {
			units = slices.DeleteFunc(units, func(u *northbound.Unit) bool { return u == flipped })
		}
		if random.IntN(3) == 0 {
			o.Nbctl(strings.Fields(damages[random.IntN(len(damages))])...)
			awaitChanges(t, o, a)
		}
		got := changeTo(t, a, &added, units)
		fresh := newTestApplier(t, o, "test", always)
		if left := mustApply(t, fresh, units); left.Operations > 0 || !slices.Equal(got.Problems, left.Problems) {
			t.Fatalf("step %d left %d operations, with problems %v, want %v", step, left.Operations, got.Problems, left.Problems)
		}
		fresh.Close()
	}
}

// changeTo adds and removes only the Units that differ from those in added.
func changeTo(t *testing.T, a *Applier, added *[]*northbound.Unit, units []*northbound.Unit) Result {
	t.Helper()
	for _, u := range *added {
		if !slices.Contains(units, u) {
			a.Remove(u)
		}
	}
	for _, u := range units {
		if !slices.Contains(*added, u) {
			a.Add(u, 0)
		}
	}
	*added = slices.Clone(units)
	result, err := a.Commit(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// awaitChanges returns once a has the news of all earlier changes, which come in order.
func awaitChanges(t *testing.T, o *ovntest.OVN, a *Applier) {
	t.Helper()
	name := fmt.Sprint("marker", rand.Uint64())
	o.Nbctl("create", "Address_Set", "name="+name)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		sets, err := a.ForeignSets(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if _, seen := sets.Addresses[name]; seen {
			return
		}
	}
	t.Fatal("the Applier does not see a new address set")
}
