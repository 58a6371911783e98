package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/agent/internal/pods/cniserver"
	"github.com/weftnet/weft/agent/internal/pods/cri"
	"github.com/weftnet/weft/agent/internal/pods/podport"
	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/agent/internal/vpcport"
	"github.com/weftnet/weft/internal/agentapi/cniapi"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/linux/handover"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/southbound"
	"github.com/weftnet/weft/services/mesh"
	"github.com/weftnet/weft/services/relaypolicy"
)

// podSetup has the parts that must be ready for a pod before it starts.
type podSetup struct {
	gateway *nodegateway.Gateway
	probes  *vpcport.Probes
	routed  *mesh.Mesh
	// services are those that startServices returns.
	services []podport.ReadinessCheck
	// policies is nil where eBPF relays nothing.
	policies *relaypolicy.Enforcer
}

func (p podSetup) readinessChecks(log *slog.Logger) []podport.ReadinessCheck {
	awaitGateway := func(ctx context.Context, _ *corev1.Pod, record *network.Record) error {
		if record.Vpc != network.DefaultVpc || record.Subnet == network.JoinSubnet {
			return nil
		}
		return p.gateway.Await(ctx, record.Subnet)
	}
	joinMesh := func(ctx context.Context, _ *corev1.Pod, record *network.Record) error {
		if err := p.routed.Admit(ctx, record); err != nil {
			log.Warn("starting a pod to which routes on Services do not apply yet", "port", record.Name, "error", err)
		}
		return nil
	}
	awaitPolicies := func(ctx context.Context, _ *corev1.Pod, record *network.Record) error {
		if p.policies == nil {
			return nil
		}
		return p.policies.Await(ctx, record)
	}
	return []podport.ReadinessCheck{awaitPolicies, awaitGateway, p.probes.Admit, joinMesh}
}

func startCNI(
	ctx context.Context, sup *supervisor.Supervisor, s settings, c cluster, sockets *handover.Role,
	dp *datapath.Datapath, ranges network.Config, setup podSetup,
) error {
	sup.Step("CNI")
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find %s: %w", cniserver.PluginName, err)
	}
	plugins, err := os.OpenRoot(filepath.Dir(self))
	if err != nil {
		return fmt.Errorf("find %s: %w", cniserver.PluginName, err)
	}
	sup.OnStop(func() { plugins.Close() })
	socket, err := sockets.ListenUnix(cniapi.DefaultSocket)
	if err != nil {
		return err
	}
	log := sup.Log.With("part", "cni")
	checks := slices.Concat(setup.readinessChecks(log), setup.services, []podport.ReadinessCheck{awaitOtherNodes(sup, s, log)})
	events := c.client.EventRecorder(ctx, "weft", s.NodeName)
	ports := podport.New(podport.Config{
		NodeNS: netns.None(), Datapath: dp, Cluster: c.view, ServiceCIDR: ranges.ServiceCIDR, ReadinessChecks: checks, Log: log,
		ServesHostPorts: s.services.BPF,
		Warn: func(pod *corev1.Pod, reason, message string) {
			events.Event(pod, corev1.EventTypeWarning, reason, message)
		},
	})
	sup.Serve(ctx, "CNI", socket, cniserver.NewHandler(ports, sup.Checks.Ready, sup.Metrics, log))
	sup.Advise(ctx, "pod ports", nil, ports.Repair)
	edited := kube.NewTrigger()
	c.view.NotifyModel(edited.Fire)
	sup.Advise(ctx, "grown Subnets", edited, func(context.Context) error { return ports.Grow() })
	annotated := kube.NewTrigger()
	c.view.Pods.Notify(annotated.Fire)
	sup.Advise(ctx, "pod bandwidth", annotated, ports.Recap)

	installer := &cniserver.Installer{
		Source: plugins.FS(), Set: s.cniFolders(), Ask: cri.Find, StateDir: stateDir, Socket: cniapi.DefaultSocket,
		ServesHostPorts: s.services.BPF,
	}
	sup.Require(ctx, "CNI plugin", nil, func(ctx context.Context) error {
		// The configuration makes the node Ready, and pods would be sent to it in vain.
		if !setup.gateway.Applied() {
			return errors.New("waiting for the node gateway")
		}
		return installer.Install(ctx)
	})
	sup.Checks.Advise("CNI order", installer.Shadowed)
	if !s.services.BPF {
		sup.Checks.Advise("host ports", installer.HostPorts)
	}
	return nil
}

func (c Config) cniFolders() cniserver.Folders {
	return cniserver.Folders{Bin: c.CNIBinDir, Conf: c.CNIConfDir}
}

func (c Config) checkCNIFolders() error {
	for flag, path := range map[string]string{"--cni-bin-dir": c.CNIBinDir, "--cni-conf-dir": c.CNIConfDir} {
		if path != "" && !filepath.IsAbs(path) {
			return fmt.Errorf("%s: %q is relative; give the whole path", flag, path)
		}
	}
	return nil
}

// awaitOtherNodes holds a new pod back until every node knows where it is. The replies to its first packets would be lost.
func awaitOtherNodes(sup *supervisor.Supervisor, s settings, log *slog.Logger) podport.ReadinessCheck {
	barrier := southbound.NewBarrier(s.Southbound, s.OVNCertificates)
	sup.OnStop(barrier.Close)
	return func(ctx context.Context, _ *corev1.Pod, record *network.Record) error {
		if err := barrier.Wait(ctx); err != nil && ctx.Err() == nil {
			log.Warn("starting a pod that some nodes may not know yet", "port", record.Name, "error", err)
		}
		return context.Cause(ctx)
	}
}
