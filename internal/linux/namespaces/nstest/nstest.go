// Package nstest builds small networks out of namespaces for tests.
// It changes nothing outside the namespaces that it makes.
package nstest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
)

// Host is a network namespace that lasts as long as its test.
type Host struct {
	// Path is where the namespace is bound; "ip link ... netns" accepts it.
	Path string
	NS   netns.NsHandle
	t    testing.TB
}

// NewHost makes a namespace without duplicate address detection, so that an address works
// once the command that adds it returns. It skips the test without root.
func NewHost(t testing.TB) *Host {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	h := &Host{Path: filepath.Join(t.TempDir(), "netns"), t: t}
	var err error
	h.NS, err = namespaces.Ensure(h.Path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		h.NS.Close()
		if err := namespaces.Remove(h.Path); err != nil {
			t.Error(err)
		}
	})
	if err := namespaces.Sysctl(h.NS, map[string]string{"ipv6/conf/default/accept_dad": "0"}); err != nil {
		t.Fatal(err)
	}
	h.IP("link set lo up")
	return h
}

// IP runs lines of "ip" commands on the host and returns their output.
func (h *Host) IP(format string, args ...any) string {
	h.t.Helper()
	script := fmt.Sprintf(format, args...)
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(script + "\n")
	return h.run(cmd, "ip "+script)
}

// Shell runs a script on the host and returns its output. Any command that fails ends the test.
func (h *Host) Shell(script string) string {
	h.t.Helper()
	return h.run(exec.Command("sh", "-ec", script), script)
}

func (h *Host) run(cmd *exec.Cmd, description string) string {
	h.t.Helper()
	var out []byte
	err := namespaces.Do(h.NS, func() (err error) {
		out, err = cmd.CombinedOutput()
		return err
	})
	if err != nil {
		h.t.Fatalf("%s: %v: %s", description, err, out)
	}
	Eventually(h.t, func() error { return namespaces.Do(h.NS, checkAddressesUsable) })
	return string(out)
}

// checkAddressesUsable fails while an address is tentative. Even with nothing to detect, a new IPv6 address stays so
// until a kernel worker gets to it, which on a busy machine is after "ip" has returned.
func checkAddressesUsable() error {
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V6)
	for _, address := range addresses {
		if address.Flags&unix.IFA_F_TENTATIVE != 0 {
			return fmt.Errorf("%s is still tentative", address)
		}
	}
	return err
}

// Eventually fails the test unless check returns nil within a minute.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
