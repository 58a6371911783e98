package node

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

var (
	gatewayLabels = []string{"namespace", "gateway"}

	metricUp = prometheus.NewDesc("weft_egress_replica_up",
		"1 if this node's replica can forward.", gatewayLabels, nil)
	metricHeld = prometheus.NewDesc("weft_egress_addresses_held",
		"How many of the gateway's egress IPs this node holds. The sum over nodes should equal spec.replicas.", gatewayLabels, nil)
	metricSilent = prometheus.NewDesc("weft_egress_peers_silent",
		"Other replicas whose heartbeats are missing on an interface.", gatewayLabels, nil)
	metricForwards = prometheus.NewDesc("weft_egress_inbound_forwards",
		"Floating addresses and forwarded ports in this node's replica, counting each family. The limit is 1024.", gatewayLabels, nil)
	metricTranslations = prometheus.NewDesc("weft_egress_source_translations",
		"Source prefixes that SNAT rules and floating addresses translate in this node's replica.", gatewayLabels, nil)
	metricTakeovers = prometheus.NewDesc("weft_egress_takeovers_total",
		"Times that this node took over an egress IP from its home node.", gatewayLabels, nil)

	addressLabels = []string{"namespace", "gateway", "address"}

	metricConnections = prometheus.NewDesc("weft_egress_nat_connections",
		"Open TCP connections and UDP flows of an external address that this node holds.", addressLabels, nil)
	metricPortUse = prometheus.NewDesc("weft_egress_nat_port_use_ratio",
		"The share of that address's source ports that are taken towards its busiest server. At 1, connections to it fail.",
		addressLabels, nil)
	metricBehind = prometheus.NewDesc("weft_egress_copies_behind",
		"1 while this node's replica lacks some of its peers' NAT bindings.", gatewayLabels, nil)
	metricCopied = prometheus.NewDesc("weft_egress_copies_sent_total",
		"NAT bindings and their ends that this node has sent, once for each peer.", gatewayLabels, nil)
	metricOverruns = prometheus.NewDesc("weft_egress_copy_overruns_total",
		"Times that connections came faster than this node could copy them, so that it had to send all again.", gatewayLabels, nil)
)

// Describe implements prometheus.Collector.
func (r *Runner) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		metricUp, metricHeld, metricSilent, metricTakeovers, metricConnections, metricPortUse, metricBehind, metricCopied, metricOverruns,
		metricForwards, metricTranslations,
	} {
		out <- desc
	}
	queueMetrics.Describe(out)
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
		status, up, silent, behind := inst.replica.Status(), 0, 0, 0
		if inst.fault().Reason == "" {
			up = 1
		}
		if status.Behind {
			behind = 1
		}
		for _, peer := range status.Peers {
			if !peer.Unattended && (!peer.Internal || !peer.External) {
				silent++
			}
		}
		send(metricUp, prometheus.GaugeValue, up)
		send(metricHeld, prometheus.GaugeValue, len(status.Held))
		send(metricSilent, prometheus.GaugeValue, silent)
		send(metricForwards, prometheus.GaugeValue, len(p.Forwards))
		send(metricTranslations, prometheus.GaugeValue, len(p.Translations))
		send(metricTakeovers, prometheus.CounterValue, status.Takeovers)
		inst.collectQueues(out)
		send(metricBehind, prometheus.GaugeValue, behind)
		send(metricCopied, prometheus.CounterValue, int(status.Copied.Sent))
		send(metricOverruns, prometheus.CounterValue, int(status.Copied.Overruns))
		for _, egressIP := range p.EgressIPs {
			if !slices.Contains(status.Held, egressIP.Index) {
				continue
			}
			for _, use := range (view{Document: inst.document, live: &status}).natUse(egressIP) {
				labels := []string{p.Namespace, p.Name, use.Address.String()}
				out <- prometheus.MustNewConstMetric(metricConnections, prometheus.GaugeValue, float64(use.Connections), labels...)
				share := float64(use.Ports) / float64(use.PortLimit)
				out <- prometheus.MustNewConstMetric(metricPortUse, prometheus.GaugeValue, share, labels...)
			}
		}
	}
}
