package vpcdial

import (
	"io"
	"log/slog"
	"net"
	"net/netip"
	"testing"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
)

// serveName answers every connection to the host's ports 80 and 6641 with a name.
func serveName(t *testing.T, h *nstest.Host, name string) {
	t.Helper()
	for _, port := range []string{":80", ":6641", ":10679"} {
		var listener net.Listener
		if err := namespaces.Do(h.NS, func() (err error) { listener, err = net.Listen("tcp", port); return err }); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_, _ = io.WriteString(conn, name)
				conn.Close()
			}
		}()
	}
}

const refused = "refused"

func nameOf(conn net.Conn, err error) string {
	if err != nil {
		return refused
	}
	defer conn.Close()
	if _, ok := conn.(*net.UDPConn); ok {
		return "open"
	}
	name, _ := io.ReadAll(conn)
	return string(name)
}

// Each address has a listener, in namespaces of the test's own, that an unguarded dialer reaches.
func TestBackendsCannotUseTheNodesPrivileges(t *testing.T) {
	node, outside, tenant := nstest.NewHost(t), nstest.NewHost(t), nstest.NewHost(t)
	node.IP(`link add uplink up type veth peer eth0 netns %s
		link add probes up type veth peer eth0 netns %s
		addr add 192.0.2.1/24 dev uplink
		addr add 100.127.96.2/32 dev probes
		addr add 169.254.7.7/32 dev lo
		addr add 100.64.0.2/32 dev lo`, outside.Path, tenant.Path)
	outside.IP("link set eth0 up\naddr add 192.0.2.2/24 dev eth0\naddr add 10.0.0.9/32 dev lo\naddr add 10.16.0.9/32 dev lo\naddr add 10.96.0.9/32 dev lo")
	tenant.IP("link set eth0 up\naddr add 10.0.0.9/32 dev eth0\naddr add 10.16.0.9/32 dev eth0\nroute add default dev eth0")
	node.IP("route add default via 192.0.2.2\nroute add 10.0.0.9 dev probes table 80\nroute add 10.16.0.9 dev probes table 80\nrule add iif lo ipproto tcp dport 80 lookup 80")
	for name, h := range map[string]*nstest.Host{"node": node, "outside": outside, "tenant": tenant} {
		serveName(t, h, name)
	}
	dialer := New(t.Context(), nil, nil, Limits{Ranges: network.DefaultConfig, ClosedPorts: []int{6641}}, slog.Default())
	for _, c := range []struct{ protocol, address, unguarded, want string }{
		{"tcp", "127.0.0.1:80", "node", refused},
		{"tcp", "[::ffff:127.0.0.1]:80", "node", refused},
		{"tcp", "[::1]:80", "node", refused},
		{"tcp", "0.0.0.0:80", "node", refused},
		{"tcp", "169.254.7.7:80", "node", refused},
		{"tcp", "100.64.0.2:80", "node", refused},
		{"tcp", "100.127.96.2:80", "node", refused},
		{"tcp", "10.96.0.9:80", "outside", refused},
		{"tcp", "192.0.2.2:6641", "outside", refused},
		{"udp", "192.0.2.2:6081", "open", refused},
		{"tcp", "10.16.0.9:10679", "outside", refused},
		{"tcp", "10.0.0.9:80", "tenant", "outside"},
		{"tcp", "10.16.0.9:80", "tenant", "outside"},
		{"tcp", "192.0.2.2:80", "outside", "outside"},
		{"tcp", "192.0.2.1:80", "node", "node"},
		{"tcp", "10.16.0.9:6641", "outside", "outside"},
	} {
		var unguarded, got string
		err := namespaces.Do(node.NS, func() error {
			unguarded = nameOf(net.Dial(c.protocol, c.address))
			got = nameOf(dialer.Dial(t.Context(), network.DefaultVpc, c.protocol, netip.MustParseAddrPort(c.address), network.ProxyTTL))
			return nil
		})
		if err != nil || unguarded != c.unguarded || got != c.want {
			t.Errorf("%+v: got %s, and %s unguarded: %v", c, got, unguarded, err)
		}
	}
}
