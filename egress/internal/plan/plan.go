// Package plan defines what the leader and the nodes tell each other about a
// gateway: the leader's Plan, and each replica's Report. It does no I/O.
//
// Both are stored, and read by agents of other releases. Fields may be added, but
// never change their meaning or their JSON key, even where the Go name differs.
package plan

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/weftnet/weft/internal/network/bitrate"
)

// Format is the version of the stored Plan, Port and Report.
const Format = 1

// BucketCount is how many hash buckets a gateway's sources are split into. The hash is the address's low bits.
const BucketCount = 16

// Plan is everything that a node needs to run its replica of one gateway.
type Plan struct {
	Format    int    `json:"format"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Kind is KindNatGateway, or empty where the other fields tell it.
	Kind string `json:"kind,omitempty"`
	// UID is the gateway's. Names of ports and devices, and all MACs, derive from it.
	UID string `json:"uid"`
	// Generation is that of the spec from which the Plan was made, or counts the changes of Translations and Inbound.
	Generation int64  `json:"generation"`
	VPC        string `json:"vpc"`
	// Key signs the heartbeats.
	Key    []byte `json:"key"`
	Timers Timers `json:"timers"`

	Inside  Inside  `json:"inside"`
	Outside Outside `json:"outside"`
	// Routed are the sources that keep their own address.
	Routed []netip.Prefix `json:"routed,omitempty"`
	// Translations, narrowest first, outrank Routed. Only a plan with one egress IP has them, and their addresses move with it.
	Translations []Translation `json:"translations,omitempty"`
	// RulesOnly drops the sources that no Translation covers.
	RulesOnly bool `json:"rulesOnly,omitempty"`
	Inbound
	AnswerOnly AnswerOnly `json:"answerOnly,omitzero"`

	EgressIPs []EgressIP `json:"seats,omitempty"`
	Replicas  []Replica  `json:"replicas,omitempty"`
	// Buckets gives, for each hash bucket of sources, the index of the egress IP that serves it.
	Buckets []int `json:"slots,omitempty"`
	// Local prefers an egress IP whose home is the sender's node.
	Local bool `json:"local,omitempty"`
	// BGPConf names the BgpConf to whose neighbours each node announces the egress IPs that it holds.
	BGPConf string `json:"bgpConf,omitempty"`
	// Bandwidth caps what each replica forwards.
	Bandwidth bitrate.Caps `json:"bandwidth,omitzero"`
}

// Translation gives some sources an address other than their egress IP's.
type Translation struct {
	Source netip.Prefix `json:"source"`
	To     netip.Addr   `json:"to"`
}

// Timers are the gateway's BFD settings, which also pace the heartbeats.
type Timers struct {
	MinRXMillis int `json:"minRXMillis"`
	MinTXMillis int `json:"minTXMillis"`
	Multiplier  int `json:"multiplier"`
}

// Interval is the time between heartbeats: what two BFD peers with these timers would agree on.
func (t Timers) Interval() time.Duration {
	return time.Duration(max(t.MinRXMillis, t.MinTXMillis)) * time.Millisecond
}

// Inside describes the interface in the VPC.
type Inside struct {
	Subnet string `json:"subnet"`
	// SubnetRouterMAC belongs to the Subnet's own router port.
	SubnetRouterMAC string `json:"subnetRouterMAC"`
	// Block is the index of Hops in the reserved range. It is unique among the VPC's gateways.
	Block int  `json:"block"`
	Hops  Hops `json:"hops"`
	// BFDPort is the address of the Vpc's bfdPort, if the replicas hold sessions with it.
	BFDPort []netip.Addr `json:"bfdPort,omitempty"`
	// LAN are addresses in Subnet that move with the plan's only egress IP.
	LAN []netip.Addr `json:"lan,omitempty"`
}

// Outside describes the interface on the external network.
type Outside struct {
	Subnet   string         `json:"subnet"`
	Prefixes []netip.Prefix `json:"prefixes"`
	Gateways []netip.Addr   `json:"gateways"`
	// BFD makes an egress IP's holder keep a session with each of Gateways.
	BFD bool `json:"bfd,omitempty"`
	// MAC, if set, moves with the plan's only egress IP.
	MAC MAC `json:"mac,omitempty"`
	// ViaNode is set for a centralized Subnet's gateway. Its replicas have no external interface, and its
	// egress IPs are only next hops. Their holder points them at its node's port in the VPC.
	ViaNode bool `json:"viaNode,omitempty"`
}

// EgressIP is one of a gateway's spec.replicas external addresses, or one of each family, with the virtual
// next hop in the VPC that leads to it. The address and the next hop move between replicas together.
type EgressIP struct {
	Index int `json:"index"`
	// Home is the node that should hold the egress IP, and takes it back after a failover. It is empty if no node is free.
	Home     string       `json:"home,omitempty"`
	Internal []netip.Addr `json:"internal"`
	External []netip.Addr `json:"external"`
	// Via is a second address on the external network, for BGP to name as the next hop
	// to External and to Routed. It moves with the egress IP, so a dead node's routes stay right.
	Via []netip.Addr `json:"via,omitempty"`
	// Retiring is set once spec.replicas has no room for the egress IP.
	// It has neither home nor buckets, and stays for its open connections.
	Retiring bool `json:"retiring,omitempty"`
}

// OutsideAddrs returns all the addresses on the external network that move with an egress IP.
func (p *Plan) OutsideAddrs(s EgressIP) []netip.Addr {
	own := slices.Concat(s.External, s.Via)
	return append(own, slices.DeleteFunc(p.RuleAddrs(), func(addr netip.Addr) bool { return slices.Contains(own, addr) })...)
}

// Replica is the gateway's network namespace on one node. One that is home to no egress IP stands by.
type Replica struct {
	Node   string `json:"node"`
	Uplink Uplink `json:"uplink"`
	// Yield makes the replica hand its egress IPs to any other that is eligible.
	Yield bool `json:"yield,omitempty"`
	// Addrs stay with this replica on the external network. MAC replaces its derived one there.
	Addrs []netip.Addr `json:"addrs,omitempty"`
	MAC   MAC          `json:"mac,omitempty"`
	// NodeMAC belongs to the node's own port, in a plan with Outside.ViaNode.
	NodeMAC MAC `json:"nodeMAC,omitempty"`
}

// Uplink is the node's interface on the external network.
type Uplink struct {
	// Interface is empty for the one with the default route.
	Interface string `json:"interface,omitempty"`
	VLAN      int    `json:"vlan,omitempty"`
	// Mode is the macvlan mode; empty is bridge.
	Mode string `json:"mode,omitempty"`
	// MTU is 0 for the interface's own.
	MTU int `json:"mtu,omitempty"`
}

// Replica returns the replica on a node.
func (p *Plan) Replica(node string) (Replica, bool) {
	i := slices.IndexFunc(p.Replicas, func(r Replica) bool { return r.Node == node })
	if i < 0 {
		return Replica{}, false
	}
	return p.Replicas[i], true
}

// EgressIPsHomedOn returns the egress IPs whose home is node.
func (p *Plan) EgressIPsHomedOn(node string) []EgressIP {
	return slices.DeleteFunc(slices.Clone(p.EgressIPs), func(s EgressIP) bool { return s.Home != node })
}

// Report is what a replica last said about itself. A dead node's stays as it was.
type Report struct {
	Format int    `json:"format"`
	Node   string `json:"node"`
	// Time is when the Report was written. Of two that claim an egress IP, the later is right.
	Time time.Time `json:"time"`
	// Generation is that of the Plan in force.
	Generation int64 `json:"generation"`
	// Held lists the egress IPs that the replica answers for.
	Held  []int `json:"held,omitempty"`
	Fault Fault `json:"fault,omitzero"`
	// Drained lists those of Held that are retiring, and need stay no longer.
	Drained []int `json:"drained,omitempty"`
	// Silent lists the watched next hops that do not answer BFD.
	Silent []netip.Addr `json:"silent,omitempty"`
	// BGPFault says why no neighbour hears the replica's routes.
	BGPFault string `json:"bgpFault,omitempty"`
}

// ReasonStarting is the Fault of a replica that has yet to test its interfaces.
const ReasonStarting = "Processing"

// Fault says why a replica does not forward.
type Fault struct {
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// Lasting marks a fault in the node's configuration, which will not clear by itself.
	Lasting bool `json:"lasting,omitempty"`
}

func (f Fault) Error() string { return f.Message }

// Decode reads a stored Plan, Port or Report.
func Decode[T Plan | Port | Report](stored string) (*T, error) {
	var header struct{ Format int }
	if err := json.Unmarshal([]byte(stored), &header); err != nil {
		return nil, err
	}
	if header.Format != Format {
		return nil, fmt.Errorf("it has format %d and this agent reads format %d; finish the upgrade", header.Format, Format)
	}
	value := new(T)
	if err := json.Unmarshal([]byte(stored), value); err != nil {
		return nil, err
	}
	return value, nil
}

// Encode gives the stored form of a Plan, Port or Report.
func Encode[T Plan | Port | Report](value *T) string {
	stored, _ := json.Marshal(value) // no field can fail to marshal
	return string(stored)
}
