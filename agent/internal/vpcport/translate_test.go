package vpcport

import (
	"net/netip"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/northbound"
)

func demand(node, join string, vpcs ...string) Demand {
	return Demand{Join: &network.Record{Node: node, Addresses: []netip.Prefix{netip.MustParsePrefix(join)}}, Vpcs: vpcs}
}

func TestPortsTakeTheirAddressesFromTheJoinAddress(t *testing.T) {
	model, _ := network.Resolve(network.DefaultConfig(), network.Input{
		Vpcs:    []*kubeovnv1.Vpc{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}, {ObjectMeta: metav1.ObjectMeta{Name: "empty"}}},
		Subnets: []*kubeovnv1.Subnet{{ObjectMeta: metav1.ObjectMeta{Name: "net"}, Spec: kubeovnv1.SubnetSpec{Vpc: "a", CIDRBlock: "10.0.0.0/24"}}},
	})
	units, problems := Translate(model, []Demand{
		demand("first", "100.64.0.2/16", "a", "empty", "absent", network.DefaultVpc),
		demand("last", "100.64.31.254/16", "a"),
		demand("wrapped", "100.64.31.255/16", "a"),
	})
	if len(problems) != 1 || problems[0].Object.Name != "wrapped" {
		t.Errorf("the problems are %v", problems)
	}
	rows := northbound.Dump(units)
	for _, want := range []string{"networks=[100.127.64.1/18]", "06:00:00:00:00:02 100.127.64.2 100.127.96.2]", "06:00:00:00:1f:fe 100.127.95.254 100.127.127.254]"} {
		if !strings.Contains(rows, want) {
			t.Errorf("no row has %s", want)
		}
	}
	if len(units) != 1 || strings.Contains(rows, "wrapped") || strings.Contains(rows, "ip6") {
		t.Errorf("there are rows that nothing needs:\n%s", rows)
	}
}
