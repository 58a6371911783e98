package loadbalancer

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/cespare/xxhash/v2"
	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/services/service"
)

// Address is one that this node may hold.
type Address struct {
	Addr netip.Addr
	// Service is NAMESPACE/NAME, of the oldest if several share the address.
	Service string
	// Rank is the node's place among the candidates, from 0.
	Rank int
	// Listeners are the ports on which the proxy serves the address.
	Listeners []corev1.ServicePort
	// NeedsProxy is true for a Gateway's address, which a node holds only while its proxy answers.
	NeedsProxy bool
	// Silent is true if another balancer announces the address.
	Silent bool
}

// Endpoints knows where Services' endpoints are. bpflb.Watcher is one.
type Endpoints interface {
	// LocalNodes returns, for each of a Service's ports, the nodes that can serve an address from their own endpoints.
	LocalNodes(*corev1.Service, netip.Addr) []map[string]bool
	// Notify calls touched with each Service for which that may have changed, other than by a change to the networks.
	Notify(touched func(types.NamespacedName)) kube.Syncers
}

// Planner follows the objects that decide which addresses a node may hold.
type Planner struct {
	placement
	services *kube.Cache[*corev1.Service]
	nodes    *kube.Cache[*corev1.Node]
}

// placement is what a plan depends on, apart from the Services and the Nodes.
type placement struct {
	self       string
	ranges     *netipx.IPSet
	proxies    labels.Selector
	localNodes func(*corev1.Service, netip.Addr) []map[string]bool
}

// NewPlanner returns once its caches have synced. It calls wake, which must not block, when Plan may have changed.
// proxies selects the nodes that can serve a Gateway.
func NewPlanner(
	ctx context.Context, client *kube.Client, node string, ranges *netipx.IPSet, proxies labels.Selector, endpoints Endpoints, wake func(),
) (*Planner, error) {
	p := &Planner{
		placement: placement{node, ranges, proxies, endpoints.LocalNodes},
		services:  client.Informers.Services(ctx).Where(isOurs), nodes: client.Informers.Nodes(ctx),
	}
	p.services.Notify(wake)
	p.nodes.OnChange(func(before, after *corev1.Node) {
		if before == nil || after == nil || isReady(before) != isReady(after) || !maps.Equal(before.Labels, after.Labels) {
			wake()
		}
	})
	endpoints.Notify(func(name types.NamespacedName) {
		if s, found := p.services.Get(name.Namespace, name.Name); found && staysLocal(s) {
			wake()
		}
	})
	return p, kube.WaitForSync(ctx, p.services, p.nodes)
}

// Plan returns the addresses for which this node is a candidate.
func (p *Planner) Plan() []Address { return p.plan(p.services.List(), p.nodes.List()) }

func (p placement) plan(services []*corev1.Service, nodes []*corev1.Node) (addresses []Address) {
	holders := map[netip.Addr][]*corev1.Service{}
	for _, s := range slices.SortedFunc(slices.Values(services), objectmeta.OldestFirstByKey) {
		for _, addr := range published(s) {
			if isOurs(s) && p.ranges.Contains(addr) {
				holders[addr] = append(holders[addr], s)
			}
		}
	}
	eligible := eligibleNodes(nodes)
	withProxy := eligibleNodes(slices.DeleteFunc(slices.Clone(nodes), func(n *corev1.Node) bool {
		return !p.proxies.Matches(labels.Set(n.Labels))
	}))
	for _, addr := range slices.SortedFunc(maps.Keys(holders), netip.Addr.Compare) {
		address := Address{Addr: addr, Service: nameOf(holders[addr][0])}
		var needs [][]string
		for _, s := range holders[addr] {
			switch {
			case service.IsGateways(s):
				address.Listeners = append(address.Listeners, s.Spec.Ports...)
				address.NeedsProxy = address.NeedsProxy || service.IsMadeByProxy(s)
				needs = append(needs, withProxy)
			case staysLocal(s):
				for _, local := range p.localNodes(s, addr) {
					needs = append(needs, slices.DeleteFunc(slices.Clone(eligible), func(node string) bool { return !local[node] }))
				}
			default:
				needs = append(needs, eligible)
			}
		}
		// Rendezvous hashing spreads the Services, and keeps a Service's addresses together.
		score := func(node string) uint64 { return xxhash.Sum64String(address.Service + " " + node) }
		candidates := slices.SortedFunc(slices.Values(common(needs)), func(a, b string) int { return cmp.Compare(score(a), score(b)) })
		address.Rank = slices.Index(candidates, p.self)
		if address.Rank >= 0 {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// common returns the nodes that meet every need. It passes over a need that would leave none,
// so that one port or Service with no endpoint does not take the others at its address off the air.
func common(needs [][]string) (nodes []string) {
	for _, need := range needs {
		if len(nodes) == 0 {
			nodes = need
			continue
		}
		meets := sets.New(need...)
		if both := slices.DeleteFunc(slices.Clone(nodes), func(node string) bool { return !meets.Has(node) }); len(both) > 0 {
			nodes = both
		}
	}
	return nodes
}

// eligibleNodes disregards readiness when no node is ready, which says more about the control plane than about them.
func eligibleNodes(nodes []*corev1.Node) (names []string) {
	nodes = slices.DeleteFunc(slices.Clone(nodes), isExcluded)
	anyReady := slices.ContainsFunc(nodes, isReady)
	for _, node := range nodes {
		if isReady(node) || !anyReady {
			names = append(names, node.Name)
		}
	}
	return names
}

func isExcluded(node *corev1.Node) bool {
	_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
	return excluded
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

func staysLocal(s *corev1.Service) bool {
	return !service.IsGateways(s) && s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}
