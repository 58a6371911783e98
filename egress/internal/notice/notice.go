// Package notice tells every node that an egress IP has moved, without OVN's southbound database, which may be electing a leader.
//
// The holder's node broadcasts a signed notice on the join Subnet, where every node has a port and no pod does.
// Each node then steers the egress IP's next hop to the holder, until OVN has learned the same from gratuitous ARP.
// As with ARP, the latest notice wins: of two holders, the one that stays announces again.
//
// It touches one packet socket on the node's port in that Subnet.
package notice

import (
	"net"
	"slices"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
)

// A notice is this byte, the length of the name under which the plan is stored, that name, and the holder's heartbeat.
const format = 'N'

// key differs from the plan's, so that a heartbeat from a tenants' Subnet cannot pass for a notice.
func key(p *plan.Plan) []byte { return slices.Concat(p.Key, []byte("notice")) }

func encode(name string, p *plan.Plan, holder failover.Heartbeat) []byte {
	return slices.Concat([]byte{format, byte(len(name))}, []byte(name), holder.Sign(key(p)))
}

func split(notice []byte) (name string, signed []byte, ok bool) {
	if len(notice) < 2 || notice[0] != format || len(notice) < 2+int(notice[1]) {
		return "", nil, false
	}
	end := 2 + int(notice[1])
	return string(notice[2:end]), notice[end:], true
}

// holderMAC is where a holder wants an egress IP's traffic. It is nil if the plan does not say.
func holderMAC(p *plan.Plan, holder failover.ID, egressIP int) net.HardwareAddr {
	if !p.Outside.ViaNode {
		return p.NextHopMAC(uint64(holder), egressIP)
	}
	for _, replica := range p.Replicas {
		if plan.ReplicaID(replica.Node) == uint64(holder) {
			return replica.NodeMAC.Bytes()
		}
	}
	return nil
}
