package shares

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/agent/internal/datapath"
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/network"
)

func TestUsersAreNamed(t *testing.T) {
	var events []string
	r := &Reporter{
		Node: "node1",
		Record: func(port string) *network.Record {
			return map[string]*network.Record{"web.shop": {Namespace: "shop", Pod: "web", Vpc: "red"}}[port]
		},
		Service: func(_, name string) *corev1.ObjectReference {
			return &corev1.ObjectReference{Kind: "Service", Name: name}
		},
		Warn: func(object *corev1.ObjectReference, _ string) { events = append(events, object.Kind+"/"+object.Name) },
	}
	now, outsider := time.Now(), netip.MustParseAddr("192.0.2.9")
	for _, c := range []struct {
		refusal     bpf.Refusal
		user, event string
	}{
		{bpf.Refusal{Level: bpf.LevelClient, Port: "web.shop"}, "Pod shop/web", "[Pod/web]"},
		{bpf.Refusal{Level: bpf.LevelNamespace, Port: "web.shop"}, "namespace shop", "[Pod/web]"},
		{bpf.Refusal{Level: bpf.LevelVpc, Port: "web.shop"}, "Vpc red", "[Pod/web]"},
		{bpf.Refusal{Level: bpf.LevelClient, Service: "shop/db", Source: outsider}, "client 192.0.2.9 of Service shop/db", "[Service/db]"},
		{bpf.Refusal{Level: bpf.LevelNamespace, Service: "shop/db"}, "namespace shop", "[Service/db]"},
		{bpf.Refusal{Level: bpf.LevelNamespace, Service: "shop/db", Source: outsider}, "outside traffic to namespace shop", "[Service/db]"},
		{bpf.Refusal{Level: bpf.LevelClient, Source: outsider}, "client 192.0.2.9", "[]"},
	} {
		events, c.refusal.Resource = nil, bpf.Conntrack
		for range 2 {
			if err := r.Report([]bpf.Refusal{c.refusal}, now); !strings.HasPrefix(fmt.Sprint(err), c.user+" has had its share of conntrack on node1") {
				t.Errorf("got %v, want it to name %s", err, c.user)
			}
		}
		if fmt.Sprint(events) != c.event {
			t.Errorf("%s: Events for %v, want %s", c.user, events, c.event)
		}
	}
	if err := r.Report([]bpf.Refusal{{Level: bpf.LevelClient, Veth: 7}}, now); err != nil {
		t.Errorf("a pod that has gone is reported: %v", err)
	}
}

func TestATraceIsToldOfItsSendersShares(t *testing.T) {
	r := &Reporter{
		Record: func(port string) *network.Record {
			pod, namespace, _ := strings.Cut(port, ".")
			return &network.Record{Namespace: namespace, Pod: pod, Vpc: "red"}
		},
		Warn: func(*corev1.ObjectReference, string) {},
	}
	_ = r.Report([]bpf.Refusal{
		{Resource: bpf.Connections, Level: bpf.LevelClient, Port: "web.shop"}, {Resource: bpf.Conntrack, Level: bpf.LevelNamespace, Port: "web.shop"},
	}, time.Now())
	for port, want := range map[string]int{"web.shop": 2, "db.shop": 1, "web.bank": 0} {
		if got := r.Concerning(port); len(got) != want {
			t.Errorf("%s is told %q", port, got)
		}
	}
}

func TestSendersAreThePodsThatReachThisNodesKernel(t *testing.T) {
	model := &network.Model{Vpcs: map[string]*network.Vpc{
		network.DefaultVpc: {Subnets: []*network.Subnet{{Name: "plain"}, {Name: "central", Central: &network.CentralGateway{}}}},
		"red":              {Subnets: []*network.Subnet{{Name: "red"}}},
		"blue":             {Subnets: []*network.Subnet{{Name: "blue"}}},
	}}
	var ips []*kubeovnv1.IP
	for _, name := range []string{"plain here", "plain there", "central there", "red there", "blue there"} {
		subnet, node, _ := strings.Cut(name, " ")
		ips = append(ips, (&network.Record{
			Name: name, Holder: network.HolderPod, Namespace: "shop", Pod: "web", Node: node, Subnet: subnet, Vpc: "any", MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1},
			Addresses: []netip.Prefix{netip.MustParsePrefix("10.0.0.2/24")}, Gateways: []netip.Addr{netip.MustParseAddr("10.0.0.1")},
		}).Object())
	}
	ports := []datapath.Port{{VPC: "red", Forwards: true, Netns: "/replica"}, {VPC: network.DefaultVpc, Forwards: true}, {VPC: "blue", Netns: "/pod"}}
	var got []string
	for _, s := range Senders(model, ports, nil, func() []*kubeovnv1.IP { return ips }, "here") {
		got = append(got, s.Port)
	}
	if want := []string{"plain here", "central there", "red there"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
