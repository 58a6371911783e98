package network

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/weftnet/weft/internal/ipnet"
)

// CheckBackend says why the proxy must not dial an address in a VPC on behalf of whoever wrote an EndpointSlice.
func (c Config) CheckBackend(vpc string, addr netip.Addr) error {
	within := func(prefixes []netip.Prefix) bool { return ipnet.Covers(prefixes, addr) }
	var what string
	switch {
	// The API server keeps these out of EndpointSlices, but a name can resolve to anything.
	case !addr.IsGlobalUnicast():
		what = "a loopback, link-local or multicast address"
	case within(c.Reserved):
		what = "in the range reserved for Weft's own ports"
	case vpc == DefaultVpc && within(c.JoinCIDR):
		what = "a node's own address in the Subnet " + JoinSubnet
	case vpc == DefaultVpc && within(c.ServiceCIDR):
		what = "a cluster IP, which the node may translate to anything"
	default:
		return nil
	}
	return fmt.Errorf("%s is %s; name a pod's address or a host's", addr, what)
}

// IsClosedTo reports whether s is private, and a namespace's pods may neither join it nor reach it from a Subnet of theirs.
func (m *Model) IsClosedTo(s *Subnet, ns Namespace) bool {
	if !s.Private || m.Admits(s, ns) == nil {
		return false
	}
	homes, _ := m.SubnetsFor(ns) // A namespace that has none reaches nothing.
	return !slices.ContainsFunc(homes, func(home *Subnet) bool {
		return home.Vpc == s.Vpc && slices.ContainsFunc(s.Object.Spec.AllowSubnets, func(text string) bool {
			allowed, err := ParsePrefix(text)
			return err == nil && slices.ContainsFunc(home.Prefixes(), func(own netip.Prefix) bool {
				return allowed.Bits() <= own.Bits() && allowed.Contains(own.Addr())
			})
		})
	})
}
