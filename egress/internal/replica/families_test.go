package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/garp"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

// It passes as it is on a kernel without IPv6. On any other, only namespaces.HasIPv6 says that there is none.
func TestAKernelWithoutIPv6RunsIPv4Gateways(t *testing.T) {
	hasIPv6 := namespaces.HasIPv6
	namespaces.HasIPv6 = func() bool { return false }
	t.Cleanup(func() { namespaces.HasIPv6 = hasIPv6 })
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}

	node, outside := nstest.NewHost(t), nstest.NewHost(t)
	node.IP("link add eth1 up type veth peer eth0 netns %s", outside.Path)
	outside.IP("link set eth0 up\naddr add 192.0.2.1/24 dev eth0\naddr add %s dev lo", servers[0])
	(&rig{t: t}).serve(outside)
	p := twoIPPlan()
	config := Config{
		Node: "node0", Path: filepath.Join(t.TempDir(), "replica"), Host: node.NS, HostLink: "hostend",
		NodeNetwork: func(context.Context) error { return nil }, Changed: func() {}, Logger: slog.New(slog.DiscardHandler),
	}
	replica, err := Open(config)
	must(err)
	t.Cleanup(func() { must(replica.Leave()) })
	if fault, _ := errors.AsType[plan.Fault](replica.Apply(p, 1400)); !fault.Lasting || !strings.Contains(fault.Message, "ipv6.disable=1") {
		t.Errorf("a dual-stack gateway has the fault %+v", fault)
	}

	p = twoIPPlan()
	p.Outside.Prefixes, p.Outside.Gateways, p.Replicas = p.Outside.Prefixes[:1], p.Outside.Gateways[:1], p.Replicas[:1]
	p.EgressIPs = []plan.EgressIP{{Home: "node0", Internal: p.EgressIPs[0].Internal[:1], External: p.EgressIPs[0].External[:1]}}
	must(replica.Apply(p, 1400))
	// The node stands in for the VPC's router and its pod.
	node.IP("link set hostend address %s\naddr add 100.65.0.1/28 dev hostend\naddr add %s dev lo\nroute add default via 100.65.0.2", p.RouterMAC(), pods[0][0])
	nstest.Eventually(t, func() error {
		conn, err := dial(node, pods[0][0], servers[0])
		if err != nil {
			return err
		}
		defer conn.Close()
		return seenAs(conn, p.EgressIPs[0].External[0])
	})
	addresses, err := replica.namespace.addresses()
	must(err)
	for b := range addresses {
		if b.addr.Is6() {
			t.Errorf("%s has %s", b.device, b.addr)
		}
	}

	// A centralized gateway's peers can tell that this kernel lives while its agent restarts.
	central := *p
	central.Outside, central.EgressIPs = plan.Outside{ViaNode: true}, []plan.EgressIP{{Home: "node0"}}
	must(replica.Apply(&central, 1400))
	link, err := garp.Open(node.NS, "hostend")
	must(err)
	defer link.Close()
	answers := make(chan garp.Answer, 1)
	link.Listen(func(answer garp.Answer) {
		if answer.Addr == p.Inside.Hops.ProbeAddr() {
			select {
			case answers <- answer:
			default:
			}
		}
	})
	nstest.Eventually(t, func() error {
		must(link.Query(p.Inside.Hops.ProbeAddr()))
		if len(answers) == 0 {
			return fmt.Errorf("nothing answers for %s", p.Inside.Hops.ProbeAddr())
		}
		return nil
	})
	if got, want := (<-answers).MAC.String(), p.InternalMAC(plan.ReplicaID("node0")).String(); got != want {
		t.Errorf("%s answered, want %s", got, want)
	}
}
