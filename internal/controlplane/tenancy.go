package controlplane

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
)

// Tenancy files the pods that have ports by VPC and namespace, for the features that select pods by labels.
// A pod joins and leaves in the pass that makes and deletes its port, so no packet of its goes unselected.
type Tenancy struct {
	pods       *memo.Index[namespaceInVpc, string, network.Pod]
	namespaces *memo.Index[string, string, network.Namespace]
	vpcs       *memo.Index[string, string, string]
}

type namespaceInVpc struct{ vpc, namespace string }

func newTenancy(g *memo.Graph, namespaces *memo.Table[string, *corev1.Namespace],
	pods *memo.Table[types.NamespacedName, kube.Packed[*corev1.Pod]], records *memo.Table[string, *network.Record],
) *Tenancy {
	t := &Tenancy{
		pods:       memo.NewIndex[namespaceInVpc, string](memo.DeepEqual[network.Pod]),
		namespaces: memo.NewIndex[string, string](memo.DeepEqual[network.Namespace]),
		vpcs:       memo.NewIndex[string, string](memo.Identical[string]),
	}
	filePod := memo.Each(g, StageTranslate, pods, func(r *memo.Reader, key types.NamespacedName, packed kube.Packed[*corev1.Pod]) {
		record, ok := records.Peek(network.PodRecordName(key.Namespace, key.Name))
		if !ok {
			return
		}
		pod := packed.Unpack()
		if record.PodUID != pod.UID {
			return
		}
		filed := network.Pod{Record: record, Labels: pod.Labels}
		for _, c := range pod.Spec.Containers {
			filed.Ports = append(filed.Ports, c.Ports...)
		}
		t.pods.Put(r, namespaceInVpc{record.Vpc, key.Namespace}, key.Name, filed)
	})
	memo.Follow(filePod, records, func(_ string, record *network.Record) (types.NamespacedName, bool) {
		return types.NamespacedName{Namespace: record.Namespace, Name: record.Pod}, record.Holder == network.HolderPod
	})

	// The news of a namespace's deletion can come before that of its pods'. They keep its last labels meanwhile.
	lastLabels := memo.NewTable[namespaceInVpc](memo.Never[labels.Set])
	memo.Each(g, StageTranslate, t.pods.Groups, func(r *memo.Reader, key namespaceInVpc, _ struct{}) {
		ns := network.Namespace{Name: key.namespace}
		ns.Labels, _ = lastLabels.Peek(key)
		if object, ok := namespaces.Get(r, key.namespace); ok {
			ns.Labels = object.Labels
		}
		lastLabels.Put(r, key, ns.Labels)
		t.namespaces.Put(r, key.vpc, key.namespace, ns)
		t.vpcs.Put(r, key.namespace, key.vpc, key.vpc)
	})
	return t
}

// VpcsOf returns the VPCs in which a namespace has pods, in no order.
func (t *Tenancy) VpcsOf(r *memo.Reader, namespace string) []string {
	return t.vpcs.Group(r, namespace)
}

// Namespaces returns the matching namespaces that have pods in a VPC, in no order.
func (t *Tenancy) Namespaces(r *memo.Reader, vpc string, matches func(network.Namespace) bool) []network.Namespace {
	return t.namespaces.Select(r, vpc, matches)
}

// Pods returns a namespace's pods in a VPC that a selector matches, in no order. Other pods do not make r run again.
func (t *Tenancy) Pods(r *memo.Reader, vpc, namespace string, selector labels.Selector) []network.Pod {
	return t.pods.Select(r, namespaceInVpc{vpc, namespace}, func(pod network.Pod) bool { return selector.Matches(pod.Labels) })
}
