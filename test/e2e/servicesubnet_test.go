package e2e

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/test/lab"
)

func TestServicesInASubnetThatCoversTheirRange(t *testing.T) {
	c := New(t)
	tenant := c.Tenant("svc-cover", lab.ServiceCIDR)
	createBackend(c, tenant.Name, "a", On(lab.Node1), Labelled("app", "web"))
	createBackend(c, tenant.Name, "client", On(lab.Node2))
	site := serviceSite{namespace: tenant.Name, a: awaitBackend(c, tenant.Name, "a"), client: awaitBackend(c, tenant.Name, "client")}
	web := site.service(c, "web")
	awaitCalls(c, "its own Service", servedBy(site.a), clusterIPsOf(web), site.client.Place)
	awaitCalls(c, "a neighbour", servedBy(site.a), withPort(backendPort, site.a.Addresses()...), site.client.Place)
	if servicesInBPF(c) {
		dns := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-dns"}}
		c.Get(dns)
		for _, server := range clusterIPsOf(dns) {
			c.Eventually("DNS to answer", func() error { return resolveAt(c, site.client.Place, "udp", server, web, web.Spec.ClusterIP) })
		}
	}

	c.Update(tenant.Subnet, func() { tenant.Subnet.Spec.EnableLB = new(false) })
	awaitCalls(c, "with enableLb: false", callUnreached, clusterIPsOf(web), site.client.Place)
}

// The Subnet lies inside the Service range, and does not hold its start.
func TestAClusterIPInsideASubnet(t *testing.T) {
	c := New(t)
	tenant := c.Tenant("svc-inside", "10.111.7.0/24,fd00:10:96::f700/120")
	createBackend(c, tenant.Name, "a", On(lab.Node1), Labelled("app", "web"))
	createBackend(c, tenant.Name, "client", On(lab.Node2))
	site := serviceSite{namespace: tenant.Name, a: awaitBackend(c, tenant.Name, "a"), client: awaitBackend(c, tenant.Name, "client")}
	at := func(addrs ...string) serviceEdit {
		return func(s *corev1.Service) { s.Spec.ClusterIP, s.Spec.ClusterIPs = addrs[0], addrs }
	}
	web := site.service(c, "web", at("10.111.7.200", "fd00:10:96::f7c8"))
	clashing := site.service(c, "clashing", at(site.client.IPv4.String(), site.client.IPv6.String()), func(s *corev1.Service) {
		s.Spec.Ports[0].Port, s.Spec.Ports[1].Port = backendPort, backendPort
	})
	last := site.service(c, "last", at("10.111.7.255", "fd00:10:96::f7ff"))
	c.AwaitEvent(clashing, "an older pod has that address")
	late := c.Pod(tenant.Name, "late", On(lab.Node1))
	var calls serviceCalls
	calls.add("a ClusterIP inside the Subnet", servedBy(site.a), clusterIPsOf(web), site.client.Place, site.a.Place, late.Place)
	calls.add("a pod whose address a Service has too", servedBy(site.client), clusterIPsOf(clashing), late.Place)
	calls.add("the Subnet's broadcast address", servedBy(site.a), clusterIPsOf(last), site.client.Place, late.Place)
	calls.await(c)
	expectTraced(c, lab.Node2, site.client.Name, clusterIPsOf(web)[0], site.a)
	expectTraced(c, lab.Node1, late.Name, clusterIPsOf(clashing)[0], site.client)

	c.Delete(last)
	c.Eventually("the pod to have its broadcast address back", func() error {
		if route := late.Run("ip", "route", "get", "10.111.7.255"); !strings.HasPrefix(route, "broadcast") {
			return errors.New(route)
		}
		return nil
	})
}
