package service

import (
	"maps"
	"reflect"
	"slices"

	"github.com/weftnet/weft/internal/network"
)

// Dependencies are the parts of the networks that decide one Service's frontends.
type Dependencies struct {
	namespace network.Namespace
	// namespaceVpc is the namespace's, and vpcs are the Service's own and those with endpoints.
	namespaceVpc string
	vpcs         []string
	shared       bool
}

// Dependencies returns a value that is small enough to keep for every Service.
func (s *Service) Dependencies() Dependencies {
	d := Dependencies{namespace: s.namespace, namespaceVpc: VpcOf(s.model, s.namespace), shared: s.shared}
	for _, p := range s.ports {
		d.vpcs = slices.AppendSeq(d.vpcs, maps.Keys(p.endpoints))
	}
	if s.home != "" {
		// Its Subnets decide what becomes of an endpoint whose pod has no record.
		d.vpcs = append(d.vpcs, s.home)
	}
	slices.Sort(d.vpcs)
	d.vpcs = slices.Compact(d.vpcs)
	return d
}

// Vpcs returns the Service's own and those that have endpoints. The Service also depends on their peers, and on the VPC of its namespace.
func (d Dependencies) Vpcs() []string { return d.vpcs }

// Outdated returns the test of whether a Service that was resolved under one Model may differ under the next.
func Outdated(before, after *network.Model) func(Dependencies) bool {
	if !slices.Equal(before.Config.ServiceCIDR, after.Config.ServiceCIDR) {
		return func(Dependencies) bool { return true }
	}
	touched := map[string]bool{}
	for _, m := range []*network.Model{before, after} {
		for name, v := range m.Vpcs {
			if !sameRouting(before.Vpcs[name], after.Vpcs[name]) {
				// A VPC's routes decide which of its peers' Services it gets.
				touched[name] = true
				for _, peering := range v.Peerings {
					touched[peering.Remote] = true
				}
			}
		}
	}
	namespaceVpcs := map[string]string{}
	return func(d Dependencies) bool {
		vpc, known := namespaceVpcs[d.namespace.Name]
		if !known {
			vpc = VpcOf(after, d.namespace)
			namespaceVpcs[d.namespace.Name] = vpc
		}
		if vpc != d.namespaceVpc || d.shared && len(touched) > 0 {
			return true
		}
		return slices.ContainsFunc(d.vpcs, func(vpc string) bool { return touched[vpc] })
	}
}

// sameRouting compares all that Resolve and Frontends read of a Vpc.
func sameRouting(a, b *network.Vpc) bool {
	if a == b {
		return true
	}
	return a != nil && b != nil && slices.Equal(a.Routes, b.Routes) && reflect.DeepEqual(a.Peerings, b.Peerings) &&
		slices.EqualFunc(a.Subnets, b.Subnets, func(a, b *network.Subnet) bool {
			return a.RouteTable == b.RouteTable && slices.Equal(a.Ranges, b.Ranges)
		})
}
