package ovn

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/ovntest"
)

// datapaths is a router and a switch of each name.
func datapaths(names ...string) []*northbound.Unit {
	u := northbound.NewUnit(problem.Ref{})
	for _, name := range names {
		u.AddRouter(northbound.Router{Name: "r" + name})
		u.AddSwitch(northbound.Switch{Name: name})
	}
	return []*northbound.Unit{u}
}

// boundKeys returns the keys that ovn-northd has given out, by the datapath's name.
func boundKeys(t *testing.T, o *ovntest.OVN) map[string]int {
	t.Helper()
	o.Sync()
	bindings, err := readDatapathBindings(t.Context(), o.SB, "")
	if err != nil {
		t.Fatal(err)
	}
	keys := map[string]int{}
	for _, binding := range bindings {
		keys[binding.ExternalIDs["name"]] = binding.TunnelKey
	}
	return keys
}

// loseBindings leaves ovn-northd with no record of the keys.
func loseBindings(o *ovntest.OVN) {
	o.Northd.Stop()
	args := []string{"--all", "destroy", "Datapath_Binding"}
	for _, table := range []string{"Logical_Flow", "Logical_DP_Group", "Multicast_Group", "IP_Multicast"} {
		args = append(args, "--", "--all", "destroy", table)
	}
	o.Sbctl(args...)
	o.Northd.Start()
}

func TestNetworksKeepTheirTunnelKeysWhenADatabaseIsLost(t *testing.T) {
	t.Parallel()
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		a, names := newTestApplier(t, o, "test", always), strings.Fields("a b c d e f")
		// One by one, so that ovn-northd's own keys would follow the order of creation.
		var want map[string]int
		for i := range names {
			mustApply(t, a, datapaths(names[:i+1]...))
			want = boundKeys(t, o)
		}
		loseBindings(o)
		if got := boundKeys(t, o); len(got) != 2*len(names) || !maps.Equal(got, want) {
			t.Errorf("with a new southbound database: got %v, want %v", got, want)
		}
		mustApply(t, a, nil)
		o.Sync()
		mustApply(t, a, datapaths(names...))
		if got := boundKeys(t, o); !maps.Equal(got, want) {
			t.Errorf("with a new northbound database: got %v, want %v", got, want)
		}
	})
}

func TestNamesThatHashAlikeNeverTakeEachOthersTunnelKey(t *testing.T) {
	t.Parallel()
	var older, younger string
	for seen := map[string]string{}; older == ""; {
		younger = fmt.Sprint("net", len(seen))
		key := hashTunnelKey(northbound.ID{Table: northbound.Switches, Key: younger}, 0)
		older, seen[key] = seen[key], younger
	}
	o := ovntest.Start(t, ovntest.Newest)
	a := newTestApplier(t, o, "test", always)
	mustApply(t, a, datapaths(older))
	first := boundKeys(t, o)
	mustApply(t, a, datapaths(older, younger))
	both := boundKeys(t, o)
	if both[older] != first[older] || both[younger] < firstTunnelKey {
		t.Errorf("had %v, and now %v", first, both)
	}
	mustApply(t, a, nil)
	o.Sync()
	mustApply(t, a, datapaths(older, younger))
	if again := boundKeys(t, o); again[younger] != both[younger] || again[older] == both[older] || again[older] < firstTunnelKey {
		t.Errorf("had %v, and %v after a refill; want the shared key unused", both, again)
	}
}

func TestRowsWithoutATunnelKeyArePinnedToTheOneTheyHave(t *testing.T) {
	t.Parallel()
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		for _, name := range []string{"a", "b", "c"} {
			o.Nbctl("--wait=sb", "create", "Logical_Switch", "name="+name, `external_ids:"weft:id"=`+name,
				"--", "create", "Logical_Router", "name=r"+name, `external_ids:"weft:id"=r`+name)
		}
		o.Nbctl("ls-add", "foreign")
		want := boundKeys(t, o)
		a, units := newTestApplier(t, o, "test", always), datapaths("a", "b", "c")
		mustApply(t, a, units)
		if err := a.PinTunnelKeys(t.Context(), "unix:"+o.Dir+"/absent"); err == nil {
			t.Error("no error without a southbound database")
		}
		if err := a.PinTunnelKeys(t.Context(), o.SB); err != nil {
			t.Fatal(err)
		}
		if result := mustApply(t, a, units); result.Operations != 0 {
			t.Errorf("the next apply made %d operations", result.Operations)
		}
		if err := a.PinTunnelKeys(t.Context(), "unix:"+o.Dir+"/absent"); err != nil {
			t.Error("with nothing left to pin:", err)
		}
		if config := o.Nbctl("--bare", "--columns=other_config", "list", "Logical_Switch", "foreign"); strings.TrimSpace(config) != "" {
			t.Error("another owner's switch has", config)
		}
		loseBindings(o)
		if got := boundKeys(t, o); !maps.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

// A changed hash would renumber every network after the first loss that follows an upgrade.
func TestTunnelKeysAreTheSameInEveryRelease(t *testing.T) {
	if got, want := hashTunnelKey(northbound.ID{Table: northbound.Switches, Key: "ovn-default"}, 0), "4397662"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
