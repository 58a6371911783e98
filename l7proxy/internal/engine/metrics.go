package engine

import (
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/upstream"
)

// Failures that happen before there is a request.
const (
	connectionLimit message.Failure = "connection_limit"
	handshakeFailed message.Failure = "tls_handshake"
)

// Every label value comes from the table or is a constant, and a series ends with its listener or route.
var (
	requestsDesc = prometheus.NewDesc("weft_proxy_requests_total",
		"HTTP requests that matched a route, by class of status, such as 2xx.", []string{"route", "code"}, nil)
	retriesDesc = prometheus.NewDesc("weft_proxy_retries_total",
		"Tries beyond each request's first.", []string{"route"}, nil)
	durationDesc = prometheus.NewDesc("weft_proxy_request_duration_seconds",
		"Time from a request's first byte to its response's last. Tunnels are left out.", []string{"listener"}, nil)
	failuresDesc = prometheus.NewDesc("weft_proxy_failures_total",
		"Requests and connections that the proxy refused or cut short.", []string{"listener", "reason"}, nil)
	streamsDesc = prometheus.NewDesc("weft_proxy_streams_total",
		"TLS and TCP connections and UDP flows that were forwarded.", []string{"listener"}, nil)
	connectionsDesc = prometheus.NewDesc("weft_proxy_open_connections",
		"Open TCP connections, by side: client or backend.", []string{"side"}, nil)
	memoryDesc = prometheus.NewDesc("weft_proxy_client_memory_bytes",
		"Memory that connections, requests and their buffers hold.", nil, nil)
	budgetDesc = prometheus.NewDesc("weft_proxy_client_memory_limit_bytes",
		"The most that they may hold.", nil, nil)
	shedDesc = prometheus.NewDesc("weft_proxy_shed_total",
		"Connections, streams and flows that were ended or refused for lack of memory or descriptors, by state: idle or busy.",
		[]string{"namespace", "state"}, nil)
	refusedDesc = prometheus.NewDesc("weft_proxy_borrowing_refused_total",
		"Times that a feature did without memory that it asked to borrow, by pool: traffic, counters or hash_tables.",
		[]string{"namespace", "pool"}, nil)
)

var durationBounds = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond,
	250 * time.Millisecond, time.Second, 5 * time.Second, 15 * time.Second, time.Minute,
}

// metrics is a prometheus.Collector over plain counters, which cost a route a few words.
type metrics struct {
	engine   *Engine
	unrouted *listenerStats // under the empty listener name
}

func newMetrics(e *Engine) *metrics { return &metrics{engine: e, unrouted: newListenerStats()} }

func (m *metrics) listener(lease *state.Lease, name string) *listenerStats {
	return state.Get(lease, strings.ToValidUTF8(name, "?"), newListenerStats)
}

func (m *metrics) route(lease *state.Lease, name string) *routeStats {
	return state.Get(lease, strings.ToValidUTF8(name, "?"), func() *routeStats { return new(routeStats) })
}

type routeStats struct {
	byClass [5]atomic.Uint64
	retries atomic.Uint64
}

func (s *routeStats) count(req *message.Request, resp *message.Response) {
	s.byClass[min(max(resp.Status/100, 1), 5)-1].Add(1)
	if req.Attempts > 1 {
		s.retries.Add(uint64(req.Attempts - 1))
	}
}

type listenerStats struct {
	observe   func(message.Result) // bound once, so that OnDone does not allocate
	durations [len(durationBounds) + 1]atomic.Uint64
	micros    atomic.Uint64
	streams   atomic.Uint64

	mu       sync.Mutex
	failures map[message.Failure]uint64
}

func newListenerStats() *listenerStats {
	s := &listenerStats{failures: map[message.Failure]uint64{}}
	s.observe = s.record
	return s
}

func (s *listenerStats) record(result message.Result) {
	if failure := failureOf(result); failure != "" {
		s.fail(failure)
	}
	if result.Response.Tunnel == nil {
		took := result.Took
		bucket, _ := slices.BinarySearch(durationBounds[:], took)
		s.durations[bucket].Add(1)
		s.micros.Add(uint64(took.Microseconds()))
	}
}

