package agent

import (
	"context"
	"fmt"

	"github.com/weftnet/weft/agent/internal/debug/flows"
	"github.com/weftnet/weft/agent/internal/debug/trace"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// serveFlows serves "weft flows" and "weft capture".
func serveFlows(n *node, tracer *trace.Tracer) {
	watcher := &flows.Monitor{Datapath: n.datapath, Pods: n.attachedPods, Snapshot: func(ctx context.Context) (flows.Cluster, error) {
		view, err := tracer.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		return view, nil
	}}
	agentapi.HandleStream(n.api, "POST /v1/capture", watcher.Capture)
	agentapi.HandleStream(n.api, "POST /v1/flows", func(ctx context.Context, request agentapi.FlowsRequest, send func(agentapi.FlowReport) error) error {
		if request.Vpc != "" && tracer.Model().Vpcs[request.Vpc] == nil {
			return fmt.Errorf("there is no Vpc %q; 'weft vpc' lists them", request.Vpc)
		}
		return watcher.Watch(ctx, request, send)
	})
}

func (n *node) attachedPods(ctx context.Context) (pods []flows.Pod, err error) {
	owners := map[string]problem.Ref{}
	for _, pod := range n.view.AllPods() {
		owners[network.PodRecordName(pod.Namespace, pod.Name)] = problem.Ref{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name}
	}
	ports, err := n.datapath.Ports(ctx)
	for _, port := range ports {
		if owner, ok := owners[port.Name]; ok {
			pods = append(pods, flows.Pod{Ref: owner, Port: port})
		}
	}
	return pods, err
}
