package node

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/network"
)

// ClusterHosts returns the addresses of the nodes and of OVN's databases, with the agents' and the databases' ports.
func ClusterHosts(nodes []*corev1.Node, databases []netip.AddrPort, agentPorts []uint16) Hosts {
	addrs := slices.Collect(maps.Keys(network.NodesByAddress(nodes)))
	ports := slices.Clone(agentPorts)
	for _, database := range databases {
		addrs = append(addrs, database.Addr())
		ports = append(ports, database.Port())
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	slices.Sort(ports)
	return Hosts{Addrs: slices.Compact(addrs), Ports: slices.Compact(ports)}
}
