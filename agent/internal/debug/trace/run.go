package trace

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/inspect"
)

// traceRun is the state of one trace.
type traceRun struct {
	*View
	query
	ctx    context.Context
	report agentapi.Trace
	// walks are the packet's passes through OVN. A node that serves a NodePort makes a second.
	walks []*walk
	// returning is true while the reply is followed.
	returning bool
	// balanced is true once a Service has chosen a backend.
	balanced bool
	// forwardedBy is the replica that translated the destination, if one did.
	forwardedBy *port
	// relayedIntoVpc is true once eBPF has sent the packet through a node's port into a custom VPC.
	relayedIntoVpc bool
	// shown is the outside client that a pod in a custom VPC is to see in place of the node's port, if any.
	shown    netip.AddrPort
	compared map[inspect.Datapath]bool
}

// outcome is how a trace ends.
type outcome struct {
	verdict, reason string
	cause           agentapi.Origin
	remedy          string
}

func about(object problem.Ref, field string) agentapi.Origin {
	return agentapi.Origin{Object: object, Field: field}
}

func (tr *traceRun) step(stage string, origin agentapi.Origin, format string, args ...any) {
	steps := &tr.report.There
	if tr.returning {
		steps = &tr.report.Back
	}
	if origin.Object.Kind == kindVpcPorts {
		origin.Object.Kind = kindVpc
	}
	*steps = append(*steps, agentapi.TraceStep{Stage: stage, Origin: origin, Detail: fmt.Sprintf(format, args...)})
}

func addOnce(list *[]string, text string) {
	if !slices.Contains(*list, text) {
		*list = append(*list, text)
	}
}

func (tr *traceRun) note(format string, args ...any) {
	addOnce(&tr.report.Notes, fmt.Sprintf(format, args...))
}

func (tr *traceRun) drift(format string, args ...any) {
	addOnce(&tr.report.Drift, fmt.Sprintf(format, args...))
}

func (tr *traceRun) followBothWays() error {
	f, err := tr.followPacket()
	if err != nil {
		return err
	}
	if f.verdict == agentapi.TraceDelivered {
		f = tr.checkReceiver(f)
	}
	if f.verdict == agentapi.TraceDelivered {
		f, err = tr.followReply(f)
		if err != nil {
			return err
		}
	}
	if f.verdict == agentapi.TraceDelivered && len(tr.walks) > 0 {
		tr.report.Path, tr.report.PathReason = tr.path()
		tr.noteCaps()
	}
	tr.report.Verdict, tr.report.Reason = f.verdict, f.reason
	tr.report.Cause, tr.report.Remedy = f.cause, f.remedy
	return nil
}

// departure is a packet about to enter OVN.
type departure struct {
	from *port
	packet
	// translated is true if the sender addressed a Service. The frame then goes to the router, even for a backend in the sender's Subnet.
	translated bool
}

func (tr *traceRun) followPacket() (*outcome, error) {
	next, f, err := tr.depart()
	for f == nil && err == nil {
		var w *walk
		w, err = tr.walk(next)
		if err != nil {
			break
		}
		if w.outcome != nil {
			return w.outcome, nil
		}
		tr.walks = append(tr.walks, w)
		tr.report.Receiver, tr.report.SeenAs = w.receiver.object, w.packet.src.Addr()
		switch g, replica := tr.replicaAt(w.receiver); {
		case g != nil && g == tr.gatewayForwarding(w.packet.dst.Addr()):
			next, f = tr.turnBack(g, w)
		case g != nil:
			f = tr.leaveByGateway(g, replica, w)
		case w.receiver.object.Kind == kindNode:
			next, f, err = tr.throughNode(w.receiver, w.packet, w.from)
		default:
			f = tr.arrive(w.receiver, tr.showClient(w))
		}
	}
	return f, err
}

