// Package bfdreport gathers the BFD sessions of the agent's features, for
// "weft bfd" and for metrics. It does no I/O.
package bfdreport

import (
	"cmp"
	"slices"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/internal/agentapi"
)

// Sources is a set of session lists, and a Prometheus collector of them. The zero value is ready to use.
type Sources struct {
	mu      sync.Mutex
	sources []*source
}

type source struct {
	owner    string
	sessions func() []bfd.Status
}

// Add reports the sessions that list returns, such as an Endpoint's, until remove is called.
func (s *Sources) Add(owner string, list func() []bfd.Status) (remove func()) {
	added := &source{owner: owner, sessions: list}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sources = append(s.sources, added)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sources = slices.DeleteFunc(s.sources, func(other *source) bool { return other == added })
	}
}

// Report returns every session, ordered by owner.
func (s *Sources) Report() []agentapi.BFDSession {
	s.mu.Lock()
	sources := slices.Clone(s.sources)
	s.mu.Unlock()
	report := []agentapi.BFDSession{}
	for _, source := range sources {
		for _, status := range source.sessions() {
			report = append(report, agentapi.BFDSession{
				Owner: source.owner, Peer: status.Peer, Local: status.Local, Interface: status.Interface, Multihop: status.Multihop,
				State: status.State.String(), RemoteState: status.RemoteState.String(), Since: status.Since, Reason: reason(status),
				IntervalMillis: status.TXInterval.Milliseconds(), DetectionMillis: status.DetectionTime.Milliseconds(),
				Downs: status.Downs, PacketsSent: status.Sent, PacketsReceived: status.Received, PacketsDiscarded: status.Discarded,
			})
		}
	}
	slices.SortStableFunc(report, func(a, b agentapi.BFDSession) int { return cmp.Compare(a.Owner, b.Owner) })
	return report
}

func reason(status bfd.Status) string {
	switch {
	case status.State == bfd.Up:
		return ""
	case status.Fault != "":
		return status.Fault
	case status.Resuming:
		return "listening for the peer first, in case an earlier agent left a session"
	case status.RemoteState == bfd.AdminDown:
		return "the peer has switched the session off"
	case status.State == bfd.Init:
		return "the peer is heard but does not hear this node"
	case status.Diagnostic != bfd.NoDiagnostic:
		return status.Diagnostic.String()
	default:
		return "the peer is not heard; check that it has a session for this address"
	}
}

var (
	labels      = []string{"owner", "peer", "local", "interface", "multihop"}
	upDesc      = prometheus.NewDesc("weft_bfd_session_up", "1 while the BFD session is Up.", labels, nil)
	downsDesc   = prometheus.NewDesc("weft_bfd_session_downs_total", "Times that the BFD session has left Up.", labels, nil)
	packetsDesc = prometheus.NewDesc("weft_bfd_packets_total", "BFD packets sent, received and discarded.",
		slices.Concat(labels, []string{"result"}), nil)
)

// Describe implements prometheus.Collector.
func (s *Sources) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- upDesc
	descriptions <- downsDesc
	descriptions <- packetsDesc
}

// Collect implements prometheus.Collector.
func (s *Sources) Collect(metrics chan<- prometheus.Metric) {
	seen := make(map[[5]string]bool) // one repeated series would fail the whole scrape
	for _, session := range s.Report() {
		local, _ := session.Local.MarshalText() // empty if unset
		values := [5]string{session.Owner, session.Peer.String(), string(local), session.Interface, strconv.FormatBool(session.Multihop)}
		if seen[values] {
			continue
		}
		seen[values] = true
		up := 0.0
		if session.State == bfd.Up.String() {
			up = 1
		}
		metrics <- prometheus.MustNewConstMetric(upDesc, prometheus.GaugeValue, up, values[:]...)
		metrics <- prometheus.MustNewConstMetric(downsDesc, prometheus.CounterValue, float64(session.Downs), values[:]...)
		packets := map[string]uint64{
			"sent": session.PacketsSent, "received": session.PacketsReceived, "discarded": session.PacketsDiscarded,
		}
		for result, count := range packets {
			metrics <- prometheus.MustNewConstMetric(packetsDesc, prometheus.CounterValue, float64(count), append(values[:], result)...)
		}
	}
}
