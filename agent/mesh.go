package agent

import (
	"context"
	"net/http"
	"path/filepath"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/services/mesh"
)

func startMesh(ctx context.Context, sup *supervisor.Supervisor, view *nodeview.View, dp *datapath.Datapath) *mesh.Mesh {
	m := mesh.New(mesh.Config{
		NodeNS: netns.None(), Namespace: agentapi.MeshNamespace, Record: view.Record,
		Ports:      func(ctx context.Context) ([]mesh.Port, error) { return meshPorts(ctx, dp) },
		ClientsDir: filepath.Join(runDir, agentapi.MeshClientsDir), PinDir: filepath.Join(pinDir, "mesh"),
	})
	sup.OnStop(m.Close)
	wake := kube.NewTrigger()
	sup.Advise(ctx, "routed Services", wake, m.Sync)
	agentapi.Handle(sup.API, "PUT "+agentapi.MeshServicesPath, func(r *http.Request) (struct{}, error) {
		services, err := agentapi.Decode[[]agentapi.MeshService](r)
		if err == nil {
			err = m.SetServices(services)
			wake.Fire()
		}
		return struct{}{}, err
	})
	return m
}

func meshPorts(ctx context.Context, dp *datapath.Datapath) (ports []mesh.Port, err error) {
	attached, err := dp.Ports(ctx)
	for _, p := range attached {
		ports = append(ports, mesh.Port{
			Name: p.Name, VPC: p.VPC, Version: p.Version, Interface: p.Interface, Netns: p.Netns, Addresses: p.Addresses,
		})
	}
	return ports, err
}
