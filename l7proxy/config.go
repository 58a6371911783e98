// Package l7proxy is Weft's Gateway API proxy. It runs from files, with no
// cluster and no privileges, or on every node of a cluster.
//
// It wires together the packages under internal: a source of objects, their translation into a route
// table, and the engine that serves it. It opens the listening sockets and writes the ready file. In a
// cluster it also talks to the API server, to the agent, and to the proxy that it replaces.
package l7proxy

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/l7proxy/internal/process/governor"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// Config says what to serve. Set either Files and Address, or NodeName.
type Config struct {
	// Files are manifests, or folders of them. Every Gateway in them is served at Address.
	Files   []string
	Address netip.Addr

	// NodeName names this machine's Node, and makes the proxy follow the cluster.
	NodeName string
	// Namespace is Weft's own. The default is kube-system.
	Namespace string
	// Kubeconfig is a path. The default is the pod's service account.
	Kubeconfig string
	// ControllerNames are claimed beside Weft's own, so that existing Gateways can attach.
	ControllerNames []string
	// SecretNamespaces are the only ones whose Secrets are read. The default is all.
	SecretNamespaces []string
	// ExternalBalancer leaves Gateways' addresses to another balancer, such as MetalLB.
	ExternalBalancer bool
	// The cluster's ranges, as the agent has them.
	PodCIDR, JoinCIDR, ServiceCIDR, ReservedCIDR string
	// ClosedPorts are the TCP ports of Weft's own servers. No backend outside the pods' range is dialled at one.
	ClosedPorts []int
	// Services is the agent's mode. Routes whose parent is a Service are served under "bpf", and refused otherwise.
	Services string
	// ExternalMesh leaves such routes to another controller.
	ExternalMesh bool
	// RunDir is shared with the agent and with the proxy's successor. The default is /run/weft.
	RunDir string

	// Socket is where to answer "weft gateways". The default is none, or proxy.sock in RunDir in a cluster.
	Socket string
	// MetricsAddress is where to serve /metrics. The default is nowhere.
	MetricsAddress string
	// ReadyFile is created once the proxy serves.
	ReadyFile string
	// AliveFile is made anew each second, unless the proxy hangs.
	AliveFile string
	// MemoryLimit is for the whole process, in bytes. The default is its container's limit, or 512 MiB.
	MemoryLimit int64
	// OwnsProcess lets the proxy set the garbage collector's limit, and take all of the heap for its own.
	OwnsProcess bool
	// SessionKey signs session tokens. The default is random, or shared by all nodes in a cluster.
	SessionKey []byte
	// TrustedProxies are the peers whose forwarded headers are believed.
	TrustedProxies []netip.Prefix
	// DrainTimeout is how long open requests and streams may go on after Run's context ends.
	DrainTimeout time.Duration
	// Zone is where the proxy runs, for zone-aware balancing. In a cluster the default is the Node's.
	Zone     string
	Policies PolicyConfig

	// AccessLog, if set, gets one JSON object per request.
	AccessLog *Log
	// Logger should write to Log, whose dropped lines are then counted.
	Logger *slog.Logger
	Log    *Log
}

func (c *Config) mesh() gatewayapi.Mesh {
	switch {
	case c.ExternalMesh:
		return gatewayapi.MeshExternal
	case c.Services != "bpf":
		return gatewayapi.MeshRefused
	}
	return gatewayapi.MeshServed
}

func (c *Config) check() error {
	fromFiles := len(c.Files) > 0
	hasClusterFlags := c.Kubeconfig != "" || len(c.ControllerNames) > 0 || c.ExternalBalancer || len(c.SecretNamespaces) > 0
	switch {
	case fromFiles == (c.NodeName != ""):
		return errors.New("give either -f, to serve files, or --node-name, to serve a cluster")
	case fromFiles && !c.Address.IsValid():
		return errors.New("--address is required with -f; 127.0.0.1 serves this machine, and 0.0.0.0 or :: serves all")
	case slices.Contains(c.Files, manifest.Stdin):
		return errors.New("-f -: standard input cannot be reloaded; name a file")
	case fromFiles && hasClusterFlags:
		return errors.New("--kubeconfig, --controller-name, --secret-namespaces and --external-balancer have no effect with -f; " +
			"leave them out")
	case !fromFiles && c.Address.IsValid():
		return errors.New("--address has no effect in a cluster, where each Gateway has its own; leave it out")
	case c.Services != "" && c.Services != "bpf" && c.Services != "ovn":
		return fmt.Errorf("--services: %q is unknown; use bpf or ovn", c.Services)
	case c.MemoryLimit != 0 && c.MemoryLimit < governor.SmallestLimit:
		return fmt.Errorf("--memory-limit is below the least that the proxy needs; give %dMi or more", governor.SmallestLimit>>20)
	case c.DrainTimeout < 0:
		return errors.New("--drain-timeout is negative; use 0s or more")
	}
	return nil
}
