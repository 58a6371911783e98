package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

type verdict string

const (
	passed  verdict = "passed"
	failed  verdict = "FAILED"
	skipped verdict = "skipped"
)

type result struct {
	spec    spec
	verdict verdict
	took    time.Duration
	detail  string
}

func (r result) String() string {
	line := fmt.Sprintf("%-7s %4.0f s  %s  %s\n", r.verdict, r.took.Seconds(), r.spec.id(), r.spec.name)
	if r.detail != "" {
		line += "\t" + r.detail + "\n"
	}
	return line
}

// results prints and stores each result as it comes, so that a run that is cut short loses none.
type results struct {
	path     string
	expected int

	mu  sync.Mutex
	all []result
}

// open empties the folder of an earlier run's results.
func (r *results) open(dir string, expected int) error {
	r.path, r.expected = filepath.Join(dir, "results.txt"), expected
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	return os.MkdirAll(dir, 0o755)
}

func (r *results) add(latest result) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.all = append(r.all, latest)
	fmt.Printf("%3d/%d %s", len(r.all), r.expected, latest)
	return os.WriteFile(r.path, []byte(r.text(passed, failed, skipped)), 0o644)
}

func (r *results) text(verdicts ...verdict) string {
	var text strings.Builder
	for _, result := range r.all {
		if slices.Contains(verdicts, result.verdict) {
			text.WriteString(result.String())
		}
	}
	return text.String()
}

func (r *results) count(v verdict) (n int) {
	for _, result := range r.all {
		if result.verdict == v {
			n++
		}
	}
	return n
}

// summary repeats the failures. A spec that never started counts as one.
func (r *results) summary() string {
	text, missing := "\n"+r.text(failed), r.expected-len(r.all)
	if missing > 0 {
		text += fmt.Sprintf("%d did not start, and count as failed.\n", missing)
	}
	return text + fmt.Sprintf("%d passed, %d failed, %d skipped\n", r.count(passed), r.count(failed)+missing, r.count(skipped))
}
