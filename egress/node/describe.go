package node

import (
	"cmp"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/weftnet/weft/egress/internal/bindings"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/replica"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/problem"
)

// Gateways describes every gateway. Where this node has a replica, the heartbeats that it hears
// are used in place of the stored reports, so the answer is right without the API server.
func (r *Runner) Gateways() []agentapi.EgressGateway {
	instances, gateways := r.snapshot(), []agentapi.EgressGateway{}
	for _, object := range r.plans.List() {
		d, _ := store.Decode(object) // sync has logged the error
		if d.Gateway == nil {
			continue
		}
		v := view{Document: d, node: r.config.Name, netns: filepath.Join(r.config.NetnsDir, object.Name)}
		if inst := instances[object.Name]; inst != nil && inst.replica != nil {
			v.live, v.fault = new(inst.replica.Status()), inst.fault()
		}
		gateways = append(gateways, v.describe())
	}
	slices.SortFunc(gateways, func(a, b agentapi.EgressGateway) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return gateways
}

// view is one node's knowledge of a gateway.
type view struct {
	store.Document
	node, netns string
	// live is nil unless the node has a replica, whose fault is fault.
	live  *replica.Status
	fault plan.Fault
}

func (v view) holder(egressIP int) string {
	if v.live == nil {
		return v.Reports.Holder(egressIP)
	}
	for _, node := range slices.Sorted(maps.Keys(v.live.Peers)) {
		if v.live.Peers[node].Held.Has(egressIP) {
			return node
		}
	}
	if slices.Contains(v.live.Held, egressIP) {
		return v.node
	}
	return ""
}

func (v view) describe() agentapi.EgressGateway {
	p := v.Gateway
	g := agentapi.EgressGateway{
		Kind: p.Kind, Namespace: p.Namespace, Name: p.Name, Vpc: p.VPC, ExternalSubnet: p.Outside.Subnet,
		Addresses: []agentapi.EgressAddress{}, Replicas: []agentapi.EgressReplica{}, Routed: p.Routed,
	}
	g.Bandwidth = p.Bandwidth
	for _, t := range p.Translations {
		g.Translations = append(g.Translations, agentapi.EgressTranslation(t))
	}
	for _, f := range p.Forwards {
		g.Forwards = append(g.Forwards, agentapi.EgressForward{
			Rule: problem.ParseRef(f.Rule), Public: f.Public, Protocol: f.Protocol.String(), Port: f.Port, To: f.To, ToPort: f.ToPort,
		})
	}
	active := map[string]bool{}
	for _, egressIP := range p.EgressIPs {
		address := agentapi.EgressAddress{
			External: append([]netip.Addr{}, egressIP.External...),
			Internal: append([]netip.Addr{}, slices.Concat(egressIP.Internal, p.Inside.LAN)...),
			NextHops: p.Inside.Hops.NextHops(egressIP.Index),
			Home:     egressIP.Home,
			Holder:   v.holder(egressIP.Index),
			Buckets:  plan.BucketNumbers(p.Buckets, egressIP.Index),
			Retiring: egressIP.Retiring,
			NAT:      v.natUse(egressIP),
		}
		g.Addresses = append(g.Addresses, address)
		active[address.Holder] = true
	}
	for _, r := range p.Replicas {
		described := v.describeReplica(r.Node, active[r.Node])
		described.Port = p.PortName(r.Node)
		g.Replicas = append(g.Replicas, described)
	}
	return g
}

// natUse is nil on a node without a replica.
func (v view) natUse(egressIP plan.EgressIP) (use []agentapi.NATUse) {
	for _, addr := range v.Gateway.OutsideAddrs(egressIP) {
		if v.live != nil && !slices.Contains(egressIP.Via, addr) {
			u := v.live.Usage[addr]
			use = append(use, agentapi.NATUse{
				Address: addr, Connections: u.Open, Ports: u.Ports, PortLimit: bindings.SourcePorts, Busiest: u.Busiest,
			})
		}
	}
	return use
}

func (v view) describeReplica(node string, active bool) agentapi.EgressReplica {
	r := agentapi.EgressReplica{Node: node, State: agentapi.ReplicaStandby}
	fault := plan.Fault{Reason: plan.ReasonStarting, Message: "it has not reported yet"}
	if report := v.Reports[node]; report != nil {
		fault = report.Fault
	}
	if v.live != nil {
		switch peer := v.live.Peers[node]; {
		case node == v.node:
			r.Netns, r.CatchingUp, fault = v.netns, v.live.Behind, v.fault
		case peer.Unattended:
			return agentapi.EgressReplica{
				Node: node, State: agentapi.ReplicaRestarting, Message: "its kernel forwards while its agent is away",
			}
		case !peer.Internal && !peer.External:
			return agentapi.EgressReplica{Node: node, State: agentapi.ReplicaSilent, Message: "no heartbeat arrives on either interface"}
		case !peer.Internal:
			r.Message = "no heartbeat arrives through the VPC"
		case !peer.External:
			r.Message = "no heartbeat arrives on the external network"
		default:
			r.CatchingUp = peer.Behind
		}
	}
	if fault.Reason != "" {
		r.State, r.Message = agentapi.ReplicaFaulty, fault.Message
	} else if active {
		r.State = agentapi.ReplicaActive
	}
	return r
}
