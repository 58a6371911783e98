package servicecidr

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/networktest"
)

func object(name string, cidrs ...string) *networkingv1.ServiceCIDR {
	return &networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: cidrs}}
}

func subnet(vpc, block string, used float64) *kubeovnv1.Subnet {
	return &kubeovnv1.Subnet{
		ObjectMeta: metav1.ObjectMeta{Name: "shop" + vpc + fmt.Sprint(used)},
		Spec:       kubeovnv1.SubnetSpec{Vpc: vpc, CIDRBlock: block}, Status: kubeovnv1.SubnetStatus{V4UsingIPs: used},
	}
}

func TestTheClustersRangesReplaceTheFlag(t *testing.T) {
	subnets := []*kubeovnv1.Subnet{subnet("", "10.50.0.0/24", 1), subnet("", "10.43.0.0/24", 0), subnet("blue", "10.43.0.0/24", 1)}
	for _, c := range []struct {
		objects      []*networkingv1.ServiceCIDR
		want, refuse string
	}{
		{nil, "10.96.0.0/12", ""},
		{[]*networkingv1.ServiceCIDR{object("extra", "10.1.0.0/24"), object("kubernetes", "fd00::/112", "10.43.0.0/16")}, "10.43.0.0/16,10.1.0.0/24", ""},
		{[]*networkingv1.ServiceCIDR{object("kubernetes", "10.0.0.0/8")}, "10.96.0.0/12", "overlaps 10.16.0.0/16 of the chart's network.podCIDR"},
		{[]*networkingv1.ServiceCIDR{object("kubernetes", "10.43.0.0/16"), object("x", "10.50.0.0/16")}, "10.43.0.0/16", "10.50.0.0/24 of Subnet shop1"},
	} {
		got, err := Adopt(network.DefaultConfig(), c.objects, subnets)
		if network.Join(got.ServiceCIDR) != c.want || (err == nil) != (c.refuse == "") || !strings.Contains(fmt.Sprint(err), c.refuse) {
			t.Errorf("got %v and %v, want %s and %q", got.ServiceCIDR, err, c.want, c.refuse)
		}
	}
}

func TestAClusterWithoutTheAPIKeepsTheFlag(t *testing.T) {
	api := kubetest.New(t)
	api.Put(object("kubernetes", "10.43.0.0/16"))
	older := httptest.NewServer(http.NotFoundHandler())
	defer older.Close()
	olderClient, err := kube.NewClient(&rest.Config{Host: older.URL})
	if err != nil {
		t.Fatal(err)
	}
	for want, client := range map[string]*kube.Client{"10.43.0.0/16": api.Client(), "10.96.0.0/12": olderClient} {
		tracker, err := Follow(t.Context(), client, network.DefaultConfig(), slog.New(slog.DiscardHandler))
		got := tracker.Current()
		if err != nil || network.Join(got.ServiceCIDR) != want {
			t.Errorf("got %v and %v, want %s", got.ServiceCIDR, err, want)
		}
	}
}

func TestTrackerFollowsNewRanges(t *testing.T) {
	cidr := func(name, prefix string) *networkingv1.ServiceCIDR {
		return &networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{prefix}}}
	}
	api := kubetest.New(t)
	api.Put(cidr("kubernetes", "10.43.0.0/16"))
	tracker, err := Follow(t.Context(), api.Client(), networktest.Config(t), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	applied := make(chan string, 1)
	tracker.Apply(t.Context(), func(ranges network.Config) { applied <- network.Join(ranges.ServiceCIDR) })
	expect := func(want string) {
		t.Helper()
		if got := <-applied; got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
	expect("10.43.0.0/16")
	api.Put(cidr("more", "10.44.0.0/16"))
	expect("10.43.0.0/16,10.44.0.0/16")
	if tracker.Current().CheckBackend(network.DefaultVpc, netip.MustParseAddr("10.44.0.1")) == nil {
		t.Error("the proxy would dial a ClusterIP of the second range")
	}
	api.Delete(cidr("more", "10.44.0.0/16"))
	expect("10.43.0.0/16")
}
