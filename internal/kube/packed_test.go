package kube

import (
	"net"
	"net/netip"
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/network"
)

func TestAStoredIPLosesNothing(t *testing.T) {
	record := network.Record{
		Name: "web-0.shop", Namespace: "shop", Pod: "web-0", PodUID: "pod-uid", StatefulSet: "web",
		Node: "node1", Vpc: "blue", Subnet: "net", MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1},
		Addresses: []netip.Prefix{netip.MustParsePrefix("10.0.0.2/24"), netip.MustParsePrefix("fd00::2/64")},
	}
	for name, c := range map[string]struct {
		edit   func(*kubeovnv1.IP)
		packed bool
	}{
		"as the leader writes it": {func(*kubeovnv1.IP) {}, true},
		"with no labels":          {func(ip *kubeovnv1.IP) { ip.Labels = nil }, true},
		"with another annotation": {func(ip *kubeovnv1.IP) { ip.Annotations["note"] = "" }, true},
		"with a finalizer":        {func(ip *kubeovnv1.IP) { ip.Finalizers = []string{"kubeovn.io/controller"} }, false},
		"being deleted":           {func(ip *kubeovnv1.IP) { ip.DeletionTimestamp = new(metav1.Now()) }, false},
		"with attachments":        {func(ip *kubeovnv1.IP) { ip.Spec.AttachIPs = []string{"10.1.0.2"} }, false},
		"with the separator":      {func(ip *kubeovnv1.IP) { ip.Spec.PodName = "a" + separator + "b" }, false},
	} {
		ip := record.Object()
		ip.UID, ip.ResourceVersion, ip.Generation, ip.CreationTimestamp = "uid", "7", 2, metav1.Now()
		c.edit(ip)
		item := toStored(ip.DeepCopy())
		if _, packed := item.(*packedIP); packed != c.packed {
			t.Errorf("%s: packed is %v", name, packed)
		}
		if got, _ := fromStored[*kubeovnv1.IP](item); !reflect.DeepEqual(got, ip) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, ip)
		}
		if key, err := cache.MetaNamespaceKeyFunc(item); key != ip.Name || metadataOf(item).GetResourceVersion() != "7" {
			t.Errorf("%s: the informer files it under %q, %v", name, key, err)
		}
	}
}
