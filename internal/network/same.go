package network

import (
	"reflect"
	"slices"
)

// SameVpc reports whether two Models made the same of a Vpc and its Subnets, whatever their objects' statuses.
func SameVpc(a, b *Vpc) bool {
	if a == nil || b == nil || !slices.EqualFunc(a.Subnets, b.Subnets, sameSubnet) ||
		slices.Index(a.Subnets, a.DefaultSubnet) != slices.Index(b.Subnets, b.DefaultSubnet) {
		return false
	}
	rest := *a
	rest.Object, rest.Subnets, rest.DefaultSubnet = b.Object, b.Subnets, b.DefaultSubnet
	return reflect.DeepEqual(&rest, b)
}

func sameSubnet(a, b *Subnet) bool {
	rest := *a
	rest.Object = b.Object
	return a.Deleting() == b.Deleting() && reflect.DeepEqual(&rest, b)
}

// SameLayout compares all that NetworkPolicies and load balancers read of a Vpc, which leaves out its routes, policies and ACLs.
func SameLayout(a, b *Vpc) bool {
	return a != nil && b != nil &&
		slices.EqualFunc(a.Peerings, b.Peerings, func(a, b Peering) bool { return a.Remote == b.Remote }) &&
		slices.EqualFunc(a.Subnets, b.Subnets, func(a, b *Subnet) bool {
			return a.Name == b.Name && a.LoadBalancers == b.LoadBalancers && slices.Equal(a.Ranges, b.Ranges) && slices.Equal(a.PrivateTo, b.PrivateTo)
		})
}
