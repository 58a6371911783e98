package e2e

import (
	"fmt"
	"net/netip"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/test/lab"
)

const (
	servicePort = 7200
	backendPort = 7201
)

// serviceSite is a namespace with the backends a on node1 and b on node2, and a client on node3.
type serviceSite struct {
	namespace    string
	a, b, client *Pod
}

// serviceFixture has a site in the default VPC and another in a tenant's.
type serviceFixture struct {
	plain, tenant                         serviceSite
	vpc                                   Tenant
	node1, node2, node3, outside, control Place
	// bpf is false with --services=ovn, which lacks what the tests guard with it.
	bpf bool
}

func servicesInBPF(c *Cluster) bool {
	return WeftJSON[agentapi.Status](c, lab.Node1, "status").Services == "bpf"
}

func newServiceFixture(c *Cluster) *serviceFixture {
	fx := &serviceFixture{
		vpc: c.Tenant("svc-red", "10.61.0.0/24,fd00:61::/64"), bpf: servicesInBPF(c),
		node1: c.Host(lab.Node1), node2: c.Host(lab.Node2), node3: c.Host(lab.Node3), outside: c.Host(lab.Outside), control: c.Host(lab.Control),
	}
	fx.plain.namespace, fx.tenant.namespace = c.Namespace("svc"), fx.vpc.Name
	sites := []*serviceSite{&fx.plain, &fx.tenant}
	for _, site := range sites {
		createBackend(c, site.namespace, "a", On(lab.Node1), Labelled("app", "web"))
		createBackend(c, site.namespace, "b", On(lab.Node2), Labelled("app", "web"))
		createBackend(c, site.namespace, "client", On(lab.Node3))
	}
	for _, site := range sites {
		site.a, site.b, site.client = awaitBackend(c, site.namespace, "a"), awaitBackend(c, site.namespace, "b"), awaitBackend(c, site.namespace, "client")
	}
	return fx
}

func (fx *serviceFixture) sites() []serviceSite { return []serviceSite{fx.plain, fx.tenant} }

// exposedSites are those that node ports and external addresses can lead to.
func (fx *serviceFixture) exposedSites() []serviceSite {
	if fx.bpf {
		return fx.sites()
	}
	return []serviceSite{fx.plain}
}

func createBackend(c *Cluster, namespace, name string, options ...PodOption) {
	c.CreatePod(namespace, name, append(options, Labelled("pod", name), func(p *corev1.Pod) {
		p.Spec.Containers[0].Ports = []corev1.ContainerPort{{Name: "named", ContainerPort: backendPort}}
	})...)
}

func awaitBackend(c *Cluster, namespace, name string) *Pod {
	pod := c.AwaitPod(namespace, name)
	pod.Serve(backendPort)
	return pod
}

type serviceEdit = func(*corev1.Service)

// service creates a dual-stack Service of a and b, for TCP by a named target port and for UDP by a numbered one.
func (site serviceSite) service(c *Cluster, name string, edits ...serviceEdit) *corev1.Service {
	c.T.Helper()
	s := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: site.namespace, Name: name},
		Spec: corev1.ServiceSpec{
			Selector: map[string]string{"app": "web"}, IPFamilyPolicy: new(corev1.IPFamilyPolicyRequireDualStack),
			// The API server gives both ports one node port, as they have one number.
			Ports: []corev1.ServicePort{
				{Name: "tcp", Port: servicePort, TargetPort: intstr.FromString("named")},
				{Name: "udp", Port: servicePort, TargetPort: intstr.FromInt32(backendPort), Protocol: corev1.ProtocolUDP},
			},
		},
	}
	for _, edit := range edits {
		edit(s)
	}
	c.Create(s)
	return s
}

func selectingPod(name string) serviceEdit {
	return func(s *corev1.Service) { s.Spec.Selector = map[string]string{"pod": name} }
}

func withoutSelector(s *corev1.Service) { s.Spec.Selector = nil }
func asNodePort(s *corev1.Service)      { s.Spec.Type = corev1.ServiceTypeNodePort }
func asLoadBalancer(s *corev1.Service)  { s.Spec.Type = corev1.ServiceTypeLoadBalancer }

func externallyLocal(s *corev1.Service) {
	s.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
}

var externalIPsUsed atomic.Int32

// withExternalIPs gives a Service fresh addresses from the lab's ranges, which outside routes to a node.
func withExternalIPs(c *Cluster, via Place) serviceEdit {
	n := externalIPsUsed.Add(1)
	texts := []string{fmt.Sprint("192.0.2.", n), fmt.Sprint("2001:db8:e::", n)}
	routeFromOutside(c, texts, via)
	c.T.Cleanup(func() {
		for _, text := range texts {
			c.Host(lab.Outside).Run("ip", "route", "del", text)
		}
	})
	return func(s *corev1.Service) { s.Spec.ExternalIPs = texts }
}

// routeFromOutside takes an IPv4 and an IPv6 address.
func routeFromOutside(c *Cluster, addresses []string, via Place) {
	for i, hop := range via.Addresses() {
		c.Host(lab.Outside).Run("ip", "route", "replace", addresses[i], "via", hop.String())
	}
}

// writtenEndpoint is one entry of a hand-written EndpointSlice.
type writtenEndpoint struct {
	Place
	discoveryv1.EndpointConditions
}

// writeEndpoints sets the endpoints of a Service that has no selector.
func writeEndpoints(c *Cluster, s *corev1.Service, endpoints ...writtenEndpoint) {
	c.T.Helper()
	for i, family := range []discoveryv1.AddressType{discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6} {
		slice := &discoveryv1.EndpointSlice{AddressType: family, ObjectMeta: metav1.ObjectMeta{
			Namespace: s.Namespace, Name: fmt.Sprint(s.Name, "-", i), Labels: map[string]string{discoveryv1.LabelServiceName: s.Name},
		}}
		fill := func() {
			slice.Ports, slice.Endpoints = nil, nil
			for _, port := range s.Spec.Ports {
				slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: new(int32(backendPort))})
			}
			for _, e := range endpoints {
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{e.Addresses()[i].String()}, Conditions: e.EndpointConditions})
			}
		}
		if c.awaitPredecessor(slice) {
			c.Update(slice, fill)
		} else {
			fill()
			c.Create(slice)
		}
	}
}

// sourcePorts returns a range of ports for one test's clients to bind, below the kernel's own choices.
func sourcePorts(count int) (ports []uint16) {
	last := int(sourcePortsUsed.Add(int32(count)))
	for i := range count {
		ports = append(ports, uint16(21000+last-i))
	}
	return ports
}

var sourcePortsUsed atomic.Int32

func anyAddressLike(to netip.AddrPort, port uint16) netip.AddrPort {
	if to.Addr().Is4() {
		return netip.AddrPortFrom(netip.IPv4Unspecified(), port)
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), port)
}
