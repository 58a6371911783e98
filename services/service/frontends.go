package service

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
)

// Frontends returns the TCP and UDP frontends that a node's maps must hold, with every policy applied.
func (s *Service) Frontends(node Locality) (frontends []servicemap.Frontend) {
	for _, p := range s.ports {
		if p.protocol != corev1.ProtocolSCTP {
			views := s.views(p)
			internal := slices.DeleteFunc(s.internal(node, p, views), func(f servicemap.Frontend) bool { return s.yields(f.Vpc, p) })
			frontends = append(frontends, slices.Concat(internal, s.forNodes(node, p, views), s.external(node, p, views))...)
		}
	}
	return frontends
}

// DependsOnOtherNodes reports whether a Service's Frontends can change with other nodes' addresses.
func DependsOnOtherNodes(s *corev1.Service) bool {
	return s.Spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal || IsMadeByProxy(s) || IsCalledByAPIServer(s)
}

// frontend returns one for a VPC's clients, whose backends are those of the view that serve them.
func (s *Service) frontend(node Locality, clients string, p port, to view, local bool) servicemap.Frontend {
	f := servicemap.Frontend{
		Key:             servicemap.Key{Vpc: clients, Protocol: p.protocol, Address: p.clusterIP},
		AffinitySeconds: s.affinitySeconds(),
	}
	chosen := serving(to.endpoints)
	if local {
		// With no endpoint anywhere, clients are refused whatever the policy.
		f.DropIfEmpty = len(chosen) > 0
		chosen = serving(filter(to.endpoints, node.hosts))
	} else {
		chosen = node.nearest(chosen)
	}
	f.Backends = slices.Grow(f.Backends, len(chosen))
	for _, e := range chosen {
		f.Backends = append(f.Backends, servicemap.Backend{Address: p.target(e), Vpc: to.vpc})
	}
	return f
}

func (s *Service) internal(node Locality, p port, views []view) (frontends []servicemap.Frontend) {
	for _, v := range views {
		frontends = append(frontends, s.frontend(node, v.vpc, p, v, s.internallyLocal()))
	}
	endpoints, inDefault := p.endpoints[network.DefaultVpc]
	if s.gateway && !s.shared && inDefault && s.home != "" && s.home != network.DefaultVpc {
		frontends = slices.DeleteFunc(frontends, func(f servicemap.Frontend) bool { return f.Vpc == s.home })
		return append(frontends, s.toGateway(node, p))
	}
	if !s.shared || !inDefault {
		return frontends
	}
	// A peer of the default VPC gets the shared frontend too, which needs no route.
	frontends = slices.DeleteFunc(frontends, func(f servicemap.Frontend) bool { return !p.isIn(f.Vpc) })
	for _, v := range s.model.SortedVpcs() {
		if !p.isIn(v.Name) {
			f := s.frontend(node, v.Name, p, view{network.DefaultVpc, endpoints}, s.internallyLocal())
			f.FilterNames = p.clusterIP.Port() == DNSPort
			frontends = append(frontends, f)
		}
	}
	return frontends
}

// exposed returns the endpoints that node ports and external addresses lead to.
func (s *Service) exposed(p port) (v view, ok bool) {
	if len(p.endpoints) == 0 {
		return v, false
	}
	if p.isIn(s.home) {
		v.vpc = s.home
	} else {
		v.vpc = slices.Min(slices.Collect(maps.Keys(p.endpoints)))
	}
	// A node connects on others' behalf only to the tenant's own Subnets.
	v.endpoints = filter(p.endpoints[v.vpc], func(e endpoint) bool {
		return v.vpc == network.DefaultVpc || s.inSubnets(v.vpc, e.addr)
	})
	return v, true
}

