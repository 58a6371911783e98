package agentapi

import "net/netip"

// EgressPath serves a list of EgressGateway.
const EgressPath = "/v1/egress"

// EgressGateway is a VpcEgressGateway as one node sees it.
type EgressGateway struct {
	Namespace      string          `json:"namespace"`
	Name           string          `json:"name"`
	Vpc            string          `json:"vpc"`
	ExternalSubnet string          `json:"externalSubnet,omitempty"`
	Addresses      []EgressAddress `json:"addresses"`
	Replicas       []EgressReplica `json:"replicas"`
	// Routed are the sources that keep their own address, unless one of Translations covers them.
	Routed       []netip.Prefix      `json:"routed,omitempty"`
	Translations []EgressTranslation `json:"translations,omitempty"`
}

// EgressTranslation is what an OvnSnatRule does. The first that covers a source applies.
type EgressTranslation struct {
	Source netip.Prefix `json:"source"`
	To     netip.Addr   `json:"to"`
}

// EgressAddress is one of spec.replicas: an external address and the sources that use it.
type EgressAddress struct {
	External []netip.Addr `json:"external"`
	Internal []netip.Addr `json:"internal"`
	// NextHops are where the VPC's router sends the sources' traffic.
	NextHops []netip.Addr `json:"nextHops"`
	// Home is the node meant to hold it, and Holder the one that does. Either may be empty.
	Home   string `json:"home"`
	Holder string `json:"holder"`
	// Slots are the values of a source address's last four bits that lead here.
	Slots []int `json:"slots"`
}

// EgressReplica is a gateway's network namespace on one node.
type EgressReplica struct {
	Node string `json:"node"`
	// Port is OVN's logical port.
	Port string `json:"port"`
	// State is Active, Standby, Restarting, Silent or Faulty.
	State   string `json:"state"`
	Message string `json:"message,omitempty"`
	// Netns is set for this node's own replica.
	Netns string `json:"netns,omitempty"`
}