// depart follows the packet from its sender to where it enters OVN. It returns an outcome if the packet never gets there.
func (tr *traceRun) depart() (departure, *outcome, error) {
	p, from := tr.packet, tr.sender
	if from == nil {
		tr.step("sender", agentapi.Origin{}, "%s, outside the cluster", p.src.Addr())
		return tr.enterFromOutside(p)
	}
	if tr.gateway.Kind != "" {
		return tr.departAsGateway(from, p)
	}
	tr.step("sender", about(from.owner(), ""), "%s", place(from, p.src))
	if f := unbound(from); f != nil {
		return departure{}, f, nil
	}
	if from.object.Kind == kindNode {
		return tr.throughNode(from, p, from)
	}
	if from.object.Kind == kindVpcPorts {
		return tr.departAsRelay(from, p), nil, nil
	}
	if routed, err := tr.Routed(from.vpc, from.object.Namespace, p.dst); err != nil {
		return departure{}, nil, err
	} else if routed && p.protocol == tcp {
		tr.step("service", about(tr.destination.Object, ""),
			"a route has it as its parent, so eBPF hands the connection to the node's proxy")
		return departure{}, &outcome{
			verdict: agentapi.TraceUnknown,
			reason: "the proxy picks a backend for each request, and connects as the sender; " +
				"'weft http explain' shows which, and a trace to that pod the rest",
		}, nil
	}
	if entry, found, err := tr.lookUp(from.vpc, from, p); err != nil {
		return departure{}, nil, err
	} else if found {
		return tr.serveInBPF(from, p, entry)
	}
	return departure{from: from, packet: p}, nil, nil
}

func place(p *port, at netip.AddrPort) string {
	if p.Node == "" {
		return formatAddrPort(at) + ", on no node"
	}
	return formatAddrPort(at) + " on " + p.Node
}

func unbound(p *port) *outcome {
	if p.Node != "" {
		return nil
	}
	return &outcome{
		verdict: agentapi.TraceDropped,
		reason:  fmt.Sprintf("the port of %s is not plugged in on any node", p.object),
		cause:   about(p.object, ""),
		remedy:  fmt.Sprintf("if it has had time to start, run 'weft pods' and 'weft doctor' on %s", p.Requested),
	}
}

// arrive ends a walk at a pod, or at another port that is neither a node's nor a gateway's.
func (tr *traceRun) arrive(at *port, p packet) *outcome {
	if at.has(p.dst.Addr()) {
		tr.step("receiver", about(at.object, ""), "%s", place(at, p.dst))
		return &outcome{verdict: agentapi.TraceDelivered, reason: fmt.Sprintf("%s gets it from %s", describe(at), p.src.Addr())}
	}
	tr.step("receiver", about(at.object, ""), "on %s, as the next hop to %s", at.Node, p.dst.Addr())
	return &outcome{verdict: agentapi.TraceUnknown, reason: fmt.Sprintf("%s gets it as a next hop, and decides what follows", describe(at))}
}

func describe(p *port) string {
	if p.object.Kind == "" {
		return "OVN's port " + p.Name
	}
	return p.object.String()
}

// checkReceiver catches an address that, in the sender's VPC, is not the pod's that was named.
func (tr *traceRun) checkReceiver(f *outcome) *outcome {
	if tr.wantedPod == nil || tr.report.Receiver == tr.wantedPod.object {
		return f
	}
	return &outcome{
		verdict: agentapi.TraceMisdelivered,
		reason: fmt.Sprintf("in Vpc %s, %s leads to %s, and %s is in Vpc %s",
			tr.vpc, tr.packet.dst.Addr(), tr.report.Receiver, tr.wantedPod.object, tr.wantedPod.vpc),
		cause:  about(problem.Ref{Kind: kindVpc, Name: tr.vpc}, ""),
		remedy: "VPCs meet only through spec.vpcPeerings and spec.staticRoutes on both sides, and only where their Subnets do not overlap",
	}
}

