package trace

import (
	"fmt"

	"github.com/weftnet/weft/internal/agentapi"
)

// maxCachedRouters spans a VPC and a direct peer.
const maxCachedRouters = 2

// path says whether the flow cache carries, or would carry, the connection at its end on this node.
func (j *journey) path() (path, reason string) {
	leg := j.legs[len(j.legs)-1]
	local, remote := leg.from, leg.packet.dst
	if local.Node != j.Node {
		local, remote = leg.receiver, leg.packet.src
	}
	if leg.answeredByRouter || leg.packet.protocol != tcp && leg.packet.protocol != udp {
		return agentapi.PathSlow, "only TCP and UDP are cached"
	}
	if local.Node != j.Node {
		return "", fmt.Sprintf("each node has a cache of its own; run the trace on %s", leg.from.Node)
	}
	if why := j.Datapath.Uncached(local.Name); why != "" {
		return agentapi.PathSlow, why
	}
	flows, err := j.Datapath.CachedFlows(local.Name)
	if err != nil {
		return "", err.Error()
	}
	live := 0
	for _, f := range flows {
		sent := local == leg.from && (f.Destination == remote || f.Destination == j.packet.dst)
		answered := local != leg.from && f.Source == leg.packet.dst && f.Destination.Addr() == remote.Addr()
		if f.Protocol == leg.packet.protocol && (sent || answered) {
			live++
		}
	}
	switch {
	case live > 0:
		return agentapi.PathFast, fmt.Sprintf("connections like it in the eBPF cache of %s now: %d", j.Node, live)
	case len(leg.routers) > maxCachedRouters:
		return agentapi.PathSlow, "transit through a third VPC is not cached"
	case leg.balancedByOVN && leg.packet.protocol == udp:
		return agentapi.PathSlow, "UDP through an OVN load balancer is not cached"
	case len(leg.routers) > 0 && !j.balanced && leg.from.Datapath == leg.receiver.Datapath && !j.isReplica(leg.from) && !j.isReplica(leg.receiver):
		return agentapi.PathSlow, "a route back into the sender's own Subnet is not cached"
	}
	return agentapi.PathFast, fmt.Sprintf("once a connection's first packets have passed both ways; none is cached on %s now", j.Node)
}

func (j *journey) isReplica(p *port) bool {
	g, _ := j.replicaAt(p)
	return g != nil
}
