package agent

import (
	"context"
	"net/http"

	"github.com/weftnet/weft/agent/internal/debug/report"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// startReports serves "weft vpc", "weft routes" and "weft pods".
func startReports(_ context.Context, n *node) error {
	agentapi.Handle(n.api, "GET /v1/vpcs", func(*http.Request) (vpcs []agentapi.Vpc, _ error) {
		model, problems := n.view.Model()
		subnets := n.view.Subnets.List()
		for _, v := range model.SortedVpcs() {
			vpcs = append(vpcs, report.Vpc(v, subnets, problems))
		}
		return vpcs, nil
	})
	agentapi.Handle(n.api, "GET /v1/vpc", aboutVpc(n, func(v *network.Vpc, problems problem.List) agentapi.Vpc {
		return report.Vpc(v, n.view.Subnets.List(), problems)
	}))
	agentapi.Handle(n.api, "GET /v1/routing", aboutVpc(n, func(v *network.Vpc, problems problem.List) agentapi.Routing {
		var steering report.Steering
		if replicas := n.egress.Load(); replicas != nil {
			steering.Policies, steering.Silent = replicas.Steering(v.Name)
		}
		return report.Routing(v, steering, problems)
	}))
	agentapi.Handle(n.api, "GET /v1/pods", func(r *http.Request) ([]agentapi.Pod, error) {
		ports, err := n.datapath.Ports(r.Context())
		return report.Pods(n.view.AllPods(), n.view.Record, ports), err
	})
	return nil
}

// aboutVpc answers with a report on the Vpc that the request names.
func aboutVpc[T any](n *node, describe func(*network.Vpc, problem.List) T) func(*http.Request) (T, error) {
	return func(r *http.Request) (none T, _ error) {
		name := r.URL.Query().Get("name")
		model, problems := n.view.Model()
		if v := model.Vpcs[name]; v != nil {
			return describe(v, problems), nil
		}
		return none, agentapi.Errorf(http.StatusNotFound, "there is no Vpc %q; 'weft vpc' lists them", name)
	}
}
