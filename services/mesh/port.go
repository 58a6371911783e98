package mesh

import "net/netip"

// Port is a logical port that is attached on this node.
type Port struct {
	Name, VPC string
	// Version is the UID of the port's pod, and empty if it is not a pod's.
	Version string
	// Interface is the veth's end in the node's namespace, and Netns the path of the other end's.
	Interface, Netns string
	Addresses        []netip.Addr
}