func (s *Service) external(node Locality, p port, views []view) (frontends []servicemap.Frontend) {
	if p.nodePort == 0 && len(p.addresses) == 0 {
		return nil
	}
	exposed, ok := s.exposed(p)
	if !ok {
		return nil
	}
	// Clients inside the cluster get Cluster semantics.
	forms := []servicemap.Frontend{
		s.frontend(node, servicemap.Outside, p, exposed, s.externallyLocal()), s.frontend(node, network.DefaultVpc, p, exposed, false),
	}
	forms[0].KeepSource = s.externallyLocal()
	if p.nodePort != 0 {
		for _, f := range forms {
			f.Address = netip.AddrPortFrom(ipnet.Default(p.clusterIP.Addr()).Addr(), p.nodePort)
			// A node's own pods go on seeing its join address, which every NetworkPolicy admits.
			allRemote := !slices.ContainsFunc(serving(exposed.endpoints), node.hosts)
			f.KeepSource = f.KeepSource || s.keepsNodeSource(exposed) && allRemote
			frontends = append(frontends, f)
		}
	}
	for _, v := range views {
		if v.vpc != network.DefaultVpc {
			forms = append(forms, s.frontend(node, v.vpc, p, v, false))
		}
	}
	for _, addr := range p.addresses {
		for _, f := range forms {
			f.Address = netip.AddrPortFrom(addr, p.clusterIP.Port())
			if s.sources != nil && slices.Contains(s.balancerIPs, addr) {
				f.SourceRanges = s.sources
				if len(s.sources) == 0 {
					// Every range was refused, which must not open the address.
					f.Backends = nil
					f.DropIfEmpty = true
				}
			}
			frontends = append(frontends, f)
		}
	}
	return append(frontends, s.otherNodePorts(node, p, exposed)...)
}

// keepsNodeSource reports whether the endpoints are to see the own address of a node that calls a node port.
func (s *Service) keepsNodeSource(exposed view) bool {
	return s.externallyLocal() && exposed.vpc == network.DefaultVpc
}

// otherNodePorts serves a Local node port of each other node here, for this node and its pods. That node could not
// keep their addresses itself: OVN would take the endpoint's reply straight to the client, past its translation.
func (s *Service) otherNodePorts(node Locality, p port, exposed view) (frontends []servicemap.Frontend) {
	if p.nodePort == 0 || !s.keepsNodeSource(exposed) {
		return nil
	}
	byNode := map[string][]endpoint{}
	for _, e := range exposed.endpoints {
		if e.readiness != down && !node.hosts(e) {
			byNode[e.node] = append(byNode[e.node], e)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byNode)) {
		f := s.frontend(Locality{Name: name}, network.DefaultVpc, p, view{exposed.vpc, byNode[name]}, true)
		f.KeepSource = true
		for _, addr := range node.AddressesOf(name) {
			if network.SameFamily(addr, p.clusterIP.Addr()) {
				f.Address = netip.AddrPortFrom(addr, p.nodePort)
				frontends = append(frontends, f)
			}
		}
	}
	return frontends
}

// LocalNodes returns, for each port in an address's family, the nodes at which outside
// clients would reach an endpoint under externalTrafficPolicy: Local. Ready endpoints come before those that drain.
func (s *Service) LocalNodes(addr netip.Addr) (byPort []map[string]bool) {
	for _, p := range s.ports {
		if !network.SameFamily(addr, p.clusterIP.Addr()) {
			continue
		}
		exposed, _ := s.exposed(p)
		nodes := map[string]bool{}
		for _, e := range serving(exposed.endpoints) {
			nodes[e.node] = true
		}
		byPort = append(byPort, nodes)
	}
	return byPort
}

// HealthCheck returns the healthCheckNodePort, or 0, and how many ready endpoints the node has.
// Those that drain do not count, so that a balancer stops sending while they still serve.
func (s *Service) HealthCheck(node Locality) (port uint16, localEndpoints int) {
	if s.spec.HealthCheckNodePort == 0 {
		return 0, 0
	}
	// An endpoint has an address in each family.
	byFamily := map[bool]map[netip.Addr]bool{true: {}, false: {}}
	for _, p := range s.ports {
		exposed, _ := s.exposed(p)
		for _, e := range exposed.endpoints {
			if addr := e.addr; node.hosts(e) && e.readiness == ready {
				byFamily[addr.Is4()][addr] = true
			}
		}
	}
	return uint16(s.spec.HealthCheckNodePort), max(len(byFamily[true]), len(byFamily[false]))
}
