package bgp

import (
	"github.com/prometheus/client_golang/prometheus"
)

var (
	upDesc    = prometheus.NewDesc("weft_bgp_session_up", "1 while the BGP session is established.", []string{"neighbour"}, nil)
	sinceDesc = prometheus.NewDesc("weft_bgp_session_changed_timestamp_seconds",
		"When the BGP session was last established or lost.", []string{"neighbour"}, nil)
	routesDesc   = prometheus.NewDesc("weft_bgp_routes", "Routes offered to the neighbour.", []string{"neighbour"}, nil)
	problemsDesc = prometheus.NewDesc("weft_bgp_problems", "Problems that 'weft bgp' lists.", nil, nil)
)

// Describe implements prometheus.Collector.
func (a *Announcer) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{upDesc, sinceDesc, routesDesc, problemsDesc} {
		descriptions <- description
	}
}

// Collect implements prometheus.Collector.
func (a *Announcer) Collect(metrics chan<- prometheus.Metric) {
	gauge := func(description *prometheus.Desc, value float64, labels ...string) {
		metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, labels...)
	}
	report := a.Report()
	gauge(problemsDesc, float64(len(report.Problems)))
	for _, session := range report.Sessions {
		neighbour, up := session.Neighbour.String(), 0.0
		if session.State == stateEstablished {
			up = 1
		}
		gauge(upDesc, up, neighbour)
		gauge(sinceDesc, float64(session.Since.Unix()), neighbour)
		gauge(routesDesc, float64(len(session.Routes)), neighbour)
	}
}
