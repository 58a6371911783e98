package agent

import (
	"context"
	"log/slog"
	"net/http"
	"runtime/pprof"
	"strings"

	"github.com/weftnet/weft/agent/internal/debug/evidence"
	"github.com/weftnet/weft/internal/agentapi"
)

// keepLog makes s.Logger also write to s.recentLog.
func (s *settings) keepLog() {
	s.recentLog = new(evidence.Log)
	s.Logger = slog.New(slog.NewMultiHandler(s.Logger.Handler(), slog.NewTextHandler(s.recentLog, nil)))
}

// startEvidence serves what "weft bugreport" cannot get by itself.
func startEvidence(_ context.Context, n *node) error {
	agentapi.Handle(n.api, "GET "+agentapi.ObjectsPath, func(r *http.Request) ([]agentapi.Objects, error) { return evidence.Objects(r.Context(), n.kube) })
	agentapi.Handle(n.api, "GET "+agentapi.LogPath, func(*http.Request) ([]string, error) { return n.config.recentLog.Lines(), nil })
	agentapi.Handle(n.api, "GET "+agentapi.GoroutinesPath, func(*http.Request) (string, error) {
		var stacks strings.Builder
		// At this level of detail stacks have no arguments, so they hold no data.
		err := pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		return stacks.String(), err
	})
	return nil
}