func (s *listenerStats) fail(reason message.Failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[reason]++
}

// failureOf says why a request was refused or its response cut short, if so.
func failureOf(result message.Result) message.Failure {
	if (result.Err != nil || result.Response.Failure != "") && result.Request.Account.WasShed() {
		return message.Shed
	}
	if result.Response.Failure != "" || result.Err == nil {
		return result.Response.Failure
	}
	if cut, ok := errors.AsType[*upstream.BodyError](result.Err); ok {
		return cut.Failure
	}
	if result.Response.Tunnel != nil {
		return message.Reset
	}
	return message.ClientGone
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{
		requestsDesc, retriesDesc, durationDesc, failuresDesc, streamsDesc, connectionsDesc, memoryDesc, budgetDesc, shedDesc,
		refusedDesc,
	} {
		out <- desc
	}
}

// Collect implements prometheus.Collector. Counters appear once they are above zero.
func (m *metrics) Collect(out chan<- prometheus.Metric) {
	out <- prometheus.MustNewConstMetric(connectionsDesc, prometheus.GaugeValue, float64(m.engine.clients.count()), "client")
	out <- prometheus.MustNewConstMetric(connectionsDesc, prometheus.GaugeValue, float64(m.engine.upstream.Connections()), "backend")
	collectMemory(out, m.engine.config.Budget)
	m.unrouted.collect(out, "")
	for name, s := range state.All[*listenerStats](&m.engine.store) {
		s.collect(out, name)
	}
	for name, s := range state.All[*routeStats](&m.engine.store) {
		for class := range s.byClass {
			count(out, requestsDesc, s.byClass[class].Load(), name, strconv.Itoa(class+1)+"xx")
		}
		count(out, retriesDesc, s.retries.Load(), name)
	}
}

func collectMemory(out chan<- prometheus.Metric, memory *budget.Budget) {
	out <- prometheus.MustNewConstMetric(memoryDesc, prometheus.GaugeValue, float64(memory.Used()))
	out <- prometheus.MustNewConstMetric(budgetDesc, prometheus.GaugeValue, float64(memory.Limit()))
	type borrower struct {
		namespace string
		pool      budget.Pool
	}
	// An engine that drains has Tenants of its own. The busy count starts at zero, so that an alert sees the first.
	idle, busy, refused := map[string]uint64{}, map[string]uint64{}, map[borrower]uint64{}
	for _, tenant := range memory.Tenants() {
		idle[tenant.Namespace] += tenant.ShedIdle.Load()
		busy[tenant.Namespace] += tenant.ShedBusy.Load()
		for pool := range tenant.Refused {
			refused[borrower{tenant.Namespace, budget.Pool(pool)}] += tenant.Refused[pool].Load()
		}
	}
	for namespace := range idle {
		count(out, shedDesc, idle[namespace], namespace, "idle")
		out <- prometheus.MustNewConstMetric(shedDesc, prometheus.CounterValue, float64(busy[namespace]), namespace, "busy")
	}
	for b, n := range refused {
		count(out, refusedDesc, n, b.namespace, b.pool.String())
	}
}

func (s *listenerStats) collect(out chan<- prometheus.Metric, name string) {
	count(out, streamsDesc, s.streams.Load(), name)
	s.mu.Lock()
	failures := maps.Clone(s.failures)
	s.mu.Unlock()
	for reason, n := range failures {
		count(out, failuresDesc, n, name, string(reason))
	}
	var total uint64
	buckets := map[float64]uint64{}
	for i, bound := range durationBounds {
		total += s.durations[i].Load()
		buckets[bound.Seconds()] = total
	}
	total += s.durations[len(durationBounds)].Load()
	if total > 0 {
		out <- prometheus.MustNewConstHistogram(durationDesc, total, float64(s.micros.Load())/1e6, buckets, name)
	}
}

func count(out chan<- prometheus.Metric, desc *prometheus.Desc, n uint64, labels ...string) {
	if n > 0 {
		out <- prometheus.MustNewConstMetric(desc, prometheus.CounterValue, float64(n), labels...)
	}
}