// followReply retraces each walk with the reply, and returns delivered if that reaches the sender.
func (tr *traceRun) followReply(delivered *outcome) (*outcome, error) {
	tr.returning = true
	for _, forward := range slices.Backward(tr.walks) {
		p := forward.packet.reversed()
		p.ttl = replyTTL(forward)
		tr.step("sender", about(forward.receiver.object, ""), "%s", place(forward.receiver, p.src))
		if tr.showsClient(forward) {
			tr.step("node", about(problem.Ref{Kind: kindNode, Name: forward.from.Node}, ""),
				"eBPF sends the reply to %s, the node's port, in place of %s", p.dst.Addr(), tr.shown.Addr())
		}
		if forward.answeredByRouter {
			tr.arrive(forward.from, p)
			continue
		}
		w, err := tr.walk(departure{from: forward.receiver, packet: p})
		if err != nil {
			return nil, err
		}
		if f := w.outcome; f != nil {
			if f.verdict != agentapi.TraceUnknown {
				f.verdict = agentapi.TraceReplyDropped
			}
			f.reason = "the packet arrives, but for its reply, " + f.reason
			return f, nil
		}
		f := tr.checkReplyPath(forward, w)
		if f != nil {
			return f, nil
		}
	}
	if tr.balanced {
		tr.step("service", about(tr.destination.Object, ""), "the reply's source becomes %s again", tr.packet.dst)
	}
	return delivered, nil
}

// checkReplyPath returns nil if a reply ends where the forward walk began.
func (tr *traceRun) checkReplyPath(forward, reply *walk) *outcome {
	at, p := reply.receiver, reply.packet
	g, _ := tr.replicaAt(at)
	exit := g != nil || at.object.Kind == kindNode
	switch {
	case at == forward.from:
		tr.step("receiver", about(at.object, ""), "%s", place(at, p.dst))
		return nil
	case exit && forward.from == tr.forwardedBy:
		return tr.strayReply(reply)
	case exit && tr.sender == nil && p.dst == tr.packet.src:
		tr.step("receiver", about(at.object, ""), "on %s, which sends it out", at.Node)
		tr.note("the reply leaves by %s on %s, not where the packet came in; "+
			"translation or a stateful firewall on either way breaks the connection", at.object, at.Node)
		return nil
	case !exit && !at.has(p.dst.Addr()):
		f := tr.arrive(at, p)
		f.reason = "the packet arrives, but for its reply, " + f.reason
		return f
	}
	tr.step("receiver", about(at.object, ""), "on %s, which did not send the packet", at.Node)
	f := &outcome{
		verdict: agentapi.TraceReplyDropped,
		reason:  fmt.Sprintf("the packet arrives, but its reply to %s goes to %s", p.dst.Addr(), describe(at)),
		cause:   reply.steeredBy,
		remedy:  "the way back must lead to the sender: add a route for its address, or renumber Subnets that overlap",
	}
	if f.cause.Object.Kind != kindVpc {
		f.cause = about(problem.Ref{Kind: kindVpc, Name: forward.receiver.vpc}, "spec.staticRoutes")
	}
	return f
}

// enterFromOutside picks the gateway or the node by which an outside address would reach the destination.
func (tr *traceRun) enterFromOutside(p packet) (departure, *outcome, error) {
	if g := tr.gatewayForwarding(p.dst.Addr()); g != nil {
		next, f := tr.forwardInto(g, p)
		return next, f, nil
	}
	if from := tr.gatewayInto(tr.vpc, p.dst.Addr()); from != nil {
		tr.step("gateway", about(from.object, ""), "the replica on %s lets it in, if the outside routes it there", from.Node)
		return departure{from: from, packet: p}, nil, nil
	}
	service, _ := tr.serviceAt(p.protocol, p.dst)
	if tr.vpc != network.DefaultVpc && service == nil {
		return departure{}, &outcome{
			verdict: agentapi.TraceDropped,
			reason:  fmt.Sprintf("nothing leads from the outside to %s in Vpc %s", p.dst.Addr(), tr.vpc),
			cause:   about(problem.Ref{Kind: kindVpc, Name: tr.vpc}, ""),
			remedy:  "publish the pod through a Gateway, a floating address, a DNAT rule or a VpcEgressGateway's policy with snat: false",
		}, nil
	}
	node := tr.nodePort(tr.nodeAt(p.dst.Addr()))
	if node == nil {
		node = tr.nodePort(tr.Node)
		if node == nil {
			return departure{}, nil, fmt.Errorf("node %s has no port in OVN yet; run 'weft status'", tr.Node)
		}
		tr.note("the outside is taken to route %s to %s; run the trace on the node that it really picks", p.dst.Addr(), tr.Node)
	}
	return tr.throughNode(node, p, nil)
}
