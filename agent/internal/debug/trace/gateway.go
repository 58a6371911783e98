package trace

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/problem"
)

// replicaAt returns the egress gateway, or the router's external port, that a logical port is a replica of.
func (v *View) replicaAt(p *port) (*agentapi.EgressGateway, agentapi.EgressReplica) {
	for i, g := range v.gateways {
		if replica, ok := find(g.Replicas, func(r agentapi.EgressReplica) bool { return r.Port == p.Name }); ok {
			return &v.gateways[i], replica
		}
	}
	return nil, agentapi.EgressReplica{}
}

func (v *View) gatewayRouterPort(g *agentapi.EgressGateway) *port {
	for _, egressIP := range g.Addresses {
		for _, hop := range egressIP.NextHops {
			if p, ok := find(v.ports, func(p *port) bool { return p.Datapath.Router && p.vpc == g.Vpc && p.faces(hop) }); ok {
				return p
			}
		}
	}
	return nil
}

// gatewayBehind returns the gateway whose next hops a router port faces, or nil.
func (v *View) gatewayBehind(p *port) *agentapi.EgressGateway {
	for i, g := range v.gateways {
		if p != nil && g.Vpc == p.vpc && v.gatewayRouterPort(&g) == p {
			return &v.gateways[i]
		}
	}
	return nil
}

// egressIPAt returns the egress IP that a next hop leads to. A router's external port has only one.
func egressIPAt(g *agentapi.EgressGateway, hop netip.Addr) agentapi.EgressAddress {
	egressIP, ok := find(g.Addresses, func(s agentapi.EgressAddress) bool {
		return slices.Contains(s.NextHops, hop) || slices.Contains(s.Internal, hop)
	})
	if !ok && len(g.Addresses) > 0 {
		return g.Addresses[0]
	}
	return egressIP
}

// localEgressIP returns the egress IP for a source under trafficPolicy: Local.
func localEgressIP(g *agentapi.EgressGateway, node string, source netip.Addr) agentapi.EgressAddress {
	egressIP, ok := find(g.Addresses, func(a agentapi.EgressAddress) bool { return a.Home == node })
	if !ok || len(egressIP.Buckets) == 0 {
		return g.AddressFor(source)
	}
	return egressIP
}

func (v *View) holderOf(g *agentapi.EgressGateway, egressIP agentapi.EgressAddress) *port {
	if g.ExternalSubnet == "" { // a centralized Subnet's gateway, whose next hop is the holder's own node port
		return v.nodePort(egressIP.Holder)
	}
	replica, _ := find(g.Replicas, func(r agentapi.EgressReplica) bool { return r.Node == egressIP.Holder })
	return v.byName[replica.Port]
}

// goToEgressIP resumes a walk on its way to the replica that answers for an egress IP.
func (w *walk) goToEgressIP(g *agentapi.EgressGateway, egressIP agentapi.EgressAddress) {
	holder := w.run.holderOf(g, egressIP)
	if holder == nil {
		w.outcome = gatewayDown(w.outport.object, "has no gateway replica that answers for this source")
		return
	}
	w.nextHop = ipnet.FirstOfFamily(egressIP.NextHops, w.packet.dst.Addr())
	w.resume = &frame{w.packet, w.run.byName[w.outport.Peer], w.outport.mac, holder.mac}
}

func gatewayDown(gateway problem.Ref, trouble string) *outcome {
	return &outcome{
		verdict: agentapi.TraceDropped,
		reason:  gateway.String() + " " + trouble,
		cause:   about(gateway, ""),
		remedy:  "'weft egress' and the object's Ready condition give the cause",
	}
}

func (tr *traceRun) leaveByGateway(g *agentapi.EgressGateway, replica agentapi.EgressReplica, w *walk) *outcome {
	object, source := w.receiver.object, w.packet.src.Addr()
	egressIP := egressIPAt(g, w.nextHop)
	if w.receiver.has(w.packet.dst.Addr()) {
		return tr.arrive(w.receiver, w.packet)
	}
	if egressIP.Holder != replica.Node {
		tr.drift("OVN sends %s to the replica on %s, which %s last knew as %s", w.nextHop, replica.Node, tr.Node, replica.State)
		if replica.State == agentapi.ReplicaSilent || replica.State == agentapi.ReplicaFaulty {
			return gatewayDown(object, fmt.Sprintf("gets it at its replica on %s, where %s", replica.Node, replica.Message))
		}
	}
	seen := ipnet.FirstOfFamily(egressIP.External, source)
	switch translated := translationOf(g, source); {
	case translated.IsValid():
		seen = translated
	case ipnet.Covers(g.Routed, source):
		seen = source
	case g.Kind == agentapi.KindNatGateway:
		return &outcome{
			verdict: agentapi.TraceDropped, reason: fmt.Sprintf("no rule of %s translates %s", object, source),
			cause: about(object, ""), remedy: "add an IptablesSnatRule or an IptablesFIPRule that covers it",
		}
	}
	tr.report.SeenAs = seen
	if seen == source {
		tr.step("gateway", about(object, ""), "the replica on %s sends it onto Subnet %s untranslated", replica.Node, g.ExternalSubnet)
	} else {
		tr.step("gateway", about(object, ""), "the replica on %s sends it onto Subnet %s from %s", replica.Node, g.ExternalSubnet, seen)
	}
	return leaves(seen)
}

func leaves(as netip.Addr) *outcome {
	if !as.IsValid() {
		return &outcome{verdict: agentapi.TraceDelivered, reason: "it leaves the cluster"}
	}
	return &outcome{verdict: agentapi.TraceDelivered, reason: fmt.Sprintf("it leaves the cluster from %s", as)}
}

// gatewayInto returns the port of a replica that lets the outside reach an address in a VPC, or nil.
func (v *View) gatewayInto(vpc string, addr netip.Addr) *port {
	for _, g := range v.gateways {
		if g.Vpc != vpc || !ipnet.Covers(g.Routed, addr) || v.portWith(vpc, addr) == nil {
			continue
		}
		if holder := v.holderOf(&g, g.AddressFor(addr)); holder != nil {
			return holder
		}
	}
	return nil
}
