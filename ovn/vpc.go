package ovn

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

// TranslateNetworks returns a Unit for each Vpc, Subnet and IPPool of m that has rows.
func TranslateNetworks(m *network.Model) []*northbound.Unit {
	var units []*northbound.Unit
	for _, v := range m.SortedVpcs() {
		units = append(units, TranslateVpc(m.Config, v)...)
	}
	return append(units, TranslatePools(m)...)
}

// TranslateVpc returns the Units of a Vpc and of its Subnets.
func TranslateVpc(cfg network.Config, v *network.Vpc) []*northbound.Unit {
	units := []*northbound.Unit{translateRouter(cfg, v)}
	for _, s := range v.Subnets {
		units = append(units, translateSubnet(s))
	}
	return units
}

// TranslatePools returns the address sets of m's IPPools.
func TranslatePools(m *network.Model) []*northbound.Unit {
	var units []*northbound.Unit
	for _, pool := range m.SortedPools() {
		if pool.AddressSet != "" {
			u := northbound.NewUnit(problem.Ref{Kind: "IPPool", Name: pool.Name})
			u.AddAddressSet(northbound.AddressSet{Name: pool.AddressSet, Addresses: network.Strings(pool.Addresses.Prefixes())})
			units = append(units, u)
		}
	}
	return units
}

func translateRouter(cfg network.Config, v *network.Vpc) *northbound.Unit {
	u := northbound.NewUnit(problem.Ref{Kind: "Vpc", Name: v.Name})
	u.AddRouter(northbound.Router{Name: v.Name})
	for _, p := range v.Peerings {
		port := routerPort(northbound.PeerPort(v.Name, p.Remote), p.Local)
		port.Peer, port.ExternalIDs = new(northbound.PeerPort(p.Remote, v.Name)), northbound.From(p.Field)
		u.AddRouterPort(v.Name, port)
	}
	for _, route := range v.Routes {
		if !route.Source {
			u.AddRoute(v.Name, northbound.StaticRoute{
				RouteTable: route.Table, Prefix: route.Prefix.String(), NextHop: route.NextHop.String(),
				OutputPort: new(linkPort(v, route.Via)), ExternalIDs: northbound.From(route.Field),
			})
		}
	}
	addCatchAll(u, cfg, v)
	addPolicies(u, cfg, v)
	return u
}

func routerPort(name string, addresses []netip.Prefix) northbound.RouterPort {
	return northbound.RouterPort{Name: name, MAC: network.RouterMAC(name).String(), Networks: network.Strings(addresses)}
}

func linkPort(v *network.Vpc, link network.Link) string {
	if link.Peer != "" {
		return northbound.PeerPort(v.Name, link.Peer)
	}
	if link.External != "" {
		return northbound.ExternalPort(v.Name, link.External)
	}
	return northbound.SubnetPort(link.Subnet)
}

// addCatchAll gives each route table that lacks one a default route to a port
// that leads nowhere, since OVN drops a packet with no route before any policy sees it.
func addCatchAll(u *northbound.Unit, cfg network.Config, v *network.Vpc) {
	port := northbound.UnroutedPort(v.Name)
	var addresses []netip.Prefix
	for _, reserved := range cfg.Reserved {
		own := reserved.Addr().Next()
		addresses = append(addresses, netip.PrefixFrom(own, own.BitLen()-2))
		everything := netip.PrefixFrom(own, 0).Masked()
		for _, table := range routeTables(v) {
			if !hasDefaultRoute(v, table, own) {
				u.AddRoute(v.Name, northbound.StaticRoute{
					RouteTable: table, Prefix: everything.String(), NextHop: own.Next().String(), OutputPort: &port,
				})
			}
		}
	}
	u.AddRouterPort(v.Name, routerPort(port, addresses))
	last := northbound.ChainFallback
	if v.IsDefault() {
		last = northbound.ChainExits
		u.AddFallback(v.Name, northbound.Jump(priorityLast, "1", last))
	}
	u.AddToChain(v.Name, last, northbound.Policy{Priority: priorityLast, Match: isUnrouted(v.Name), Action: kubeovnv1.ActionDrop})
}

func isUnrouted(vpc string) string { return fmt.Sprintf("outport == %q", northbound.UnroutedPort(vpc)) }

// routeTables returns the main table and those that v's Subnets use.
func routeTables(v *network.Vpc) []string {
	tables := map[string]bool{"": true}
	for _, s := range v.Subnets {
		tables[s.RouteTable] = true
	}
	return slices.Sorted(maps.Keys(tables))
}

func hasDefaultRoute(v *network.Vpc, table string, family netip.Addr) bool {
	return slices.ContainsFunc(v.Routes, func(r network.Route) bool {
		return !r.Source && r.Table == table && r.Prefix.Bits() == 0 && network.SameFamily(r.Prefix.Addr(), family)
	})
}

func translateSubnet(s *network.Subnet) *northbound.Unit {
	u := northbound.NewUnit(problem.Ref{Kind: "Subnet", Name: s.Name})
	u.AddSwitch(northbound.Switch{Name: s.Name})
	var gateways []netip.Prefix
	for _, r := range s.Ranges {
		gateways = append(gateways, netip.PrefixFrom(r.Gateway, r.Prefix.Bits()))
		u.AddRouting(s.Vpc, northbound.Policy{
			Priority: network.PriorityOwnSubnets, Action: kubeovnv1.ActionAllow,
			Match: network.MatchFamily(r.Gateway) + ".dst == " + r.Prefix.String(),
		})
	}
	port := routerPort(northbound.SubnetPort(s.Name), gateways)
	if s.RouteTable != "" {
		port.Options = map[string]string{"route_table": s.RouteTable}
	}
	u.Connect(s.Vpc, s.Name, port)
	addSubnetACLs(u, s)
	return u
}

// anyOf writes values as a match's set.
func anyOf(values []string) string {
	if len(values) == 1 {
		return values[0]
	}
	return "{" + strings.Join(values, ", ") + "}"
}
