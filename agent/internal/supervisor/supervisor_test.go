package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
)

func TestAFailedStepIsNamedAndClosersFollowTheTasks(t *testing.T) {
	s, ctx := New(t.Context(), slog.New(slog.DiscardHandler))
	var order []string
	err := s.Run(func() error {
		s.OnStop(func() { order = append(order, "first closer") })
		s.OnStop(func() { order = append(order, "second closer") })
		s.Go(ctx, "task", func(ctx context.Context) error {
			<-ctx.Done()
			order = append(order, "task")
			return ctx.Err()
		})
		s.Step("datapath")
		if err := s.Checks.Ready(); err == nil || !strings.Contains(err.Error(), "waiting for the datapath") {
			t.Errorf("during the step, readiness is %v", err)
		}
		return errors.New("no switch")
	})
	if err == nil || err.Error() != "start the datapath: no switch" {
		t.Errorf("Run returned %v", err)
	}
	if want := []string{"task", "second closer", "first closer"}; !slices.Equal(order, want) {
		t.Errorf("things ended in the order %q, want %q", order, want)
	}
}

func TestAFailedTaskStopsTheOthers(t *testing.T) {
	s, ctx := New(t.Context(), slog.New(slog.DiscardHandler))
	failure := errors.New("lost")
	err := s.Run(func() error {
		s.Advise(ctx, "loop", nil, func(context.Context) error { return nil })
		s.Go(ctx, "task", func(context.Context) error { return failure })
		return nil
	})
	if !errors.Is(err, failure) || !errors.Is(context.Cause(ctx), failure) {
		t.Errorf("Run returned %v, and the context ended with %v", err, context.Cause(ctx))
	}
}
