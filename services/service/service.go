// Package service decides, one Service at a time, which addresses lead to which
// endpoints in which VPC. It does no I/O. The leader's OVN load balancers and
// every node's eBPF maps derive from the same result, and so agree.
package service

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// labelProxyName gives a Service to a proxy other than kube-proxy.
const labelProxyName = "service.kubernetes.io/service-proxy-name"

// Settings are the administrator's.
type Settings struct {
	// BPF is false where OVN serves pods' ClusterIPs, and kube-proxy the rest.
	BPF bool
	// Shared are the default VPC's Services that every VPC may call.
	Shared []types.NamespacedName
	// ExternalIPs confines spec.externalIPs.
	ExternalIPs *netipx.IPSet
}

// ParseNames reads names of the form NAMESPACE/NAME.
func ParseNames(texts []string) ([]types.NamespacedName, error) {
	var names []types.NamespacedName
	for _, text := range texts {
		namespace, name, _ := strings.Cut(strings.TrimSpace(text), "/")
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Label(name)) > 0 {
			return nil, fmt.Errorf("%q does not name a Service; write NAMESPACE/NAME, such as kube-system/kube-dns", text)
		}
		names = append(names, types.NamespacedName{Namespace: namespace, Name: name})
	}
	return names, nil
}

// Input is a Service with what decides its frontends.
type Input struct {
	Service   *corev1.Service
	Slices    []*discoveryv1.EndpointSlice
	Namespace network.Namespace
	// RecordOf returns the addresses of a pod in the Service's namespace, or nil.
	RecordOf func(pod string) *network.Record
	// ServicesAt returns a new list of the Services that have an address among their ExternalAddrs.
	ServicesAt func(address string) []*corev1.Service
	// VpcsWithOlderPod returns the VPCs where a pod had an address of the Service ranges before the Service was made.
	VpcsWithOlderPod func(ranges []netip.Prefix, addr netip.Addr) []string
	// APIServers returns the endpoints of the Service APIServer.
	APIServers func() []netip.AddrPort
}

// Service is a resolved Service, which is the same on every node. A headless or ExternalName one has no ports.
type Service struct {
	model     *network.Model
	settings  Settings
	spec      *corev1.ServiceSpec
	namespace network.Namespace
	shared    bool
	// gateway is true for the Service of one of Weft's Gateways.
	gateway bool
	// apiServers are known only if they call the Service.
	calledByAPIServer bool
	apiServers        []netip.Addr
	// yielded are the ClusterIPs that are left to a pod.
	yielded []vpcAddress
	// home is the namespace's VPC, or empty while it has none.
	home  string
	ports []port
	// balancerIPs and externalIPs are those that were accepted.
	balancerIPs, externalIPs []netip.Addr
	// sources is nil where any may call the balancerIPs.
	sources []netip.Prefix
}

// port is one entry of spec.ports, in one family.
type port struct {
	protocol  corev1.Protocol
	clusterIP netip.AddrPort
	nodePort  uint16
	// addresses are the external ones at which the port is this Service's.
	addresses []netip.Addr
	// endpoints are grouped by VPC. With none at all, the namespace's VPC has an empty group. Ports share them.
	endpoints map[string][]endpoint
	// targets has the port's number at the endpoints of each EndpointSlice, or 0.
	targets []uint16
}

// isIn reports whether the port has a group of endpoints in a VPC, even an empty one.
func (p port) isIn(vpc string) bool {
	_, found := p.endpoints[vpc]
	return found
}

// Resolve checks a Service and its endpoints. What it refuses harms nothing else.
func Resolve(m *network.Model, settings Settings, in Input) (*Service, problem.List) {
	var problems problem.List
	object := in.Service
	report := problems.For(problem.Ref{Kind: "Service", Namespace: object.Namespace, Name: object.Name})
	s := &Service{
		model: m, settings: settings, spec: &object.Spec, namespace: in.Namespace,
		shared: slices.Contains(settings.Shared, NameOf(object)), gateway: IsMadeByProxy(object),
	}
	clusterIPs := ClusterIPs(object)
	if len(clusterIPs) == 0 {
		return s, nil
	}
	s.home = homeVpc(m, in)
	var groups []group
	if s.gateway {
		groups = s.gatewayEndpoints(object)
	} else {
		groups = s.readSlices(in, report)
	}
	for _, clusterIP := range clusterIPs {
		s.addPorts(clusterIP, groups)
	}
	s.yieldToPods(in, report)
	s.reportAnnotations(object, report)
	if settings.BPF {
		s.readAPIServers(in)
		s.readExternalIPs(clusterIPs, report)
		s.readBalancer(object, report)
		s.assignAddresses(in, report)
		s.reportBPFLimits(report)
	} else {
		s.reportOVNLimits(report)
	}
	return s, problems
}

// IsProxied is false for the Services whose labels tell kube-proxy, and so Weft, to leave them alone.
func IsProxied(s *corev1.Service) bool {
	_, hasOtherProxy := s.Labels[labelProxyName]
	_, headless := s.Labels[corev1.IsHeadlessService]
	return !hasOtherProxy && !headless
}

// IsProxiedSlice is false for the EndpointSlices of headless Services.
func IsProxiedSlice(s *discoveryv1.EndpointSlice) bool {
	_, headless := s.Labels[corev1.IsHeadlessService]
	return !headless
}

// NameOf returns a Service's key.
func NameOf(s *corev1.Service) types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: s.Name}
}

// OwnerOf returns the key of the Service that an EndpointSlice belongs to.
func OwnerOf(s *discoveryv1.EndpointSlice) types.NamespacedName {
	return types.NamespacedName{Namespace: s.Namespace, Name: s.Labels[discoveryv1.LabelServiceName]}
}

func parseAddrs(texts []string) (addrs []netip.Addr) {
	for _, text := range texts {
		if addr, err := network.ParseAddr(text); err == nil {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func homeVpc(m *network.Model, in Input) string {
	// The API server must stay reachable whatever the namespace "default" is bound to.
	if NameOf(in.Service) == APIServer {
		return network.DefaultVpc
	}
	return VpcOf(m, in.Namespace)
}

// VpcOf returns the VPC of a namespace's pods that ask for none, or "" while it has none.
func VpcOf(m *network.Model, ns network.Namespace) string {
	subnets, err := m.SubnetsFor(ns)
	if err != nil {
		return ""
	}
	return subnets[0].Vpc
}

func (s *Service) affinitySeconds() int {
	if s.spec.SessionAffinity != corev1.ServiceAffinityClientIP {
		return 0
	}
	if c := s.spec.SessionAffinityConfig; c != nil && c.ClientIP != nil && c.ClientIP.TimeoutSeconds != nil {
		return int(*c.ClientIP.TimeoutSeconds)
	}
	return network.DefaultAffinitySeconds
}

func (s *Service) internallyLocal() bool {
	return s.spec.InternalTrafficPolicy != nil && *s.spec.InternalTrafficPolicy == corev1.ServiceInternalTrafficPolicyLocal
}

func (s *Service) externallyLocal() bool {
	return s.spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}
