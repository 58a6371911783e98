package leader

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/netpolicy"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/ovn/northbound"
)

// policies enforces NetworkPolicies. A pod's port and the ACLs that guard it
// are committed together, so they hold from its first packet.
type policies struct {
	term    *controlplane.Term
	objects *kube.Cache[*networkingv1.NetworkPolicy]
	changed atomic.Bool

	model          *network.Model
	recordsVersion int
	translator     ovn.PolicyTranslator
	units          []*northbound.Unit
	announced      map[types.UID]problem.List
}

func startPolicies(ctx context.Context, t *controlplane.Term) (controlplane.Feature, error) {
	p := &policies{term: t, objects: kube.Watch[networkingv1.NetworkPolicy](ctx, t.Kube.NetworkingV1().RESTClient(), "networkpolicies", kube.Filter{})}
	change := func() {
		p.changed.Store(true)
		t.Wake()
	}
	p.objects.Notify(change)
	t.Namespaces.Notify(change)
	t.Pods.OnChange(func(before, after *corev1.Pod) {
		if before != nil && after != nil && !maps.Equal(before.Labels, after.Labels) {
			change()
		}
	})
	return p, kube.WaitForSync(ctx, p.objects)
}

func (*policies) Claims(*controlplane.Pass) []controlplane.Claim { return nil }

func (*policies) Report(*controlplane.Pass, error) {}

func (p *policies) Translate(pass *controlplane.Pass) []*northbound.Unit {
	sameLayout := pass.Model == p.model || p.model != nil && maps.EqualFunc(p.model.Vpcs, pass.Model.Vpcs, network.SameLayout)
	p.model = pass.Model
	if !p.changed.Swap(false) && sameLayout && pass.RecordsVersion() == p.recordsVersion {
		return p.units
	}
	p.recordsVersion, p.units = pass.RecordsVersion(), nil
	objects := p.objects.List()
	if len(objects) == 0 {
		p.translator = ovn.PolicyTranslator{}
		return nil
	}
	cluster, joins := p.snapshot(pass)
	var resolved []netpolicy.Policy
	announced := map[types.UID]problem.List{}
	for _, object := range objects {
		var problems problem.List
		resolved = append(resolved, cluster.Resolve(object, &problems)...)
		announced[object.UID] = problems
		if !slices.Equal(problems, p.announced[object.UID]) {
			p.term.Announce(object, problems)
		}
	}
	p.units, p.announced = p.translator.Translate(pass.Model, resolved, joins), announced
	return p.units
}

func (p *policies) snapshot(pass *controlplane.Pass) (cluster *netpolicy.Cluster, joins []*network.Record) {
	cluster = &netpolicy.Cluster{Model: pass.Model, Namespaces: map[string]*netpolicy.Namespace{}}
	for r := range pass.Records() {
		if r.Holder == network.HolderNode {
			joins = append(joins, r)
		}
		if r.PodUID == "" {
			continue
		}
		if cluster.Namespaces[r.Namespace] == nil {
			ns, _ := p.term.Namespace(r.Namespace)
			cluster.Namespaces[r.Namespace] = &netpolicy.Namespace{Labels: ns.Labels}
		}
		pod := netpolicy.Pod{Record: r}
		if object, ok := p.term.Pods.Get(r.Namespace, r.Pod); ok && object.UID == r.PodUID {
			pod.Labels = object.Labels
			for _, c := range object.Spec.Containers {
				pod.Ports = append(pod.Ports, c.Ports...)
			}
		}
		ns := cluster.Namespaces[r.Namespace]
		ns.Pods = append(ns.Pods, pod)
	}
	// A policy keeps its Unit only if its pods come in the same order.
	for _, ns := range cluster.Namespaces {
		slices.SortFunc(ns.Pods, func(a, b netpolicy.Pod) int { return strings.Compare(a.Record.Pod, b.Record.Pod) })
	}
	return cluster, joins
}
