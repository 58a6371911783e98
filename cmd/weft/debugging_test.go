package main

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/problem"
)

// markup is text from a tenant that would end a label, and clear the screen.
const markup = "x\"] <b>\x1b[2J"

func TestTraceAndFlowsEscapeText(t *testing.T) {
	mux := http.NewServeMux()
	agentapi.Handle(mux, "POST /v1/trace", func(*http.Request) (agentapi.Trace, error) {
		return agentapi.Trace{
			There: []agentapi.TraceStep{{Detail: markup}}, Verdict: agentapi.TraceDropped, Reason: markup, Remedy: markup, Drift: []string{markup}, Notes: []string{markup},
		}, nil
	})
	agentapi.HandleStream(mux, "POST /v1/flows", func(_ context.Context, r agentapi.FlowsRequest, send func(agentapi.FlowReport) error) error {
		return send(agentapi.FlowReport{Flows: []agentapi.Flow{{Vpc: r.Pod, Reason: markup}}})
	})
	serveAgent(t, mux)
	for line, count := range map[string]int{"trace a/b c/d": 5, "flows --pod web": 1} {
		if out, err := runAgainstAgent(t, line); err != nil || strings.Contains(out, "\x1b") || strings.Count(out, `\x1b[2J`) != count {
			t.Errorf("%s gives %v and\n%s", line, err, out)
		}
	}
}

func TestCaptureWritesPcap(t *testing.T) {
	mux := http.NewServeMux()
	agentapi.HandleStream(mux, "POST /v1/capture", func(_ context.Context, r agentapi.CaptureRequest, send func(agentapi.CapturedFrame) error) error {
		if r.Pod != "default/web" {
			return errors.New("no such pod")
		}
		err := send(agentapi.CapturedFrame{Time: time.Now()})
		for err == nil {
			err = send(agentapi.CapturedFrame{Time: time.Now(), Data: []byte("frame"), Length: 1500})
		}
		return err
	})
	serveAgent(t, mux)
	path := filepath.Join(t.TempDir(), "out.pcap")
	if _, err := runAgainstAgent(t, "capture web --count 3 --write "+path); err != nil {
		t.Fatal(err)
	}
	if _, err := runAgainstAgent(t, "capture other --write "+path); err == nil || err.Error() != "no such pod" {
		t.Errorf("an unknown pod gives %v", err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	reader, err := pcapgo.NewReader(file)
	if err != nil {
		t.Fatalf("the failed capture has spoilt the file: %v", err)
	}
	for i := range 4 {
		if data, info, err := reader.ReadPacketData(); i < 3 && (string(data) != "frame" || info.Length != 1500) || i == 3 && !errors.Is(err, io.EOF) {
			t.Errorf("record %d is %q, %+v, %v", i, data, info, err)
		}
	}
}

func TestTopologyDrawings(t *testing.T) {
	addrs := func(text string) []netip.Addr { return []netip.Addr{netip.MustParseAddr(text)} }
	topology := buildTopology(
		[]agentapi.Vpc{
			{Name: "green", Peers: []string{"red"}, Problems: []problem.Problem{{Object: problem.Ref{Kind: "Subnet", Name: "bad"}, Class: problem.Invalid, Message: markup}}},
			{Name: "red", Peers: []string{"green"}, Routes: 1, Subnets: []agentapi.Subnet{{Name: "net", CIDRs: []netip.Prefix{netip.MustParsePrefix("10.0.1.0/24")}, Used: 2}}},
		},
		[]agentapi.EgressGateway{{Namespace: "red", Name: "out", Vpc: "red", Addresses: []agentapi.EgressAddress{{External: addrs("192.0.2.1"), Home: "a", Holder: "b"}}}},
		[]agentapi.Gateway{{Namespace: "edge", Name: "web", Programmed: true, Addresses: addrs("192.0.2.2"), Listeners: []agentapi.GatewayListener{{Protocol: "HTTP", Port: 80, Programmed: true}}}},
	)
	var got strings.Builder
	for _, as := range []string{"tree", "mermaid", "dot"} {
		drawings[as](&got, topology)
	}
	want, err := os.ReadFile("testdata/topology.txt")
	if diff := cmp.Diff(string(want), got.String()); err != nil || diff != "" {
		t.Errorf("%v\n%s\nThe drawings are:\n%s", err, diff, &got)
	}
}
