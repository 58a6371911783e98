package agent

import (
	"net/http"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/debug/report"
	"github.com/weftnet/weft/agent/internal/supervisor"
	egressnode "github.com/weftnet/weft/egress/node"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// serveReports serves "weft vpc" and "weft pods".
func serveReports(sup *supervisor.Supervisor, view *nodeview.View, dp *datapath.Datapath) {
	agentapi.Handle(sup.API, "GET /v1/vpcs", func(*http.Request) (vpcs []agentapi.Vpc, _ error) {
		model, problems := view.Model()
		subnets := view.Subnets.List()
		for _, v := range model.SortedVpcs() {
			vpcs = append(vpcs, report.Vpc(v, subnets, problems))
		}
		return vpcs, nil
	})
	agentapi.Handle(sup.API, "GET /v1/vpc", aboutVpc(view, func(v *network.Vpc, problems problem.List) agentapi.Vpc {
		return report.Vpc(v, view.Subnets.List(), problems)
	}))
	agentapi.Handle(sup.API, "GET /v1/pods", func(r *http.Request) ([]agentapi.Pod, error) {
		ports, err := dp.Ports(r.Context())
		return report.Pods(view.AllPods(), view.Record, ports), err
	})
}

// serveRoutingReport serves "weft routes".
func serveRoutingReport(sup *supervisor.Supervisor, view *nodeview.View, replicas *egressnode.Runner) {
	agentapi.Handle(sup.API, "GET /v1/routing", aboutVpc(view, func(v *network.Vpc, problems problem.List) agentapi.Routing {
		var steering report.Steering
		steering.Policies, steering.Silent = replicas.Steering(v.Name)
		return report.Routing(v, steering, problems)
	}))
}

// aboutVpc answers with a report on the Vpc that the request names.
func aboutVpc[T any](view *nodeview.View, describe func(*network.Vpc, problem.List) T) func(*http.Request) (T, error) {
	return func(r *http.Request) (none T, _ error) {
		name := r.URL.Query().Get("name")
		model, problems := view.Model()
		if v := model.Vpcs[name]; v != nil {
			return describe(v, problems), nil
		}
		return none, agentapi.Errorf(http.StatusNotFound, "there is no Vpc %q; 'weft vpc' lists them", name)
	}
}
