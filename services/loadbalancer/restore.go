package loadbalancer

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// Held returns the addresses in the status of any LoadBalancer Service. drawn is true if
// Weft is free to choose them, so that the status is their only record.
func Held(s *corev1.Service) (addrs []netip.Addr, drawn bool) {
	wish, _, err := requested(s)
	return published(s), isOurs(s) && err == nil && len(wish) == 0
}

// Hold puts addrs in a Service's status, where the next leader finds them.
func Hold(s *corev1.Service, addrs []netip.Addr) { s.Status.LoadBalancer.Ingress = ingressOf(s, addrs) }
