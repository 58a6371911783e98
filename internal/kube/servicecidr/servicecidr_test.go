package servicecidr

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/kubetest"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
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
		got, err := Read(t.Context(), client, network.DefaultConfig(), slog.New(slog.DiscardHandler))
		if err != nil || network.Join(got.ServiceCIDR) != want {
			t.Errorf("got %v and %v, want %s", got.ServiceCIDR, err, want)
		}
	}
}

func TestTrackerFollowsNewRangesAndAsksForARestart(t *testing.T) {
	cidr := func(name, prefix string) *networkingv1.ServiceCIDR {
		return &networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{prefix}}}
	}
	api := kubetest.New(t)
	api.Put(cidr("kubernetes", "10.43.0.0/16"))
	client, wake := api.Client(), kube.NewTrigger()
	tracker := NewTracker(networktest.Config(t), client.Informers.Subnets(t.Context()))
	served, err := tracker.Start(t.Context(), client, slog.New(slog.DiscardHandler), wake.Fire)
	if got := network.Join(tracker.Current().ServiceCIDR); !served || err != nil || got != "10.43.0.0/16" || tracker.Unchanged() != nil {
		t.Fatalf("Start gave %v, %v and the ranges %s", served, err, got)
	}
	api.Put(cidr("more", "10.44.0.0/16"))
	nstest.Eventually(t, func() error {
		err := tracker.Sync(t.Context())
		if got := network.Join(tracker.Current().ServiceCIDR); got != "10.43.0.0/16,10.44.0.0/16" {
			return errors.New("the ranges are " + got)
		}
		return err
	})
	if err := tracker.Unchanged(); err == nil || !strings.Contains(err.Error(), "restart the agents") {
		t.Errorf("with a new range the check gives %v", err)
	}
}
