package agent

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/weftnet/weft/agent/internal/debug/bfdreport"
	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/bgp"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/handover"
)

// bfdHandoverGrace is how long BFD peers are asked to wait for the next agent.
const bfdHandoverGrace = 30 * time.Second

// newAnnouncer returns what takes the other parts' routes, and what takes their BFD sessions for "weft bfd".
// It opens no session before startBGP.
func newAnnouncer(
	ctx context.Context, sup *supervisor.Supervisor, s settings, c cluster, sockets *handover.Role,
) (*bgp.Announcer, *bfdreport.Sources) {
	endpoint := bfd.NewEndpoint(bfd.Config{Listen: sockets.ListenPacket})
	announcer := bgp.NewAnnouncer(ctx, bgp.Config{
		Kube: c.client, View: c.view, Passwords: c.bgpPasswords, Namespace: s.Namespace, NodeName: s.NodeName,
		StateFile: bgpStateFile, BFD: endpoint, Log: sup.Log.With("part", "BGP"),
	})
	sup.OnStop(func() {
		// With no successor the node may be shutting down, and its peers should notice at once.
		var grace time.Duration
		superseded := errors.Is(context.Cause(ctx), errSuperseded)
		if superseded {
			grace = bfdHandoverGrace
		}
		endpoint.Detach(grace)
		announcer.Detach(superseded)
	})
	sessions := new(bfdreport.Sources)
	sessions.Add("BGP", endpoint.Sessions)
	sup.Metrics.MustRegister(sessions, announcer)
	agentapi.Handle(sup.API, "GET /v1/bfd", func(*http.Request) ([]agentapi.BFDSession, error) { return sessions.Report(), nil })
	agentapi.Handle(sup.API, "GET /v1/bgp", func(*http.Request) (agentapi.BGP, error) { return announcer.Report(), nil })
	return announcer, sessions
}

func startBGP(ctx context.Context, sup *supervisor.Supervisor, announcer *bgp.Announcer) {
	synced := sup.Reconcile(ctx, "BGP", announcer.Wake(), announcer.Sync)
	sup.Checks.Advise("BGP", func() error { return errors.Join(synced(), announcer.Health()) })
}
