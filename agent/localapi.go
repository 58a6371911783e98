package agent

import (
	"context"
	"fmt"
	"net"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weftnet/weft/agent/internal/health"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/version"
)

// startLocalAPI needs nothing outside the node, so "weft status" can explain any later wait.
func startLocalAPI(ctx context.Context, n *node) error {
	n.metrics.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), n.checks,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "weft_build_info", Help: "Always 1; the label gives the agent's version.",
			ConstLabels: prometheus.Labels{"version": version.Version},
		}, func() float64 { return 1 }))
	public := http.NewServeMux()
	for _, mux := range []*http.ServeMux{public, n.api} {
		health.Route(mux, n.checks.Ready)
		mux.Handle("GET /metrics", promhttp.HandlerFor(n.metrics, promhttp.HandlerOpts{}))
	}
	agentapi.Handle(n.api, "GET /v1/status", func(r *http.Request) (agentapi.Status, error) { return n.status(r.Context()), nil })
	agentapi.Handle(n.api, "/", n.unknownRoute)

	socket, err := n.handover.ListenUnix(agentapi.DefaultSocket)
	if err != nil {
		return err
	}
	n.serve(ctx, "local API", socket, n.api)
	address := n.config.HealthAddress
	if address == "" {
		return nil
	}
	listener, err := n.handover.Listen("health:"+address, func() (net.Listener, error) { return net.Listen("tcp", address) })
	if err != nil {
		// Pods matter more than metrics.
		err = fmt.Errorf("%w; choose another --health-address", err)
		n.log.Error("not serving health and metrics", "error", err)
		n.checks.Advise("health address", func() error { return err })
		return nil
	}
	n.serve(ctx, "health endpoints", listener, public)
	return nil
}

func (n *node) unknownRoute(r *http.Request) (struct{}, error) {
	if err := n.starting.Err(); err != nil {
		return struct{}{}, agentapi.Errorf(http.StatusServiceUnavailable, "the agent is still starting: %v", err)
	}
	return struct{}{}, agentapi.Errorf(http.StatusNotFound,
		"agent %s does not serve %s; use the weft command of the same version", version.Version, r.URL.Path)
}

func (n *node) status(ctx context.Context) agentapi.Status {
	status := agentapi.Status{Node: n.config.NodeName, Version: version.Version, Started: n.started, Services: n.config.Services}
	status.Checks, status.Ready = n.checks.Report()
	status.Leader = n.election.Leader()
	if describe := n.describeDatapath.Load(); describe != nil {
		(*describe)(&status)
	}
	if record, err := n.view.Record(network.NodeRecordName(n.config.NodeName)); err == nil {
		status.JoinAddresses = record.Addresses
	}
	return status
}
