package bgp

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/network"
)

func describeRoutes(routes []Route) string {
	var lines []string
	for _, route := range routes {
		lines = append(lines, fmt.Sprint(route.Prefix, " ", route.Owner))
	}
	return strings.Join(lines, ", ")
}

func TestOwnersShareANeighbourAndCannotDisplaceItsSession(t *testing.T) {
	slower, rival := plain, plain
	slower.HoldTime, rival.LocalASN = 2*plain.HoldTime, 65099
	resolve := func(name string) (bgpconf.Conf, error) {
		settings, found := map[string]bgpconf.Settings{"plain": plain, "slower": slower, "rival": rival}[name]
		if !found {
			return bgpconf.Conf{}, errors.New("does not exist")
		}
		return bgpconf.Conf{Settings: settings, Neighbours: []netip.Addr{routerV4}}, nil
	}
	p := newPlan(map[string]Announcement{
		"a": {Conf: "rival", Routes: []Route{{Prefix: prefix("10.1.0.0/16")}}},
		"b": {Conf: "slower", Routes: []Route{{Prefix: prefix("10.2.0.0/16")}}},
		"c": {Conf: "plain", Routes: []Route{{Prefix: prefix("10.3.0.0/16"), Owner: "named"}}},
		"d": {Conf: "absent", Routes: []Route{{Prefix: prefix("10.4.0.0/16")}}},
	}, map[netip.Addr]Peering{routerV4: {Settings: plain}}, resolve)

	if got := p.peerings[routerV4]; got.Settings != plain || describeRoutes(got.Routes) != "10.2.0.0/16 b, 10.3.0.0/16 named" {
		t.Errorf("the peering is %+v", got)
	}
	if len(p.faults) != 2 || p.faults["a"] == nil || p.faults["d"] == nil {
		t.Errorf("the faults are %v", p.faults)
	}
}

func TestAnnotatedRoutes(t *testing.T) {
	meta := func(name, scope string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Annotations: map[string]string{network.AnnotationBGP: scope}}
	}
	input := network.Input{
		Vpcs: []*kubeovnv1.Vpc{{ObjectMeta: meta("tenant", "")}},
		Subnets: []*kubeovnv1.Subnet{
			{ObjectMeta: meta("cluster", "true"), Spec: kubeovnv1.SubnetSpec{CIDRBlock: "10.1.0.0/24,fd00:1::/64"}},
			{ObjectMeta: meta("local", "local"), Spec: kubeovnv1.SubnetSpec{CIDRBlock: "10.2.0.0/24"}},
			{ObjectMeta: meta("quiet", ""), Spec: kubeovnv1.SubnetSpec{CIDRBlock: "10.3.0.0/24"}},
			{ObjectMeta: meta("foreign", "cluster"), Spec: kubeovnv1.SubnetSpec{Vpc: "tenant", CIDRBlock: "10.4.0.0/24"}},
		},
	}
	model, _ := network.Resolve(network.DefaultConfig(), input)
	var pods []*corev1.Pod
	records := make(map[*corev1.Pod]*network.Record)
	for _, p := range []struct{ name, scope, subnet, node, address string }{
		{"inherits", "", "cluster", "far", "10.1.0.2/24"},
		{"opts-out", "false", "cluster", "here", "10.1.0.3/24"},
		{"here", "", "local", "here", "10.2.0.2/24"},
		{"elsewhere", "", "local", "far", "10.2.0.3/24"},
		{"unasked", "", "quiet", "here", "10.3.0.2/24"},
		{"asks", "cluster", "quiet", "far", "10.3.0.3/24"},
		{"typo", "yes", "local", "here", "10.2.0.4/24"},
		{"tenant", "true", "foreign", "here", "10.4.0.2/24"},
	} {
		pod := &corev1.Pod{ObjectMeta: meta(p.name, p.scope)}
		pods = append(pods, pod)
		records[pod] = &network.Record{Subnet: p.subnet, Vpc: model.Subnets[p.subnet].Vpc, Node: p.node, Addresses: []netip.Prefix{prefix(p.address)}}
	}
	pods = append(pods, &corev1.Pod{ObjectMeta: meta("no-record", "true")})

	routes, problems := annotatedRoutes(model, input.Subnets, "here", pods, func(pod *corev1.Pod) *network.Record { return records[pod] })
	want := "10.1.0.0/24 Subnet/cluster, fd00:1::/64 Subnet/cluster, 10.1.0.2/32 Pod/inherits, 10.2.0.2/32 Pod/here, 10.3.0.3/32 Pod/asks"
	if got := describeRoutes(routes); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	var faulted []string
	for _, p := range problems {
		faulted = append(faulted, p.Object.String())
	}
	if diff := cmp.Diff([]string{"Subnet/foreign", "Pod/typo", "Pod/tenant"}, faulted); diff != "" {
		t.Error(diff)
	}
}
