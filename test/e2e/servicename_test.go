package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func nameServers(c *Cluster) []netip.AddrPort {
	dns := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-dns"}}
	c.Get(dns)
	return clusterIPsOf(dns)
}

func resolveAt(c *Cluster, from Place, network string, server netip.AddrPort, s *corev1.Service, want string) error {
	ctx, cancel := context.WithTimeout(c.Context(), 3*probeTimeout)
	defer cancel()
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return from.Netns.DialContext(ctx, network, server.String())
	}}
	addrs, err := resolver.LookupHost(ctx, s.Name+"."+s.Namespace+".svc.cluster.local.")
	if err != nil || !slices.Contains(addrs, want) {
		return fmt.Errorf("%s asked %s %s for %s: got %v, %w; want %s", from.Name, network, server, s.Name, addrs, err, want)
	}
	return nil
}

// testNames covers the Services that are only names in DNS.
func (fx *serviceFixture) testNames(c *Cluster) {
	var calls serviceCalls
	server := nameServers(c)[0]
	for _, site := range fx.exposedSites() {
		headless := site.service(c, "headless", selectingPod("a"), func(s *corev1.Service) { s.Spec.ClusterIP = corev1.ClusterIPNone })
		alias := site.service(c, "alias", func(s *corev1.Service) {
			s.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "headless." + site.namespace + ".svc.cluster.local"}
		})
		for _, s := range []*corev1.Service{headless, alias} {
			for _, addr := range site.a.Addresses() {
				calls = append(calls, func() error { return resolveAt(c, site.client.Place, "udp", server, s, addr.String()) })
			}
		}
	}
	calls.await(c)
}
