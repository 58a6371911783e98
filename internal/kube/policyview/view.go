// Package policyview shows a node the cluster's NetworkPolicies, and the pods as their selectors see
// them, so that it can judge the connections that it relays. It follows all pods only while the cluster
// has a NetworkPolicy. It reads the API server and writes nothing.
package policyview

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/netpolicy"
	"github.com/weftnet/weft/internal/problem"
)

// View is safe for concurrent use. Nothing that it returns may be modified.
type View struct {
	ctx        context.Context
	client     *kube.Client
	policies   *kube.Cache[*networkingv1.NetworkPolicy]
	namespaces *kube.Cache[*corev1.Namespace]
	handlers   kube.Syncers
	changed    func(namespace string)

	mu    sync.Mutex
	count int // of policies
	// specs has the namespaces that were asked about since they last changed.
	specs            map[string][]*netpolicy.Spec
	read             map[types.UID]*readPolicy
	followsAddresses bool
	// pods is nil while nothing needs it.
	pods *podTable
}

// readPolicy keeps what is known of one version of a policy, so that a change to another costs it nothing.
type readPolicy struct {
	netpolicy.Priced
	// spec is nil until the policy is found to be within its budget.
	spec *netpolicy.Spec
}

func (p *readPolicy) parse(refused bool) *netpolicy.Spec {
	var problems problem.List // The leader reports them.
	if refused {
		closed := *p.Object
		closed.Spec.Ingress, closed.Spec.Egress = nil, nil
		return netpolicy.Parse(&closed, &problems)
	}
	if p.spec == nil {
		p.spec = netpolicy.Parse(p.Object, &problems)
	}
	return p.spec
}

// Watch returns at once. It calls changed, which must not block, after each change to a namespace's labels, policies or pods.
func Watch(ctx context.Context, client *kube.Client, changed func(namespace string)) *View {
	v := &View{
		ctx: ctx, client: client, changed: changed, specs: map[string][]*netpolicy.Spec{}, read: map[types.UID]*readPolicy{},
		policies:   client.Informers.NetworkPolicies(ctx),
		namespaces: client.Informers.Namespaces(ctx),
	}
	v.handlers = kube.Syncers{v.policies.OnChange(v.policyChanged), v.namespaces.OnChange(v.namespaceChanged)}
	return v
}

func (v *View) policyChanged(before, after *networkingv1.NetworkPolicy) {
	v.mu.Lock()
	object := after
	switch {
	case before == nil:
		v.count++
	case after == nil:
		v.count--
		object = before
	}
	v.followPods()
	delete(v.specs, object.Namespace)
	if before != nil {
		delete(v.read, before.UID)
	}
	v.mu.Unlock()
	v.changed(object.Namespace)
}

// FollowAddresses says whether pods are to be known without any policy too. They are all Unread then.
func (v *View) FollowAddresses(follow bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.followsAddresses = follow
	v.followPods()
}

func (v *View) followPods() {
	switch wanted := v.count > 0 || v.followsAddresses; {
	case wanted && v.pods == nil:
		v.pods = watchAddresses(v.ctx, v.client, v.changed)
	case !wanted && v.pods != nil:
		v.pods.stop()
		v.pods = nil
	}
	if v.count > 0 {
		v.pods.watchObjects()
	}
}

func (v *View) namespaceChanged(before, after *corev1.Namespace) {
	if after == nil {
		after = before
	} else if before != nil && maps.Equal(before.Labels, after.Labels) && maps.Equal(before.Annotations, after.Annotations) {
		return
	}
	v.mu.Lock()
	delete(v.specs, after.Name)
	v.mu.Unlock()
	v.changed(after.Name)
}

// HasSynced reports whether the View is whole. It turns false for a while when the cluster gets its first policy.
func (v *View) HasSynced() bool {
	if !v.handlers.HasSynced() {
		return false
	}
	pods := v.podTable()
	return pods == nil || pods.hasSynced()
}

// Empty reports whether the cluster has no policy.
func (v *View) Empty() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.count == 0
}

