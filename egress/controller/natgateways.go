package controller

import (
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/memo"
)

type filed[P kube.Object] = *memo.Index[scope, types.NamespacedName, P]

// natIndex files each VpcNatGateway, with its addresses and their rules, under its Vpc.
// What refers to a missing object is in the zero scope.
type natIndex struct {
	gateways  filed[*kubeovnv1.VpcNatGateway]
	eips      filed[*kubeovnv1.IptablesEIP]
	fips      filed[*kubeovnv1.IptablesFIPRule]
	dnatRules filed[*kubeovnv1.IptablesDnatRule]
	snatRules filed[*kubeovnv1.IptablesSnatRule]
}

func fileNat(t *controlplane.Term, in *inputs) natIndex {
	ofGateway := func(r *memo.Reader, name string) scope {
		if g, exists := in.natGateways.Get(r, types.NamespacedName{Name: name}); exists {
			return scope{vpc: egress.NatVpcOf(g)}
		}
		return scope{}
	}
	ofEIP := func(r *memo.Reader, name string) scope {
		if e, exists := in.natEIPs.Get(r, types.NamespacedName{Name: name}); exists {
			return ofGateway(r, e.Spec.NatGwDp)
		}
		return scope{}
	}
	return natIndex{
		fileBy(t, in.natGateways, ofGateway, func(g *kubeovnv1.VpcNatGateway) string { return g.Name }),
		fileBy(t, in.natEIPs, ofGateway, func(e *kubeovnv1.IptablesEIP) string { return e.Spec.NatGwDp }),
		fileBy(t, in.natFips, ofEIP, func(rule *kubeovnv1.IptablesFIPRule) string { return rule.Spec.EIP }),
		fileBy(t, in.natDnatRules, ofEIP, func(rule *kubeovnv1.IptablesDnatRule) string { return rule.Spec.EIP }),
		fileBy(t, in.natSnatRules, ofEIP, func(rule *kubeovnv1.IptablesSnatRule) string { return rule.Spec.EIP }),
	}
}

// fileBy puts each object in the scope of the one that it names.
func fileBy[P interface {
	comparable
	kube.Object
}](t *controlplane.Term, table objects[P], scopeOf func(*memo.Reader, string) scope, names func(P) string) filed[P] {
	index := memo.NewIndex[scope, types.NamespacedName](memo.Identical[P])
	memo.Each(t.Graph, controlplane.StageClaim, table, func(r *memo.Reader, key types.NamespacedName, object P) {
		index.Put(r, scopeOf(r, names(object)), key, object)
	})
	return index
}

func (x natIndex) has(s scope) bool {
	return hasGroup(x.gateways, s) || hasGroup(x.eips, s) || hasGroup(x.fips, s) || hasGroup(x.dnatRules, s) || hasGroup(x.snatRules, s)
}

func hasGroup[P kube.Object](index filed[P], s scope) bool {
	_, found := index.Groups.Peek(s)
	return found
}

func (x natIndex) read(r *memo.Reader, s scope, into *egress.Objects) {
	into.NatGateways, into.NatEIPs, into.NatFips = x.gateways.Group(r, s), x.eips.Group(r, s), x.fips.Group(r, s)
	into.NatDnatRules, into.NatSnatRules = x.dnatRules.Group(r, s), x.snatRules.Group(r, s)
}
