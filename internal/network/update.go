package network

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/match"
)

// origin is what Update needs of how a Model was built.
type origin struct {
	input Input
	// hadPrevious says whether the Input had a Previous, and settled whether the Subnets stayed where that had them.
	hadPrevious, settled bool
	matchEnv             match.Env
	analyses             map[string]analysis
	// byVpc has the problems that resolveRouting found, and shared the rest.
	byVpc  map[string]problem.List
	shared problem.List
}

func (o *origin) problems() problem.List {
	all := slices.Clone(o.shared)
	for _, name := range slices.Sorted(maps.Keys(o.byVpc)) {
		all = append(all, o.byVpc[name]...)
	}
	return all
}

// Update returns what Resolve would. earlier, which may be nil, only saves time: if nothing but routes, routing policies
// and SilentHops differ from its Input, in which the objects had the same order, then only those Vpcs are read again.
// The others are shared with earlier, and keep the Objects that they were made from.
func Update(earlier *Model, cfg Config, in Input) (*Model, problem.List) {
	if earlier == nil || !reflect.DeepEqual(earlier.Config, cfg) || !earlier.sharesTopology(in) {
		return resolve(earlier, cfg, in)
	}
	next, o := *earlier, *earlier.origin
	next.Vpcs, next.origin = maps.Clone(earlier.Vpcs), &o
	o.input, o.byVpc = in, maps.Clone(o.byVpc)
	o.input.Previous = nil

	in.Previous = cmp.Or(in.Previous, &Model{})
	r := &resolver{in: in, model: &next, matchEnv: o.matchEnv, analyses: map[string]analysis{}, earlierAnalyses: o.analyses}
	for _, object := range in.Vpcs {
		v, name := earlier.Vpcs[object.Name], object.Name
		// Policies that are held, and the winner among rival routes, come from the status or from Previous.
		held := slices.ContainsFunc(o.byVpc[name], func(p problem.Problem) bool {
			return p.Reason == reasonPoliciesHeld || p.Reason == reasonPeersOverlap
		})
		if held || !objectmeta.SameSpec(v.Object, object) || !slices.Equal(earlier.origin.input.SilentHops[name], in.SilentHops[name]) {
			next.Vpcs[name] = &Vpc{Name: name, Object: object, Subnets: v.Subnets, Peerings: v.Peerings}
			r.resolveRouting(next.Vpcs[name])
		}
	}
	return &next, o.problems()
}

func (m *Model) sharesTopology(in Input) bool {
	o := m.origin
	samePlaces := in.Previous == nil && !o.hadPrevious || in.Previous == m && o.settled
	sameSubnet := func(a, b *kubeovnv1.Subnet) bool {
		return a == b || objectmeta.SameSpec(a, b) && InUse(a) == InUse(b) && reflect.DeepEqual(a.Status.Applied, b.Status.Applied)
	}
	return samePlaces && reflect.DeepEqual(o.input.ForeignSets, in.ForeignSets) &&
		slices.EqualFunc(o.input.Vpcs, in.Vpcs, sameButForRouting) &&
		slices.EqualFunc(o.input.Subnets, in.Subnets, sameSubnet) &&
		slices.EqualFunc(o.input.IPPools, in.IPPools, objectmeta.SameSpec)
}
