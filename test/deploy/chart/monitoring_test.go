package chart

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/manifest"
)

// The lab's TestMonitoringFindsItsSeries checks the same queries, and their labels, against real scrapes.
func TestMonitoringUsesDeclaredMetrics(t *testing.T) {
	queries, err := Queries("../../../deploy/chart")
	if err != nil || len(queries) == 0 {
		t.Fatal("no queries", err)
	}
	// The page is generated from the code.
	declared, err := os.ReadFile("../../../docs/metrics.md")
	if err != nil {
		t.Fatal(err)
	}
	ofHistogram := regexp.MustCompile(`(_seconds)_(bucket|count|sum)$`)
	for _, query := range queries {
		if len(query.Metrics) == 0 {
			t.Errorf("%s uses no metric of Weft's", query.Owner)
		}
		for _, metric := range query.Metrics {
			if !strings.Contains(string(declared), "| `"+ofHistogram.ReplaceAllString(metric, "$1")+"` |") {
				t.Errorf("%s uses %s, which no code declares", query.Owner, metric)
			}
		}
	}
}

func TestMonitoringIsInstalledOnRequest(t *testing.T) {
	if text, err := render(t, server+oneNode); err != nil || strings.Contains(text, "monitoring.coreos.com") || strings.Contains(text, "weft-dashboard") {
		t.Errorf("it is there by default, or %v", err)
	}
	text, err := render(t, server+oneNode+"monitoring.dashboard=true,monitoring.prometheusOperator=true,monitoring.labels.release=kps,proxy.metricsAddress=:9966")
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"kind: PrometheusRule", "on {{ $labels.instance }}", `"${1}:10670"`, `"[${1}]:9966"`, `grafana_dashboard: "1"`, "release: kps", `{{instance}}`} {
		if !strings.Contains(text, want) {
			t.Errorf("%s is missing", want)
		}
	}
	if set := manifest.Parse("chart", []byte(text)); len(set.Errors) > 0 {
		t.Error(set.Errors)
	}
}
