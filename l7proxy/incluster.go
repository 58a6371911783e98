package l7proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/vishvananda/netns"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/servicecidr"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/linux/handover"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/l7proxy/internal/enforce"
	"github.com/weftnet/weft/l7proxy/internal/engine"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/mesh"
	"github.com/weftnet/weft/l7proxy/internal/source/cluster"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
	"github.com/weftnet/weft/l7proxy/internal/vpcdial"
)

// clusterProxy is the proxy of one node in a cluster.
type clusterProxy struct {
	config   Config
	process  *process
	identity cluster.Identity
	source   *cluster.Source
	dialer   *vpcdial.Dialer
	enforcer *enforce.Enforcer
	mesh     *mesh.Mesh
	// draining holds the engines that have handed their sockets on.
	draining sync.WaitGroup
}

func runInCluster(ctx context.Context, config Config, process *process, translation gatewayapi.Settings) error {
	p, err := newClusterProxy(ctx, config, translation)
	if err != nil {
		return err
	}
	p.process = process
	defer p.draining.Wait()
	for {
		role := handover.Join(ctx, filepath.Join(p.config.RunDir, "proxy"), config.Logger)
		if err := p.serve(ctx, role); err != nil {
			return err
		}
		// Exiting would have kubelet restart this proxy against its successor.
		if err := role.WaitVacant(ctx); err != nil {
			return err
		}
		config.Logger.Warn("the successor has gone; serving again")
	}
}

func newClusterProxy(ctx context.Context, config Config, translation gatewayapi.Settings) (*clusterProxy, error) {
	config.RunDir = cmp.Or(config.RunDir, filepath.Dir(agentapi.DefaultProxySocket))
	config.Socket = cmp.Or(config.Socket, filepath.Join(config.RunDir, filepath.Base(agentapi.DefaultProxySocket)))
	pods := cmp.Or(config.PodCIDR, network.DefaultPodCIDR)
	join := cmp.Or(config.JoinCIDR, network.DefaultJoinCIDR)
	services := cmp.Or(config.ServiceCIDR, network.DefaultServiceCIDR)
	ranges, err := network.ParseConfig(pods, join, services, config.ReservedCIDR)
	if errors.Is(err, network.ErrOverlap) {
		ranges, err = network.ParseConfig(pods, join, servicecidr.Primary(ctx, config.Kubeconfig, services), config.ReservedCIDR)
	}
	if err != nil {
		return nil, err
	}
	client, err := kube.Connect(config.Kubeconfig)
	if err != nil {
		return nil, err
	}
	if err := kubeovn.RefuseController(ctx, client, config.Logger); err != nil {
		return nil, err
	}
	tracker, err := servicecidr.Follow(ctx, client, ranges, config.Logger)
	if err != nil {
		return nil, err
	}
	settings := cluster.Config{
		Kube: client, Namespace: cmp.Or(config.Namespace, metav1.NamespaceSystem), NodeName: config.NodeName,
		Controllers: append([]string{gatewayapi.ControllerName}, config.ControllerNames...), Network: tracker.Current(), Log: config.Logger,
		ExternalBalancer: config.ExternalBalancer, SecretNamespaces: config.SecretNamespaces,
	}
	agent := agentapi.NewClient(filepath.Join(config.RunDir, filepath.Base(agentapi.DefaultSocket)))
	ensurePort := func(ctx context.Context, vpc string) error {
		_, err := agent.EnsureVPCPort(ctx, vpc)
		return err
	}
	limits := vpcdial.Limits{Ranges: tracker.Current, ClosedPorts: config.ClosedPorts}
	p := &clusterProxy{config: config, dialer: vpcdial.New(ctx, ensurePort, agentapi.VPCNamespace, limits, config.Logger)}
	p.enforcer = enforce.New(ctx, enforce.Config{Kube: client, Node: config.NodeName, Dial: p.dialer.Dial, Log: config.Logger})
	p.mesh = mesh.New(agent.SetMeshServices, filepath.Join(config.RunDir, agentapi.MeshClientsDir), config.Logger)
	p.identity, err = cluster.Identify(ctx, settings)
	if err != nil {
		return nil, err
	}
	translation.Controllers = settings.Controllers
	translation.SecretNamespaces = settings.SecretNamespaces
	translation.Copies = true
	translation.Mesh = config.mesh()
	p.source, err = cluster.Open(ctx, settings, gatewayapi.New(translation))
	if err == nil {
		tracker.Apply(ctx, p.source.SetRanges)
	}
	return p, err
}

