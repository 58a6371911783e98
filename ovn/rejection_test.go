package ovn

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/ovn/ovntest"
)

func dropping(name string, priority int, match string) *northbound.Unit {
	u := northbound.NewUnit(problem.Ref{Kind: "VpcEgressGateway", Namespace: "test", Name: name})
	u.AddAddressSet(northbound.AddressSet{Name: name, Addresses: []string{"10.1.0.5"}})
	u.AddPolicy("blue", northbound.Policy{Priority: priority, Match: match, Action: "drop"})
	return u
}

func TestARejectedRowHoldsBackOnlyItsObject(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]*northbound.Unit{
		"by an operation": dropping("bad", 40000, "ip4"),
		"by the parser":   dropping("bad", 20, "inport == \"\x00\""),
	} {
		t.Run(name, func(t *testing.T) {
			o := ovntest.Start(t, ovntest.Newest)
			a, scene, good := newTestApplier(t, o, "test", always), fullScene(t, o).units(), dropping("bad", 20, "ip4")
			apply := func(want []string, extra ...*northbound.Unit) {
				t.Helper()
				problems := mustApply(t, a, slices.Concat(scene, extra)).Problems
				if len(problems) != 1 || problems[0].Object != bad.Object || problems[0].Reason != "RejectedByOVN" {
					t.Errorf("problems = %v, want one for %s", problems, bad.Object)
				}
				if difference := cmp.Diff(want, contents(o)); difference != "" {
					t.Errorf("the rows differ:\n%s", difference)
				}
			}
			mustApply(t, a, scene)
			without := contents(o)
			mustApply(t, a, slices.Concat(scene, []*northbound.Unit{good, dropping("other", 30, "ip6")}))
			with := contents(o)

			// A new object gets no rows at all, even in the transaction that builds everything.
			mustApply(t, a, nil)
			apply(without, bad)
			// An edit leaves the earlier drop in force.
			endHolds(a)
			if problems := mustApply(t, a, append(slices.Clone(scene), good)).Problems; len(problems) > 0 {
				t.Errorf("a mended object still has %v", problems)
			}
			apply(with, bad, dropping("other", 30, "ip6"))
		})
	}
}

func TestARowRejectedAtCommitIsTriedAgain(t *testing.T) {
	t.Parallel()
	o := ovntest.Start(t, ovntest.Newest)
	// This port's key differs from its name, so only the database's index can find the clash.
	o.Nbctl("ls-add", "theirs", "--", "lsp-add", "theirs", "taken")
	clash := northbound.NewUnit(problem.Ref{Kind: "Node", Name: "clash"})
	clash.AddSwitchPort("one", northbound.SwitchPort{Name: "key"})
	clash.Rows[0].Value.FieldByName("Name").SetString("taken")

	a := newTestApplier(t, o, "test", always)
	problems := mustApply(t, a, append(fullScene(t, o).units(), clash)).Problems
	if len(problems) != 1 || problems[0].Object != clash.Object {
		t.Fatalf("problems = %v, want one for %s", problems, clash.Object)
	}
	if ports := o.Nbctl("lsp-list", "one"); !strings.Contains(ports, "a.test") || strings.Contains(ports, "taken") {
		t.Errorf("the switch has the ports\n%s", ports)
	}
	o.Nbctl("ls-del", "theirs")
	endHolds(a)
	result, err := a.Commit(t.Context())
	if ports := o.Nbctl("lsp-list", "one"); err != nil || len(result.Problems) > 0 || !strings.Contains(ports, "taken") {
		t.Errorf("after the hold: error %v, problems %v, and the ports\n%s", err, result.Problems, ports)
	}
}

// endHolds makes every hold due.
func endHolds(a *Applier) {
	for _, h := range a.diff.held {
		h.since = time.Time{}
	}
}

func TestAHeldObjectOpensNothingToNewPods(t *testing.T) {
	t.Parallel()
	o := ovntest.Start(t, ovntest.Newest)
	a, scene := newTestApplier(t, o, "test", always), fullScene(t, o).units()
	policy := northbound.NewUnit(problem.Ref{Kind: "NetworkPolicy", Namespace: "test", Name: "bad"})
	policy.AddPortGroup(northbound.PortGroup{Name: "guarded"})
	policy.Link(northbound.GroupHasPort, "guarded", "a.test")
	policy.AddACL(northbound.GroupHasACL, "guarded", northbound.ACL{Direction: "to-lport", Priority: 40000, Match: "ip", Action: "drop"})
	problems := mustApply(t, a, append(slices.Clone(scene), policy, dropping("gateway", 20, "ip4"))).Problems
	if ports := o.Nbctl("lsp-list", "one") + o.Nbctl("lsp-list", "two"); strings.Contains(ports, "a.test") || !strings.Contains(ports, "b.test") {
		t.Errorf("with the policy rejected, the ports are\n%s", ports)
	}
	if len(problems) != 2 || problems[1].Object.String() != "Pod/test/a" {
		t.Errorf("problems = %v, want the policy's and its pod's", problems)
	}

	edited := dropping("gateway", 40000, "ip4")
	edited.Rows[0].Value.FieldByName("Addresses").Set(reflect.ValueOf([]string{"10.1.0.6"}))
	endHolds(a)
	mustApply(t, a, append(scene, edited))
	if sources := o.Nbctl("get", "Address_Set", "gateway", "addresses"); !strings.Contains(sources, "10.1.0.6") {
		t.Errorf("a held gateway's sources stay %s", sources)
	}
}
