// Package syncer follows Services on a node, and keeps its eBPF maps equal to
// what they ask for. A change costs only the Services that it touches, and
// nothing is written or deleted before the caches have synced.
package syncer

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/services/service"
)

// Watcher mirrors what decides this node's Services. Its methods may be called at any time.
type Watcher struct {
	// Services leaves out those that name another proxy or are labelled headless.
	Services *kube.Cache[*corev1.Service]

	settings   service.Settings
	nodeName   string
	view       *nodeview.View
	nodes      *kube.Cache[*corev1.Node]
	namespaces *kube.Cache[*corev1.Namespace]
	slices     *kube.Cache[*discoveryv1.EndpointSlice]
	records    *kube.Cache[*kubeovnv1.IP]
	// slicesOf takes a Service's key, and slicesNaming the name of a pod's record.
	slicesOf, slicesNaming func(string) []*discoveryv1.EndpointSlice
	claiming               func(address string) []*corev1.Service
}

// Watch returns once its caches have synced. The view must have synced already.
func Watch(ctx context.Context, client *kube.Client, view *nodeview.View, settings service.Settings) (*Watcher, error) {
	w := &Watcher{
		settings: settings, nodeName: view.NodeName(), view: view, nodes: client.Informers.Nodes(ctx),
		Services:   client.Informers.Services(ctx).Where(service.IsProxied),
		namespaces: client.Informers.Namespaces(ctx),
		slices:     client.Informers.EndpointSlices(ctx).Where(service.IsProxiedSlice),
		// Only a pod's record says which VPC its address is in.
		records: client.Informers.IPs(ctx),
	}
	w.claiming = w.Services.Index("claim", service.Claims)
	w.slicesOf = w.slices.Index("service", func(s *discoveryv1.EndpointSlice) []string { return []string{service.OwnerOf(s).String()} })
	w.slicesNaming = w.slices.Index("record", func(s *discoveryv1.EndpointSlice) []string {
		names := service.PodsOf(s)
		for i, pod := range names {
			names[i] = network.PodRecordName(s.Namespace, pod)
		}
		return names
	})
	return w, kube.WaitForSync(ctx, w.Services, w.namespaces, w.slices, w.records)
}

// Frontends returns what a Service asks of this node's maps and of OVN, or nil if there is no such Service.
func (w *Watcher) Frontends(namespace, name string) []servicemap.Frontend {
	object, found := w.Services.Get(namespace, name)
	if !found {
		return nil
	}
	resolved, _ := w.resolve(w.model(), object)
	if !w.settings.BPF {
		return balanced(resolved)
	}
	return append(resolved.Frontends(w.node()), balanced(resolved)...)
}

func (w *Watcher) model() *network.Model {
	model, _ := w.view.Model()
	return model
}

func (w *Watcher) resolve(model *network.Model, object *corev1.Service) (*service.Service, problem.List) {
	in := service.Input{
		Service: object, Slices: w.slicesOf(service.NameOf(object).String()), Namespace: network.Namespace{Name: object.Namespace},
		Claiming: w.claiming,
		RecordOf: func(pod string) *network.Record {
			ip, found := w.records.Get(metav1.NamespaceNone, network.PodRecordName(object.Namespace, pod))
			if !found {
				return nil
			}
			record, _ := network.DecodeRecord(ip) // The leader reports a damaged one.
			return record
		},
	}
	ns, known := w.namespaces.Get(metav1.NamespaceNone, object.Namespace)
	if !known {
		// Its labels may bind it to a VPC, so until they arrive the Service is in none.
		in.Service = &corev1.Service{ObjectMeta: object.ObjectMeta}
	} else {
		in.Namespace.Labels = ns.Labels
	}
	return service.Resolve(model, w.settings, in)
}

func (w *Watcher) node() service.Node {
	node := service.Node{Name: w.nodeName, AddressesOf: w.addressesOf}
	if object, found := w.view.Node.Get(metav1.NamespaceNone, w.nodeName); found {
		node.Zone = object.Labels[corev1.LabelTopologyZone]
	}
	return node
}

func (w *Watcher) addressesOf(node string) []netip.Addr {
	object, found := w.nodes.Get(metav1.NamespaceNone, node)
	if !found {
		return nil
	}
	return network.InternalIPs(object)
}

// changes collects the Services that need another look.
type changes struct {
	dirty kube.Dirty[types.NamespacedName]
	wake  kube.Trigger
}

func (w *Watcher) follow() *changes {
	c := &changes{wake: kube.NewTrigger()}
	mark := func(name types.NamespacedName) {
		c.dirty.Mark(name)
		c.wake.Fire()
	}
	markAll := func(objects []*corev1.Service) {
		for _, object := range objects {
			mark(service.NameOf(object))
		}
	}
	w.Services.OnChange(func(before, after *corev1.Service) {
		mark(service.NameOf(cmp.Or(after, before)))
		for _, address := range service.ClaimsAtStake(before, after) {
			markAll(w.claiming(address))
		}
	})
	w.slices.OnChange(func(before, after *discoveryv1.EndpointSlice) {
		mark(service.OwnerOf(cmp.Or(before, after)))
		mark(service.OwnerOf(cmp.Or(after, before)))
	})
	w.records.OnChange(func(before, after *kubeovnv1.IP) {
		for _, slice := range w.slicesNaming(cmp.Or(after, before).Name) {
			mark(service.OwnerOf(slice))
		}
	})
	w.namespaces.OnChange(func(before, after *corev1.Namespace) {
		if after != nil && (before == nil || !maps.Equal(before.Labels, after.Labels)) {
			markAll(w.Services.InNamespace(after.Name))
		}
	})
	w.view.Node.OnChange(func(before, after *corev1.Node) {
		if after != nil && (before == nil || !samePlace(before, after)) {
			markAll(w.Services.List())
		}
	})
	w.nodes.OnChange(func(before, after *corev1.Node) {
		if before != nil && after != nil && slices.Equal(network.InternalIPs(before), network.InternalIPs(after)) {
			return
		}
		for _, object := range w.Services.List() {
			if object.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
				mark(service.NameOf(object))
			}
		}
	})
	w.view.NotifyModel(c.wake.Fire)
	return c
}

func samePlace(a, b *corev1.Node) bool {
	return a.Labels[corev1.LabelTopologyZone] == b.Labels[corev1.LabelTopologyZone] && slices.Equal(a.Status.Addresses, b.Status.Addresses)
}
