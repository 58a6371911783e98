package agent

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/bgp"
	"github.com/weftnet/weft/internal/agentapi"
)

// bfdHandoverGrace is how long BFD peers are asked to wait for the next agent.
const bfdHandoverGrace = 30 * time.Second

// prepareBGP lets the features that start later say what they announce.
func prepareBGP(ctx context.Context, n *node) error {
	endpoint := bfd.NewEndpoint(bfd.Config{Listen: n.handover.ListenPacket})
	n.bgp = bgp.NewAnnouncer(ctx, bgp.Config{
		Kube: n.kube, View: n.view, Namespace: n.config.Namespace, NodeName: n.config.NodeName,
		BFD: endpoint, Log: n.log.With("part", "BGP"),
	})
	n.closers = append(n.closers, func() {
		// With no successor the node may be shutting down, and its peers should notice at once.
		var grace time.Duration
		if errors.Is(context.Cause(ctx), errSuperseded) {
			grace = bfdHandoverGrace
		}
		endpoint.Detach(grace)
		n.bgp.Detach()
	})
	n.bfd.Add("BGP", endpoint.Sessions)
	n.metrics.MustRegister(&n.bfd, n.bgp)
	agentapi.Handle(n.api, "GET /v1/bfd", func(*http.Request) ([]agentapi.BFDSession, error) { return n.bfd.Report(), nil })
	agentapi.Handle(n.api, "GET /v1/bgp", func(*http.Request) (agentapi.BGP, error) { return n.bgp.Report(), nil })
	return nil
}

// startBGP comes after every feature that announces, because a neighbour drops
// those routes of the previous agent that a new session does not begin with.
func startBGP(ctx context.Context, n *node) error {
	synced := n.reconcile(ctx, "BGP", n.bgp.Wake(), n.bgp.Sync)
	n.checks.Advise("BGP", func() error { return errors.Join(synced(), n.bgp.Health()) })
	return nil
}
