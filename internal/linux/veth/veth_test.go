package veth

import (
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

func TestEnsureRepairsTheSysctlsOfALinkThatIsUp(t *testing.T) {
	node := nstest.NewHost(t)
	pair := Pair{
		OuterNS: node.NS, InnerNS: node.NS, Outer: "outer", Inner: "inner", MAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, MTU: 1400,
		Addresses: []netip.Prefix{netip.MustParsePrefix("fd00::2/64")},
	}
	want := map[string]string{
		"ipv4/conf/outer/rp_filter": "1", "ipv4/conf/outer/arp_ignore": "8", "ipv6/conf/outer/disable_ipv6": "1",
		"ipv6/conf/inner/accept_ra": "0", "ipv6/conf/inner/disable_ipv6": "0",
	}
	for _, damage := range []map[string]string{
		nil,
		{"ipv4/conf/outer/rp_filter": "0", "ipv4/conf/outer/arp_ignore": "0", "ipv6/conf/inner/accept_ra": "1"},
		{"ipv6/conf/all/disable_ipv6": "1"},
		{"ipv6/conf/all/disable_ipv6": "0"},
	} {
		if err := namespaces.Sysctl(node.NS, damage); err != nil {
			t.Fatal(err)
		}
		end, err := Ensure(pair)
		if err != nil {
			t.Fatalf("after %v: %v", damage, err)
		}
		end.Close()
		for key, value := range want {
			var have []byte
			err := namespaces.Do(node.NS, func() (err error) { have, err = os.ReadFile("/proc/sys/net/" + key); return err })
			if strings.TrimSpace(string(have)) != value {
				t.Errorf("after %v, %s is %q, %v; want %s", damage, key, have, err, value)
			}
		}
		if addresses := node.IP("addr show inner"); !strings.Contains(addresses, "fd00::2") {
			t.Errorf("after %v: %s", damage, addresses)
		}
	}
}
