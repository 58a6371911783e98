package plan

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
)

// KindNatGateway is the Kind of a VpcNatGateway's plan.
const KindNatGateway = "VpcNatGateway"

// Inbound is what the outside can reach. Only a plan with one egress IP has it, and its addresses move with that.
type Inbound struct {
	Forwards []Forward `json:"forwards,omitempty"`
	// Extra are answered for, whether or not a rule uses them.
	Extra []netip.Addr `json:"extra,omitempty"`
	// Announced are told to the neighbours in Speaker or, without one, to the node's own.
	Announced []netip.Addr           `json:"announced,omitempty"`
	Speaker   *kubeovnv1.BgpConfSpec `json:"speaker,omitempty"`
}

// AnswerOnly has the targets of forwarded ports that the way back alone leads to the replica. They may open no connection through it.
type AnswerOnly struct {
	Sources []netip.Addr `json:"sources,omitempty"`
	// Except are the destinations for which a route leads to the replica.
	Except []netip.Prefix `json:"except,omitempty"`
}

// Forward passes connections on into the VPC, with their sources unchanged. Several with one Entrance share its connections.
type Forward struct {
	Entrance
	To netip.Addr `json:"to"`
	// ToPort is 0 where Port is.
	ToPort uint16 `json:"toPort,omitempty"`
	// Rule is the object that asks for it, as KIND/NAME.
	Rule string `json:"rule"`
}

// Entrance is one port of an external address or, with no Protocol, all that no other Entrance of the address takes.
type Entrance struct {
	Public   netip.Addr `json:"public"`
	Protocol Protocol   `json:"protocol,omitempty"`
	Port     uint16     `json:"port,omitempty"`
}

// Protocol is an IP protocol number.
type Protocol uint8

// The protocols whose ports can be forwarded.
const (
	TCP Protocol = unix.IPPROTO_TCP
	UDP Protocol = unix.IPPROTO_UDP
)

func (p Protocol) String() string {
	switch p {
	case TCP:
		return "tcp"
	case UDP:
		return "udp"
	default:
		return ""
	}
}

// Entrances are Forwards by their Entrance.
type Entrances map[Entrance][]Forward

// ByEntrance groups forwards, and keeps their order.
func ByEntrance(forwards []Forward) Entrances {
	all := Entrances{}
	for _, f := range forwards {
		all[f.Entrance] = append(all[f.Entrance], f)
	}
	return all
}

// Taking returns the Forwards among which a connection to one port chooses.
func (all Entrances) Taking(to Entrance) []Forward {
	if forwards := all[to]; forwards != nil {
		return forwards
	}
	return all[Entrance{Public: to.Public}]
}

// RuleAddrs returns the external addresses that rules use or may use, in order and each once.
func (p *Plan) RuleAddrs() []netip.Addr {
	addrs := slices.Clone(p.Extra)
	for _, t := range p.Translations {
		addrs = append(addrs, t.To)
	}
	for _, f := range p.Forwards {
		addrs = append(addrs, f.Public)
	}
	slices.SortFunc(addrs, netip.Addr.Compare)
	return slices.Compact(addrs)
}

// UsesBGP reports whether the replicas' nodes need BGP sessions.
func (p *Plan) UsesBGP() bool { return p.BGPConf != "" || p.Speaker != nil || len(p.Announced) > 0 }
