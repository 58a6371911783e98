package agent

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/agent/internal/vpcport"
	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/services/bpflb"
)

// startHostPorts serves the hostPorts of the node's pods from the Service maps.
func startHostPorts(
	ctx context.Context, sup *supervisor.Supervisor, s settings, c cluster,
	watcher *bpflb.Watcher, maps servicemap.Programmer, services *bpf.Services, vpcPorts *vpcport.Ports,
) *bpflb.HostPorts {
	events := c.client.EventRecorder(ctx, "weft", s.NodeName)
	ports := bpflb.NewHostPorts(bpflb.NewHostPortPlanner(watcher, s.ownPorts, s.databases), bpflb.HostPortConfig{
		Maps: maps, Addresses: services.OwnAddresses, Servers: bpflb.ListServers,
		Reach: func(ctx context.Context, vpc string) error {
			if _, err := vpcPorts.Ensure(ctx, vpc); err != nil {
				return err
			}
			snat, err := vpcPorts.SNATInterface(ctx, vpc)
			if err != nil {
				return err
			}
			return services.SetVpcInterface(vpc, snat)
		},
		Warn: func(pod *corev1.Pod, message string) {
			events.Event(pod, corev1.EventTypeWarning, "HostPortRefused", message)
		},
	})
	sup.Advise(ctx, "host ports", ports.Wake(), func(context.Context) error { return ports.Sync() })
	return ports
}