// KnowsPods reports whether the View follows any.
func (v *View) KnowsPods() bool { return v.podTable() != nil }

func (v *View) podTable() *podTable {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.pods
}

// Policies returns a namespace's, ordered by name. One that is over its budget allows nothing, as in OVN.
func (v *View) Policies(namespace string) []*netpolicy.Spec {
	v.mu.Lock()
	defer v.mu.Unlock()
	specs, known := v.specs[namespace]
	if known {
		return specs
	}
	var read []*readPolicy
	var priced []netpolicy.Priced
	for _, object := range v.policies.InNamespace(namespace) {
		if known := v.read[object.UID]; known == nil || known.Object != object {
			v.read[object.UID] = &readPolicy{Priced: netpolicy.Priced{Object: object, Cost: netpolicy.SpecCost(object)}}
		}
		read, priced = append(read, v.read[object.UID]), append(priced, v.read[object.UID].Priced)
	}
	owner, _ := v.namespaces.Get(metav1.NamespaceNone, namespace)
	refused := netpolicy.OverBudget(owner, priced)
	for _, p := range read {
		specs = append(specs, p.parse(refused[p.Object.Name]))
	}
	v.specs[namespace] = specs
	return specs
}

// HasPolicies reports whether a namespace has any, without reading them.
func (v *View) HasPolicies(namespace string) bool { return len(v.policies.InNamespace(namespace)) > 0 }

// Namespace returns a namespace with its labels, or without any if it is not known.
func (v *View) Namespace(name string) network.Namespace {
	ns := network.Namespace{Name: name}
	if object, found := v.namespaces.Get(metav1.NamespaceNone, name); found {
		ns.Labels = object.Labels
	}
	return ns
}

// Namespaces returns the names of those that have pods, sorted.
func (v *View) Namespaces() []string {
	pods := v.podTable()
	if pods == nil {
		return nil
	}
	pods.mu.Lock()
	defer pods.mu.Unlock()
	return slices.Sorted(maps.Keys(pods.byNamespace))
}

// Members returns a namespace's pods that have addresses, in no order.
func (v *View) Members(namespace string) (members []*netpolicy.Member) {
	pods := v.podTable()
	if pods == nil {
		return nil
	}
	ns := v.Namespace(namespace)
	pods.mu.Lock()
	defer pods.mu.Unlock()
	for _, pod := range pods.byNamespace[namespace] {
		if pod.record != nil {
			members = append(members, pod.member(ns))
		}
	}
	return members
}

// At returns the end of a connection at an address in a VPC, with the pod that has it, if any.
func (v *View) At(vpc string, address netip.Addr) netpolicy.End {
	end := netpolicy.End{Vpc: vpc, Address: address}
	pods := v.podTable()
	if pods == nil {
		return end
	}
	pods.mu.Lock()
	defer pods.mu.Unlock()
	if pod := pods.byAddress[addressInVpc{vpc, address}]; pod != nil {
		end.Member = pod.member(v.Namespace(pod.record.Namespace))
	}
	return end
}

// Gateway returns what a Gateway's traffic counts as coming from. Without a name it is the namespace alone.
func (v *View) Gateway(namespace, name string) *netpolicy.Member {
	member := &netpolicy.Member{Namespace: v.Namespace(namespace)}
	if name != "" {
		member.Labels = map[string]string{netpolicy.GatewayLabel: name}
	}
	return member
}

// Judge holds c against its server's policies for ingress, or its client's for egress. Only a pod has any.
func (v *View) Judge(m *network.Model, direction networkingv1.PolicyType, c netpolicy.Connection) netpolicy.Verdict {
	subject := c.Server.Member
	if direction == networkingv1.PolicyTypeEgress {
		subject = c.Client.Member
	}
	if subject == nil || subject.Record == nil {
		return netpolicy.Verdict{Allowed: true}
	}
	return netpolicy.Judge(m, v.Policies(subject.Namespace.Name), direction, c)
}
