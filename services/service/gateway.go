package service

import (
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/network"
)

// BalancerClass is the loadBalancerClass of the Services that ask for Weft's own addresses.
const BalancerClass = "weftnet.io/load-balancer"

// IsGateways reports whether the proxy on each node listens on the Service's load-balancer addresses itself.
func IsGateways(s *corev1.Service) bool {
	return s.Labels["gateway.networking.k8s.io/gateway-name"] != "" && len(s.Spec.Selector) == 0
}

// IsMadeByProxy accepts the Services that Weft's proxy makes for its Gateways, and not another controller's.
func IsMadeByProxy(s *corev1.Service) bool {
	class := s.Spec.LoadBalancerClass
	return IsGateways(s) && s.Labels["app.kubernetes.io/managed-by"] == "weft-gateway" && (class == nil || *class == BalancerClass)
}

// gatewayEndpoints leads a Gateway's ClusterIP to the Gateway's own addresses, which are outside every VPC.
func (s *Service) gatewayEndpoints(object *corev1.Service) []group {
	var g group
	for _, p := range object.Spec.Ports {
		g.ports = append(g.ports, discoveryv1.EndpointPort{Name: &p.Name, Port: &p.Port})
	}
	for _, addr := range ingressOf(object) {
		if !s.isExternal(addr) {
			continue
		}
		e := endpoint{addr: addr, vpc: network.DefaultVpc, readiness: ready}
		g.endpoints = append(g.endpoints, e)
		// OVN cannot relay, so there the namespace's pods need a way out of their VPC.
		if !s.settings.BPF && s.home != "" {
			e.vpc = s.home
			g.endpoints = append(g.endpoints, e)
		}
	}
	return []group{g}
}

// toGateway has the node connect for the pods of the namespace's VPC. Some balancers hand out
// the nodes' own addresses. Those are left out, since they would lead a tenant to a node's servers.
func (s *Service) toGateway(node Locality, p port) servicemap.Frontend {
	endpoints := filter(p.endpoints[network.DefaultVpc], func(e endpoint) bool { return !node.IsNode(e.addr) })
	return s.frontend(node, s.home, p, view{network.DefaultVpc, endpoints}, false)
}
