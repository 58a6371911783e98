package servicehost

import (
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weftnet/weft/bpf/servicemap"
)

// refusalMemory is how long a refusal stays in the node's status.
const refusalMemory = time.Minute

// Alarm reports the maps that have lately had no room. It is not safe for concurrent use.
type Alarm struct {
	refused map[string]uint64
	last    map[string]time.Time
}

// Check takes the maps' present state. Refusals before the first call are not reported.
func (a *Alarm) Check(maps []servicemap.Pressure, now time.Time) (err error) {
	if a.refused == nil {
		a.refused, a.last = map[string]uint64{}, map[string]time.Time{}
	}
	for _, m := range maps {
		if before, known := a.refused[m.Map]; known && m.Refused > before {
			a.last[m.Map] = now
		}
		a.refused[m.Map] = m.Refused
		if now.Sub(a.last[m.Map]) < refusalMemory {
			flag := "--service-backends"
			if m.Map == "connections" {
				flag = "--service-connections"
			}
			const full = "the Service map %q, of %d entries, had no room in the last minute; open connections carry on; raise %s"
			err = errors.Join(err, fmt.Errorf(full, m.Map, m.Size, flag))
		}
	}
	return err
}

var (
	entriesMetric = prometheus.NewDesc("weft_service_map_entries",
		"Entries in one of the Services' eBPF maps.", []string{"map"}, nil)
	sizeMetric = prometheus.NewDesc("weft_service_map_size",
		"Entries that one of the Services' eBPF maps can hold.", []string{"map"}, nil)
	refusedMetric = prometheus.NewDesc("weft_service_map_refused_total",
		"Times that one of the Services' eBPF maps had no room.", []string{"map"}, nil)
)

// Metrics collects from a function such as Programmer.Pressure.
type Metrics func() []servicemap.Pressure

// Describe implements prometheus.Collector.
func (m Metrics) Describe(out chan<- *prometheus.Desc) { prometheus.DescribeByCollect(m, out) }

// Collect implements prometheus.Collector.
func (m Metrics) Collect(out chan<- prometheus.Metric) {
	for _, p := range m() {
		out <- prometheus.MustNewConstMetric(entriesMetric, prometheus.GaugeValue, float64(p.Entries), p.Map)
		out <- prometheus.MustNewConstMetric(sizeMetric, prometheus.GaugeValue, float64(p.Size), p.Map)
		out <- prometheus.MustNewConstMetric(refusedMetric, prometheus.CounterValue, float64(p.Refused), p.Map)
	}
}
