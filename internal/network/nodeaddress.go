package network

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// NodesByAddress names the node that has each address in the Nodes' statuses.
func NodesByAddress(nodes []*corev1.Node) map[netip.Addr]string {
	owners := map[netip.Addr]string{}
	for _, node := range nodes {
		for _, a := range node.Status.Addresses {
			if addr, err := ParseAddr(a.Address); err == nil {
				owners[addr] = node.Name
			}
		}
	}
	return owners
}

// JoinInterface is the device that holds a node's addresses in the join Subnet.
const JoinInterface = "ovn0"
