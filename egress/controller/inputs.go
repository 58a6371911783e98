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
	fips      objects[*kubeovnv1.OvnFip]
	dnatRules objects[*kubeovnv1.OvnDnatRule]
	providers objects[*kubeovnv1.ProviderNetwork]
	vlans     objects[*kubeovnv1.Vlan]
	bgpConfs  objects[*kubeovnv1.BgpConf]

	natGateways  objects[*kubeovnv1.VpcNatGateway]
	natEIPs      objects[*kubeovnv1.IptablesEIP]
	natFips      objects[*kubeovnv1.IptablesFIPRule]
	natDnatRules objects[*kubeovnv1.IptablesDnatRule]
	natSnatRules objects[*kubeovnv1.IptablesSnatRule]
	// formerPods are those of Kube-OVN's gateways.
	formerPods objects[*corev1.Pod]

	// underlay has the objects that any gateway may refer to, and does not change with their statuses.
	underlay   memo.Value[egress.Objects]
	agentsDown memo.Value[map[string]bool]
}

// The resources whose statuses are written.
const (
	resourceGateways     = "vpc-egress-gateways"
	resourceEIPs         = "ovn-eips"
	resourceSnatRules    = "ovn-snat-rules"
	resourceProviders    = "provider-networks"
	resourceVlans        = "vlans"
	resourceBgpConfs     = "bgp-confs"
	resourceFips         = "ovn-fips"
	resourceDnatRules    = "ovn-dnat-rules"
	resourceNatGateways  = "vpc-nat-gateways"
	resourceNatEIPs      = "iptables-eips"
	resourceNatFips      = "iptables-fip-rules"
	resourceNatDnatRules = "iptables-dnat-rules"
	resourceNatSnatRules = "iptables-snat-rules"
)

func watchInputs(ctx context.Context, t *controlplane.Term, namespace string) (*inputs, error) {
	cni, err := t.Kube.Group(nadv1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	all, pods := kube.Filter{}, t.Kube.Informers.Pods(ctx)
	in := &inputs{underlay: memo.NewValue(memo.Never[egress.Objects])}
	var attachments objects[*nadv1.NetworkAttachmentDefinition]
	var agents objects[*corev1.Pod]
	// Every watch starts before the first is waited for.
	for _, await := range []func() error{
		watchKind(ctx, t, resourceGateways, &in.gateways),
		watchKind(ctx, t, resourceEIPs, &in.eips),
		watchKind(ctx, t, resourceSnatRules, &in.snatRules),
		watchKind(ctx, t, resourceFips, &in.fips),
		watchKind(ctx, t, resourceDnatRules, &in.dnatRules),
		watchKind(ctx, t, resourceNatGateways, &in.natGateways),
		watchKind(ctx, t, resourceNatEIPs, &in.natEIPs),
		watchKind(ctx, t, resourceNatFips, &in.natFips),
		watchKind(ctx, t, resourceNatDnatRules, &in.natDnatRules),
		watchKind(ctx, t, resourceNatSnatRules, &in.natSnatRules),
		watchKind(ctx, t, resourceProviders, &in.providers),
		watchKind(ctx, t, resourceVlans, &in.vlans),
		mirrorKind(ctx, t, resourceBgpConfs, &in.bgpConfs, t.Kube.Informers.BgpConfs(ctx)),
		mirror(ctx, t, &attachments, kube.Watch[nadv1.NetworkAttachmentDefinition](ctx, cni, nadv1.Resource.Resource, all)),
		mirror(ctx, t, &agents, pods.Where(func(pod *corev1.Pod) bool { return pod.Namespace == namespace && kube.IsAgent(pod) })),
		mirror(ctx, t, &in.formerPods, pods.Where(kubeovn.IsGatewayPod)),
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

// watchKind is mirrorKind with a watch of its own.
func watchKind[T any, P pointerTo[T]](ctx context.Context, t *controlplane.Term, resource string, table *objects[P]) func() error {
	return mirrorKind(ctx, t, resource, table, kube.Watch[T, P](ctx, t.Kube.KubeOVN, resource, kube.Filter{}))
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
