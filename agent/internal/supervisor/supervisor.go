// Package supervisor runs the agent's tasks for as long as it serves the node, and holds what all
// its parts report to: the health checks, the metrics and the local API. It touches only the
// listeners that it is given.
package supervisor

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/weftnet/weft/agent/internal/health"
)

// RepairInterval bounds how long drift on the node lasts. The repairs are most of what an idle agent costs.
const RepairInterval = 10 * time.Second

// Supervisor lasts from one takeover of the node until the next handover.
// Step and OnStop are for the goroutine that starts the parts.
type Supervisor struct {
	Log *slog.Logger
	// API takes the routes of the local socket; see agentapi.Handle.
	API     *http.ServeMux
	Checks  *health.Checks
	Metrics *prometheus.Registry
	// Startup says what start-up waits for, and fails readiness until it is over.
	Startup health.Outcome
	// Began is when the Supervisor was made.
	Began time.Time

	tasks   *errgroup.Group
	step    string
	closers []func()
}

// New also returns the context for the tasks, which ends with the first that fails.
func New(ctx context.Context, log *slog.Logger) (*Supervisor, context.Context) {
	tasks, ctx := errgroup.WithContext(ctx)
	s := &Supervisor{
		Log:     log,
		API:     http.NewServeMux(),
		Checks:  &health.Checks{},
		Metrics: prometheus.NewRegistry(),
		Began:   time.Now(),
		tasks:   tasks,
	}
	s.Checks.Require("start-up", s.Startup.Err)
	return s, ctx
}

// Run calls start, which starts the other tasks, and waits until they have all ended. It then calls
// the functions given to OnStop, last first, and returns the first failure.
func (s *Supervisor) Run(start func() error) error {
	s.tasks.Go(func() error {
		err := start()
		switch {
		case err == nil:
			s.Startup.Set(nil)
			s.Log.Info("started", "took", time.Since(s.Began).Round(time.Millisecond))
		case s.step != "":
			err = fmt.Errorf("start the %s: %w", s.step, err)
		}
		return err
	})
	err := s.tasks.Wait()
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
	return err
}

// Step names what start-up does next, for "weft status" while it waits and for the error if it fails.
func (s *Supervisor) Step(name string) {
	s.step = name
	s.Startup.Set(fmt.Errorf("waiting for the %s; the agent's log says why", name))
}

// OnStop has closer called once every task has ended.
func (s *Supervisor) OnStop(closer func()) { s.closers = append(s.closers, closer) }

// Go starts a task that must return once ctx ends. The node lock is kept until
// it has. An error before then stops the agent, for kubelet to restart it.
func (s *Supervisor) Go(ctx context.Context, name string, task func(context.Context) error) {
	s.tasks.Go(func() error {
		if err := task(ctx); err != nil && ctx.Err() == nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
}

// Require runs sync now, after each wake-up and every RepairInterval. The agent is ready only while it succeeds.
// The result gives sync's latest error.
func (s *Supervisor) Require(ctx context.Context, name string, wake <-chan struct{}, sync func(context.Context) error) func() error {
	latest := s.Reconcile(ctx, name, wake, sync)
	s.Checks.Require(name, latest)
	return latest
}

// Advise is like Require, for a loop whose failure is reported and does not affect readiness.
func (s *Supervisor) Advise(ctx context.Context, name string, wake <-chan struct{}, sync func(context.Context) error) {
	s.Checks.Advise(name, s.Reconcile(ctx, name, wake, sync))
}

// SyncAndAdvise is like Advise, but returns only after a first call of sync. The loop reports any failure.
func (s *Supervisor) SyncAndAdvise(ctx context.Context, name string, wake <-chan struct{}, sync func(context.Context) error) {
	_ = sync(ctx)
	s.Advise(ctx, name, wake, sync)
}

// Reconcile is like Require, but adds no check.
func (s *Supervisor) Reconcile(ctx context.Context, name string, wake <-chan struct{}, sync func(context.Context) error) func() error {
	var outcome health.Outcome
	s.Go(ctx, name, func(ctx context.Context) error {
		outcome.Reconcile(ctx, s.Log.With("part", name), wake, RepairInterval, sync)
		return nil
	})
	return outcome.Err
}

// Serve answers HTTP on listener. When ctx ends it cancels the requests in flight and waits for their replies.
func (s *Supervisor) Serve(ctx context.Context, name string, listener net.Listener, handler http.Handler) {
	s.Go(ctx, name, func(ctx context.Context) error { return serveHTTP(ctx, listener, handler) })
}
