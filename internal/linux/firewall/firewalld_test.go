package firewall

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/test/testenv"
)

// firewalldScript runs Debian 13's firewalld and a bus of its own, on an overlay of their root.
const firewalldScript = `cd "$WORK"; mkdir bus layers root
mount -t tmpfs tmpfs layers; mkdir layers/upper layers/work
mount -t overlay -o "lowerdir=$LOWER,upperdir=layers/upper,workdir=layers/work" overlay root
mkdir -p root/run/dbus root/proc root/dev root/tmp root/var/log
mount --bind bus root/run/dbus; mount -t proc proc root/proc
touch root/dev/null; mount --bind /dev/null root/dev/null
echo root:x:0:0::/:/bin/sh >root/etc/passwd
cat >root/etc/bus.conf <<END
<busconfig><listen>unix:path=/run/dbus/system_bus_socket</listen><policy context="default">
<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>
END
cat >root/etc/firewalld/zones/public.xml <<END
<zone><interface name="eth1"/><port port="9" protocol="udp"/></zone>
END
mkdir -p root/etc/firewalld/policies
cat >root/etc/firewalld/policies/own.xml <<END
<policy target="CONTINUE" priority="-100"><ingress-zone name="ANY"/><egress-zone name="ANY"/><port port="9" protocol="udp"/>
<rule><port port="666" protocol="udp"/><drop/></rule></policy>
END
chroot root dbus-daemon --config-file=/etc/bus.conf --nofork &
until [ -S bus/system_bus_socket ]; do sleep 0.1; done
DBUS_SYSTEM_BUS_ADDRESS=unix:path=/run/dbus/system_bus_socket chroot root /usr/bin/python3 /usr/sbin/firewalld --nofork --nopid --log-target console`

func startFirewalld(t *testing.T, host *nstest.Host) {
	if out, err := exec.CommandContext(t.Context(), "../../../hack/tools.sh", "firewalld").CombinedOutput(); err != nil {
		t.Fatalf("install firewalld: %v\n%s", err, out)
	}
	work, usual := t.TempDir(), systemBus
	systemBus = func() string { return filepath.Join(work, "bus", "system_bus_socket") }
	daemon := exec.CommandContext(t.Context(), "sh", "-ec", firewalldScript)
	daemon.Env = append(os.Environ(), "WORK="+work, "LOWER="+filepath.Join(testenv.Tools(), "debian", "firewalld"))
	daemon.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	daemon.Stdout, daemon.Stderr = t.Output(), t.Output()
	must(t, namespaces.Do(host.NS, daemon.Start))
	t.Cleanup(func() {
		_ = daemon.Wait() // The context has killed it.
		systemBus = usual
	})
	nstest.Eventually(t, func() error {
		if ruleset := host.Shell("nft list ruleset"); !strings.Contains(ruleset, "filter_FWD_policy_own") {
			return fmt.Errorf("firewalld has not started:\n%s", ruleset)
		}
		return nil
	})
}

func TestFirewalldIsAskedWhereItLocksItsTable(t *testing.T) {
	testenv.Slow(t)
	b := newTestbed(t)
	startFirewalld(t, b.node)
	must(t, eachChain(t.Context(), b.node.NS, func(c chain) error {
		if !c.locked {
			return errors.New(c.String() + " is not locked")
		}
		return nil
	}))
	b.expect(t, "at first", map[flow]bool{{pods, other, 80}: false})
	expectBlocks(t, b.node, false, false)
	expectBlocks(t, b.node, true, true)

	keeper := NewKeeper(b.node.NS)
	keeper.SetPorts("test", testPorts())
	networks := []netip.Prefix{netip.MustParsePrefix("10.0.1.0/24"), netip.MustParsePrefix("fd00:1::/64")}
	// Only replies go to a relay, and firewalld accepts those by itself.
	flows := maps.Clone(openFlows)
	delete(flows, flow{outside, relay, 80})
	for _, when := range []string{"once open", "after a reload"} {
		must(t, withFirewalld(t.Context(), func(f firewalld) error { return f.call(firewalldPath, "reload").Err }))
		must(t, keeper.Sync(t.Context(), networks))
		b.expect(t, when, flows)
		expectBlocks(t, b.node, true, false)
	}
	before := b.node.Shell("nft --handle list ruleset")
	keeper = NewKeeper(b.node.NS)
	keeper.SetPorts("test", testPorts())
	must(t, keeper.Sync(t.Context(), networks))
	if b.node.Shell("nft --handle list ruleset") != before {
		t.Error("the next agent wrote the rules again")
	}

	removeAll(t, b.node)
	b.expect(t, "after removal", map[flow]bool{{pods, other, 80}: false, {outside, node, 443}: false, {relay, node, 80}: false})
	if left, err := Opened(t.Context(), b.node.NS); len(left) > 0 || err != nil {
		t.Errorf("left behind: %v, %v", left, err)
	}
}
