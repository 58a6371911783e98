package vpcport

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

// feature is the leader's side. It translates again only when an input has changed.
type feature struct {
	term    *controlplane.Term
	model   *network.Model
	demands []Demand
	units   []*northbound.Unit
}

// StartFeature implements controlplane.StartFeature.
func StartFeature(_ context.Context, term *controlplane.Term) (controlplane.Feature, error) {
	term.Nodes.OnChange(func(before, after *corev1.Node) {
		if before == nil || after == nil || before.Annotations[Annotation] != after.Annotations[Annotation] {
			term.Wake()
		}
	})
	return &feature{term: term}, nil
}

func (*feature) Claims(*controlplane.Pass) []controlplane.Claim { return nil }

func (*feature) Report(*controlplane.Pass, error) {}

func (f *feature) Translate(pass *controlplane.Pass) []*northbound.Unit {
	var demands []Demand
	for _, node := range f.term.Nodes.List() {
		if vpcs, join := Requested(node), pass.Record(network.NodeRecordName(node.Name)); len(vpcs) > 0 && join != nil {
			demands = append(demands, Demand{Join: join, Vpcs: vpcs})
		}
	}
	same := func(a, b Demand) bool { return a.Join == b.Join && slices.Equal(a.Vpcs, b.Vpcs) }
	if pass.Model == f.model && slices.EqualFunc(demands, f.demands, same) {
		return f.units
	}
	units, problems := Translate(pass.Model, demands)
	for ref, list := range problems.ByObject() {
		if node, found := f.term.Nodes.Get("", ref.Name); found {
			f.term.Announce(node, list)
		}
	}
	f.model, f.demands, f.units = pass.Model, demands, units
	return units
}
