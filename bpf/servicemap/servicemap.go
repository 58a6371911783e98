// Package servicemap is what the Service model hands to the eBPF datapath, and what can be read back.
// It holds only types, and does no I/O.
package servicemap

import (
	"net/netip"

	corev1 "k8s.io/api/core/v1"
)

// Outside stands in Key.Vpc for clients whose packets arrive on the node's interfaces.
const Outside = ""

// Node stands in Key.Vpc for the node's own processes alone, which try it before the default VPC. No Vpc can have this name.
const Node = "(node)"

// Key says whose packets a Frontend takes. No two Services may use one Key.
type Key struct {
	// Vpc is the clients' VPC, Outside or Node. The node's own processes are also in the default VPC.
	Vpc string
	// Protocol is TCP or UDP.
	Protocol corev1.Protocol
	// Address is unspecified (0.0.0.0 or ::) for a node port, which is open on this node's own addresses,
	// and to its own processes on 127.0.0.1 and ::1.
	Address netip.AddrPort
}

// Frontend is one address and port of a Service, with every policy applied for this node.
type Frontend struct {
	Key
	// Backends are in the family of Address. Their order does not matter.
	Backends []Backend
	// AffinitySeconds is 0 for no session affinity.
	AffinitySeconds int
	// SourceRanges, unless empty, are the only clients admitted. A range of the other family admits nobody.
	SourceRanges []netip.Prefix
	// DropIfEmpty drops packets in silence while there is no backend. Otherwise clients are refused.
	DropIfEmpty bool
	// KeepSource shows an Outside client's address to the backends, which must be on this node.
	// In the default VPC's frontends it shows the node's own processes by the node's address, not its join address.
	KeepSource bool
	// FilterNames sends clients to the node's DNS filter, which asks the Backends for them.
	FilterNames bool
}

// Backend is an endpoint that takes new connections.
type Backend struct {
	Address netip.AddrPort
	// Vpc is the VPC from which Address is reached. If it is the Frontend's, OVN carries the client's own
	// packets, so a peer's endpoints have the Frontend's Vpc too. Otherwise the node connects on the client's
	// behalf: from its own network for the default VPC, and through its port into any other.
	Vpc string
}

// Entry is a Frontend as the kernel holds it.
type Entry struct {
	// Service is the name given to Upsert, or empty for what an earlier agent left and none has claimed.
	Service string
	Frontend
}

// Pressure says how full one of the kernel's maps is.
type Pressure struct {
	Map           string
	Entries, Size int
	// Refused counts the times that there was no room.
	Refused uint64
}

// Pause is called between a Service's frontends, with about the number of entries that the last one has cost.
// No lock is held, so other Services can be written before it returns. It may be nil.
type Pause func(entries int)

// After calls p, unless it is nil.
func (p Pause) After(entries int) {
	if p != nil {
		p(entries)
	}
}

// Programmer writes Services to one node's maps. It is safe for concurrent use.
type Programmer interface {
	// Upsert makes these the named Service's only frontends, and with none deletes the Service. It
	// writes only what differs, and each frontend changes at one stroke. After an error, call it again.
	// Calls for one Service must not overlap.
	Upsert(service string, frontends []Frontend, pause Pause) error
	// Withdraw removes at once a Service's frontends whose keys are not among those to keep.
	// An Upsert of the Service that has paused writes none of them afterwards.
	Withdraw(service string, keep []Frontend) error
	// Sweep removes what earlier agents left. Call it once every Service has been through Upsert.
	Sweep() error
	// Dump reads every frontend from the kernel.
	Dump() ([]Entry, error)
	// Lookup reads from the kernel the frontend that a new connection would meet. A node's address finds a node port.
	Lookup(Key) (entry Entry, found bool, err error)
	Pressure() []Pressure
}
