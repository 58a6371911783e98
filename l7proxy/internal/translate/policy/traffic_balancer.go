package policy

import (
	"maps"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/upstream/orca"
)

var algorithms = map[string]table.Algorithm{
	"LeastRequest": table.LeastRequest, "RoundRobin": table.RoundRobin, "Random": table.Random, "ConsistentHash": table.Maglev,
	"BackendUtilization": table.LeastUtilized,
}

func (b planner) balancer(spec *envoygatewayv1.LoadBalancer) (balancer table.Balancer) {
	if spec == nil {
		return balancer
	}
	const field = "spec.loadBalancer."
	if spec.Type == "DynamicModule" {
		b.unsupported(field+"type", "only Envoy can load a DynamicModule, so LeastRequest is used; choose another type")
	} else {
		name := b.oneOf(field+"type", spec.Type, required, "LeastRequest", "RoundRobin", "Random", "ConsistentHash", "BackendUtilization")
		balancer.Algorithm = algorithms[name]
	}
	if balancer.Algorithm == table.LeastUtilized {
		balancer.Utilization = b.utilization(orZero(spec.BackendUtilization))
		b.misplaced(orZero(spec.ZoneAware).PreferLocal != nil, field+"zoneAware.preferLocal", "does not go with BackendUtilization")
	} else {
		b.misplaced(spec.BackendUtilization != nil, field+"backendUtilization", "needs the type BackendUtilization")
	}
	if balancer.Algorithm == table.Maglev {
		balancer.Hash = b.hash(orZero(spec.ConsistentHash))
		b.misplaced(spec.ZoneAware != nil, field+"zoneAware", "does not go with ConsistentHash")
	} else {
		balancer.Zone = b.zone(orZero(spec.ZoneAware).PreferLocal)
		b.misplaced(spec.ConsistentHash != nil, field+"consistentHash", "needs the type ConsistentHash")
	}
	if balancer.Algorithm == table.Maglev || balancer.Algorithm == table.Random {
		b.misplaced(spec.SlowStart != nil, field+"slowStart", "needs the type RoundRobin, LeastRequest or BackendUtilization")
	} else if spec.SlowStart != nil {
		balancer.SlowStart = b.period(field+"slowStart.window", spec.SlowStart.Window, -1)
	}
	for i, source := range orZero(spec.EndpointOverride).ExtractFrom {
		header := b.token(item(field+"endpointOverride.extractFrom", i)+".header", source.Header)
		balancer.OverrideHeaders = append(balancer.OverrideHeaders, header)
	}
	return balancer
}

func (b planner) utilization(spec *envoygatewayv1.BackendUtilization) table.Utilization {
	const field = "spec.loadBalancer.backendUtilization."
	for i, name := range spec.MetricNamesForComputingUtilization {
		if !orca.IsMetric(name) {
			b.unsupported(item(field+"metricNamesForComputingUtilization", i),
				"no load report has %q; write it like mem_utilization or named_metrics.queue", name)
		}
	}
	return table.Utilization{
		Blackout:     b.duration(field+"blackoutPeriod", spec.BlackoutPeriod, 10*time.Second),
		Expiry:       b.period(field+"weightExpirationPeriod", spec.WeightExpirationPeriod, 3*time.Minute),
		UpdatePeriod: max(b.duration(field+"weightUpdatePeriod", spec.WeightUpdatePeriod, time.Second), 100*time.Millisecond),
		ErrorPenalty: float64(number(b.findings, field+"errorUtilizationPenaltyPercent",
			spec.ErrorUtilizationPenaltyPercent, 0, 0, math.MaxUint32)) / 100,
		Metrics:     spec.MetricNamesForComputingUtilization,
		KeepReports: *orZero(spec.KeepResponseHeaders),
	}
}

func (b planner) hash(spec *envoygatewayv1.ConsistentHash) table.Hash {
	const field = "spec.loadBalancer.consistentHash."
	size := number(b.findings, field+"tableSize", spec.TableSize, table.DefaultTableSize, 2, 5_000_011)
	if !big.NewInt(size).ProbablyPrime(0) { // exact below 2^64
		b.invalid(field+"tableSize", "%d is not a prime", size)
	}
	hash := table.Hash{TableSize: int(size)}
	kind := b.oneOf(field+"type", spec.Type, required, "SourceIP", "Header", "Headers", "Cookie", "QueryParams")
	b.misplaced(spec.Header != nil && kind != "Header", field+"header", "needs the type Header")
	b.misplaced(spec.Headers != nil && kind != "Headers", field+"headers", "needs the type Headers")
	b.misplaced(spec.Cookie != nil && kind != "Cookie", field+"cookie", "needs the type Cookie")
	b.misplaced(spec.QueryParams != nil && kind != "QueryParams", field+"queryParams", "needs the type QueryParams")
	switch kind {
	case "SourceIP":
		hash.SourceIP = true
	case "Header":
		hash.Headers = []string{b.headerName(field+"header.name", orZero(spec.Header).Name)}
	case "Headers":
		if len(spec.Headers) == 0 {
			b.invalid(field+"headers", "must name at least one header")
		}
		for i, header := range spec.Headers {
			hash.Headers = append(hash.Headers, b.headerName(item(field+"headers", i)+".name", header.Name))
		}
	case "Cookie":
		hash.Cookie = b.hashCookie(field+"cookie.", orZero(spec.Cookie))
	case "QueryParams":
		if len(spec.QueryParams) == 0 {
			b.invalid(field+"queryParams", "must name at least one parameter")
		}
		for i, param := range spec.QueryParams {
			if param.Name == "" {
				b.invalid(item(field+"queryParams", i)+".name", "is required")
			}
			hash.Query = append(hash.Query, param.Name)
		}
	}
	return hash
}

// headerName also admits HTTP/2's names for the parts of the request line, as Envoy does.
func (f *findings) headerName(field, name string) string {
	if slices.Contains([]string{":authority", ":method", ":path", ":scheme"}, name) {
		return name
	}
	return f.token(field, name)
}

func (b planner) hashCookie(field string, spec *envoygatewayv1.HashCookie) *table.HashCookie {
	cookie := &table.HashCookie{Name: b.token(field+"name", spec.Name)}
	if spec.TTL != "" {
		cookie.TTL = new(b.duration(field+"ttl", spec.TTL, 0))
	}
	for _, name := range slices.Sorted(maps.Keys(spec.Attributes)) {
		value := spec.Attributes[name]
		if strings.Contains(value, ";") || !httpguts.ValidHeaderFieldValue(value) {
			b.invalid(field+"attributes", "the value of %q must have no semicolon or control character", name)
		}
		cookie.Attributes = append(cookie.Attributes, table.Header{Name: b.token(field+"attributes", name), Value: value})
	}
	return cookie
}

func (b planner) zone(spec *envoygatewayv1.PreferLocalZone) *table.ZonePreference {
	if spec == nil {
		return nil
	}
	const field = "spec.loadBalancer.zoneAware.preferLocal."
	return &table.ZonePreference{
		MinEndpoints: int(number(b.findings, field+"minEndpointsThreshold", spec.MinEndpointsThreshold, 6, 0, math.MaxInt32)),
		Percent:      int(number(b.findings, field+"percentageEnabled", spec.PercentageEnabled, 100, 0, 100)),
		Force:        spec.Force != nil,
		MinLocalEndpoints: int(number(b.findings, field+"force.minEndpointsInZoneThreshold",
			orZero(spec.Force).MinEndpointsInZoneThreshold, 1, 0, math.MaxInt32)),
	}
}
