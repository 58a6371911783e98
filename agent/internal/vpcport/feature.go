package vpcport

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// Feature is the leader's part, a controlplane.Feature. It gives each node a port in the VPCs that the node asks for.
func Feature(_ context.Context, t *controlplane.Term) error {
	const stage = controlplane.StageTranslate
	joins := memo.NewIndex[string, string](memo.DeepEqual[*network.Record])
	memo.Each(t.Graph, stage, t.Nodes, func(r *memo.Reader, name string, node *corev1.Node) {
		for _, vpc := range Requested(node) {
			if join, ok := t.Records.Get(r, network.NodeRecordName(name)); ok {
				joins.Put(r, vpc, name, join)
			}
		}
	})
	memo.Each(t.Graph, stage, joins.Groups, func(r *memo.Reader, vpc string, _ struct{}) {
		var demands []Demand
		for _, join := range joins.Group(r, vpc) {
			demands = append(demands, Demand{Join: join, Vpcs: []string{vpc}})
		}
		slices.SortFunc(demands, func(a, b Demand) int { return cmp.Compare(a.Join.Node, b.Join.Node) })
		t.Networks.Layouts.Get(r, vpc)
		units, problems := Translate(t.Networks.Peek(), demands)
		t.Want(r, units...)
		for ref, list := range problems.ByObject() {
			if node, ok := t.Nodes.Peek(ref.Name); ok {
				t.Announce(r, node, list)
			}
		}
	})
	memo.Each(t.Graph, controlplane.StageReport, t.Conflicts, func(r *memo.Reader, ref problem.Ref, conflicts problem.List) {
		if v, ok := t.Networks.Vpcs.Peek(ref.Name); ok && ref.Kind == unitKind {
			t.Announce(r, v.Object, conflicts)
		}
	})
	return nil
}