// serve holds the role until ctx ends or a successor asks for it.
func (p *clusterProxy) serve(ctx context.Context, role *handover.Role) error {
	s, err := newServer(p.config, p.process, p.engineConfig(ctx, role))
	if err != nil {
		return err
	}
	s.refusals = p.enforcer.Refusals
	// Both proxies accept on the shared sockets before the old one is asked to stop.
	p.apply(ctx, s, p.source.Translate())
	stepDown := sync.OnceFunc(func() {
		role.Release()
		p.draining.Go(s.drain)
	})
	defer stepDown()
	if err := role.TakeOver(ctx); err != nil {
		return err
	}
	listenTCP := func(address string) (net.Listener, error) {
		return role.Listen("metrics:"+address, func() (net.Listener, error) { return net.Listen("tcp", address) })
	}
	// The agent gives up the Gateways' addresses if nobody answers it for a second.
	if err := s.answer(listenTCP, role.ListenUnix); err != nil {
		return err
	}
	p.apply(ctx, s, p.source.Translate())
	if err := s.announce(); err != nil {
		return err
	}
	role.CloseUnused()

	ctx, cancel := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return p.source.Campaign(ctx) })
	group.Go(func() error {
		p.mesh.Repeat(ctx)
		return nil
	})
	p.follow(ctx, s, role)
	// Giving up the Lease needs the API server, which the successor must not wait for.
	stepDown()
	cancel()
	return group.Wait()
}

func (p *clusterProxy) follow(ctx context.Context, s *server, role *handover.Role) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-role.Superseded():
			p.config.Logger.Info("handing over to a successor")
			return
		case <-s.rebind():
			p.apply(ctx, s, p.source.Translate())
		case <-p.source.Changed():
			result := p.source.Translate()
			if result != s.state.Load().result {
				p.apply(ctx, s, result)
			}
		}
	}
}

func (p *clusterProxy) apply(ctx context.Context, s *server, result *gatewayapi.Result) {
	vpcs := result.VPCs()
	p.dialer.Keep(vpcs)
	p.enforcer.SetNetworks(result.Networks)
	if len(vpcs) > 0 {
		p.enforcer.Start()
	}
	p.mesh.Around(ctx, result.Table, func() {
		bindErrors := s.apply(result)
		p.source.Report(result, bindErrors)
	})
}

func (p *clusterProxy) engineConfig(ctx context.Context, role *handover.Role) engine.Config {
	settings := engineConfig(p.config)
	settings.Zone = cmp.Or(settings.Zone, p.identity.Zone)
	settings.Access = p.enforcer.Access
	if settings.SessionKey == nil {
		settings.SessionKey = p.identity.SessionKey
	}
	opener := net.ListenConfig{Control: bindAnywhere}
	opener.SetMultipathTCP(false)
	settings.Listen = func(address netip.AddrPort) (net.Listener, error) {
		open := func() (net.Listener, error) { return opener.Listen(ctx, "tcp", address.String()) }
		return role.Listen("tcp:"+address.String(), open)
	}
	settings.Identify = p.identify
	settings.ListenLocal = func(address netip.AddrPort) (listener net.Listener, err error) {
		ns, err := netns.GetFromPath(agentapi.MeshNamespace)
		if err != nil {
			return nil, fmt.Errorf("wait for the agent to make %s: %w", agentapi.MeshNamespace, err)
		}
		defer ns.Close()
		return role.Listen("mesh:"+ns.UniqueId()+":"+address.String(), func() (net.Listener, error) {
			err := namespaces.Do(ns, func() error {
				listener, err = opener.Listen(ctx, "tcp", address.String())
				return err
			})
			return listener, err
		})
	}
	settings.ListenPacket = func(address netip.AddrPort) (*net.UDPConn, error) {
		open := func() (net.PacketConn, error) { return opener.ListenPacket(ctx, "udp", address.String()) }
		conn, err := role.ListenPacket("udp:"+address.String(), open)
		udp, _ := conn.(*net.UDPConn)
		return udp, err
	}
	return settings
}

func (p *clusterProxy) identify(peer netip.Addr) (engine.LocalClient, error) {
	pod, origin, err := p.mesh.Identify(peer)
	return engine.LocalClient{
		Audience: table.Audience{VPC: pod.Vpc, Namespace: pod.Namespace},
		Address:  ipnet.FirstOfFamily(pod.Addresses, peer),
		Origin:   origin,
	}, err
}

// bindAnywhere lets every node listen on a Gateway's address, so that whichever announces it is ready at once.
func bindAnywhere(_, _ string, raw syscall.RawConn) error {
	var err error
	controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
	return errors.Join(controlErr, err)
}
