package replica

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/weftnet/weft/egress/internal/bindings"
	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
)

// Status is a replica's state at one moment.
type Status struct {
	// Generation is that of the plan in force, or 0.
	Generation int64
	Held       []int
	// Covered are the egress IPs of peers whose agents are away, or have just returned, and so cannot announce them by BGP.
	Covered []int
	Fault   plan.Fault
	// Peers has an entry for each other node in the plan.
	Peers map[string]failover.PeerView
	// Takeovers counts the times that it took an egress IP whose home is elsewhere.
	Takeovers int
	// Behind is true while it lacks some of its peers' NAT bindings.
	Behind bool
	Copied bindings.Counts
	// Usage is by external address, and a few seconds old. Drained lists the retiring egress IPs that it holds and that may go.
	Usage   map[netip.Addr]bindings.Usage
	Drained []int
}

// Status returns the replica's state.
func (r *Replica) Status() Status {
	w := r.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.machine == nil {
		return Status{Fault: describe(failover.Starting, nil)}
	}
	status := Status{
		Generation: w.plan.Generation, Held: slices.Collect(w.machine.Held().All()),
		Fault: describe(w.machine.Fault(), w.plan), Peers: map[string]failover.PeerView{}, Takeovers: w.takeovers,
		Covered: slices.Sorted(maps.Keys(w.covered)), Behind: w.machine.Lacking(), Copied: w.copier.Counts(),
	}
	status.Usage, status.Drained = r.census.latest()
	for _, peer := range w.plan.Replicas {
		if peer.Node != w.node {
			status.Peers[peer.Node] = w.machine.Peer(failover.ID(plan.ReplicaID(peer.Node)), time.Now())
		}
	}
	return status
}

func describe(fault failover.Fault, p *plan.Plan) plan.Fault {
	if fault == failover.GatewaySilent && p.Outside.ViaNode {
		fault = failover.NodeNetworkSilent
	}
	switch fault {
	case failover.Starting:
		return plan.Fault{Reason: plan.ReasonStarting, Message: "the replica is starting"}
	case failover.GatewaySilent:
		return plan.Fault{
			Reason: "ExternalNetworkUnreachable",
			Message: fmt.Sprintf("neither the gateway %s nor another replica answers on the uplink; check the link and Subnet %q",
				p.Outside.Gateways[0], p.Outside.Subnet),
		}
	case failover.RouterSilent:
		return plan.Fault{
			Reason:  "WorkloadNetworkNotReady",
			Message: "the VPC's router does not answer yet; if this lasts, check ovs-vswitchd and ovn-controller",
		}
	case failover.NodeNetworkSilent:
		return plan.Fault{
			Reason:  "NodeNetworkUnreachable",
			Message: "neither the southbound database nor another replica answers on the node network; check the tunnel interface",
		}
	default:
		return plan.Fault{}
	}
}
