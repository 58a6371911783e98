package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/test/lab"
)

func TestServicesShareALoadBalancerAddress(t *testing.T) {
	c := New(t)
	site, outside := serviceSite{namespace: c.Namespace("lb-share")}, c.Host(lab.Outside)
	createBackend(c, site.namespace, "a", On(lab.Node1))
	createBackend(c, site.namespace, "b", On(lab.Node2))
	sharing := func(prefix string, port int32) serviceEdit {
		return func(s *corev1.Service) {
			s.Spec.Type, s.Annotations = corev1.ServiceTypeLoadBalancer, map[string]string{prefix + "/allow-shared-ip": site.namespace}
			s.Spec.Ports[0].Port, s.Spec.Ports[1].Port = port, port
		}
	}
	first := site.service(c, "first", selectingPod("a"), sharing("metallb.io", 7112))
	addrs := balancerAddresses(c, first)
	second := site.service(c, "second", selectingPod("b"), sharing("metallb.universe.tf", 7113))
	if got := balancerAddresses(c, second); !slices.Equal(got, addrs) {
		t.Fatalf("the second Service has %v, and the first %v", got, addrs)
	}
	asking := func(s *corev1.Service) { s.Spec.LoadBalancerIP = addrs[0].String() }
	clashing := site.service(c, "clashing", sharing("metallb.io", 7112), asking)
	stranger := serviceSite{namespace: c.Namespace("lb-stranger")}.service(c, "guess", sharing("metallb.io", 7114), asking)
	c.AwaitCondition(clashing, balancerCondition, metav1.ConditionFalse, "has port 7112/TCP too")
	c.AwaitCondition(stranger, balancerCondition, metav1.ConditionFalse, "another namespace")

	a, b := awaitBackend(c, site.namespace, "a"), awaitBackend(c, site.namespace, "b")
	awaitCalls(c, "the first", servedBy(a), ingressOf(c, first), outside)
	awaitCalls(c, "the second", servedBy(b), ingressOf(c, second), outside)
	if servicesInBPF(c) {
		expectTraced(c, lab.Node3, outside.IPv4.String(), ingressOf(c, first)[0], a)
		expectTraced(c, lab.Node3, outside.IPv4.String(), ingressOf(c, second)[0], b)
	}
	c.Delete(clashing, first)
	awaitCalls(c, "the one that is left", servedBy(b), withPort(7113, addrs...), outside)
}

func TestALocalLoadBalancerIsHeldOnlyWhereItIsServed(t *testing.T) {
	c := New(t)
	if !servicesInBPF(c) {
		t.Skip("kube-proxy reaches only the default VPC")
	}
	site, open := serviceSite{namespace: c.Namespace("lb-two")}, c.Tenant("lb-two-vpc", "10.71.5.0/24,fd00:71:5::/64")
	c.Update(open.Subnet, func() { open.Subnet.Spec.Namespaces = nil })
	c.Update(open.Vpc, func() { open.Vpc.Spec.Namespaces = nil })
	for name, node := range map[string]lab.Host{"b": lab.Node2, "c": lab.Node3} {
		createBackend(c, site.namespace, name, On(node), Labelled("app", "web"), Annotated("ovn.kubernetes.io/logical_switch", open.Subnet.Name))
	}
	web := site.service(c, "web", asLoadBalancer, externallyLocal)
	b, other := awaitBackend(c, site.namespace, "b"), awaitBackend(c, site.namespace, "c")
	for _, addr := range balancerAddresses(c, web) {
		if got := c.Host(lab.Outside).Reach("tcp", addr, servicePort).Server; got != b.Name && got != other.Name {
			t.Errorf("%s answers", got)
		}
	}
	// The address now leads into the namespace's own VPC, where its holder has no pod.
	createBackend(c, site.namespace, "a", On(lab.Node1), Labelled("app", "web"))
	awaitCalls(c, "the namespace's own VPC", servedBy(awaitBackend(c, site.namespace, "a")), ingressOf(c, web), c.Host(lab.Outside))
}
