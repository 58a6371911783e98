package nodes

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/test/testenv"
)

// commandLine spares the emulator some work, and gives systemd time for the rest.
// Without norandmaps, QEMU translates a program anew each time that it starts. Without highres=off,
// the short sleeps of Go's runtime cause most context switches.
const commandLine = "console=ttyS0 quiet mitigations=off init_on_alloc=0 norandmaps highres=off systemd.setenv=GOGC=400 " +
	"systemd.default_device_timeout_sec=600 systemd.default_timeout_start_sec=600"

// guest is an emulated machine. Its ens3 is on the underlay, and its ens4 on the trunk.
type guest struct {
	name, address string
	// dir holds its disks and its ssh connection.
	dir string
}

func nodeFile(elem ...string) string {
	return filepath.Join(testenv.Tools(), "nodes", filepath.Join(elem...))
}

// boot starts a guest, and returns at once.
func boot(t *testing.T, number int, m machine, d disks, dir, logs string) *guest {
	t.Helper()
	g := &guest{name: fmt.Sprint("node", number), address: fmt.Sprint("172.18.0.1", number), dir: dir}
	args := []string{
		"qemu-system-x86_64", "-accel", "tcg,tb-size=1024", "-cpu", "Nehalem", "-m", "3072", "-nodefaults", "-display", "none", "-serial", "stdio",
		"-kernel", nodeFile(m.kernel, "vmlinuz"), "-initrd", nodeFile(m.kernel, "initrd"),
		"-append", commandLine + " systemd.hostname=" + g.name + " " + m.commandLine,
	}
	for i, bridge := range []string{"underlay", "trunk"} {
		tap := g.cable(bridge)
		ip(t, "tuntap add "+tap+" mode tap vnet_hdr", "link set "+tap+" up master "+bridge)
		t.Cleanup(func() { ip(t, "link delete "+tap) })
		args = append(args, "-netdev", fmt.Sprintf("tap,id=%s,ifname=%s,script=no,downscript=no", bridge, tap),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=%s,romfile=,addr=%d,mac=02:00:00:00:%02x:%02x", bridge, 3+i, i, number))
	}
	// In the order of the initrd and root/etc/fstab.
	for i, base := range []string{nodeFile("root.img"), nodeFile(m.kernel, "modules.img"), d.images, d.programs} {
		overlay := filepath.Join(dir, fmt.Sprintf("%s-%d.qcow2", g.name, i))
		run(t, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", base, overlay)
		args = append(args, "-drive", fmt.Sprintf("if=none,id=disk%d,cache=unsafe,file=%s", i, overlay),
			"-device", fmt.Sprintf("virtio-blk-pci,drive=disk%d,addr=%d", i, 5+i))
	}
	start(t, filepath.Join(logs, g.name+"-console.log"), args...)
	t.Cleanup(func() {
		// One that does not answer has its console's log.
		journal, _ := try(g.ssh("journalctl --no-pager; tail -n 500 /var/log/containers/*")...)
		must(t, os.WriteFile(filepath.Join(logs, g.name+".log"), []byte(journal), 0o644))
	})
	return g
}

// cable names the guest's port on a switch.
func (g *guest) cable(bridge string) string { return g.name + "-" + bridge }

// ssh returns the command that runs a script on the guest as root.
func (g *guest) ssh(script string) []string {
	return []string{
		"ssh", "-F", "none", "-i", nodeFile("key"), "-o", "BatchMode=yes", "-o", "LogLevel=ERROR", "-o", "ConnectTimeout=30",
		"-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null", "-o", "ServerAliveInterval=10",
		"-o", "ControlMaster=auto", "-o", "ControlPersist=10m", "-o", "ControlPath=" + filepath.Join(g.dir, g.name),
		"root@" + g.address, script,
	}
}

func (g *guest) awaitBoot(t *testing.T) {
	t.Helper()
	expect(t, "running", g.ssh("systemctl is-system-running --wait || { systemctl --failed >&2; false; }")...)
}

func (g *guest) join(authority string) error {
	text, err := os.ReadFile(authority)
	if err != nil {
		return err
	}
	block, _ := pem.Decode(text)
	certificate, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return err
	}
	_, err = try(g.ssh(fmt.Sprintf("kubeadm join %s:6443 --token %s --discovery-token-ca-cert-hash sha256:%x",
		controlAddress, joinToken, sha256.Sum256(certificate.RawSubjectPublicKeyInfo)))...)
	return err
}

// reboot returns once the guest has started again.
func (g *guest) reboot(t *testing.T) {
	t.Helper()
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := run(t, g.ssh(bootID)...)
	run(t, g.ssh("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl reboot")...)
	eventually(t, g.name+" to boot again", func() error {
		now, err := try(g.ssh(bootID)...)
		if now == before {
			return errors.New("it has not shut down")
		}
		return err
	})
	g.awaitBoot(t)
}

// state lists what Weft may change on the guest, one fact on a line. Pods' namespaces are the runtime's, and are left out.
func (g *guest) state(t *testing.T) []string {
	t.Helper()
	return strings.Split(run(t, g.ssh(`set -e
ip -oneline link | awk '{ print "link", $2 }'
ip -4 -oneline address | awk '{ print "address", $2, $4 }'
ip -4 route show table all | sed 's/^/route /'
ip -4 rule | sed 's/^/rule /'
ip netns | sed '/^cni-/d; s/^/namespace /'
for hook in ingress egress; do tc filter show dev ens3 $hook; done
nft list tables | sed -n /weft/p
iptables-save | sed -n '/weft/Ip'
find /sys/fs/bpf /etc/cni /usr/lib/cni /opt/cni ! -type d 2>/dev/null || true
find /run/ /var/lib/ -maxdepth 1 -name '*weft*'`)...), "\n")
}

func (g *guest) expectState(t *testing.T, want []string) {
	t.Helper()
	eventually(t, g.name+" to be as it was", func() error {
		got := g.state(t)
		if left, lost := without(got, want), without(want, got); len(left)+len(lost) > 0 {
			return fmt.Errorf("left: %q, lost: %q", left, lost)
		}
		return nil
	})
}

func without(facts, others []string) []string {
	return slices.DeleteFunc(slices.Clone(facts), func(fact string) bool { return slices.Contains(others, fact) })
}
