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

// journey is one trace in the making.
type journey struct {
	*View
	question
	ctx    context.Context
	report agentapi.Trace
	// legs are the packet's crossings of OVN. A node that serves a NodePort makes a second.
	legs []*walk
	// returning sends steps to the report's Back.
	returning bool
	// balanced is true once a Service has chosen a backend.
	balanced bool
	compared map[inspect.Datapath]bool
}

// finding is how a journey ends.
type finding struct {
	verdict, reason string
	cause           agentapi.Origin
	remedy          string
}

func about(object problem.Ref, field string) agentapi.Origin {
	return agentapi.Origin{Object: object, Field: field}
}

func (j *journey) step(stage string, origin agentapi.Origin, format string, args ...any) {
	steps := &j.report.There
	if j.returning {
		steps = &j.report.Back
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

func (j *journey) note(format string, args ...any) {
	addOnce(&j.report.Notes, fmt.Sprintf(format, args...))
}

func (j *journey) drift(format string, args ...any) {
	addOnce(&j.report.Drift, fmt.Sprintf(format, args...))
}

func (j *journey) travel() error {
	f, err := j.there()
	if err != nil {
		return err
	}
	if f.verdict == agentapi.TraceDelivered {
		f = j.checkReceiver(f)
	}
	if f.verdict == agentapi.TraceDelivered {
		f, err = j.back(f)
		if err != nil {
			return err
		}
	}
	if f.verdict == agentapi.TraceDelivered && len(j.legs) > 0 {
		j.report.Path, j.report.PathReason = j.path()
	}
	j.report.Verdict, j.report.Reason, j.report.Cause, j.report.Remedy = f.verdict, f.reason, f.cause, f.remedy
	return nil
}

// departure is a packet about to enter OVN.
type departure struct {
	from *port
	packet
	// translated is true if the sender addressed a Service, and so the router, wherever the backend is.
	translated bool
}

func (j *journey) there() (*finding, error) {
	next, f, err := j.depart()
	for f == nil && err == nil {
		var w *walk
		w, err = j.walk(next)
		if err != nil {
			break
		}
		if w.end != nil {
			return w.end, nil
		}
		j.legs = append(j.legs, w)
		j.report.Receiver, j.report.SeenAs = w.receiver.object, w.packet.src.Addr()
		switch g, replica := j.replicaAt(w.receiver); {
		case g != nil:
			f = j.leaveByGateway(g, replica, w)
		case w.receiver.object.Kind == kindNode:
			next, f, err = j.throughNode(w.receiver, w.packet, w.from)
		default:
			f = j.arrive(w.receiver, w.packet)
		}
	}
	return f, err
}

// depart brings the packet from its sender to OVN's door, unless it never gets there.
func (j *journey) depart() (departure, *finding, error) {
	p, from := j.packet, j.sender
	if from == nil {
		j.step("sender", agentapi.Origin{}, "%s, outside the cluster", p.src.Addr())
		return j.enterFromOutside(p)
	}
	j.step("sender", about(from.object, ""), "%s", place(from, p.src))
	if f := unbound(from); f != nil {
		return departure{}, f, nil
	}
	if from.object.Kind == kindNode {
		return j.throughNode(from, p, from)
	}
	if routed, err := j.Routed(from.vpc, from.object.Namespace, p.dst); err != nil {
		return departure{}, nil, err
	} else if routed && p.protocol == tcp {
		j.step("service", about(j.destination.Object, ""), "a route has it as its parent, so eBPF hands the connection to the node's proxy")
		return departure{}, &finding{
			verdict: agentapi.TraceUnknown, reason: "the proxy picks a backend for each request, and connects as the sender; 'weft http explain' shows which, and a trace to that pod the rest",
		}, nil
	}
	if entry, found, err := j.lookUp(from.vpc, from, p); err != nil {
		return departure{}, nil, err
	} else if found {
		return j.serveInBPF(from, p, entry)
	}
	return departure{from: from, packet: p}, nil, nil
}

func place(p *port, at netip.AddrPort) string {
	if p.Node == "" {
		return endpoint(at) + ", on no node"
	}
	return endpoint(at) + " on " + p.Node
}

func unbound(p *port) *finding {
	if p.Node != "" {
		return nil
	}
	return &finding{
		agentapi.TraceDropped, fmt.Sprintf("the port of %s is not plugged in on any node", p.object), about(p.object, ""),
		fmt.Sprintf("if it has had time to start, run 'weft pods' and 'weft doctor' on %s", p.Requested),
	}
}

// arrive ends a walk at a pod, or at another port that is neither a node's nor a gateway's.
func (j *journey) arrive(at *port, p packet) *finding {
	if at.has(p.dst.Addr()) {
		j.step("receiver", about(at.object, ""), "%s", place(at, p.dst))
		return &finding{verdict: agentapi.TraceDelivered, reason: fmt.Sprintf("%s gets it from %s", describe(at), p.src.Addr())}
	}
	j.step("receiver", about(at.object, ""), "on %s, as the next hop to %s", at.Node, p.dst.Addr())
	return &finding{verdict: agentapi.TraceUnknown, reason: fmt.Sprintf("%s gets it as a next hop, and decides what follows", describe(at))}
}

func describe(p *port) string {
	if p.object.Kind == "" {
		return "OVN's port " + p.Name
	}
	return p.object.String()
}

// checkReceiver catches an address that, in the sender's VPC, is not the pod's that was named.
func (j *journey) checkReceiver(f *finding) *finding {
	if j.meant == nil || j.report.Receiver == j.meant.object {
		return f
	}
	return &finding{
		agentapi.TraceMisdelivered, fmt.Sprintf("in Vpc %s, %s leads to %s, and %s is in Vpc %s", j.vpc, j.packet.dst.Addr(), j.report.Receiver, j.meant.object, j.meant.vpc),
		about(problem.Ref{Kind: kindVpc, Name: j.vpc}, ""), "VPCs meet only through spec.vpcPeerings and spec.staticRoutes on both sides, and only where their Subnets do not overlap",
	}
}

// back follows the reply along each leg, and returns delivered if it gets home.
func (j *journey) back(delivered *finding) (*finding, error) {
	j.returning = true
	for _, leg := range slices.Backward(j.legs) {
		p := leg.packet.reversed()
		j.step("sender", about(leg.receiver.object, ""), "%s", place(leg.receiver, p.src))
		if leg.answeredByRouter {
			j.arrive(leg.from, p)
			continue
		}
		w, err := j.walk(departure{from: leg.receiver, packet: p})
		if err != nil {
			return nil, err
		}
		if f := w.end; f != nil {
			if f.verdict != agentapi.TraceUnknown {
				f.verdict = agentapi.TraceReplyDropped
			}
			f.reason = "the packet arrives, but for its reply, " + f.reason
			return f, nil
		}
		if f := j.comeHome(leg, w); f != nil {
			return f, nil
		}
	}
	if j.balanced {
		j.step("service", about(j.destination.Object, ""), "the reply's source becomes %s again", j.packet.dst)
	}
	return delivered, nil
}

// comeHome returns nil if a reply ends where its leg began.
func (j *journey) comeHome(leg, reply *walk) *finding {
	at, p := reply.receiver, reply.packet
	g, _ := j.replicaAt(at)
	exit := g != nil || at.object.Kind == kindNode
	switch {
	case at == leg.from:
		j.step("receiver", about(at.object, ""), "%s", place(at, p.dst))
		return nil
	case exit && j.sender == nil && p.dst == j.packet.src:
		j.step("receiver", about(at.object, ""), "on %s, which sends it out", at.Node)
		j.note("the reply leaves by %s on %s, not where the packet came in; translation or a stateful firewall on either way breaks the connection", at.object, at.Node)
		return nil
	case !exit && !at.has(p.dst.Addr()):
		f := j.arrive(at, p)
		f.reason = "the packet arrives, but for its reply, " + f.reason
		return f
	}
	j.step("receiver", about(at.object, ""), "on %s, which did not send the packet", at.Node)
	f := &finding{
		agentapi.TraceReplyDropped, fmt.Sprintf("the packet arrives, but its reply to %s goes to %s", p.dst.Addr(), describe(at)),
		reply.steeredBy, "the way back must lead to the sender: add a route for its address, or renumber Subnets that overlap",
	}
	if f.cause.Object.Kind != kindVpc {
		f.cause = about(problem.Ref{Kind: kindVpc, Name: leg.receiver.vpc}, "spec.staticRoutes")
	}
	return f
}

// enterFromOutside picks the gateway or the node by which an outside address would reach the destination.
func (j *journey) enterFromOutside(p packet) (departure, *finding, error) {
	if from := j.gatewayInto(j.vpc, p.dst.Addr()); from != nil {
		j.step("gateway", about(from.object, ""), "the replica on %s lets it in, if the outside routes it there", from.Node)
		return departure{from: from, packet: p}, nil, nil
	}
	service, _ := j.serviceAt(p.protocol, p.dst)
	if j.vpc != network.DefaultVpc && service == nil {
		return departure{}, &finding{
			agentapi.TraceDropped, fmt.Sprintf("nothing leads from the outside to %s in Vpc %s", p.dst.Addr(), j.vpc), about(problem.Ref{Kind: kindVpc, Name: j.vpc}, ""),
			"publish the pod through a Gateway, or select it in a VpcEgressGateway's policy with snat: false",
		}, nil
	}
	node := j.nodePort(j.nodeAt(p.dst.Addr()))
	if node == nil {
		node = j.nodePort(j.Node)
		if node == nil {
			return departure{}, nil, fmt.Errorf("node %s has no port in OVN yet; run 'weft status'", j.Node)
		}
		j.note("the outside is taken to route %s to %s; run the trace on the node that it really picks", p.dst.Addr(), j.Node)
	}
	return j.throughNode(node, p, nil)
}
