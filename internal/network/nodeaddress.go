package network

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// InternalIPs returns the addresses at which the cluster reaches a node. The first is the node's address,
// from which its tunnels start. With an external cloud provider there is none until that has seen the Node.
func InternalIPs(node *corev1.Node) (addresses []netip.Addr) {
	for _, a := range node.Status.Addresses {
		if addr, err := ParseAddr(a.Address); err == nil && a.Type == corev1.NodeInternalIP {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

// SameAddresses reports whether a change to a Node left its addresses alone. Either may be nil, which counts as a change.
func SameAddresses(before, after *corev1.Node) bool {
	return before != nil && after != nil && slices.Equal(before.Status.Addresses, after.Status.Addresses)
}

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

// ServiceInterface is the device on which eBPF and the node's own stack exchange Services' packets.
const ServiceInterface = "weft-svc"
