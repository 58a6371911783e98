package agentapi

import (
	"net/netip"
	"slices"

	"github.com/weftnet/weft/internal/network/bitrate"
	"github.com/weftnet/weft/internal/problem"
)

// EgressPath serves a list of EgressGateway.
const EgressPath = "/v1/egress"

// KindNatGateway is the Kind of an EgressGateway that drops the sources that no translation covers.
const KindNatGateway = "VpcNatGateway"

// EgressGateway is a VpcEgressGateway, or whatever else has replicas, as one node sees it.
type EgressGateway struct {
	Kind           string          `json:"kind,omitempty"`
	Namespace      string          `json:"namespace"`
	Name           string          `json:"name"`
	Vpc            string          `json:"vpc"`
	ExternalSubnet string          `json:"externalSubnet,omitempty"`
	Addresses      []EgressAddress `json:"addresses"`
	Replicas       []EgressReplica `json:"replicas"`
	// Routed are the sources that keep their own address, unless one of Translations covers them.
	Routed       []netip.Prefix      `json:"routed,omitempty"`
	Translations []EgressTranslation `json:"translations,omitempty"`
	// Bandwidth caps what each replica forwards, in bits a second.
	Bandwidth bitrate.Caps    `json:"bandwidth,omitzero"`
	Forwards  []EgressForward `json:"forwards,omitempty"`
}

// EgressForward is what a DNAT rule does or, with no Protocol and no ports, a floating address.
type EgressForward struct {
	Rule     problem.Ref `json:"rule"`
	Public   netip.Addr  `json:"public"`
	Protocol string      `json:"protocol,omitempty"`
	Port     uint16      `json:"port,omitempty"`
	To       netip.Addr  `json:"to"`
	ToPort   uint16      `json:"toPort,omitempty"`
}

// EgressTranslation is what an SNAT rule or a floating address does to a source. The first that covers a source applies.
type EgressTranslation struct {
	Source netip.Prefix `json:"source"`
	To     netip.Addr   `json:"to"`
}

// EgressAddress is one of a gateway's egress IPs, with the sources that use it.
type EgressAddress struct {
	External []netip.Addr `json:"external"`
	Internal []netip.Addr `json:"internal"`
	// NextHops are where the VPC's router sends the sources' traffic.
	NextHops []netip.Addr `json:"nextHops"`
	// Home is the node meant to hold it, and Holder the one that does. Either may be empty.
	Home   string `json:"home"`
	Holder string `json:"holder"`
	// Buckets are the hash buckets that lead here. A source address's bucket is the value of its last four bits.
	Buckets []int `json:"slots"`
	// Retiring is true if spec.replicas has been lowered, and the egress IP stays only for its open connections.
	Retiring bool `json:"retiring,omitempty"`
	// NAT has an entry for each external address that moves with it, if this node has a replica.
	NAT []NATUse `json:"nat,omitempty"`
}

// NATUse is how much an external address is used, as this node's replica counted a few seconds ago.
type NATUse struct {
	Address netip.Addr `json:"address"`
	// Connections counts open TCP connections and UDP flows.
	Connections int `json:"connections"`
	// Ports counts the source ports, of PortLimit, that are taken towards Busiest, the server that has the most.
	Ports     int            `json:"ports"`
	PortLimit int            `json:"portLimit"`
	Busiest   netip.AddrPort `json:"busiest,omitzero"`
}

// AddressFor returns the egress IP that serves a source's hash bucket. It is the zero value if the gateway has none.
func (g EgressGateway) AddressFor(source netip.Addr) EgressAddress {
	buckets := 0
	for _, a := range g.Addresses {
		buckets += len(a.Buckets)
	}
	lastByte := int(source.As16()[15])
	for _, a := range g.Addresses {
		if buckets > 0 && slices.Contains(a.Buckets, lastByte%buckets) {
			return a
		}
	}
	return EgressAddress{}
}

// The states of an EgressReplica.
const (
	ReplicaActive     = "Active"     // holds an egress IP
	ReplicaStandby    = "Standby"    // could take one over
	ReplicaRestarting = "Restarting" // its kernel forwards while its agent is restarting, paused or dead
	ReplicaSilent     = "Silent"     // no heartbeat arrives from it
	ReplicaFaulty     = "Faulty"     // says that it cannot forward
)

// EgressReplica is a gateway's network namespace on one node.
type EgressReplica struct {
	Node string `json:"node"`
	// Port is OVN's logical port.
	Port string `json:"port"`
	// State is one of the Replica constants.
	State   string `json:"state"`
	Message string `json:"message,omitempty"`
	// CatchingUp is true while it lacks some of the other replicas' NAT bindings.
	CatchingUp bool `json:"catchingUp,omitempty"`
	// Netns is set for this node's own replica.
	Netns string `json:"netns,omitempty"`
}
