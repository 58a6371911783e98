package agent

import (
	"context"
	"net/http"
	"path/filepath"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/mesh"
)

func startMesh(ctx context.Context, n *node) error {
	m := mesh.New(mesh.Config{
		NodeNS: netns.None(), Namespace: agentapi.MeshNamespace, Ports: n.meshPorts, Record: n.view.Record,
		ClientsDir: filepath.Join(runDir, agentapi.MeshClientsDir), PinDir: filepath.Join(pinDir, "mesh"),
	})
	n.closers, n.mesh = append(n.closers, m.Close), m
	wake := kube.NewTrigger()
	n.checks.Advise("routed Services", n.reconcile(ctx, "routed Services", wake, m.Sync))
	n.podReadiness = append(n.podReadiness, func(ctx context.Context, _ *corev1.Pod, record *network.Record) error {
		if err := m.Admit(ctx, record); err != nil {
			n.log.Warn("starting a pod to which routes on Services do not apply yet", "port", record.Name, "error", err)
		}
		return nil
	})
	agentapi.Handle(n.api, "PUT "+agentapi.MeshServicesPath, func(r *http.Request) (struct{}, error) {
		services, err := agentapi.Decode[[]agentapi.MeshService](r)
		if err == nil {
			err = m.SetServices(services)
			wake.Fire()
		}
		return struct{}{}, err
	})
	return nil
}

func (n *node) meshPorts(ctx context.Context) (ports []mesh.Port, err error) {
	attached, err := n.datapath.Ports(ctx)
	for _, p := range attached {
		ports = append(ports, mesh.Port{Name: p.Name, VPC: p.VPC, Version: p.Version, Interface: p.Interface, Netns: p.Netns, Addresses: p.Addresses})
	}
	return ports, err
}
