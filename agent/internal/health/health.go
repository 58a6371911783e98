// Package health collects the checks behind /readyz and "weft status", and runs the loops that feed them.
// It touches nothing itself.
package health

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weftnet/weft/internal/agentapi"
)

// Checks is a list of named checks, and a Prometheus collector of their results.
// The zero value is ready to use. A check must return at once.
type Checks struct {
	mu     sync.Mutex
	checks []check
}

type check struct {
	name     string
	advisory bool
	run      func() error
}

// Require adds a check that must pass for the agent to be ready.
func (c *Checks) Require(name string, run func() error) { c.add(check{name: name, run: run}) }

// Advise adds a check that is reported and does not affect readiness.
func (c *Checks) Advise(name string, run func() error) {
	c.add(check{name: name, advisory: true, run: run})
}

func (c *Checks) add(added check) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checks = append(c.checks, added)
}

// Report runs the checks, in the order in which they were added.
func (c *Checks) Report() (results []agentapi.Check, ready bool) {
	c.mu.Lock()
	checks := slices.Clone(c.checks)
	c.mu.Unlock()
	ready = true
	for _, check := range checks {
		result := agentapi.Check{Name: check.name, OK: true, Advisory: check.advisory}
		if err := check.run(); err != nil {
			result.OK = false
			result.Message = err.Error()
			ready = ready && check.advisory
		}
		results = append(results, result)
	}
	return results, ready
}

// Ready returns the failures of the required checks, or nil.
func (c *Checks) Ready() error {
	var failures []error
	results, _ := c.Report()
	for _, result := range results {
		if !result.OK && !result.Advisory {
			failures = append(failures, fmt.Errorf("%s: %s", result.Name, result.Message))
		}
	}
	return errors.Join(failures...)
}

var checkMetric = prometheus.NewDesc("weft_agent_check_ok", "Whether one of the checks of 'weft status' passes.", []string{"check"}, nil)

// Describe implements prometheus.Collector.
func (c *Checks) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- checkMetric }

// Collect implements prometheus.Collector.
func (c *Checks) Collect(metrics chan<- prometheus.Metric) {
	results, _ := c.Report()
	for _, result := range results {
		value := 0.0
		if result.OK {
			value = 1
		}
		metrics <- prometheus.MustNewConstMetric(checkMetric, prometheus.GaugeValue, value, result.Name)
	}
}

// Route serves /healthz, which passes while the process answers, and /readyz.
func Route(mux *http.ServeMux, ready func() error) {
	agentapi.Handle(mux, "GET /healthz", func(*http.Request) (string, error) { return "ok", nil })
	agentapi.Handle(mux, "GET /readyz", func(*http.Request) (string, error) {
		if err := ready(); err != nil {
			return "", agentapi.Errorf(http.StatusServiceUnavailable, "%v", err)
		}
		return "ok", nil
	})
}

// Outcome holds the latest result of a loop, for use as a check. The zero value fails.
type Outcome struct {
	mu  sync.Mutex
	set bool
	err error
}

// Set records a result, and reports whether it differs from the last.
func (o *Outcome) Set(err error) (changed bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	changed = fmt.Sprint(err) != fmt.Sprint(o.err)
	o.set = true
	o.err = err
	return changed
}

// Err returns the latest result.
func (o *Outcome) Err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.set {
		return errors.New("starting")
	}
	return o.err
}
