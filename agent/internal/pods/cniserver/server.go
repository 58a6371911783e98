// Package cniserver answers weft-cni's requests, and installs that plugin and
// its configuration on the node.
//
// It writes the node's CNI folders and a list of them in the state folder, and runs portmap for an uninstall.
package cniserver

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/agentapi/cniapi"
)

// Ports does the work of the CNI verbs.
type Ports interface {
	Add(context.Context, cniapi.Request) (cniapi.Result, error)
	Check(context.Context, cniapi.Request) (cniapi.Result, error)
	Del(context.Context, cniapi.Request) error
	GC(ctx context.Context, valid []cniapi.Attachment) error
}

type server struct {
	log       *slog.Logger
	durations *prometheus.HistogramVec
}

// NewHandler serves the routes of package cniapi. ready answers STATUS.
func NewHandler(ports Ports, ready func() error, metrics prometheus.Registerer, log *slog.Logger) http.Handler {
	s := &server{log: log, durations: promauto.With(metrics).NewHistogramVec(prometheus.HistogramOpts{
		Name:    "weft_cni_request_duration_seconds",
		Help:    "Time taken by CNI requests.",
		Buckets: []float64{.01, .05, .1, .25, .5, 1, 2.5, 5, 15, 60},
	}, []string{"verb", "result"})}
	mux := http.NewServeMux()
	agentapi.Handle(mux, "POST "+cniapi.AddPath, verb(s, "ADD", ports.Add))
	agentapi.Handle(mux, "POST "+cniapi.CheckPath, verb(s, "CHECK", ports.Check))
	agentapi.Handle(mux, "POST "+cniapi.DelPath, verb(s, "DEL", func(ctx context.Context, r cniapi.Request) (struct{}, error) {
		return struct{}{}, ports.Del(ctx, r)
	}))
	agentapi.Handle(mux, "POST "+cniapi.GCPath, verb(s, "GC", func(ctx context.Context, r cniapi.GCRequest) (struct{}, error) {
		return struct{}{}, ports.GC(ctx, r.Valid)
	}))
	agentapi.Handle(mux, "POST "+cniapi.StatusPath, func(*http.Request) (struct{}, error) { return struct{}{}, ready() })
	return mux
}

// verb wraps do with decoding, a metric and a log line.
func verb[Body, Reply any](s *server, name string, do func(context.Context, Body) (Reply, error)) func(*http.Request) (Reply, error) {
	return func(r *http.Request) (reply Reply, err error) {
		body, err := agentapi.Decode[Body](r)
		if err != nil {
			return reply, err
		}
		started := time.Now()
		reply, err = do(r.Context(), body)
		took := time.Since(started)
		if err == nil {
			s.durations.WithLabelValues(name, "success").Observe(took.Seconds())
			s.log.Info("CNI "+name, "request", body, "took", took.Round(time.Millisecond))
			return reply, nil
		}
		s.durations.WithLabelValues(name, "error").Observe(took.Seconds())
		s.log.Warn("CNI "+name+" failed", "request", body, "error", err)
		if r.Context().Err() != nil {
			// This status makes the plugin ask the next agent.
			err = agentapi.Errorf(http.StatusServiceUnavailable, "the agent is stopping: %v", err)
		}
		return reply, err
	}
}
