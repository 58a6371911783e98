package agent

import (
	"context"
	"errors"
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

func startMesh(ctx context.Context, sup *supervisor.Supervisor, view *nodeview.View, dp *datapath.Datapath, noProxy bool) *mesh.Mesh {
	m := mesh.New(mesh.Config{
		NodeNS: netns.None(), Namespace: agentapi.MeshNamespace, Record: view.Record,
		Ports:      func(ctx context.Context) ([]mesh.Port, error) { return meshPorts(ctx, dp) },
		ClientsDir: filepath.Join(runDir, agentapi.MeshClientsDir), PinDir: filepath.Join(pinDir, "mesh"),
		CachePinDir: pinDir, GuardedFile: filepath.Join(stateDir, "guarded-services.json"),
	})
	sup.OnStop(m.Close)
	if err := m.Restore(); err != nil {
		sup.Log.Warn("cannot close the Services that were guarded before the reboot", "error", err)
	}
	wake := kube.NewTrigger()
	sup.Advise(ctx, "routed Services", wake, func(ctx context.Context) (err error) {
		if noProxy {
			// What an earlier proxy has left guarded would stay closed for good.
			err = m.SetServices(nil)
		}
		return errors.Join(err, m.Sync(ctx))
	})
	agentapi.Handle(sup.API, "PUT "+agentapi.MeshServicesPath, func(r *http.Request) (struct{}, error) {
		services, err := agentapi.Decode[[]agentapi.MeshService](r)
		if err == nil && !noProxy {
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
