package namespaces

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestNamespaceOutlivesItsHandle(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	path := filepath.Join(t.TempDir(), "ns")
	if err := os.WriteFile(path, nil, 0o600); err != nil { // as an interrupted Ensure leaves it
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = Remove(path) })
	first, err := Ensure(path)
	if err != nil {
		t.Fatal(err)
	}
	if err := Sysctl(first, map[string]string{"ipv4/ip_default_ttl": "77"}); err != nil {
		t.Fatal(err)
	}
	first.Close()

	second, err := Ensure(path)
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
	err = Do(second, func() error {
		ttl, err := os.ReadFile("/proc/sys/net/ipv4/ip_default_ttl")
		if got := strings.TrimSpace(string(ttl)); got != "77" {
			t.Errorf("default TTL after reopening = %q (%v), want 77", got, err)
		}
		lo, err := net.InterfaceByName("lo")
		if err == nil && lo.Flags&net.FlagUp != 0 {
			t.Error("loopback is up, so this is not a new namespace")
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if err := Remove(path); err != nil || Exists(path) {
			t.Fatalf("Remove: error %v, still exists: %v", err, Exists(path))
		}
	}
}
