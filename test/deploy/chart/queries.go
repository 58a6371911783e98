package chart

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// Query is what one alert or panel needs of Weft's metrics.
type Query struct {
	// Owner is the alert's name or the panel's title.
	Owner   string
	Metrics []string
	// Labels are selected on, grouped by or shown. Those that Prometheus adds are left out.
	Labels []string
}

var (
	metricName = regexp.MustCompile(`\bweft_\w+`)
	labelUse   = regexp.MustCompile(`(\w+)(?:=~?|!=|!~)"|\b(?:by|on) \(([^)]*)\)|\{\{(\w+)\}\}|\$labels\.(\w+)`)
)

func newQuery(owner string, texts ...string) Query {
	text := strings.Join(texts, "\n")
	query := Query{Owner: owner, Metrics: metricName.FindAllString(text, -1)}
	for _, use := range labelUse.FindAllStringSubmatch(text, -1) {
		query.Labels = append(query.Labels, strings.Split(strings.Join(use[1:], ""), ", ")...)
	}
	query.Labels = slices.DeleteFunc(query.Labels, func(label string) bool { return label == "instance" || label == "job" })
	return query
}

// Queries reads the alert rules and the dashboard of the chart in a folder.
func Queries(chart string) (queries []Query, err error) {
	var alerts struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary, Description string }
			}
		}
	}
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	err = errors.Join(
		decode(filepath.Join(chart, "files/alerts.yaml"), &alerts),
		decode(filepath.Join(chart, "files/dashboard.json"), &dashboard),
	)
	for _, group := range alerts.Groups {
		for _, rule := range group.Rules {
			queries = append(queries, newQuery(rule.Alert, rule.Expr, rule.Annotations.Summary, rule.Annotations.Description))
		}
	}
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, newQuery(variable.Name, variable.Query))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, newQuery(panel.Title, target.Expr, target.LegendFormat))
		}
	}
	return queries, err
}

func decode[T any](path string, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return yaml.Unmarshal(data, into)
}
