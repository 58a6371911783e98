package manual

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weftnet/weft/test/testenv"
)

const metricsHead = `<!-- Written by 'make generate' from the code's declarations. -->
# Metrics

The proxy serves those named ` + "`weft_proxy_…`" + `, and the agent the rest. Most have a series only beside what they measure.
[Monitoring](monitoring.md) says how to scrape them.

| Metric | Type | Labels | Meaning |
|---|---|---|---|
`

// The source is read because no one process registers every metric without a node around it.
func TestMetricReferenceIsCurrent(t *testing.T) {
	var rows []string
	for _, path := range find(t, ".go") {
		text, err := os.ReadFile(path)
		must(t, err)
		if strings.HasSuffix(path, "_test.go") || !strings.Contains(string(text), "client_golang/prometheus") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, text, parser.SkipObjectResolution)
		must(t, err)
		for _, m := range newSource(file, string(text)).metrics() {
			if !strings.HasPrefix(m.name, "weft_") || !strings.HasSuffix(m.help, ".") {
				t.Fatalf("%s: %+v needs its whole name, from weft_ on, and a sentence of help, each as one literal", path, m)
			}
			rows = append(rows, m.row())
		}
	}
	slices.Sort(rows)
	testenv.Generated(t, root+"/docs/metrics.md", metricsHead+strings.Join(rows, ""))
}

var optionTypes = []string{"CounterOpts", "GaugeOpts", "HistogramOpts"}

type metric struct {
	name, help string
	labels     []string
	histogram  bool
}

func (m metric) row() string {
	kind, labels := "gauge", ""
	if m.histogram {
		kind = "histogram"
	} else if strings.HasSuffix(m.name, "_total") {
		kind = "counter"
	}
	if len(m.labels) > 0 {
		labels = "`" + strings.Join(m.labels, "`, `") + "`"
	}
	return fmt.Sprintf("| `%s` | %s | %s | %s |\n", m.name, kind, labels, m.help)
}

// source is one Go file, with the values of its variables.
type source struct {
	file   *ast.File
	text   string
	values map[string]ast.Expr
}

func newSource(file *ast.File, text string) source {
	s := source{file, text, map[string]ast.Expr{}}
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok && len(spec.Values) == 1 {
			s.values[spec.Names[0].Name] = spec.Values[0]
		}
	}
	return s
}

func (s source) metrics() (metrics []metric) {
	for node := range ast.Preorder(s.file) {
		call, ok := node.(*ast.CallExpr)
		if !ok || len(call.Args) == 0 {
			continue
		}
		if selected(call.Fun) == "NewDesc" {
			metrics = append(metrics, metric{literal(call.Args[0]), literal(call.Args[1]), s.labels(call.Args[2]), s.describesHistogram(call)})
		} else if options, ok := call.Args[0].(*ast.CompositeLit); ok && slices.Contains(optionTypes, selected(options.Type)) {
			m := s.fromOptions(options)
			if strings.HasSuffix(selected(call.Fun), "Vec") {
				m.labels = append(m.labels, s.labels(call.Args[1])...)
			}
			metrics = append(metrics, m)
		}
	}
	return metrics
}

func (s source) describesHistogram(desc ast.Expr) bool {
	for name, value := range s.values {
		if value == desc {
			return strings.Contains(s.text, "ConstHistogram("+name+",")
		}
	}
	return false
}

func (s source) fromOptions(options *ast.CompositeLit) metric {
	m := metric{histogram: selected(options.Type) == "HistogramOpts"}
	for _, element := range options.Elts {
		switch field := element.(*ast.KeyValueExpr); fmt.Sprint(field.Key) {
		case "Name":
			m.name = literal(field.Value)
		case "Help":
			m.help = literal(field.Value)
		case "ConstLabels":
			m.labels = s.labels(field.Value)
		}
	}
	return m
}

// labels returns the strings in an expression, and in the variables that it names.
func (s source) labels(expr ast.Expr) (labels []string) {
	for node := range ast.Preorder(expr) {
		if name, ok := node.(*ast.Ident); ok && s.values[name.Name] != nil {
			labels = append(labels, s.labels(s.values[name.Name])...)
		} else if text := literal(node); text != "" {
			labels = append(labels, text)
		}
	}
	return labels
}

// selected returns the Name of pkg.Name.
func selected(expr ast.Expr) string {
	if selector, ok := expr.(*ast.SelectorExpr); ok {
		return selector.Sel.Name
	}
	return ""
}

func literal(node ast.Node) (text string) {
	if basic, ok := node.(*ast.BasicLit); ok {
		text, _ = strconv.Unquote(basic.Value) // A number is no text.
	}
	return text
}
