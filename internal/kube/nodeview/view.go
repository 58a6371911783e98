// Package nodeview shows what every node needs from the API server: the networks,
// and only its own Node, Pods and IP objects. It reads the API server and writes nothing.
package nodeview

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// View is one node's caches. Nothing that it returns may be modified.
type View struct {
	Node    *kube.Cache[*corev1.Node]
	Pods    *kube.Cache[*corev1.Pod]
	IPs     *kube.Cache[*kubeovnv1.IP]
	ipsOn   func(node string) []*kubeovnv1.IP
	Vpcs    *kube.Cache[*kubeovnv1.Vpc]
	Subnets *kube.Cache[*kubeovnv1.Subnet]
	IPPools *kube.Cache[*kubeovnv1.IPPool]

	name   string
	ranges network.Config

	mu        sync.Mutex
	changed   chan struct{}
	listeners []func()
	stale     bool
	model     *network.Model
	problems  problem.List
}

// Watch starts the caches of the named node and returns at once.
func Watch(ctx context.Context, client *kube.Client, node string, ranges network.Config) *View {
	shared := client.Informers
	v := &View{
		Node: shared.Nodes(ctx).Where(func(n *corev1.Node) bool { return n.Name == node }),
		// The API server filters these, since a node must not mirror every pod in the cluster.
		Pods:    kube.Watch[corev1.Pod](ctx, client.CoreV1().RESTClient(), "pods", kube.Filter{Fields: "spec.nodeName=" + node}),
		IPs:     shared.IPs(ctx).Where(func(ip *kubeovnv1.IP) bool { return ip.Spec.NodeName == node }),
		Vpcs:    shared.Vpcs(ctx),
		Subnets: shared.Subnets(ctx),
		IPPools: shared.IPPools(ctx),
		name:    node, ranges: ranges, changed: make(chan struct{}), stale: true,
	}
	v.Node.Notify(v.broadcast)
	v.Pods.Notify(v.broadcast)
	v.ipsOn = v.IPs.Index("on "+node, func(ip *kubeovnv1.IP) []string {
		if ip.Spec.NodeName != node {
			return nil
		}
		return []string{node}
	})
	v.IPs.Notify(v.broadcast)
	invalidateOnEdit(v, v.Vpcs, sameStoredPolicies)
	invalidateOnEdit(v, v.Subnets, samePlace)
	invalidateOnEdit(v, v.IPPools, func(_, _ *kubeovnv1.IPPool) bool { return true })
	return v
}

// invalidateOnEdit passes over the status updates that mean the same, which follow every edit and pod in the cluster.
func invalidateOnEdit[T any, P interface {
	*T
	kube.Object
}](v *View, cache *kube.Cache[P], sameStatus func(a, b P) bool,
) {
	cache.OnChange(func(before, after P) {
		if before == nil || after == nil || !objectmeta.SameSpec(before, after) || !sameStatus(before, after) {
			v.invalidate()
		}
	})
}

// samePlace compares the parts of two statuses that decide whether an edit of the Subnet is in force.
func samePlace(a, b *kubeovnv1.Subnet) bool {
	return network.InUse(a) == network.InUse(b) && reflect.DeepEqual(a.Status.Applied, b.Status.Applied)
}

func sameStoredPolicies(a, b *kubeovnv1.Vpc) bool {
	before, knownBefore := network.StoredPolicies(a)
	after, knownAfter := network.StoredPolicies(b)
	return knownBefore == knownAfter && slices.Equal(before, after) &&
		slices.Equal(a.Status.AppliedPeerRoutes, b.Status.AppliedPeerRoutes)
}

// HasSynced reports whether every cache holds its first listing.
func (v *View) HasSynced() bool {
	return v.Node.HasSynced() && v.Pods.HasSynced() && v.IPs.HasSynced() &&
		v.Vpcs.HasSynced() && v.Subnets.HasSynced() && v.IPPools.HasSynced()
}

// Changed returns a channel that is closed at the next change to the Node, a
// Pod or a record. Call it before reading, so that no change falls in between.
func (v *View) Changed() <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.changed
}

// NotifyModel calls wake, which must not block, whenever Model may have changed.
func (v *View) NotifyModel(wake func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.listeners = append(v.listeners, wake)
}

// OwnIPs returns what IPs.List would, without unpacking every other node's.
func (v *View) OwnIPs() []*kubeovnv1.IP { return v.ipsOn(v.NodeName()) }

// SetRanges replaces the ranges that Model checks the objects against.
func (v *View) SetRanges(ranges network.Config) {
	v.mu.Lock()
	v.ranges = ranges
	v.mu.Unlock()
	v.invalidate()
}

// Model returns the networks in force, and what is wrong with their objects. The caches must have synced.
func (v *View) Model() (*network.Model, problem.List) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.stale {
		v.stale = false
		// What a refused edit leaves in force comes from the leader's statuses. A node's own memory could differ for good.
		v.model, v.problems = network.Update(v.model, v.ranges, network.Input{
			Vpcs: v.Vpcs.List(), Subnets: v.Subnets.List(), IPPools: v.IPPools.List(),
		})
	}
	return v.model, v.problems
}

// Networks is Model without the problems.
func (v *View) Networks() *network.Model {
	model, _ := v.Model()
	return model
}

// NodeName returns this node's name.
func (v *View) NodeName() string { return v.name }

// OwnNode returns this node's Node, once it is registered.
func (v *View) OwnNode() (*corev1.Node, bool) { return v.Node.Get(metav1.NamespaceNone, v.name) }

// JoinRecord returns the Record of this node's addresses in the join Subnet.
func (v *View) JoinRecord() (*network.Record, error) { return v.Record(network.NodeRecordName(v.name)) }

// Pod returns one of this node's pods.
func (v *View) Pod(namespace, name string) (*corev1.Pod, bool) { return v.Pods.Get(namespace, name) }

// AllPods returns this node's pods, ordered by namespace and name.
func (v *View) AllPods() []*corev1.Pod { return v.Pods.List() }

// Record returns one of this node's address records, or an error that says why there is none.
func (v *View) Record(name string) (*network.Record, error) {
	ip, found := v.IPs.Get("", name)
	if !found {
		return nil, fmt.Errorf("the leader has not written IP/%s yet; 'weft status' names the leader, whose log says why", name)
	}
	return network.DecodeRecord(ip)
}

func (v *View) broadcast() {
	v.mu.Lock()
	defer v.mu.Unlock()
	close(v.changed)
	v.changed = make(chan struct{})
}

func (v *View) invalidate() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.stale = true
	for _, wake := range v.listeners {
		wake()
	}
}
