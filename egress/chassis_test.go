package egress

import (
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/weftnet/weft/egress/internal/replica"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/ovntest"
)

// chassisRig has a pod and the replicas of nodes n1 and n2 on one real chassis, which is enough to show that OVN learns an egress IP's move.
type chassisRig struct {
	*tracer
	node, pod, outside *nstest.Host
	chassis            *ovntest.Chassis
}

// newChassisRig puts the pod on the Subnet "inside".
func newChassisRig(c *cluster, o *ovntest.OVN) *chassisRig {
	r := &chassisRig{tracer: newTracer(c, o), node: nstest.NewHost(c.t), pod: nstest.NewHost(c.t), outside: nstest.NewHost(c.t)}
	r.node.IP("link add eth1 up type veth peer eth1 netns %s\nlink add pod up type veth peer eth0 address 02:00:00:00:00:10 netns %s", r.outside.Path, r.pod.Path)
	r.outside.IP("link set eth1 up\naddr add 192.0.2.1/24 dev eth1\naddr add 2001:db8::1/64 dev eth1")
	r.pod.IP("link set eth0 up\naddr add 10.0.0.16/24 dev eth0\naddr add fd00::10/64 dev eth0\nroute add default via 10.0.0.1\nroute add default via fd00::1")
	r.chassis = o.Chassis("chassis", r.node.Path)
	r.chassis.Run("ovs-vsctl", "set", "Open_vSwitch", ".", fmt.Sprintf("external_ids:ovn-remote=%q", o.SB), "external_ids:ovn-bridge-datapath-type=netdev",
		"external_ids:ovn-encap-type=geneve", "external_ids:ovn-encap-ip=203.0.113.1", "--", "--may-exist", "add-br", "br-int", "--", "set", "Bridge", "br-int", "datapath_type=netdev", "fail_mode=secure")
	r.apply()
	o.Nbctl("lsp-add", "inside", "pod", "--", "lsp-set-addresses", "pod", "02:00:00:00:00:10 10.0.0.16 fd00::10")
	r.plug("pod", "pod")
	return r
}

func (r *chassisRig) plug(device, port string) {
	r.chassis.Run("ovs-vsctl", "--may-exist", "add-port", "br-int", device, "--", "set", "Interface", device, fmt.Sprintf("external_ids:iface-id=%q", port))
}

// rigReplica is a running replica. Either leave or suspend may be called before the test ends.
type rigReplica struct {
	*replica.Replica
	netns          string
	leave, suspend func() error
}

func (r *chassisRig) startReplica(gateway, node string) rigReplica {
	p, netns := r.plan(gateway), filepath.Join(r.t.TempDir(), node)
	running, err := replica.Open(replica.Config{
		Node: node, Path: netns, Host: r.node.NS, HostLink: node,
		NodeNetwork: func(context.Context) error { return nil }, Changed: func() {}, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		r.t.Fatal(err)
	}
	var ended sync.Once
	once := func(end func() error) func() error {
		return func() (err error) {
			ended.Do(func() { err = end() })
			return err
		}
	}
	r.t.Cleanup(func() { _, _ = once(running.Leave)(), replica.Destroy(netns) })
	if err := running.Apply(p, 1400); err != nil {
		r.t.Fatal(err)
	}
	r.ovn.Nbctl("lsp-set-options", p.PortName(node), "requested-chassis=chassis")
	r.plug(node, p.PortName(node))
	return rigReplica{running, netns, once(running.Leave), once(running.Suspend)}
}

func runIn(host *nstest.Host, program string, args ...string) error {
	return namespaces.Do(host.NS, func() error {
		if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", program, err, out)
		}
		return nil
	})
}

// reach waits until each server answers the pod.
func (r *chassisRig) reach(servers ...string) {
	r.t.Helper()
	for _, server := range servers {
		nstest.Eventually(r.t, func() error { return runIn(r.pod, "ping", "-n", "-c1", "-W1", server) })
	}
}

// The outside has no route to the pod, so an answer shows that the source was translated.
func TestTakeoverOnRealOVN(t *testing.T) {
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		c := newCluster(t, 2)
		c.addGateway("g", "bfd: {minRX: 200, minTX: 200, multiplier: 5}")
		c.addGateway("idle", "policies: [], selectors: [{podSelector: {matchLabels: {app: absent}}}]")
		r := newChassisRig(c, o)
		home := r.startReplica("g", "n1")
		r.startReplica("g", "n2")
		r.reach("192.0.2.1", "2001:db8::1")
		if err := home.leave(); err != nil {
			t.Fatal(err)
		}
		r.reach("192.0.2.1", "2001:db8::1")
		// OVN only logs a match that it cannot parse, such as one that names a missing set.
		if log := r.chassis.Controller.Log(); strings.Contains(log, "error parsing") {
			t.Errorf("ovn-controller logged:\n%s", log)
		}
	})
}
