// Package bench holds the benchmarks of `make bench`, and what a benchmark in any package needs to join them.
//
// A benchmark is a test whose name starts with TestBench. It calls Select, measures, and calls Record:
//
//	func TestBenchFailover(t *testing.T) {
//		bench.Select(t, "failover")
//		bench.Record(t, "failover_ms", bench.Median(gaps))
//	}
//
// A package other than this one is added to BENCH_PACKAGES in hack/make/bench.mk.
package bench

import (
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"
)

// Select skips the test unless `make bench` is running it, as one of all or by one of its names.
func Select(t *testing.T, name string, others ...string) {
	t.Helper()
	if wanted := os.Getenv("WEFT_BENCH"); wanted != name && wanted != "all" && !slices.Contains(others, wanted) {
		t.Skipf("run it with: make bench BENCH=%s", name)
	}
}

// Runs returns how often to repeat a measurement: usual, unless WEFT_BENCH_RUNS asks for a quicker look.
func Runs(t *testing.T, usual int) int {
	t.Helper()
	given := os.Getenv("WEFT_BENCH_RUNS")
	if given == "" {
		return usual
	}
	runs, err := strconv.Atoi(given)
	if err != nil || runs < 1 {
		t.Fatalf("WEFT_BENCH_RUNS is %q; give a positive number", given)
	}
	return runs
}

// Record prints a figure, to four significant digits, and adds it to bin/bench.json.
func Record(t *testing.T, name string, value float64) {
	t.Helper()
	if math.IsNaN(value) || math.IsInf(value, 0) {
		t.Fatalf("%s could not be measured: %v", name, value)
	}
	value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'g', 4, 64), 64)
	t.Logf("%s = %v", name, value)
	if path := os.Getenv("WEFT_BENCH_OUTPUT"); path != "" {
		if err := addFigure(path, name, value); err != nil {
			t.Fatalf("record %s: %v", name, err)
		}
	}
}

func addFigure(path, name string, value float64) error {
	figures := map[string]float64{}
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &figures)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	figures[name] = value
	data, err = json.MarshalIndent(figures, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(data, '\n'), 0o644)
}

// Median returns the middle of values, or NaN if there are none.
func Median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
