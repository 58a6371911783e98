package service

import (
	"maps"
	"reflect"
	"slices"

	"github.com/weftnet/weft/internal/network"
)

// Basis is the part of the networks that one Service's frontends rest on.
type Basis struct {
	namespace network.Namespace
	// namespaceVpc is the namespace's, and vpcs are those with endpoints.
	namespaceVpc string
	vpcs         []string
	shared       bool
}

// Basis is small enough to keep for every Service.
func (s *Service) Basis() Basis {
	b := Basis{namespace: s.namespace, namespaceVpc: vpcOf(s.model, s.namespace), shared: s.shared}
	for _, p := range s.ports {
		b.vpcs = slices.AppendSeq(b.vpcs, maps.Keys(p.endpoints))
	}
	slices.Sort(b.vpcs)
	b.vpcs = slices.Compact(b.vpcs)
	return b
}

// Outdated returns the test of whether a Service that was resolved under one Model may differ under the next.
func Outdated(before, after *network.Model) func(Basis) bool {
	touched := map[string]bool{}
	for _, m := range []*network.Model{before, after} {
		for name, v := range m.Vpcs {
			if !sameReach(before.Vpcs[name], after.Vpcs[name]) {
				// A VPC's routes decide which of its peers' Services it gets.
				touched[name] = true
				for _, peering := range v.Peerings {
					touched[peering.Remote] = true
				}
			}
		}
	}
	namespaceVpcs := map[string]string{}
	return func(b Basis) bool {
		vpc, known := namespaceVpcs[b.namespace.Name]
		if !known {
			vpc = vpcOf(after, b.namespace)
			namespaceVpcs[b.namespace.Name] = vpc
		}
		return vpc != b.namespaceVpc || b.shared && len(touched) > 0 || slices.ContainsFunc(b.vpcs, func(vpc string) bool { return touched[vpc] })
	}
}

// sameReach compares all that Resolve and Frontends read of a Vpc.
func sameReach(a, b *network.Vpc) bool {
	return a != nil && b != nil && slices.Equal(a.Routes, b.Routes) && reflect.DeepEqual(a.Peerings, b.Peerings) &&
		slices.EqualFunc(a.Subnets, b.Subnets, func(a, b *network.Subnet) bool {
			return a.RouteTable == b.RouteTable && slices.Equal(a.Ranges, b.Ranges)
		})
}
