package servicemap

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// MaxPeers is how many entries all of a node's sets can hold together.
const MaxPeers = 1 << 20

// Subject is a pod whose relayed connections are restricted: as a backend on one port, or as a client, with no protocol or port.
type Subject struct {
	Vpc      string
	Protocol corev1.Protocol
	Address  netip.AddrPort
}

// SetID names a set of Peers. 0 is none, and a set that has no entries is empty.
type SetID uint64

// Restriction says whom a Subject may have connections with.
type Restriction struct {
	// Allowed holds its only peers. It is 0 if no NetworkPolicy isolates the pod.
	Allowed SetID
	// Closed holds the peers that a Subnet's or a Vpc's rule drops.
	Closed SetID
	// AllowsNode admits the node's own processes, whatever Allowed holds.
	AllowsNode bool
}

// Peer is a range of clients, or one backend with its protocol and port.
type Peer struct {
	// Vpc is empty for the addresses wherever they are.
	Vpc string
	// Outsider narrows that to the clients that are neither pods nor nodes.
	Outsider bool
	Prefix   netip.Prefix
	Protocol corev1.Protocol
	Port     uint16
}

// PolicyProgrammer writes the restrictions on relayed connections to one node's maps. What a call fails to write is not remembered.
type PolicyProgrammer interface {
	// Restrict lifts the Subject's restriction if it is given the zero one.
	Restrict(Subject, Restriction) error
	AddPeer(SetID, Peer) error
	RemovePeer(SetID, Peer) error
	// SweepPolicies removes what earlier agents left. Call it once everything has been written.
	SweepPolicies() error
	// SetJoinDevice names the interface by which the default VPC's pods reach the node.
	SetJoinDevice(ifindex int) error
}
