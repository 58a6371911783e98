package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	nadv1 "github.com/weftnet/weft/api/nad/v1"
	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/memo"
)

type objects[P kube.Object] = *memo.Table[types.NamespacedName, P]

// inputs are the objects that only egress reads.
type inputs struct {
	gateways  objects[*kubeovnv1.VpcEgressGateway]
	eips      objects[*kubeovnv1.OvnEip]
	snatRules objects[*kubeovnv1.OvnSnatRule]
	providers objects[*kubeovnv1.ProviderNetwork]
	vlans     objects[*kubeovnv1.Vlan]
	bgpConfs  objects[*kubeovnv1.BgpConf]
	// formerPods are those of Kube-OVN's gateways.
	formerPods objects[*corev1.Pod]

	// underlay has the objects that any gateway may refer to, and does not change with their statuses.
	underlay   memo.Value[egress.Objects]
	agentsDown memo.Value[map[string]bool]
}

// The resources whose statuses are written.
const (
	resourceGateways  = "vpc-egress-gateways"
	resourceEIPs      = "ovn-eips"
	resourceSnatRules = "ovn-snat-rules"
	resourceProviders = "provider-networks"
	resourceVlans     = "vlans"
	resourceBgpConfs  = "bgp-confs"
)

func watchInputs(ctx context.Context, t *controlplane.Term, namespace string) (*inputs, error) {
	cni, err := t.Kube.Group(nadv1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	group, all, pods := t.Kube.KubeOVN, kube.Filter{}, t.Kube.Informers.Pods(ctx)
	in := &inputs{underlay: memo.NewValue(memo.Never[egress.Objects])}
	var attachments objects[*nadv1.NetworkAttachmentDefinition]
	var agents objects[*corev1.Pod]
	// Every watch starts before the first is waited for.
	for _, await := range []func() error{
		mirrorKind(ctx, t, resourceGateways, &in.gateways, kube.Watch[kubeovnv1.VpcEgressGateway](ctx, group, resourceGateways, all)),
		mirrorKind(ctx, t, resourceEIPs, &in.eips, kube.Watch[kubeovnv1.OvnEip](ctx, group, resourceEIPs, all)),
		mirrorKind(ctx, t, resourceSnatRules, &in.snatRules, kube.Watch[kubeovnv1.OvnSnatRule](ctx, group, resourceSnatRules, all)),
		mirrorKind(ctx, t, resourceProviders, &in.providers, kube.Watch[kubeovnv1.ProviderNetwork](ctx, group, resourceProviders, all)),
		mirrorKind(ctx, t, resourceVlans, &in.vlans, kube.Watch[kubeovnv1.Vlan](ctx, group, resourceVlans, all)),
		mirrorKind(ctx, t, resourceBgpConfs, &in.bgpConfs, t.Kube.Informers.BgpConfs(ctx)),
		mirror(ctx, t, &attachments, kube.Watch[nadv1.NetworkAttachmentDefinition](ctx, cni, nadv1.Resource.Resource, all)),
		mirror(ctx, t, &agents, pods.Where(func(pod *corev1.Pod) bool { return pod.Namespace == namespace && kube.IsAgent(pod) })),
		mirror(ctx, t, &in.formerPods, pods.Where(func(pod *corev1.Pod) bool { return pod.Labels[kubeovn.LabelEgressGateway] != "" })),
	} {
		if err := await(); err != nil {
			return nil, err
		}
	}
	in.agentsDown = followAgents(t, agents)

	const stage = controlplane.StageResolve
	providers := memo.Narrow(t.Graph, stage, in.providers, objectmeta.SameSpec)
	vlans := memo.Narrow(t.Graph, stage, in.vlans, objectmeta.SameSpec)
	bgpConfs := memo.Narrow(t.Graph, stage, in.bgpConfs, objectmeta.SameSpec)
	memo.Run(t.Graph, stage, func(r *memo.Reader) {
		in.underlay.Set(egress.Objects{
			Attachments: kube.Sorted(attachments.All(r)), ProviderNetworks: kube.Sorted(providers.All(r)),
			Vlans: kube.Sorted(vlans.All(r)), BgpConfs: kube.Sorted(bgpConfs.All(r)),
		})
	})
	return in, nil
}

// mirror returns the function that waits for a cache and fills table.
func mirror[P kube.Object](ctx context.Context, t *controlplane.Term, table *objects[P], c *kube.Cache[P]) func() error {
	return func() (err error) {
		*table, err = kube.Mirror(ctx, t.Graph, c)
		return err
	}
}

// mirrorKind is mirror for a kubeovn.io kind. It also lets deleted objects go that came with Kube-OVN's finalizer.
func mirrorKind[T any, P pointerTo[T]](
	ctx context.Context, t *controlplane.Term, resource string, table *objects[P], c *kube.Cache[P],
) func() error {
	return func() error {
		err := mirror(ctx, t, table, c)()
		memo.Each(t.Graph, controlplane.StageReport, *table, func(r *memo.Reader, key types.NamespacedName, object P) {
			if object.GetDeletionTimestamp() == nil {
				return
			}
			if released, ok := object.DeepCopyObject().(P); ok {
				controlplane.ReleaseFinalizers(released)
				client := kube.Typed[T, P](t.Kube.KubeOVN, resource, key.Namespace)
				controlplane.Update(t.Loop, r, "finalizers of "+resource, client.Update, object, released)
			}
		})
		return err
	}
}

type pointerTo[T any] interface {
	*T
	kube.Object
}
