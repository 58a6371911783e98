package notice

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
)

const name = "weft-egress-0123456789ab"

func newPlan() *plan.Plan {
	return &plan.Plan{
		Format: plan.Format, UID: "uid", Key: []byte("key"), EgressIPs: []plan.EgressIP{{Index: 0}, {Index: 1}},
		Inside:   plan.Inside{Hops: plan.Hops{netip.MustParsePrefix("169.254.0.0/28"), netip.MustParsePrefix("fd00::/124")}},
		Replicas: []plan.Replica{{Node: "n1", NodeMAC: "02:00:00:00:00:01"}},
	}
}

// holding is the state of a node's replica that holds the second egress IP.
func holding(node string, sequence uint64) failover.Heartbeat {
	return failover.Heartbeat{Sender: failover.ID(plan.ReplicaID(node)), Sequence: sequence, Held: failover.EgressIPSet(0).With(1)}
}

// testNode records what its Board steers.
type testNode struct {
	*Board
	behind bool

	mu      sync.Mutex
	steered []string
}

func newNode(p *plan.Plan, netns string) *testNode {
	n, stored := &testNode{}, map[string]string{name: plan.Encode(p), "unreadable": "{"}
	n.Board = New(Config{
		Netns: netns, Logger: slog.New(slog.DiscardHandler), Stored: func(name string) string { return stored[name] },
		Steer: func(router net.HardwareAddr, hops []netip.Addr, to net.HardwareAddr) bool {
			n.mu.Lock()
			defer n.mu.Unlock()
			n.steered = append(n.steered, fmt.Sprint(router, hops, to))
			return n.behind
		},
	})
	return n
}

func (n *testNode) take() (steered []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	steered, n.steered = n.steered, nil
	return steered
}

func TestOnlyASoundNoticeSteers(t *testing.T) {
	p, forged := newPlan(), newPlan()
	forged.Key = []byte("guess")
	n, sound := newNode(p, ""), encode(name, p, holding("n1", 5))
	n.receive(sound)
	want := fmt.Sprint(p.RouterMAC(), " [169.254.0.3 fd00::3] ", p.NextHopMAC(plan.ReplicaID("n1"), 1))
	if got := n.take(); !slices.Equal(got, []string{want}) {
		t.Fatalf("a notice steers %q, want %q", got, want)
	}
	later := encode(name, p, holding("n1", 6))
	unsound := map[string][]byte{
		"a replay":           sound,
		"an earlier one":     encode(name, p, holding("n1", 4)),
		"another key":        encode(name, forged, holding("n1", 6)),
		"a heartbeat":        slices.Concat(later[:2+len(name)], holding("n1", 6).Sign(p.Key)),
		"an unknown plan":    encode("unknown", p, holding("n1", 6)),
		"an unreadable plan": encode("unreadable", p, holding("n1", 6)),
	}
	for length := range later {
		unsound[fmt.Sprint("the first ", length, " bytes")] = later[:length]
	}
	for what, notice := range unsound {
		n.receive(notice)
		if got := n.take(); got != nil {
			t.Errorf("%s steers %q", what, got)
		}
	}
	n.receive(encode(name, p, holding("n2", 1)))
	if len(n.take()) != 1 {
		t.Error("one node's sequence holds back another's notice")
	}
}

func TestACentralizedSubnetIsSteeredToTheNodesPort(t *testing.T) {
	p := newPlan()
	p.Outside.ViaNode = true
	n := newNode(p, "")
	n.receive(encode(name, p, holding("n1", 1)))
	n.receive(encode(name, p, holding("not in the plan", 1)))
	if got, want := n.take(), fmt.Sprint(p.RouterMAC(), " [169.254.0.3 fd00::3] 02:00:00:00:00:01"); !slices.Equal(got, []string{want}) {
		t.Errorf("the notices steer %q, want %q", got, want)
	}
}

func TestAGatewayAtRestSendsNothing(t *testing.T) {
	p, now := newPlan(), time.Now()
	n := newNode(p, "")
	for _, step := range []struct {
		what         string
		after        time.Duration
		epoch        uint32
		behind, sent bool
	}{
		{what: "the first announcement", sent: true},
		{what: "a quick repetition", after: restingGap - 1, sent: true},
		{what: "a slow repetition", after: restingGap},
		{what: "one while OVN is behind", after: restingGap, behind: true, sent: true},
		{what: "a new takeover", after: restingGap, epoch: 1, sent: true},
	} {
		holder := holding("n1", 1)
		now, holder.Epochs[1], n.behind = now.Add(step.after), step.epoch, step.behind
		n.Post(name, p, holder)
		if notices, steered := n.takePosted(now), n.take(); len(notices) == 1 != step.sent || len(steered) != 1 {
			t.Errorf("%s gives %d notices, and steers %q on its own node", step.what, len(notices), steered)
		}
	}
}

func TestNoticesCrossAPortThatComesAndGoes(t *testing.T) {
	p, hosts := newPlan(), []*nstest.Host{nstest.NewHost(t), nstest.NewHost(t)}
	sender, receiver := newNode(p, hosts[0].Path), newNode(p, hosts[1].Path)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { sender.Run(ctx) })
	running.Go(func() { receiver.Run(ctx) })
	var sequence uint64
	for _, holder := range []string{"n1", "n2"} {
		hosts[0].IP("link add %s up type veth peer name %[1]s netns %s", network.JoinInterface, hosts[1].Path)
		hosts[1].IP("link set %s up", network.JoinInterface)
		nstest.Eventually(t, func() error {
			sequence++
			sender.Post(name, p, holding(holder, sequence))
			want := fmt.Sprint(p.RouterMAC(), p.Inside.Hops.NextHops(1), p.NextHopMAC(plan.ReplicaID(holder), 1))
			if !slices.Contains(receiver.take(), want) {
				return fmt.Errorf("no notice from %s arrives", holder)
			}
			return nil
		})
		hosts[0].IP("link delete %s", network.JoinInterface)
	}
}
