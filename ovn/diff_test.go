package ovn

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ovn-org/libovsdb/ovsdb"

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
	units := slices.Clone(all)
	for step := range 80 {
		if flipped := all[random.IntN(len(all))]; !slices.Contains(units, flipped) {
			units = append(units, flipped)
		} else if random.IntN(2) == 0 {
			units = slices.DeleteFunc(units, func(u *northbound.Unit) bool { return u == flipped })
		}
		if random.IntN(3) == 0 {
			o.Nbctl(strings.Fields(damages[random.IntN(len(damages))])...)
			// The server sends its pending updates before this reply.
			if err := a.conn.Transact(t.Context(), ovsdb.Operation{Op: ovsdb.OperationSelect, Table: globalTable, Where: []ovsdb.Condition{}}); err != nil {
				t.Fatal(err)
			}
		}
		got := mustApply(t, a, units)
		fresh := newDiff(a.conn)
		left, err := fresh.compare(units)
		if err != nil || len(left) > 0 || !slices.Equal(got.Problems, fresh.problems()) {
			t.Fatalf("step %d left %+v (error %v), with problems %v, want %v", step, left, err, got.Problems, fresh.problems())
		}
	}
}
