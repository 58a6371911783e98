package nodeaddress

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

func TestTheAddressIsThatOfTheRouteToTheControlPlane(t *testing.T) {
	node := nstest.NewHost(t)
	if got, err := toward(node.NS, []netip.Addr{netip.MustParseAddr("127.0.0.1")}); err == nil || !strings.Contains(err.Error(), "--node-ip") {
		t.Errorf("with no route: %s, %v", got, err)
	}
	node.IP(`link add public up type veth peer private
		link set private up
		addr add 192.0.2.11/24 dev public
		addr add 10.0.0.11/24 dev private
		addr add 10.0.0.100/32 dev private
		addr add fd00::11/64 dev private nodad
		route add default via 192.0.2.1`)
	for destinations, want := range map[string]string{
		"10.0.0.2": "10.0.0.11", "fd00::2": "fd00::11", "10.0.0.11": "10.0.0.11", "198.51.100.2 10.0.0.2": "192.0.2.11",
		"127.0.0.1 10.0.0.2": "10.0.0.11", "10.0.0.100 10.0.0.2": "10.0.0.11", "127.0.0.1": "192.0.2.11",
	} {
		var parsed []netip.Addr
		for text := range strings.FieldsSeq(destinations) {
			parsed = append(parsed, netip.MustParseAddr(text))
		}
		if got, err := toward(node.NS, parsed); got.String() != want {
			t.Errorf("toward %s: %s, %v; want %s", destinations, got, err, want)
		}
	}
}
