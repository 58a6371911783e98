package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/weftnet/weft/internal/agentapi"
)

const (
	startedAgent = "an agent that has started"
	readAgentLog = "read the log of container agent in this node's weft-agent pod"
)

// vital maps some advisory checks of "weft status" to their remedies. They do not make the
// agent unready, but they stop changes or pods, so here they count as failures.
var vital = map[string]string{
	"API server":     "check the API server, and this node's path to the chart's apiServer.host",
	"control plane":  "check the API server and OVN's northbound database; the leader's log has the details",
	"node routes":    "no pod of that Subnet can start on this node; do as the message says",
	"Service ranges": "do as the message says",
}

func (e *exam) checkAgent(ctx context.Context, r *report) string {
	status, err := within(ctx, e, e.agent.Status)
	if err != nil {
		r.fail("", err.Error(), readAgentLog)
	}
	for _, c := range status.Checks {
		switch {
		case c.OK:
		case !c.Advisory || vital[c.Name] != "":
			r.fail(c.Name, c.Message, cmp.Or(vital[c.Name], readAgentLog))
		default:
			r.warn(c.Name, c.Message, "unless the message says what to do, "+readAgentLog)
		}
	}
	return fmt.Sprintf("version %s is ready, and %s leads", status.Version, status.Leader)
}

func (e *exam) checkBFD(ctx context.Context, r *report) string {
	sessions, err := within(ctx, e, e.agent.BFD)
	if err != nil {
		return r.skip(startedAgent)
	}
	for _, s := range sessions {
		if s.State == "Up" {
			continue
		}
		remedy := "check that the peer runs BFD, and that UDP port 3784 (4784 for multihop) passes both ways"
		if s.PacketsReceived == 0 && s.PacketsDiscarded > 0 {
			remedy = "its packets arrive and are discarded; give both ends the same authentication and hop mode"
		}
		r.fail(s.Peer.String(),
			fmt.Sprintf("the session of %s is %s since %s: %s", s.Owner, s.State, s.Since.Format(time.RFC3339), s.Reason),
			remedy)
	}
	return count(len(sessions), "session") + " up"
}

func (e *exam) checkBGP(ctx context.Context, r *report) string {
	bgp, err := within(ctx, e, e.agent.BGP)
	if err != nil {
		return r.skip(startedAgent)
	}
	for _, s := range bgp.Sessions {
		if s.State != "Established" {
			r.fail(s.Neighbour.String(),
				fmt.Sprintf("the session is %s, which withholds %s: %s",
					s.State, count(len(s.Routes), "route"), cmp.Or(s.Fault, "the neighbour does not answer")),
				fmt.Sprintf("check that TCP port 179 passes, and that the neighbour is AS %d "+
					"and expects this node as AS %d with the same password",
					s.PeerASN, s.LocalASN))
		}
	}
	for _, problem := range bgp.Problems {
		r.warn("", problem, "correct the object that is named; 'weft bgp' shows what is announced")
	}
	return count(len(bgp.Sessions), "session") + " established"
}

func (e *exam) checkProxy(ctx context.Context, r *report) string {
	gateways, err := within(ctx, e, func(ctx context.Context) ([]agentapi.Gateway, error) {
		return agentapi.Get[[]agentapi.Gateway](ctx, agentapi.NewClient(e.ProxySocket), agentapi.GatewaysPath)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return "this node has none"
	} else if err != nil {
		r.fail("", "it does not answer at "+e.ProxySocket,
			"read the log of container proxy in this node's weft-agent pod; if the proxy was taken off this node, delete the socket")
	}
	return "answers, with " + count(len(gateways), "Gateway")
}
