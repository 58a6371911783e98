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
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/services/service"
	"github.com/weftnet/weft/services/tracker"
)

// Address is one that this node may hold.
type Address struct {
	Addr netip.Addr
	// Service is NAMESPACE/NAME.
	Service string
	// Rank is the node's place among the candidates, from 0.
	Rank int
	// Listeners are the ports on which the proxy serves the address.
	Listeners []corev1.ServicePort
	// Silent is true if another balancer announces the address.
	Silent bool
}

// Planner follows the objects that decide which addresses a node may hold.
type Planner struct {
	node      string
	ranges    *netipx.IPSet
	proxies   labels.Selector
	services  *kube.Cache[*corev1.Service]
	nodes     *kube.Cache[*corev1.Node]
	endpoints *tracker.Tracker
}

// NewPlanner returns once its caches have synced. It calls wake, which must not block, when Plan may have changed.
// proxies selects the nodes that can serve a Gateway.
func NewPlanner(
	ctx context.Context, client *kube.Client, node string, ranges *netipx.IPSet, proxies labels.Selector, wake func(),
) (*Planner, error) {
	p := &Planner{
		node: node, ranges: ranges, proxies: proxies, services: client.Informers.Services(ctx).Where(isOurs),
		nodes:     client.Informers.Nodes(ctx),
		endpoints: tracker.New(ctx, client.Informers),
	}
	p.services.Notify(wake)
	p.nodes.OnChange(func(before, after *corev1.Node) {
		if before == nil || after == nil || isReady(before) != isReady(after) || !maps.Equal(before.Labels, after.Labels) {
			wake()
		}
	})
	p.endpoints.OnEndpointsChange(func(name types.NamespacedName) {
		if s, found := p.services.Get(name.Namespace, name.Name); found && staysLocal(s) {
			wake()
		}
	})
	return p, kube.WaitForSync(ctx, p.services, p.nodes, p.endpoints)
}

// Plan returns the addresses for which this node is a candidate.
func (p *Planner) Plan() []Address {
	var plain, gateways []*corev1.Service
	for _, s := range p.services.List() {
		if service.IsGateways(s) {
			gateways = append(gateways, s)
		} else {
			plain = append(plain, s)
		}
	}
	proxyNodes := p.nodes.Where(func(n *corev1.Node) bool { return p.proxies.Matches(labels.Set(n.Labels)) })
	return slices.Concat(
		plan(p.node, p.ranges, plain, p.nodes.List(), p.endpoints.SlicesOf),
		plan(p.node, p.ranges, gateways, proxyNodes.List(), p.endpoints.SlicesOf))
}

func plan(self string, ranges *netipx.IPSet, services []*corev1.Service, nodes []*corev1.Node,
	slicesOf func(*corev1.Service) []*discoveryv1.EndpointSlice,
) []Address {
	var addresses []Address
	eligible := eligibleNodes(nodes)
	for _, s := range services {
		if !isOurs(s) {
			continue
		}
		candidates := slices.Clone(eligible)
		if staysLocal(s) {
			serving := nodesWithEndpoints(slicesOf(s))
			candidates = slices.DeleteFunc(candidates, func(node string) bool { return !serving[node] })
		}
		// Rendezvous hashing spreads the Services, and keeps a Service's addresses together.
		score := func(node string) uint64 { return xxhash.Sum64String(nameOf(s) + " " + node) }
		slices.SortFunc(candidates, func(a, b string) int { return cmp.Compare(score(a), score(b)) })
		address := Address{Service: nameOf(s), Rank: slices.Index(candidates, self)}
		if service.IsGateways(s) {
			address.Listeners = s.Spec.Ports
		}
		for _, address.Addr = range published(s) {
			if address.Rank >= 0 && ranges.Contains(address.Addr) {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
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

// nodesWithEndpoints falls back on endpoints that are draining when none is ready, as kube-proxy does.
func nodesWithEndpoints(all []*discoveryv1.EndpointSlice) map[string]bool {
	ready, draining := map[string]bool{}, map[string]bool{}
	for _, slice := range all {
		for _, e := range slice.Endpoints {
			switch {
			case e.NodeName == nil:
			case e.Conditions.Ready == nil || *e.Conditions.Ready:
				ready[*e.NodeName] = true
			case e.Conditions.Serving != nil && *e.Conditions.Serving:
				draining[*e.NodeName] = true
			}
		}
	}
	if len(ready) == 0 {
		return draining
	}
	return ready
}
