package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/vishvananda/netns"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/debug/bfdreport"
	"github.com/weftnet/weft/agent/internal/health"
	"github.com/weftnet/weft/agent/internal/leader"
	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/agent/internal/pods/podport"
	"github.com/weftnet/weft/agent/internal/vpcport"
	"github.com/weftnet/weft/bgp"
	"github.com/weftnet/weft/bpf/servicemap"
	egressnode "github.com/weftnet/weft/egress/node"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/handover"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/internal/linux/firewall"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/mesh"
	"github.com/weftnet/weft/services/syncer"
)

const (
	// repairInterval bounds how long drift on the node lasts. The repairs are most of what an idle agent costs.
	repairInterval = 10 * time.Second
	drainTimeout   = 15 * time.Second
)

// node is what start functions draw on. It lasts for one term as the node's holder.
type node struct {
	config   settings
	log      *slog.Logger
	kube     *kube.Client
	view     *nodeview.View
	handover *handover.Role
	// api takes the routes of the local socket; see agentapi.Handle.
	api     *http.ServeMux
	checks  *health.Checks
	metrics *prometheus.Registry
	// bfd takes the sessions that "weft bfd" shows.
	bfd bfdreport.Sources
	// firewall takes the node's ports that must be open.
	firewall *firewall.Keeper

	// Features set these for those that start later.
	vpcPorts     *vpcport.Ports
	datapath     *datapath.Datapath
	gateway      *nodegateway.Gateway
	podReadiness []podport.ReadinessCheck
	bgp          *bgp.Announcer
	serviceView  *syncer.Watcher
	allNodes     *kube.Cache[*corev1.Node]
	// services is nil with --services=ovn.
	services servicemap.Programmer
	// serviceDatapath says what keeps the node around the maps from serving Services.
	serviceDatapath func() error
	mesh            *mesh.Mesh
	// egressGateways describes every gateway, as "weft egress" does.
	egressGateways func() []agentapi.EgressGateway
	// closers run when every task has ended.
	closers []func()

	// describeDatapath is read by the status route, which is served before there is a datapath.
	describeDatapath atomic.Pointer[func(*agentapi.Status)]
	// currentRanges follows the ServiceCIDR objects, once they have been read.
	currentRanges atomic.Pointer[network.Config]
	// egress is likewise read by the routing report.
	egress   atomic.Pointer[egressnode.Node]
	election leader.State
	started  time.Time
	starting health.Outcome
	tasks    *errgroup.Group

	kubeOVNAbsent bool
}

// newNode also returns the context of the term, which ends with the first task that fails.
func newNode(ctx context.Context, s settings, client *kube.Client, role *handover.Role) (*node, context.Context) {
	tasks, ctx := errgroup.WithContext(ctx)
	n := &node{
		config: s, log: s.Logger, kube: client, handover: role,
		view: nodeview.Watch(ctx, client, s.NodeName, s.ranges),
		api:  http.NewServeMux(), checks: &health.Checks{}, metrics: prometheus.NewRegistry(),
		firewall: firewall.NewKeeper(netns.None()), started: time.Now(), tasks: tasks,
	}
	n.checks.Require("start-up", n.starting.Err)
	return n, ctx
}

// run starts a task that must return once ctx ends. The node lock is kept until
// it has. An error before then stops the agent, for kubelet to restart it.
func (n *node) run(ctx context.Context, name string, task func(context.Context) error) {
	n.tasks.Go(func() error {
		if err := task(ctx); err != nil && ctx.Err() == nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	})
}

// reconcile runs sync now, after each wake-up and every repairInterval, and
// returns a check that gives its latest result.
func (n *node) reconcile(ctx context.Context, name string, wake <-chan struct{}, sync func(context.Context) error) (check func() error) {
	var outcome health.Outcome
	n.run(ctx, name, func(ctx context.Context) error {
		outcome.Reconcile(ctx, n.log.With("part", name), wake, repairInterval, sync)
		return nil
	})
	return outcome.Err
}

// serve answers HTTP on listener. When ctx ends it cancels the requests in flight and waits for their replies.
func (n *node) serve(ctx context.Context, name string, listener net.Listener, handler http.Handler) {
	n.run(ctx, name, func(ctx context.Context) error { return serveHTTP(ctx, listener, handler) })
}

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	var open sync.WaitGroup
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: drainTimeout,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				open.Add(1)
			case http.StateClosed, http.StateHijacked:
				open.Done()
			}
		},
	}
	// Server.Shutdown would drop a connection that is accepted and not yet read.
	server.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if err := server.Serve(listener); !errors.Is(err, net.ErrClosed) {
		return err
	}
	defer time.AfterFunc(drainTimeout, func() { server.Close() }).Stop()
	open.Wait()
	return nil
}
