package leader

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/netpolicy"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn"
)

// addNetworkPolicies enforces NetworkPolicies. A pod's port and the ACLs that guard it
// are committed together, so they hold from its first packet.
func addNetworkPolicies(ctx context.Context, t *controlplane.Term) error {
	watch := kube.Watch[networkingv1.NetworkPolicy](ctx, t.Kube.NetworkingV1().RESTClient(), "networkpolicies", kube.Filter{})
	objects, err := kube.Mirror(ctx, t.Graph, watch)
	if err != nil {
		return err
	}
	const stage = controlplane.StageTranslate
	isolating := memo.NewTable[types.NamespacedName](memo.Identical[struct{}])
	memo.Each(t.Graph, stage, objects, func(r *memo.Reader, key types.NamespacedName, object *networkingv1.NetworkPolicy) {
		var problems problem.List
		for _, policy := range netpolicy.Resolve(policyView{t, r}, object, &problems) {
			t.Want(r, ovn.TranslateNetworkPolicy(t.Networks.Peek(), policy))
			if ovn.IsolatesFromNodes(policy) {
				isolating.Put(r, key, struct{}{})
			}
		}
		t.Announce(r, object, problems)
	})

	anyIsolated := memo.NewValue(memo.Identical[bool])
	memo.Run(t.Graph, stage, func(r *memo.Reader) {
		isolating.All(r)
		anyIsolated.Set(isolating.Len() > 0)
		if anyIsolated.Peek() {
			t.Want(r, ovn.TranslateIsolatedGroup())
		}
	})
	memo.Each(t.Graph, stage, t.Records, func(r *memo.Reader, _ string, record *network.Record) {
		if record.Holder == network.HolderNode && anyIsolated.Get(r) {
			t.Want(r, ovn.TranslateOwnNodeAccess(record))
		}
	})

	memo.Each(t.Graph, controlplane.StageReport, t.Conflicts, func(r *memo.Reader, ref problem.Ref, conflicts problem.List) {
		if ref.Kind != "NetworkPolicy" {
			return
		}
		if object, ok := objects.Get(r, types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}); ok {
			t.Announce(r, object, conflicts)
		}
	})
	return nil
}

// policyView is the netpolicy.Cluster of one policy, which then follows only the pods that it selects.
type policyView struct {
	term   *controlplane.Term
	reader *memo.Reader
}

func (v policyView) Vpc(name string) *network.Vpc {
	vpc, _ := v.term.Networks.Layouts.Get(v.reader, name)
	return vpc
}

func (v policyView) VpcsOf(namespace string) []string {
	return v.term.Tenancy.VpcsOf(v.reader, namespace)
}

func (v policyView) Namespaces(vpc string, matches func(network.Namespace) bool) []network.Namespace {
	return v.term.Tenancy.Namespaces(v.reader, vpc, matches)
}

func (v policyView) Pods(vpc, namespace string, selector labels.Selector) []network.Pod {
	return v.term.Tenancy.Pods(v.reader, vpc, namespace, selector)
}
