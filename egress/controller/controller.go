// Package controller runs the egress.Planner in the leader's control loop,
// and does its reading and writing.
package controller

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	nadv1 "github.com/weftnet/weft/api/nad/v1"
	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

func init() { utilruntime.Must(nadv1.AddToScheme(kube.Scheme)) }

type feature struct {
	term *controlplane.Term
	// namespace holds the ConfigMaps.
	namespace string
	confine   bool
	agents    *agents

	gateways    *kind[kubeovnv1.VpcEgressGateway, *kubeovnv1.VpcEgressGateway]
	providers   *kind[kubeovnv1.ProviderNetwork, *kubeovnv1.ProviderNetwork]
	vlans       *kind[kubeovnv1.Vlan, *kubeovnv1.Vlan]
	eips        *kind[kubeovnv1.OvnEip, *kubeovnv1.OvnEip]
	snatRules   *kind[kubeovnv1.OvnSnatRule, *kubeovnv1.OvnSnatRule]
	attachments *kube.Cache[*nadv1.NetworkAttachmentDefinition]
	bgpConfs    *kind[kubeovnv1.BgpConf, *kubeovnv1.BgpConf]
	plans       *kube.Cache[*corev1.ConfigMap]

	planner egress.Planner
	round   *egress.Round
	// pods outlasts a pod's deletion for as long as its port does, so that its last packets stay captured.
	pods map[types.UID]egress.Pod
}

// Feature returns the leader's part of the egress gateways, which keeps its plans in namespace.
// With confine, a gateway has only the VPC and the pods of its own namespace.
func Feature(namespace string, confine bool) controlplane.StartFeature {
	return func(ctx context.Context, t *controlplane.Term) (controlplane.Feature, error) {
		cni, err := t.Kube.Group(nadv1.SchemeGroupVersion)
		if err != nil {
			return nil, err
		}
		all := kube.Filter{}
		f := &feature{
			term: t, namespace: namespace, confine: confine, agents: watchAgents(ctx, t, namespace),
			gateways:    watchKind[kubeovnv1.VpcEgressGateway](ctx, t, "vpc-egress-gateways"),
			providers:   watchKind[kubeovnv1.ProviderNetwork](ctx, t, "provider-networks"),
			vlans:       watchKind[kubeovnv1.Vlan](ctx, t, "vlans"),
			eips:        watchKind[kubeovnv1.OvnEip](ctx, t, "ovn-eips"),
			snatRules:   watchKind[kubeovnv1.OvnSnatRule](ctx, t, "ovn-snat-rules"),
			attachments: kube.Watch[nadv1.NetworkAttachmentDefinition](ctx, cni, nadv1.Resource.Resource, all),
			bgpConfs:    newKind(t, "bgp-confs", t.Kube.Informers.BgpConfs(ctx)),
			plans:       t.Kube.Informers.ConfigMaps(ctx, kube.Filter{Namespace: namespace, Labels: store.Label}),
		}
		if err := kube.CatchUp(ctx, f.gateways, f.providers, f.vlans, f.eips, f.snatRules, f.attachments, f.bgpConfs, f.plans, f.agents); err != nil {
			return nil, err
		}
		f.attachments.Notify(t.Wake)
		// This also wakes the loop. The first pass must not put back a route that the last leader withdrew.
		followReports := func() { t.SetSilentHops(store.SilentHops(f.plans.List())) }
		followReports()
		f.plans.Notify(followReports)
		return f, nil
	}
}

func (f *feature) Claims(pass *controlplane.Pass) []controlplane.Claim {
	snapshot := egress.Snapshot{
		Model: pass.Model, Nodes: f.term.Nodes.List(), Stored: f.plans.List(), AgentsDown: f.agents.down(), FormerPods: kubeovn.GatewayPods(f.gateways.List(), f.term.Pods.List),
		Objects: egress.Objects{
			Gateways: f.gateways.List(), Attachments: f.attachments.List(), ProviderNetworks: f.providers.List(), Vlans: f.vlans.List(),
			BgpConfs: f.bgpConfs.List(), EIPs: f.eips.List(), SnatRules: f.snatRules.List(),
		},
	}
	if f.confine {
		snapshot.Confine = func(name string) network.Namespace {
			namespace, _ := f.term.Namespace(name) // one that is not cached yet has no labels, and so is admitted to less
			return namespace
		}
	}
	f.round = f.planner.Begin(snapshot)
	return f.round.Claims()
}

func (f *feature) Translate(pass *controlplane.Pass) []*northbound.Unit {
	pods := map[types.UID]egress.Pod{}
	if f.round.NeedsPods() {
		for record := range pass.Records() {
			if pod, ok := f.pod(record); ok {
				pods[record.PodUID] = pod
			}
		}
	}
	f.pods = pods
	units := f.round.Translate(slices.Collect(maps.Values(pods)), func(claim string) (*network.Record, error) {
		return pass.Record(claim), pass.Refusal(claim)
	})
	pass.Problems, pass.ActiveGateways = append(pass.Problems, f.round.NetworkProblems()...), f.round.ActiveGateways()
	return units
}

func (f *feature) pod(record *network.Record) (egress.Pod, bool) {
	if record.Holder != network.HolderPod || record.PodUID == "" {
		return egress.Pod{}, false
	}
	object, exists := f.term.Pods.Get(record.Namespace, record.Pod)
	namespace, known := f.term.Namespace(record.Namespace)
	if !exists || !known || object.UID != record.PodUID {
		pod, ok := f.pods[record.PodUID]
		return pod, ok
	}
	return egress.Pod{Vpc: record.Vpc, Namespace: record.Namespace, Labels: object.Labels, NamespaceLabels: namespace.Labels, Addrs: record.Addrs()}, true
}

func (f *feature) Report(pass *controlplane.Pass, applyErr error) {
	// Nodes must not act on a plan whose rows are not there.
	if applyErr == nil {
		f.storePlans()
	}
	now := metav1.Now()
	f.gateways.report(f.round.Statuses(pass.Conflicts, applyErr, now))
	f.providers.report(f.round.ProviderStatuses(now))
	f.vlans.report(f.round.VlanStatuses(now))
	f.bgpConfs.report(f.round.BgpConfStatuses(now))
	f.eips.report(f.round.EIPStatuses(now))
	f.snatRules.report(f.round.SnatStatuses(now))
}

func (f *feature) storePlans() {
	client := f.term.Kube.CoreV1().ConfigMaps(f.namespace)
	changed, obsolete := f.round.Commit()
	for _, object := range changed {
		f.term.Write("ConfigMap/"+object.Name, func(ctx context.Context) (err error) {
			if object.ResourceVersion == "" {
				_, err = client.Create(ctx, object, metav1.CreateOptions{})
			} else {
				_, err = client.Update(ctx, object, metav1.UpdateOptions{})
			}
			return err
		})
	}
	for _, object := range obsolete {
		f.term.Write("ConfigMap/"+object.Name, func(ctx context.Context) error {
			return client.Delete(ctx, object.Name, *metav1.NewRVDeletionPrecondition(object.ResourceVersion))
		})
	}
}
