package plan

import (
	"net"
	"net/netip"
)

// Port is the plan for a Vpc's bfdPort: a network namespace on one node that ends BFD sessions.
type Port struct {
	Format int    `json:"format"`
	VPC    string `json:"vpc"`
	// Node is empty while no node can host the port.
	Node  string       `json:"node,omitempty"`
	Addrs []netip.Addr `json:"addrs"`
	// Hops holds, for each family, the network between the router and the port.
	Hops Hops `json:"hops"`
	// Watched are the next hops of routes, which are among the peers of Sessions.
	Watched  []netip.Addr `json:"watched,omitempty"`
	Sessions []Session    `json:"sessions,omitempty"`
	// Silent are the next hops that were down when the port came to Node. They stay so until Node says otherwise.
	Silent []netip.Addr `json:"silent,omitempty"`
}

// Session is one end of a BFD session.
type Session struct {
	Local  netip.Addr `json:"local"`
	Peer   netip.Addr `json:"peer"`
	Timers Timers     `json:"timers"`
	// OnLink makes it single-hop.
	OnLink bool `json:"onLink,omitempty"`
}

// PortName names the logical port, as Kube-OVN does.
func (p *Port) PortName() string { return "bfd@" + p.VPC }

// LinkName names the switch between the router and the port, and the router's port on it.
func (p *Port) LinkName() string { return "bfd:" + p.VPC }

// MAC is the port's, on whichever node.
func (p *Port) MAC() net.HardwareAddr { return deriveMAC(p.PortName()) }

// RouterMAC belongs to the router's end of the link.
func (p *Port) RouterMAC() net.HardwareAddr { return deriveMAC(p.LinkName()) }
