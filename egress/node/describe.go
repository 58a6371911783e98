package node

import (
	"cmp"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/egress/internal/replica"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/agentapi"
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
		Namespace: p.Namespace, Name: p.Name, Vpc: p.VPC, ExternalSubnet: p.Outside.Subnet,
		Addresses: []agentapi.EgressAddress{}, Replicas: []agentapi.EgressReplica{}, Routed: p.Routed,
	}
	for _, t := range p.Translations {
		g.Translations = append(g.Translations, agentapi.EgressTranslation(t))
	}
	active := map[string]bool{}
	for _, egressIP := range p.EgressIPs {
		address := agentapi.EgressAddress{
			External: append([]netip.Addr{}, egressIP.External...),
			Internal: append([]netip.Addr{}, egressIP.Internal...),
			NextHops: p.Inside.Hops.NextHops(egressIP.Index),
			Home:     egressIP.Home,
			Holder:   v.holder(egressIP.Index),
			Buckets:  plan.BucketNumbers(p.Buckets, egressIP.Index),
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

func (v view) describeReplica(node string, active bool) agentapi.EgressReplica {
	r := agentapi.EgressReplica{Node: node, State: agentapi.ReplicaStandby}
	fault := plan.Fault{Reason: plan.ReasonStarting, Message: "it has not reported yet"}
	if report := v.Reports[node]; report != nil {
		fault = report.Fault
	}
	if v.live != nil {
		switch peer := v.live.Peers[node]; {
		case node == v.node:
			r.Netns, fault = v.netns, v.fault
		case peer.Restarting:
			return agentapi.EgressReplica{
				Node: node, State: agentapi.ReplicaRestarting, Message: "its kernel forwards while its agent restarts",
			}
		case !peer.Internal && !peer.External:
			return agentapi.EgressReplica{Node: node, State: agentapi.ReplicaSilent, Message: "no heartbeat arrives on either interface"}
		case !peer.Internal:
			r.Message = "no heartbeat arrives through the VPC"
		case !peer.External:
			r.Message = "no heartbeat arrives on the external network"
		}
	}
	if fault.Reason != "" {
		r.State, r.Message = agentapi.ReplicaFaulty, fault.Message
	} else if active {
		r.State = agentapi.ReplicaActive
	}
	return r
}

var (
	gatewayLabels = []string{"namespace", "gateway"}

	metricUp = prometheus.NewDesc("weft_egress_replica_up",
		"1 if this node's replica can forward.", gatewayLabels, nil)
	metricHeld = prometheus.NewDesc("weft_egress_addresses_held",
		"How many of the gateway's egress IPs this node holds. The sum over nodes should equal spec.replicas.", gatewayLabels, nil)
	metricSilent = prometheus.NewDesc("weft_egress_peers_silent",
		"Other replicas whose heartbeats are missing on an interface.", gatewayLabels, nil)
	metricTakeovers = prometheus.NewDesc("weft_egress_takeovers_total",
		"Times that this node took over an egress IP from its home node.", gatewayLabels, nil)
)

// Describe implements prometheus.Collector.
func (r *Runner) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{metricUp, metricHeld, metricSilent, metricTakeovers} {
		out <- desc
	}
}

// Collect implements prometheus.Collector.
func (r *Runner) Collect(out chan<- prometheus.Metric) {
	// A gateway that has been made again has two replicas here for a moment.
	seen := map[[2]string]bool{}
	for _, inst := range r.snapshot() {
		p := inst.document.Gateway
		if inst.replica == nil || seen[[2]string{p.Namespace, p.Name}] {
			continue
		}
		seen[[2]string{p.Namespace, p.Name}] = true
		send := func(desc *prometheus.Desc, kind prometheus.ValueType, value int) {
			out <- prometheus.MustNewConstMetric(desc, kind, float64(value), p.Namespace, p.Name)
		}
		status, up, silent := inst.replica.Status(), 0, 0
		if inst.fault().Reason == "" {
			up = 1
		}
		for _, peer := range status.Peers {
			if !peer.Restarting && (!peer.Internal || !peer.External) {
				silent++
			}
		}
		send(metricUp, prometheus.GaugeValue, up)
		send(metricHeld, prometheus.GaugeValue, len(status.Held))
		send(metricSilent, prometheus.GaugeValue, silent)
		send(metricTakeovers, prometheus.CounterValue, status.Takeovers)
	}
}
