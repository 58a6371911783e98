package conntrack

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

func TestEntriesOfBothFamiliesAndAllZonesAreRead(t *testing.T) {
	host := nstest.NewHost(t)
	host.Shell(`nft add table inet t; nft add chain inet t raw '{ type filter hook output priority raw; }'
		nft add rule inet t raw udp dport 7 ct zone set 5
		nft add chain inet t nat '{ type nat hook postrouting priority srcnat; }'
		nft add rule inet t nat udp dport 9 snat ip to 127.0.0.3`)
	for _, address := range []string{"127.0.0.1:9", "[::1]:7"} {
		if err := namespaces.Do(host.NS, func() error {
			conn, err := net.DialUDP("udp", &net.UDPAddr{Port: 1000}, net.UDPAddrFromAddrPort(netip.MustParseAddrPort(address)))
			if err == nil {
				_, err = conn.Write([]byte("x"))
				conn.Close()
			}
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	if err := Each(host.NS, func(e Entry) {
		got = append(got, fmt.Sprint(e.Zone, e.Protocol, e.Original, e.Reply, e.SourceNAT, e.Assured))
	}); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"0 17 {127.0.0.1:1000 127.0.0.1:9} {127.0.0.1:9 127.0.0.3:1000} true false",
		"5 17 {[::1]:1000 [::1]:7} {[::1]:7 [::1]:1000} false false",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("got %q, want among them %s", got, want)
		}
	}
	if size, err := Size(host.NS); size == 0 || err != nil {
		t.Errorf("the size is %d: %v", size, err)
	}
}
