package plan

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/weftnet/weft/internal/network"
)

// Everything here is derived, so that any node can address any replica without
// being told. Changing a derivation breaks running gateways during an upgrade.

func digest(parts ...string) []byte {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return sum[:]
}

// Tag shortens a gateway's UID, or another name, to fit in a device's name.
func Tag(uid string) string { return hex.EncodeToString(digest(uid)[:6]) }

// ReplicaID identifies a node's replica in heartbeats.
func ReplicaID(node string) uint64 { return binary.BigEndian.Uint64(digest(node)) }

func (p *Plan) mac(replica uint64, role string) net.HardwareAddr {
	return deriveMAC(p.UID, strconv.FormatUint(replica, 16), role)
}

func deriveMAC(parts ...string) net.HardwareAddr {
	return network.ReservedMAC(digest(parts...))
}

// RouterMAC belongs to the router port that faces the egress IPs' next hops.
func (p *Plan) RouterMAC() net.HardwareAddr { return p.mac(0, "router") }

// InternalMAC belongs to a replica's interface in the VPC.
func (p *Plan) InternalMAC(replica uint64) net.HardwareAddr { return p.mac(replica, "internal") }

// ExternalMAC belongs to a replica's interface on the external network.
func (p *Plan) ExternalMAC(replica uint64) net.HardwareAddr {
	for _, r := range p.Replicas {
		if r.MAC != "" && ReplicaID(r.Node) == replica {
			return r.MAC.Bytes()
		}
	}
	return p.mac(replica, "external")
}

// ForwardingMAC belongs to the device that has a replica's external addresses. It is ExternalMAC unless
// Outside.MAC is set, which only the replica that is holding the egress IP may use.
func (p *Plan) ForwardingMAC(replica uint64, holding bool) net.HardwareAddr {
	switch {
	case p.Outside.MAC == "":
		return p.ExternalMAC(replica)
	case holding:
		return p.Outside.MAC.Bytes()
	default:
		return p.mac(replica, "idle")
	}
}

// MAC is an Ethernet address that was given rather than derived, as text.
type MAC string

// Bytes returns nil for an empty MAC.
func (m MAC) Bytes() net.HardwareAddr {
	mac, _ := net.ParseMAC(string(m))
	return mac
}

// NextHopMAC is where a replica receives the traffic for one egress IP's next hop. Each has its own MAC,
// which tells the replica which next hop the router chose, and so which address to translate to.
func (p *Plan) NextHopMAC(replica uint64, egressIP int) net.HardwareAddr {
	// "seat" must stay: it goes into the MAC, which nodes on different releases must derive alike.
	return p.mac(replica, "seat"+strconv.Itoa(egressIP))
}

// RouterPortName names the router port that faces the egress IPs' next hops.
func (p *Plan) RouterPortName() string {
	// A node whose release lacks Kind looks for another name, and so never serves a plan that it cannot follow.
	if p.Kind == KindNatGateway {
		return "nat:" + p.Name
	}
	return "egress:" + p.Namespace + ":" + p.Name
}

// PortName names the logical port of a node's replica.
func (p *Plan) PortName(node string) string { return p.RouterPortName() + ":" + node }

// Hops is the transit network between the VPC's router and a gateway: a block of the reserved range for each family.
// A block's first address is ProbeAddr, its second the router's, and the rest are the egress IPs' next hops.
type Hops []netip.Prefix

// RouterAddrs returns the router's address in each family's block.
func (h Hops) RouterAddrs() []netip.Addr { return h.nth(1) }

// ProbeAddr returns an IPv4 address that nothing is routed to. A replica with no other address on its internal
// interface, not even an IPv6 link-local one, answers ARP for it, so that peers can tell that its kernel is alive.
func (h Hops) ProbeAddr() netip.Addr { return h.nth(0)[0] }

// NextHops returns an egress IP's address in each family's block.
func (h Hops) NextHops(egressIP int) []netip.Addr { return h.nth(2 + egressIP) }

func (h Hops) nth(n int) []netip.Addr {
	addrs := make([]netip.Addr, len(h))
	for i, block := range h {
		addrs[i] = block.Addr()
		for range n {
			addrs[i] = addrs[i].Next()
		}
	}
	return addrs
}
