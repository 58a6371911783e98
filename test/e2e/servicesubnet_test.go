package e2e

import (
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
