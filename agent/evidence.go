package agent

import (
	"log/slog"
	"net/http"
	"runtime/pprof"
	"strings"

	"github.com/weftnet/weft/agent/internal/debug/evidence"
	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/kube"
)

// keepLog makes s.Logger also write to s.recentLog.
func (s *settings) keepLog() {
	s.recentLog = new(evidence.Log)
	s.Logger = slog.New(slog.NewMultiHandler(s.Logger.Handler(), slog.NewTextHandler(s.recentLog, nil)))
}

// serveEvidence serves what "weft bugreport" cannot get by itself.
func serveEvidence(sup *supervisor.Supervisor, client *kube.Client, recentLog *evidence.Log) {
	agentapi.Handle(sup.API, "GET "+agentapi.ObjectsPath, func(r *http.Request) ([]agentapi.Objects, error) {
		return evidence.Objects(r.Context(), client)
	})
	agentapi.Handle(sup.API, "GET "+agentapi.LogPath, func(*http.Request) ([]string, error) { return recentLog.Lines(), nil })
	agentapi.Handle(sup.API, "GET "+agentapi.GoroutinesPath, func(*http.Request) (string, error) {
		var stacks strings.Builder
		// At this level of detail stacks have no arguments, so they hold no data.
		err := pprof.Lookup("goroutine").WriteTo(&stacks, 1)
		return stacks.String(), err
	})
}
