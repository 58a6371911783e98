package main

import (
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/l7proxy"
)

func init() { commands = append(commands, newProxyCommand) }

// minSessionKey is in bytes.
const minSessionKey = 32

// proxyFlags holds what has to be parsed before it goes into the Config.
type proxyFlags struct {
	config                                         l7proxy.Config
	address, sessionKeyFile, logLevel, memoryLimit string
	trustedProxies                                 []string
	accessLog                                      bool
}

func newProxyCommand() *cobra.Command {
	var f proxyFlags
	cmd := &cobra.Command{
		Use:   "proxy -f PATH --address IP",
		Short: "Serve Gateway API routes, from files or in a cluster",
		Long: `Serve every Gateway in the files, on its listeners' ports at the address.

This needs no root and no cluster. Endpoints come from the Services and
EndpointSlices in the files. A change to the files takes effect with no failed
request; one that is not valid is logged and leaves the last good version in force.
SIGTERM lets open requests finish.

With --node-name in place of -f the proxy serves a cluster, as the Helm chart has it do.`,
		Example: "  weft proxy -f examples/standalone --address 127.0.0.1",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.complete(cmd); err != nil {
				return err
			}
			// A log whose reader has gone must not end the process.
			signal.Ignore(syscall.SIGPIPE)
			defer f.config.Log.Close()
			if f.accessLog {
				f.config.AccessLog = l7proxy.NewLog(cmd.OutOrStdout())
				defer f.config.AccessLog.Close()
			}
			slog.SetDefault(f.config.Logger)
			klog.SetSlogLogger(f.config.Logger.With("part", "client-go"))
			stopFilter := startDNSFilter(f.config)
			defer stopFilter()
			return l7proxy.Run(cmd.Context(), f.config)
		},
	}
	f.register(cmd)
	return cmd
}

func (f *proxyFlags) register(cmd *cobra.Command) {
	flags, config := cmd.Flags(), &f.config
	flags.SortFlags = false
	flags.StringArrayVarP(&config.Files, "filename", "f", nil, "manifest, or folder of them; may repeat")
	flags.StringVar(&f.address, "address", "", "IP address to listen at")
	flags.DurationVar(&config.DrainTimeout, "drain-timeout", 30*time.Second, "how long open requests may go on after SIGTERM")
	flags.BoolVar(&f.accessLog, "access-log", false, "write one JSON line per request to standard output")
	flags.StringSliceVar(&f.trustedProxies, "trusted-proxies", nil, "CIDRs of the peers whose forwarded headers are believed")
	flags.StringVar(&f.sessionKeyFile, "session-key-file", "", "file whose content signs session tokens (default: a random key)")
	flags.StringVar(&config.MetricsAddress, "metrics-address", "", "HOST:PORT for Prometheus metrics")
	flags.StringVar(&config.Socket, "socket", "", "unix socket for 'weft gateways' and 'weft http routes'")
	flags.StringVar(&config.ReadyFile, "ready-file", "", "file to create once the proxy serves")
	flags.StringVar(&config.AliveFile, "alive-file", "", "file to create each second, for a liveness probe that removes it")
	flags.StringVar(&f.memoryLimit, "memory-limit", "",
		"memory that the proxy keeps to, such as 2Gi (default: the container's limit, or 512Mi)")
	flags.StringVar(&f.logLevel, "log-level", "info", "debug, info, warn or error")
	flags.StringVar(&config.Zone, "zone", "", "this proxy's zone, for zone-aware balancing (default: the Node's)")
	registerPolicyFlags(cmd, &config.Policies)

	flags.StringVar(&config.NodeName, "node-name", "", "cluster: name of this machine's Node")
	flags.StringVar(&config.Namespace, "namespace", "kube-system", "cluster: namespace for the proxies' lease and session key")
	flags.StringVar(&config.Kubeconfig, "kubeconfig", "", "cluster: kubeconfig file (default: the pod's service account)")
	flags.StringArrayVar(&config.ControllerNames, "controller-name", nil, "cluster: another controller name to serve; may repeat")
	flags.StringSliceVar(&config.SecretNamespaces, "secret-namespaces", nil,
		"cluster: the only namespaces whose Secrets are read (default: all)")
	flags.BoolVar(&config.ExternalBalancer, "external-balancer", false,
		"cluster: another balancer, such as MetalLB, gives Gateways their addresses")
	flags.BoolVar(&config.ExternalMesh, "external-mesh", false, "cluster: another controller serves the routes whose parent is a Service")
	flags.IntSliceVar(&config.ClosedPorts, "closed-ports", nil,
		"cluster: TCP ports, such as OVN's, at which no backend outside --pod-cidr is dialled")
	flags.StringVar(&config.Services, "services", "bpf", "cluster: as for the agent")
	flags.StringVar(&config.PodCIDR, "pod-cidr", network.DefaultPodCIDR, "cluster: as for the agent")
	flags.StringVar(&config.JoinCIDR, "join-cidr", network.DefaultJoinCIDR, "cluster: as for the agent")
	flags.StringVar(&config.ServiceCIDR, "service-cidr", network.DefaultServiceCIDR, "cluster: as for the agent")
	flags.StringVar(&config.ReservedCIDR, "reserved-cidr", network.DefaultReservedCIDR, "cluster: as for the agent")
}

func (f *proxyFlags) complete(cmd *cobra.Command) (err error) {
	var level slog.Level
	if level.UnmarshalText([]byte(f.logLevel)) != nil {
		return fmt.Errorf("--log-level: %q is unknown; use debug, info, warn or error", f.logLevel)
	}
	f.config.OwnsProcess, f.config.Log = true, l7proxy.NewLog(cmd.ErrOrStderr())
	f.config.Logger = slog.New(slog.NewTextHandler(f.config.Log, &slog.HandlerOptions{Level: level}))
	if f.memoryLimit != "" {
		limit, err := resource.ParseQuantity(f.memoryLimit)
		if err != nil {
			return fmt.Errorf("--memory-limit: %q is not a size; write it like 512Mi or 2Gi", f.memoryLimit)
		}
		f.config.MemoryLimit = limit.Value()
	}
	if f.address != "" {
		f.config.Address, err = netip.ParseAddr(f.address)
		if err != nil {
			return fmt.Errorf(
				"--address: %q is not an IP address; give one with no port, such as 127.0.0.1, since the ports come from the Gateways",
				f.address)
		}
	}
	for _, cidr := range f.trustedProxies {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return fmt.Errorf("--trusted-proxies: %q is not a CIDR; write it like 10.0.0.0/8", cidr)
		}
		f.config.TrustedProxies = append(f.config.TrustedProxies, prefix.Masked())
	}
	if f.sessionKeyFile != "" {
		f.config.SessionKey, err = os.ReadFile(f.sessionKeyFile)
		if err != nil {
			return fmt.Errorf("--session-key-file: %w", err)
		}
		if len(f.config.SessionKey) < minSessionKey {
			return fmt.Errorf("--session-key-file: %s is too short; fill it with 'head -c %d /dev/urandom'",
				f.sessionKeyFile, minSessionKey)
		}
	}
	return nil
}
