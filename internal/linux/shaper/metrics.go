package shaper

import "github.com/prometheus/client_golang/prometheus"

// Metrics describes the queues of one kind of owner. Limit is a gauge of bytes a second, and the others are counters.
type Metrics struct{ Limit, Sent, Dropped *prometheus.Desc }

// Describe is for a prometheus.Collector.
func (m Metrics) Describe(out chan<- *prometheus.Desc) {
	out <- m.Limit
	out <- m.Sent
	out <- m.Dropped
}

// Collect sends nothing for a direction without a cap.
func (m Metrics) Collect(out chan<- prometheus.Metric, q Queue, labels ...string) {
	if q.Rate == 0 {
		return
	}
	out <- prometheus.MustNewConstMetric(m.Limit, prometheus.GaugeValue, float64(q.Rate/8), labels...)
	out <- prometheus.MustNewConstMetric(m.Sent, prometheus.CounterValue, float64(q.Sent), labels...)
	out <- prometheus.MustNewConstMetric(m.Dropped, prometheus.CounterValue, float64(q.Dropped), labels...)
}
