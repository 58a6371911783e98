package service

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/network"
)

// view has the endpoints that the clients of one VPC get at a port's ClusterIP.
type view struct {
	vpc       string
	endpoints []endpoint
}

// views returns the VPCs that have endpoints, each with only its own, and then their peers that have routes to them.
func (s *Service) views(p port) []view {
	byVpc := maps.Clone(p.endpoints)
	for owner, endpoints := range p.endpoints {
		for _, peer := range s.peersOf(owner, p) {
			if slices.ContainsFunc(peer.Routes, func(r network.Route) bool { return r.Via.Peer == owner }) {
				byVpc[peer.Name] = slices.Concat(byVpc[peer.Name], s.routable(peer, owner, endpoints))
			}
		}
	}
	views := make([]view, 0, len(byVpc))
	for vpc, endpoints := range byVpc {
		if !p.isIn(vpc) {
			slices.SortFunc(endpoints, p.compare)
		}
		views = append(views, view{vpc, endpoints})
	}
	slices.SortFunc(views, func(a, b view) int { return cmp.Compare(a.vpc, b.vpc) })
	return views
}

// peersOf returns the owner's peers that have no endpoints of their own.
func (s *Service) peersOf(owner string, p port) (peers []*network.Vpc) {
	v := s.model.Vpcs[owner]
	if v == nil {
		return nil
	}
	for _, peering := range v.Peerings {
		if !p.isIn(peering.Remote) {
			peers = append(peers, s.model.Vpcs[peering.Remote])
		}
	}
	return peers
}

func (s *Service) routable(from *network.Vpc, owner string, endpoints []endpoint) []endpoint {
	return filter(endpoints, func(e endpoint) bool {
		addr := e.addr
		return !s.inSubnets(from.Name, addr) && slices.ContainsFunc(from.Subnets, func(subnet *network.Subnet) bool {
			return routeFrom(from, subnet, addr).Via.Peer == owner
		})
	})
}

func (s *Service) inSubnets(vpc string, addr netip.Addr) bool {
	v := s.model.Vpcs[vpc]
	return v != nil && slices.ContainsFunc(v.Subnets, func(subnet *network.Subnet) bool {
		_, holds := subnet.RangeOf(addr)
		return holds
	})
}

// routeFrom returns the longest destination route in the Subnet's table, or else a source route for its pods.
func routeFrom(v *network.Vpc, subnet *network.Subnet, to netip.Addr) (best network.Route) {
	from, _ := network.OfFamily(subnet.Prefixes(), to)
	rank := func(r network.Route) int {
		switch {
		case r.Table != subnet.RouteTable || !from.IsValid():
		case !r.Source && r.Prefix.Contains(to):
			return 2 + to.BitLen() + r.Prefix.Bits()
		case r.Source && r.Prefix.Overlaps(from):
			return 1 + r.Prefix.Bits()
		}
		return 0
	}
	for _, r := range v.Routes {
		if rank(r) > rank(best) {
			best = r
		}
	}
	return best
}

// Notes says which peers cannot call the Service, and why.
func (s *Service) Notes() (notes []string) {
	for _, p := range s.ports {
		for owner, endpoints := range p.endpoints {
			sharedWithAll := s.shared && s.settings.BPF && owner == network.DefaultVpc
			if sharedWithAll || s.gateway || len(endpoints) == 0 {
				continue
			}
			for _, peer := range s.peersOf(owner, p) {
				if len(s.routable(peer, owner, endpoints)) == 0 {
					notes = append(notes, fmt.Sprintf(
						"Vpc %q cannot call %s: it has no route to %s through its peering with Vpc %q; add one to its spec.staticRoutes",
						peer.Name, p.clusterIP.Addr(), endpoints[0].addr, owner))
				}
			}
		}
	}
	slices.Sort(notes)
	return slices.Compact(notes)
}

// Balanced returns the ClusterIP ports that OVN's load balancers serve.
func (s *Service) Balanced() (frontends []network.Frontend) {
	for _, p := range s.ports {
		if s.settings.BPF && p.protocol != corev1.ProtocolSCTP {
			continue
		}
		for _, v := range s.views(p) {
			if s.yields(v.vpc, p) {
				continue
			}
			f := network.Frontend{Vpc: v.vpc, Protocol: p.protocol, Address: p.clusterIP, AffinitySeconds: s.affinitySeconds()}
			for _, e := range serving(v.endpoints) {
				f.Backends = append(f.Backends, p.target(e))
			}
			frontends = append(frontends, f)
		}
	}
	return frontends
}
