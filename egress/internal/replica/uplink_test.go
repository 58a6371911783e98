package replica

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

// The kernel interrupts a listing of devices when one comes or goes, as a pod's do.
func TestPodsComingAndGoingAreNoFaultOfAVLANUplink(t *testing.T) {
	node := nstest.NewHost(t)
	node.IP("link add eth1 up type veth peer far\nlink add tagged up type veth peer bridged")
	path := filepath.Join(t.TempDir(), "replica")
	s, err := openNamespace(path, node.NS, true)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		s.close()
		if err := Destroy(path); err != nil {
			t.Error(err)
		}
	})
	// A kernel without the 8021q module falls back on this.
	bridge := func(_ string, _ int, claim bool) (string, error) {
		if claim {
			return "tagged", nil
		}
		return "", nil
	}
	host, err := openHandle(node.NS, unix.NETLINK_ROUTE)
	if err != nil {
		t.Fatal(err)
	}
	defer host.Close()
	var churn sync.WaitGroup
	defer churn.Wait()
	churned := make(chan struct{})
	churn.Go(func() {
		defer close(churned)
		for i := range 100 {
			pair := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: fmt.Sprint("pod", i)}, PeerName: fmt.Sprint("peer", i)}
			if err := host.LinkAdd(pair); err != nil {
				t.Error(err)
			}
		}
	})
	uplink := plan.Uplink{Interface: "eth1", VLAN: 7}
	for {
		select {
		case <-churned:
			if parent, err := s.findParent(uplink, bridge); parent == nil {
				t.Fatalf("no parent on a quiet node: %v", err)
			}
			return
		default:
		}
		if _, err := s.findParent(uplink, bridge); errors.As(err, new(plan.Fault)) {
			t.Fatalf("the uplink counts as broken: %v", err)
		}
	}
}
