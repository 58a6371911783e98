package flows

import (
	"context"
	"net/netip"
	"strings"
	"testing"

	"github.com/weftnet/weft/agent/internal/debug/tap"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

func TestTheProxysRefusalsAreShownOnce(t *testing.T) {
	refusal := agentapi.Refusal{
		Gateway: problem.Ref{Kind: "Gateway", Namespace: "edge", Name: "public"}, Vpc: "red", Protocol: "tcp", Reason: "closed",
		Server: agentapi.TraceEnd{Object: testPod("a", "red", "10.0.0.1").Ref, Address: netip.MustParseAddr("10.0.0.1"), Port: 80},
	}
	refusals := func(context.Context) ([]agentapi.Refusal, error) { return []agentapi.Refusal{refusal}, nil }
	w := newWatch(&Monitor{Datapath: &fake{}, Refusals: refusals}, agentapi.FlowsRequest{Pod: "ns/a", Verdict: agentapi.FlowDropped})
	for _, step := range []struct {
		count uint64
		want  string
	}{{7, ""}, {10, "closed; the proxy has refused 3"}, {10, ""}, {2, "closed; the proxy has refused 2"}} {
		refusal.Count = step.count
		var got []string
		for _, f := range w.report(t.Context()).Flows {
			got = append(got, f.Reason)
		}
		if strings.Join(got, "|") != step.want {
			t.Errorf("at a count of %d: got %q, want %q", step.count, got, step.want)
		}
	}
}

// relayJudge passes only what a node's port sends with the TTL of an admitted client.
type relayJudge struct{ fake }

func (*relayJudge) Name(_, _ string, at netip.AddrPort) problem.Ref {
	if at.Addr().String() != "100.127.64.2" {
		return problem.Ref{}
	}
	return problem.Ref{Kind: "Node", Name: "node1"}
}

func (*relayJudge) Trace(_ context.Context, r agentapi.TraceRequest) (agentapi.Trace, error) {
	if r.TTL == network.AdmittedTTL && r.Source == "100.127.64.2" && r.Vpc == "red" {
		return agentapi.Trace{Verdict: agentapi.TraceDelivered}, nil
	}
	return agentapi.Trace{Verdict: agentapi.TraceDropped}, nil
}

func TestARelayedConnectionIsTracedWithItsTTL(t *testing.T) {
	t.Run("from the node's port", func(t *testing.T) { testRelayedConnection(t, netip.MustParseAddrPort("100.127.64.2:5000")) })
	t.Run("from a client that the pod sees", func(t *testing.T) { testRelayedConnection(t, netip.MustParseAddrPort("203.0.113.9:5000")) })
}

func testRelayedConnection(t *testing.T, client netip.AddrPort) {
	for ttl, wantDropped := range map[uint8]bool{network.AdmittedTTL - 1: false, network.ProxyTTL - 1: true} {
		w := newWatch(&Monitor{Datapath: &fake{}}, agentapi.FlowsRequest{})
		w.cluster, w.explained = &relayJudge{}, map[agentapi.TraceRequest]explanation{}
		syn := header{protocol: "tcp", src: client, dst: netip.MustParseAddrPort("10.0.0.1:80"), role: opens, ttl: ttl}
		w.count(testPod("a", "red", "10.0.0.1"), syn, tap.Frame{})
		flows := w.report(t.Context()).Flows
		if len(flows) != 1 || flows[0].Client.Address != client.Addr() || (flows[0].Verdict == agentapi.FlowDropped) != wantDropped {
			t.Errorf("with the TTL %d: got %+v", ttl, flows)
		}
	}
}
