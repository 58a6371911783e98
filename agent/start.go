package agent

import (
	"context"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/internal/kube/servicecidr"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/linux/firewall"
	"github.com/weftnet/weft/internal/linux/handover"
)

// start starts the agent's parts once it holds the node. Each is built from the parts that it needs, so the
// arguments give most of the order. Comments give the rest. checkedKubeOVN is true if takeOver has looked for Kube-OVN.
func start(ctx context.Context, sup *supervisor.Supervisor, s settings, c cluster, sockets *handover.Role, checkedKubeOVN bool) error {
	// These need nothing outside the node, so the CLI can explain any later wait.
	status, err := startLocalAPI(ctx, sup, s, sockets, c.view)
	if err != nil {
		return err
	}
	serviceRanges := servicecidr.NewTracker(s.flagRanges, c.view.Subnets)
	serveDoctor(sup, s, c.client, c.view, serviceRanges)
	serveEvidence(sup, c.client, s.recentLog)

	if err := awaitAPIServer(ctx, sup, c); err != nil {
		return err
	}
	if err := adoptServiceRanges(ctx, sup, c, serviceRanges); err != nil {
		return err
	}
	// A second look would lengthen a handover.
	if !checkedKubeOVN {
		sup.Step("check for Kube-OVN")
		if err := kubeovn.RefuseController(ctx, c.client, sup.Log); err != nil {
			return err
		}
	}

	// Nothing above changes the node or the cluster.
	startLeader(ctx, sup, s, c.client, serviceRanges, status)
	announcer, bfdSessions := newAnnouncer(ctx, sup, s, c, sockets)
	hostFirewall := firewall.NewKeeper(netns.None())
	dp, err := startDatapath(ctx, sup, s, c, status)
	if err != nil {
		return err
	}
	exceeded := startShares(ctx, sup, s, c, dp)
	serveFastPath(sup, dp)
	serveReports(sup, c.view, dp)

	gateway := startNodeGateway(ctx, sup, s, c, dp)
	vpcPorts := startVPCPorts(ctx, sup, c, dp)
	probes := startProbes(ctx, sup, s, c, vpcPorts)
	routed := startMesh(ctx, sup, c.view, dp, s.NoProxy)
	policies, enforcer := watchPolicies(ctx, c, dp)

	hostHealth, err := startServiceHost(ctx, sup, s, c, dp, serviceRanges, vpcPorts)
	if err != nil {
		return err
	}
	services, serviceChecks, err := startServices(ctx, sup, s, c, sockets, dp, vpcPorts, hostHealth, hostFirewall, enforcer)
	if err != nil {
		return err
	}
	startRelayPolicy(ctx, sup, enforcer)
	setup := podSetup{gateway, probes, routed, serviceChecks, enforcer}
	if err := startCNI(ctx, sup, s, c, sockets, dp, serviceRanges.Current(), setup); err != nil {
		return err
	}
	// The Services are in the maps by now, so an address is served from the moment that it is announced.
	if err := startLoadBalancer(ctx, sup, s, c, services, announcer, hostFirewall); err != nil {
		return err
	}
	// Every part has named its ports by now, so a new agent closes none for a moment.
	startFirewall(ctx, sup, c.view, hostFirewall)

	replicas, err := startEgress(ctx, sup, s, c, dp, announcer, bfdSessions)
	if err != nil {
		return err
	}
	serveRoutingReport(sup, c.view, replicas)
	tracer := newTracer(s, c.view, dp, services, routed, replicas)
	tracer.Policies, tracer.SharesExceeded = policies, exceeded.Concerning
	serveTrace(sup, tracer)
	serveFlows(sup, c.view, dp, routed, tracer)

	// Every part has named its routes by now. A neighbour drops those routes
	// of the previous agent that a new session does not begin with.
	startBGP(ctx, sup, announcer)
	sockets.CloseUnused()
	return nil
}
