package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/pods/cniserver"
	"github.com/weftnet/weft/agent/internal/pods/cri"
	"github.com/weftnet/weft/agent/internal/pods/podport"
	"github.com/weftnet/weft/internal/agentapi/cniapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/southbound"
)

func startCNI(ctx context.Context, n *node) error {
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find %s: %w", cniserver.PluginName, err)
	}
	plugins, err := os.OpenRoot(filepath.Dir(self))
	if err != nil {
		return fmt.Errorf("find %s: %w", cniserver.PluginName, err)
	}
	n.closers = append(n.closers, func() { plugins.Close() })
	socket, err := n.handover.ListenUnix(cniapi.DefaultSocket)
	if err != nil {
		return err
	}
	log := n.log.With("part", "cni")
	if n.config.Lead {
		n.podReadiness = append(n.podReadiness, awaitOtherNodes(n, log))
	}
	ports := podport.New(podport.Config{
		NodeNS: netns.None(), Datapath: n.datapath, Cluster: n.view, ServiceCIDR: n.config.ranges.ServiceCIDR, ReadinessChecks: n.podReadiness, Log: log,
	})
	n.serve(ctx, "CNI", socket, cniserver.NewHandler(ports, n.checks.Ready, n.metrics, log))
	n.checks.Advise("pod ports", n.reconcile(ctx, "pod ports", nil, ports.Repair))

	installer := &cniserver.Installer{
		Source: plugins.FS(), Set: n.config.cniFolders(), Ask: cri.Find, StateDir: stateDir, Socket: cniapi.DefaultSocket,
	}
	n.checks.Require("CNI plugin", n.reconcile(ctx, "CNI plugin", nil, func(ctx context.Context) error {
		// The configuration makes the node Ready, and pods would be sent to it in vain.
		if !n.gateway.Applied() {
			return errors.New("waiting for the node gateway")
		}
		return installer.Install(ctx)
	}))
	n.checks.Advise("CNI order", installer.Shadowed)
	n.checks.Advise("host ports", installer.HostPorts)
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

// awaitOtherNodes is for the first packet's answer, which the peer's node can send only once it knows where the new pod is.
func awaitOtherNodes(n *node, log *slog.Logger) podport.ReadinessCheck {
	barrier := southbound.NewBarrier(n.config.Northbound, n.config.Southbound, n.config.OVNCertificates)
	n.closers = append(n.closers, barrier.Close)
	return func(ctx context.Context, _ *corev1.Pod, record *network.Record) error {
		if err := barrier.Wait(ctx); err != nil && ctx.Err() == nil {
			log.Warn("starting a pod that some nodes may not know yet", "port", record.Name, "error", err)
		}
		return context.Cause(ctx)
	}
}
