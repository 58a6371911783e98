package node

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/weftnet/weft/internal/linux/shaper"
)

var (
	queueLabels  = []string{"namespace", "gateway", "direction"}
	queueMetrics = shaper.Metrics{
		Limit: prometheus.NewDesc("weft_egress_bandwidth_limit_bytes",
			"Bytes a second to which this node's replica is held, by direction: ingress or egress.", queueLabels, nil),
		Sent: prometheus.NewDesc("weft_egress_bandwidth_bytes_total",
			"Bytes that the replica has forwarded under that cap.", queueLabels, nil),
		Dropped: prometheus.NewDesc("weft_egress_bandwidth_dropped_packets_total",
			"Packets that the replica has dropped to keep to that cap.", queueLabels, nil),
	}
)

func (inst *instance) collectQueues(out chan<- prometheus.Metric) {
	if p := inst.document.Gateway; p.Bandwidth.Any() {
		for direction, queue := range inst.replica.Queues() {
			queueMetrics.Collect(out, queue, p.Namespace, p.Name, direction)
		}
	}
}
