// Package orca reads the load reports that backends put in their responses,
// in the formats of Open Request Cost Aggregation.
//
// It touches nothing outside the process.
package orca

import (
	"encoding/base64"
	"math"
	"strconv"
	"strings"

	orcav3 "github.com/cncf/xds/go/xds/data/orca/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

const (
	textField   = "endpoint-load-metrics"
	binaryField = "endpoint-load-metrics-bin"
	jsonField   = "endpoint-load-metrics-json"
)

// The metrics that stand alone in a report.
const (
	Application       = "application_utilization"
	CPU               = "cpu_utilization"
	Memory            = "mem_utilization"
	RequestsPerSecond = "rps_fractional"
	ErrorsPerSecond   = "eps"
)

// Report holds an endpoint's metrics under the names of the text format, such as named_metrics.queue.
// Each is finite and above zero: the binary format cannot tell zero from absence.
type Report map[string]float64

// IsMetric reports whether a Report can have name.
func IsMetric(name string) bool {
	switch group, key, _ := strings.Cut(name, "."); group {
	case Application, CPU, Memory, RequestsPerSecond, ErrorsPerSecond:
		return name == group
	case "named_metrics", "utilization", "request_cost":
		return key != ""
	}
	return false
}

// Read returns the report among a response's headers or trailers. It is nil if there is none, or a malformed one.
func Read(fields *message.Header) Report {
	if value, ok := fields.Lookup(binaryField); ok {
		return fromBinary(string(value))
	}
	if value, ok := fields.Lookup(jsonField); ok {
		return fromJSON(strings.TrimPrefix(string(value), "JSON "))
	}
	switch format, payload, _ := strings.Cut(string(fields.Get(textField)), " "); format {
	case "TEXT":
		return fromText(payload)
	case "JSON":
		return fromJSON(payload)
	case "BIN":
		return fromBinary(payload)
	}
	return nil
}

// Remove takes any report out of fields.
func Remove(fields *message.Header) {
	fields.Del(textField)
	fields.Del(binaryField)
	fields.Del(jsonField)
}

func (r Report) set(name string, value float64) {
	if value > 0 && value <= math.MaxFloat64 && IsMetric(name) {
		r[name] = value
	}
}

func fromText(payload string) Report {
	report := Report{}
	for pair := range strings.SplitSeq(payload, ",") {
		name, text, _ := strings.Cut(pair, "=")
		value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil {
			return nil
		}
		report.set(strings.TrimSpace(name), value)
	}
	return report
}

func fromJSON(payload string) Report {
	var decoded orcav3.OrcaLoadReport
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(payload), &decoded) != nil {
		return nil
	}
	return flatten(&decoded)
}

func fromBinary(payload string) Report {
	var decoded orcav3.OrcaLoadReport
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(payload, "=")) // gRPC sends no padding
	if err != nil || proto.Unmarshal(data, &decoded) != nil {
		return nil
	}
	return flatten(&decoded)
}

func flatten(decoded *orcav3.OrcaLoadReport) Report {
	report := Report{}
	report.set(Application, decoded.GetApplicationUtilization())
	report.set(CPU, decoded.GetCpuUtilization())
	report.set(Memory, decoded.GetMemUtilization())
	report.set(RequestsPerSecond, decoded.GetRpsFractional())
	report.set(ErrorsPerSecond, decoded.GetEps())
	group := func(prefix string, metrics map[string]float64) {
		for key, value := range metrics {
			report.set(prefix+key, value)
		}
	}
	group("named_metrics.", decoded.GetNamedMetrics())
	group("utilization.", decoded.GetUtilization())
	group("request_cost.", decoded.GetRequestCost())
	return report
}
