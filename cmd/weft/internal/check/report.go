package check

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/weftnet/weft/cmd/weft/internal/output"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/manifest/crdschema"
	"github.com/weftnet/weft/internal/problem"
)

// Report is the result of a check. Its JSON form is a public interface.
type Report struct {
	// Valid is false if any object is invalid or any input could not be read.
	Valid   bool              `json:"valid"`
	Objects []Verdict         `json:"objects"`
	Errors  []*manifest.Error `json:"errors"`
	// PassedOver counts the documents that are not Weft's.
	PassedOver int `json:"passedOver"`
}

// Verdict is what was found about one object.
type Verdict struct {
	problem.Ref
	manifest.Position
	Valid    bool      `json:"valid"`
	Findings []Finding `json:"findings"`
}

// Severities of a Finding. Only an error makes its object invalid.
const (
	SeverityError   = "error"
	SeverityWarning = "warning"
	SeverityNote    = "note"
)

// Finding is one remark about one field.
type Finding struct {
	manifest.Position
	Severity string `json:"severity"`
	Field    string `json:"field,omitempty"`
	Reason   string `json:"reason"`
	Message  string `json:"message"`
}

func (r *run) report() Report {
	report := Report{Objects: []Verdict{}, Errors: append([]*manifest.Error{}, r.set.Errors...), PassedOver: len(r.set.Foreign)}
	problems := r.problems.ByObject()
	// A Ref has no group, so another project's object can have the same Ref as one of Weft's.
	taken := make(map[problem.Ref]bool)
	for object := range r.judged {
		taken[object.Ref()] = true
	}
	for _, object := range r.set.Objects {
		if ref := object.Ref(); r.judged[object] || len(problems[ref]) > 0 && !taken[ref] {
			report.Objects = append(report.Objects, newVerdict(object, problems[ref]))
			taken[ref] = true
		} else {
			report.PassedOver++
		}
	}
	// The input can also break an object that every cluster has.
	for _, p := range r.problems {
		if p.Class == problem.Invalid && !taken[p.Object] {
			report.Errors = append(report.Errors, &manifest.Error{Position: manifest.Position{File: "<cluster>"}, Message: p.Error()})
		}
	}
	report.Valid = len(report.Errors) == 0 && !slices.ContainsFunc(report.Objects, func(v Verdict) bool { return !v.Valid })
	return report
}

func newVerdict(object *manifest.Object, problems problem.List) Verdict {
	verdict := Verdict{Ref: object.Ref(), Position: object.Position, Valid: true, Findings: []Finding{}}
	for _, earlier := range object.Replaces {
		verdict.Findings = append(verdict.Findings, Finding{
			Position: object.Position, Severity: SeverityNote, Reason: "Replaces",
			Message: fmt.Sprintf("replaces the document at %v, which is not checked", earlier),
		})
	}
	seen, mistyped := make(map[problem.Problem]bool), make(map[string]bool)
	for _, p := range crdschema.DropExplained(problems) {
		// A mistyped field reaches the translators empty, and they would report that too.
		if seen[p] || mistyped[p.Field] {
			continue
		}
		seen[p] = true
		mistyped[p.Field] = p.Reason == manifest.ReasonWrongType
		finding := Finding{
			Position: object.Locate(p.Field),
			Severity: SeverityWarning,
			Field:    p.Field,
			Reason:   p.Reason,
			Message:  p.Message,
		}
		if p.Class == problem.Invalid {
			finding.Severity = SeverityError
			verdict.Valid = false
		}
		verdict.Findings = append(verdict.Findings, finding)
	}
	slices.SortStableFunc(verdict.Findings, func(a, b Finding) int { return cmp.Compare(a.Line, b.Line) })
	return verdict
}

// WriteText prints the report in the "file:line: text" form that editors follow.
func (r Report) WriteText(w io.Writer) error {
	out := bufio.NewWriter(w)
	line := func(format string, args ...any) { fmt.Fprintln(out, output.Escape(fmt.Sprintf(format, args...))) }
	invalid, warnings := 0, 0
	for _, object := range r.Objects {
		word := "ok"
		if !object.Valid {
			word = "invalid"
			invalid++
		}
		line("%v: %v: %s", object.Position, object.Ref, word)
		for _, f := range object.Findings {
			line("  %v: %s: %s", f.Position, f.Severity, problem.Problem{Field: f.Field, Message: f.Message}.Detail())
			if f.Severity == SeverityWarning {
				warnings++
			}
		}
	}
	for _, err := range r.Errors {
		line("%v: error: %s", err.Position, err.Message)
	}
	summary := fmt.Sprintf("%s checked: %d invalid, %s", count(len(r.Objects), "object"), invalid, count(warnings, "warning"))
	if len(r.Errors) > 0 {
		summary += ", " + count(len(r.Errors), "other error")
	}
	if r.PassedOver > 0 {
		summary += fmt.Sprintf("; %d passed over as not Weft's", r.PassedOver)
	}
	line("%s", summary)
	return out.Flush()
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
