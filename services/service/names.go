package service

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// DNSPort is the port at which a shared Service is taken to be cluster DNS. No other can be named in resolv.conf.
const DNSPort = 53

// Place returns the VPCs that a Service of any type is in, and those of each address among its endpoints.
func Place(m *network.Model, in Input) (vpcs []string, endpoints map[netip.Addr][]string) {
	s := &Service{model: m, spec: &in.Service.Spec, namespace: in.Namespace, home: homeVpc(m, in)}
	endpoints = map[netip.Addr][]string{}
	for _, g := range s.readSlices(in, new(problem.List).For(problem.Ref{})) {
		for _, e := range g.endpoints {
			addr := e.addr
			vpcs = append(vpcs, e.vpc)
			endpoints[addr] = slices.Compact(slices.Sorted(slices.Values(append(endpoints[addr], e.vpc))))
		}
	}
	if IsMadeByProxy(in.Service) {
		vpcs, endpoints = []string{network.DefaultVpc}, nil
	}
	if s.home != "" && len(endpoints) == 0 {
		vpcs = append(vpcs, s.home)
	}
	slices.Sort(vpcs)
	return slices.Compact(vpcs), endpoints
}

// NameServer is an endpoint of cluster DNS in the default VPC.
type NameServer struct {
	Protocol corev1.Protocol
	Address  netip.AddrPort
	Node     string
}

// NameServers returns the endpoints behind DNSPort, ready or not.
func (s *Service) NameServers() (servers []NameServer) {
	for _, p := range s.ports {
		if p.clusterIP.Port() != DNSPort || p.protocol == corev1.ProtocolSCTP {
			continue
		}
		for _, e := range p.endpoints[network.DefaultVpc] {
			servers = append(servers, NameServer{p.protocol, p.target(e), e.node})
		}
	}
	return servers
}
