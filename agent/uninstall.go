package agent

import (
	"context"
	"fmt"
	"log/slog"

	"k8s.io/client-go/metadata"

	"github.com/weftnet/weft/agent/internal/uninstall"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// Leftover is one thing that Weft has put on a node or in the cluster.
type Leftover = uninstall.Leftover

// UninstallConfig holds the flags of "weft uninstall".
type UninstallConfig struct {
	// DryRun only lists.
	DryRun bool
	// OVSStorage and OVNStorage are the node's folders for the chart's own Open vSwitch and OVN databases, if it runs them.
	OVSStorage, OVNStorage string
	// Kubeconfig and Namespace are as in Config.
	Kubeconfig, Namespace string
}

// UninstallNode removes what the agent has put on this node, once no agent runs there, and returns what that was.
func UninstallNode(ctx context.Context, config UninstallConfig) ([]Leftover, error) {
	return uninstall.Installation{
		Root: namespaces.NodeRoot(), RunDir: runDir, StateDir: stateDir, PinDir: pinDir, OVSRunDir: ovsRunDir, OVNRunDir: ovnRunDir,
		AgentRole: agentRole, AddressFile: balancerStateFile,
		OVSStorage: config.OVSStorage, OVNStorage: config.OVNStorage,
	}.Clean(ctx, config.DryRun)
}

// UninstallCluster removes Weft's finalizers, annotations and working objects, and returns what those were.
func UninstallCluster(ctx context.Context, config UninstallConfig) ([]Leftover, error) {
	client, err := kube.Connect(config.Kubeconfig)
	if err != nil {
		return nil, err
	}
	// Kube-OVN uses the same annotations.
	if err := kubeovn.RefuseController(ctx, client, slog.Default()); err != nil {
		return nil, err
	}
	objects, err := metadata.NewForConfig(client.Config)
	if err != nil {
		return nil, fmt.Errorf("create the API client: %w", err)
	}
	return uninstall.Cluster{Client: objects, Namespace: config.Namespace}.Clean(ctx, config.DryRun)
}
