package orca

import (
	"encoding/base64"
	"maps"
	"math"
	"testing"

	orcav3 "github.com/cncf/xds/go/xds/data/orca/v3"
	"google.golang.org/protobuf/proto"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

func read(name, value string) Report {
	var fields message.Header
	fields.Add(name, value)
	return Read(&fields)
}

func TestEveryFormatGivesTheSameReport(t *testing.T) {
	data, err := proto.Marshal(&orcav3.OrcaLoadReport{CpuUtilization: 0.25, RpsFractional: 10, NamedMetrics: map[string]float64{"a.bc": 2}})
	if err != nil {
		t.Fatal(err)
	}
	const json = `{"cpu_utilization": 0.25, "rpsFractional": 10, "named_metrics": {"a.bc": 2}, "newer": 1}`
	want := Report{CPU: 0.25, RequestsPerSecond: 10, "named_metrics.a.bc": 2}
	for _, field := range [][2]string{
		{"Endpoint-Load-Metrics", "TEXT cpu_utilization=0.25, rps_fractional=10,named_metrics.a.bc = 2, eps=0, newer=1"},
		{textField, "JSON " + json},
		{textField, "BIN " + base64.StdEncoding.EncodeToString(data)},
		{binaryField, base64.RawStdEncoding.EncodeToString(data)},
		{jsonField, json},
		{jsonField, "JSON " + json},
	} {
		if got := read(field[0], field[1]); !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", field, got, want)
		}
	}
}

func TestBadReportsHaveNoMetrics(t *testing.T) {
	for _, value := range []string{
		"", "cpu_utilization=1", "TEXT", "TEXT eps=1,cpu_utilization", "TEXT cpu_utilization=high", "JSON {", "BIN !", "BIN /w",
		"TEXT cpu_utilization=NaN,eps=Inf,mem_utilization=-1", `JSON {"eps": "Infinity"}`, "TEXT eps.x=1,named_metrics.=1",
	} {
		if got := read(textField, value); len(got) > 0 {
			t.Errorf("%q gave %v", value, got)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"TEXT eps=1,utilization.a=1e308", `JSON {"eps": "NaN"}`, "BIN CQAAAAAAANA/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		for name, metric := range read(textField, value) {
			if !IsMetric(name) || metric <= 0 || math.IsNaN(metric) || math.IsInf(metric, 0) {
				t.Errorf("%q gave %s=%v", value, name, metric)
			}
		}
	})
}
