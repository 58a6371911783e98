package service

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// ExternalAddrs returns a Service's load-balancer addresses and externalIPs.
func ExternalAddrs(s *corev1.Service) []netip.Addr {
	return slices.Concat(ingressOf(s), parseAddrs(s.Spec.ExternalIPs))
}

// ClusterIPs returns a Service's ClusterIPs, of which a headless one has none.
func ClusterIPs(s *corev1.Service) []netip.Addr { return parseAddrs(s.Spec.ClusterIPs) }

func ingressOf(s *corev1.Service) (addrs []netip.Addr) {
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		if addr, err := network.ParseAddr(ingress.IP); err == nil && s.Spec.Type == corev1.ServiceTypeLoadBalancer {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// hasPrecedence says which of two Services has a port of an address: the one whose balancer gave it, or else the older.
func hasPrecedence(a, b *corev1.Service, addr netip.Addr) bool {
	if given := slices.Contains(ingressOf(a), addr); given != slices.Contains(ingressOf(b), addr) {
		return given
	}
	return objectmeta.OldestFirstByKey(a, b) < 0
}

// assignAddresses gives each port the external addresses at which no other Service has it, so that all nodes agree.
func (s *Service) assignAddresses(in Input, report problem.Reporter) {
	for _, addr := range slices.Concat(s.balancerIPs, s.externalIPs) {
		preferred := slices.DeleteFunc(in.ServicesAt(addr.String()), func(other *corev1.Service) bool {
			return NameOf(other) == NameOf(in.Service) || !hasPrecedence(other, in.Service, addr)
		})
		for i, p := range s.ports {
			if !network.SameFamily(addr, p.clusterIP.Addr()) {
				continue
			}
			if at := slices.IndexFunc(preferred, p.conflictsWith); at >= 0 {
				report.Invalid("spec.ports", "AddressInUse", "%s port %d of %s belongs to Service %s; choose another address or port",
					p.protocol, p.clusterIP.Port(), addr, NameOf(preferred[at]))
			} else {
				s.ports[i].addresses = append(s.ports[i].addresses, addr)
			}
		}
	}
}

func (p port) conflictsWith(other *corev1.Service) bool {
	return slices.ContainsFunc(other.Spec.Ports, func(o corev1.ServicePort) bool {
		return o.Port == int32(p.clusterIP.Port()) && cmp.Or(o.Protocol, corev1.ProtocolTCP) == p.protocol
	})
}
