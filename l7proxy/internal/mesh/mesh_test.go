package mesh

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"testing"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

func TestAClientsBackendIsNeitherItsLoopbackNorARoutedService(t *testing.T) {
	pod := nstest.NewHost(t)
	pod.IP("addr add 10.96.0.9/32 dev lo\naddr add 10.0.0.9/32 dev lo\naddr add 169.254.7.7/32 dev lo")
	var listener net.Listener
	err := namespaces.Do(pod.NS, func() (err error) {
		listener, err = net.Listen("tcp", ":80")
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	mesh := New(func(context.Context, []agentapi.MeshService) error { return nil }, "", slog.Default())
	mesh.Around(t.Context(), &table.Table{Listeners: []table.Listener{
		{Addresses: []netip.Addr{netip.MustParseAddr("10.96.0.9")}, Port: 80, Audience: &table.Audience{VPC: "red"}},
	}}, func() {})
	for address, allowed := range map[string]bool{"10.0.0.9:80": true, "127.0.0.1:80": false, "169.254.7.7:80": false, "10.96.0.9:80": false} {
		conn, err := mesh.dialFrom(t.Context(), pod.Path, netip.MustParseAddrPort(address))
		if err == nil {
			conn.Close()
		}
		if (err == nil) != allowed {
			t.Errorf("%s: allowed should be %t, and the error is %v", address, allowed, err)
		}
	}
}
