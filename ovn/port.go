package ovn

import (
	"fmt"
	"net/netip"
	"strings"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/northbound"
)

// TranslatePod returns the port of a pod that is on a node. A pod that its Vpc
// names as a next hop forwards others' packets, so only its MAC is pinned.
func TranslatePod(r *network.Record, isNextHop bool) *northbound.Unit {
	u := northbound.NewUnit(problem.Ref{Kind: "Pod", Namespace: r.Namespace, Name: r.Pod})
	port := switchPort(r)
	port.Options["iface-id-ver"] = string(r.PodUID)
	if !isNextHop {
		port.PortSecurity = port.Addresses
	}
	u.AddSwitchPort(r.Subnet, port)
	if r.Vpc == network.DefaultVpc {
		u.Link(northbound.GroupHasPort, northbound.NodeGroup(r.Node), r.Name)
	}
	return u
}

func switchPort(r *network.Record) northbound.SwitchPort {
	return northbound.SwitchPort{
		Name:         r.Name,
		Addresses:    []string{r.MAC.String() + " " + strings.Join(network.Strings(r.Addrs()), " ")},
		PortSecurity: []string{r.MAC.String()},
		Options:      map[string]string{"requested-chassis": r.Node},
	}
}

// TranslateNode returns a node's port on the join Subnet, and the policies that
// hand it traffic: for its own addresses, and from its pods for the outside.
func TranslateNode(join *network.Record, nodeAddresses []netip.Addr) *northbound.Unit {
	u := northbound.NewUnit(problem.Ref{Kind: "Node", Name: join.Node})
	u.AddSwitchPort(join.Subnet, switchPort(join))
	group := northbound.NodeGroup(join.Node)
	u.AddPortGroup(northbound.PortGroup{Name: group})
	for _, hop := range join.Addrs() {
		toNode := func(priority int, match string) northbound.Policy {
			return northbound.Policy{Priority: priority, Match: match, Action: kubeovnv1.ActionReroute, NextHops: []string{hop.String()}}
		}
		family := network.MatchFamily(hop)
		unrouted := fmt.Sprintf("%[1]s.src == $%[2]s_%[1]s && %[3]s", family, group, isUnrouted(network.DefaultVpc))
		u.AddExit(network.DefaultVpc, toNode(network.PriorityOwnNode, unrouted))
		for _, addr := range nodeAddresses {
			if network.SameFamily(addr, hop) {
				u.AddRouting(network.DefaultVpc, toNode(network.PriorityNodeAddress, family+".dst == "+addr.String()))
			}
		}
	}
	return u
}

// TranslateReturnPaths returns the policies that take a node's pods' replies to inbound connections
// past their gateways. The node must keep its pods from forging the TTLs that these match.
func TranslateReturnPaths(join *network.Record) *northbound.Unit {
	u := northbound.NewUnit(problem.Ref{Kind: "Node", Name: join.Node})
	for _, hop := range join.Addrs() {
		// A packet is routed on its sender's node, so no other needs these rules.
		marked := func(ttl int) string {
			return fmt.Sprintf("%[1]s.src == $%[2]s_%[1]s && ip.ttl == %[3]d && is_chassis_resident(%[4]q)",
				network.MatchFamily(hop), northbound.NodeGroup(join.Node), ttl-1, join.Name)
		}
		u.AddRouting(network.DefaultVpc, northbound.Policy{
			Priority: network.MaxPriority, Match: marked(network.ReturnHereTTL),
			Action: kubeovnv1.ActionReroute, NextHops: []string{hop.String()},
		})
		u.AddRouting(network.DefaultVpc,
			northbound.Jump(network.PriorityRoutedReplies, marked(network.ReturnRoutedTTL), northbound.ChainFallback))
		u.AddFallback(network.DefaultVpc,
			northbound.Jump(network.PriorityPastNAT, marked(network.ReturnRoutedTTL), northbound.ChainExits))
	}
	return u
}
