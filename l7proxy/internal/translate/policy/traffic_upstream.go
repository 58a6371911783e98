package policy

import (
	"cmp"
	"maps"
	"math"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

func (b planner) traffic(spec *envoygatewayv1.BackendTrafficPolicySpec) *table.Traffic {
	t := &table.Traffic{
		Balancer:          b.balancer(spec.LoadBalancer),
		Breaker:           b.breaker(spec.CircuitBreaker),
		PanicThreshold:    int(number(b.findings, "spec.healthCheck.panicThreshold", orZero(spec.HealthCheck).PanicThreshold, 50, 0, 100)),
		Connection:        b.connection(spec),
		UseClientProtocol: *orZero(spec.UseClientProtocol),
		BufferLimit:       int(b.size("spec.connection.bufferLimit", orZero(spec.Connection).BufferLimit, 1, math.MaxUint32)),
	}
	for i, upgrade := range spec.HTTPUpgrade {
		field := item("spec.httpUpgrade", i)
		protocol := upgrade.Type
		if strings.EqualFold(protocol, http.MethodConnect) {
			protocol = http.MethodConnect
			t.TerminateConnect = orZero(upgrade.Connect).Terminate
		} else {
			b.misplaced(upgrade.Connect != nil, field+".connect", "needs the type CONNECT")
			b.token(field+".type", strings.Replace(protocol, "/", "", 1))
		}
		t.Upgrades = append(t.Upgrades, protocol)
	}
	return t
}

func (b planner) breaker(spec *envoygatewayv1.CircuitBreaker) *table.Breaker {
	if spec == nil {
		return nil
	}
	limit := func(name string, value *int64) int64 {
		return number(b.findings, "spec.circuitBreaker."+name, value, 1024, 0, math.MaxUint32)
	}
	breaker := &table.Breaker{
		MaxConnections: limit("maxConnections", spec.MaxConnections),
		MaxPending:     limit("maxPendingRequests", spec.MaxPendingRequests),
		MaxRequests:    limit("maxParallelRequests", spec.MaxParallelRequests),
		MaxRetries:     limit("maxParallelRetries", spec.MaxParallelRetries),
	}
	if spec.PerEndpoint != nil {
		breaker.MaxConnectionsPerEndpoint = limit("perEndpoint.maxConnections", spec.PerEndpoint.MaxConnections)
		if breaker.MaxConnectionsPerEndpoint == 0 { // which the engine would read as unlimited
			breaker.MaxConnections = 0
		}
	}
	return breaker
}

func (b planner) connection(spec *envoygatewayv1.BackendTrafficPolicySpec) table.Connection {
	timeout, connection := orZero(spec.Timeout), orZero(spec.Connection)
	preconnect := orZero(connection.Preconnect)
	c := table.Connection{
		ConnectTimeout: b.period("spec.timeout.tcp.connectTimeout", orZero(timeout.TCP).ConnectTimeout, 0),
		MaxDuration:    b.duration("spec.timeout.http.maxConnectionDuration", orZero(timeout.HTTP).MaxConnectionDuration, 0),
		MaxRequests: number(b.findings, "spec.circuitBreaker.maxRequestsPerConnection",
			orZero(spec.CircuitBreaker).MaxRequestsPerConnection, 0, 0, math.MaxUint32),
		SocketBuffer: int(b.size("spec.connection.socketBufferLimit", connection.SocketBufferLimit, 1, math.MaxInt32)),
		PreconnectPercent: int(number(b.findings, "spec.connection.preconnect.perEndpointPercent",
			preconnect.PerEndpointPercent, 0, 100, 300)),
		PredictivePercent: int(number(b.findings, "spec.connection.preconnect.predictivePercent",
			preconnect.PredictivePercent, 0, 100, math.MaxInt32)),
		KeepAlive: b.keepAlive(spec.TCPKeepalive),
		HTTP2:     b.http2(orZero(spec.HTTP2)),
	}
	if idle := orZero(timeout.HTTP).ConnectionIdleTimeout; idle != "" {
		c.IdleTimeout = cmp.Or(b.duration("spec.timeout.http.connectionIdleTimeout", idle, 0), -1)
	}
	if balancer := orZero(spec.LoadBalancer).Type; balancer != "RoundRobin" && balancer != "Random" {
		b.misplaced(c.PredictivePercent > 0, "spec.connection.preconnect.predictivePercent", "needs the RoundRobin or Random load balancer")
		c.PredictivePercent = 0
	}
	if spec.ProxyProtocol != nil {
		version := b.oneOf("spec.proxyProtocol.version", spec.ProxyProtocol.Version, required, "V1", "V2")
		c.ProxyProtocol = map[string]int{"V1": 1, "V2": 2}[version]
		if connection.Preconnect != nil {
			b.unsupported("spec.connection.preconnect", "has no effect with proxyProtocol, where each connection names its client")
		}
	}
	return c
}

func (b planner) keepAlive(spec *envoygatewayv1.TCPKeepalive) net.KeepAliveConfig {
	if spec == nil {
		return net.KeepAliveConfig{}
	}
	return net.KeepAliveConfig{
		Enable:   true,
		Idle:     b.period("spec.tcpKeepalive.idleTime", spec.IdleTime, 2*time.Hour),
		Interval: b.period("spec.tcpKeepalive.interval", spec.Interval, 75*time.Second),
		Count:    int(number(b.findings, "spec.tcpKeepalive.probes", spec.Probes, 9, 1, 127)), // the kernel's limit
	}
}

func (b planner) http2(spec *envoygatewayv1.HTTP2) table.HTTP2Settings {
	const field, minWindow = "spec.http2.", 65535
	onInvalid := b.oneOf(field+"onInvalidMessage", spec.OnInvalidMessage, "TerminateStream", "TerminateConnection")
	return table.HTTP2Settings{
		CloseOnInvalid:   onInvalid == "TerminateConnection",
		StreamWindow:     int(b.size(field+"initialStreamWindowSize", spec.InitialStreamWindowSize, minWindow, math.MaxInt32)),
		ConnectionWindow: int(b.size(field+"initialConnectionWindowSize", spec.InitialConnectionWindowSize, minWindow, math.MaxInt32)),
		MaxStreams:       int(number(b.findings, field+"maxConcurrentStreams", spec.MaxConcurrentStreams, 0, 1, math.MaxInt32)),
	}
}

const onStatusCodes = "retriable-status-codes"

var (
	retryTriggers = map[string]table.RetryOn{
		"5xx": table.On5xx, "gateway-error": table.OnGatewayError, "retriable-4xx": table.OnRetriable4xx,
		"reset": table.OnReset, "reset-before-request": table.OnResetBeforeRequest,
		"connect-failure": table.OnConnectFailure, "refused-stream": table.OnRefusedStream,
		"cancelled": table.OnGRPCCancelled, "deadline-exceeded": table.OnGRPCDeadlineExceeded, "internal": table.OnGRPCInternal,
		"resource-exhausted": table.OnGRPCResourceExhausted, "unavailable": table.OnGRPCUnavailable,
		onStatusCodes: 0,
	}
	defaultTriggers = []string{"connect-failure", "refused-stream", "unavailable", "cancelled", onStatusCodes}
)

func (b planner) retry(spec *envoygatewayv1.Retry) *table.Retry {
	if spec == nil {
		return nil
	}
	const field = "spec.retry."
	each := orZero(spec.PerRetry)
	r := &table.Retry{
		Retries:       int(number(b.findings, field+"numRetries", spec.NumRetries, 2, 0, math.MaxInt32)),
		PerTryTimeout: b.duration(field+"perRetry.timeout", each.Timeout, 0),
		BaseInterval:  b.period(field+"perRetry.backOff.baseInterval", orZero(each.BackOff).BaseInterval, 25*time.Millisecond),
		MaxInterval:   b.period(field+"perRetry.backOff.maxInterval", orZero(each.BackOff).MaxInterval, 0),
	}
	if r.MaxInterval != 0 && r.MaxInterval < r.BaseInterval {
		b.invalid(field+"perRetry.backOff.maxInterval", "must be at least the base interval, %v", r.BaseInterval)
	}
	if *orZero(spec.NumAttemptsPerPriority) != 0 {
		b.unsupported(field+"numAttemptsPerPriority", "has no effect, since all endpoints of Services have one priority; it can be removed")
	}
	r.On, r.Statuses = b.retryOn(cmp.Or(spec.RetryOn, &envoygatewayv1.RetryOn{HTTPStatusCodes: []int32{http.StatusServiceUnavailable}}))
	return r
}

func (b planner) retryOn(spec *envoygatewayv1.RetryOn) (on table.RetryOn, statuses []int) {
	const field = "spec.retry.retryOn."
	triggers := spec.Triggers
	if len(triggers) == 0 {
		triggers = defaultTriggers
	}
	choices := append([]string{required}, slices.Sorted(maps.Keys(retryTriggers))...)
	for i, trigger := range triggers {
		on |= retryTriggers[b.oneOf(item(field+"triggers", i), trigger, choices...)]
	}
	statuses = b.statuses(field+"httpStatusCodes", spec.HTTPStatusCodes)
	if len(statuses) > 0 && !slices.Contains(triggers, onStatusCodes) {
		b.unsupported(field+"httpStatusCodes", "has no effect until triggers includes %s", onStatusCodes)
		return on, nil
	}
	return on, statuses
}

func (f *findings) statuses(field string, codes []int32) (statuses []int) {
	for i, code := range codes {
		statuses = append(statuses, int(number(f, item(field, i), &code, 0, 100, 599)))
	}
	return statuses
}

func (b planner) dns(spec *envoygatewayv1.DNS) *table.DNS {
	if spec == nil {
		return nil
	}
	family := b.oneOf("spec.dns.lookupFamily", spec.LookupFamily, "IPv4Preferred", "IPv6Preferred", "IPv4", "IPv6", "IPv4AndIPv6")
	return &table.DNS{
		Family:    table.Family(family),
		Refresh:   b.period("spec.dns.dnsRefreshRate", spec.DNSRefreshRate, 0),
		IgnoreTTL: spec.RespectDNSTTL != nil && !*spec.RespectDNSTTL,
	}
}
