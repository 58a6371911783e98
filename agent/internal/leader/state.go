package leader

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// State lets the rest of the agent see the election. The zero value is ready to use.
type State struct {
	mu     sync.Mutex
	leader string
	term   Status
}

// Status describes this agent's own term.
type Status struct {
	// Error says why the last pass did not finish, or is empty.
	Error string
}

// Leader returns the node last seen to lead, or "".
func (s *State) Leader() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leader
}

// Status returns the state of this agent's term.
func (s *State) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.term
}

func (s *State) setLeader(node string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leader = node
}

func (s *State) setTerm(term Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.term = term
}

type metrics struct {
	leading       prometheus.Gauge
	passSeconds   prometheus.Histogram
	passErrors    prometheus.Counter
	transactions  prometheus.Counter
	writesRefused prometheus.Counter
	waiting       prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) *metrics {
	with := promauto.With(registry)
	return &metrics{
		leading: with.NewGauge(prometheus.GaugeOpts{
			Name: "weft_leader", Help: "1 while the leader runs on this node.",
		}),
		passSeconds: with.NewHistogram(prometheus.HistogramOpts{
			Name: "weft_leader_pass_seconds", Help: "Time to bring addresses and OVN up to date after a change.",
		}),
		passErrors: with.NewCounter(prometheus.CounterOpts{
			Name: "weft_leader_pass_errors_total", Help: "Passes that failed and were retried.",
		}),
		transactions: with.NewCounter(prometheus.CounterOpts{
			Name: "weft_northbound_transactions_total", Help: "Transactions that changed OVN's northbound database.",
		}),
		writesRefused: with.NewCounter(prometheus.CounterOpts{
			Name: "weft_leader_writes_refused_total",
			Help: "Attempts to write an IP object, a status or the like that the API server refused.",
		}),
		waiting: with.NewGauge(prometheus.GaugeOpts{
			Name: "weft_addresses_refused", Help: "Pods, nodes and gateways that wait for an address they cannot have.",
		}),
	}
}
