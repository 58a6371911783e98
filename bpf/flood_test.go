package bpf

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/network"
)

// moveToDefaultVpc makes a port a pod of the default VPC in this namespace.
func (b *serviceTestbed) moveToDefaultVpc(veth int, namespace string) {
	pod := Port{Veth: veth, MTU: podMTU, MAC: [6]byte(mac(byte(veth))), Vpc: network.DefaultVpc, Tenant: Tenant{Namespace: namespace}}
	pod.Addresses = []netip.Addr{addressOf(veth, b.ipv6)}
	must(b.t, namespaces.Do(b.host.NS, func() error { return b.SetPort(pod) }))
}

func (b *serviceTestbed) callsFromOutside(host int, nodePort uint16) func(uint16) frame {
	return func(port uint16) frame { return b.request(uplink, b.at(host, port), b.at(nodeHost, nodePort)) }
}

func TestAPodPaysForWhatItOpensToAnotherOnItsNode(t *testing.T) {
	const size = 4096
	inTwoKinds(t, Options{}, func(b *serviceTestbed) {
		b.moveToDefaultVpc(server, "bank")
		b.moveToDefaultVpc(client, "shop")
		backend, outside := b.at(server, 8080), b.at(outsiderHost, 443)
		accepted := Tracked{Port: server, Protocol: b.protocol(), Assured: true, Source: b.at(client, 1), Destination: backend, Responder: backend.Addr()}
		b.countConntrack(size, slices.Repeat([]Tracked{accepted}, size*7/8)...)
		b.expectDrop(b.from(client), b.calls(client, outside)(1000), "conntrack_share")
		b.translated(b.from(server), b.calls(server, outside)(1000), slow)
	})
}

func TestAPodDoesNotPayForAFloodThatItReceives(t *testing.T) {
	const size = 4096
	inTwoKinds(t, Options{MaxConnections: 1 << 16}, func(b *serviceTestbed) {
		b.moveToDefaultVpc(server, "bank")
		must(b.t, b.SetSenders([]Sender{{Tenant: Tenant{Namespace: "bank"}, Port: "server", Veth: server, Address: b.at(server, 0).Addr()}}))
		own, backend := b.calls(server, b.at(outsiderHost, 443)), b.at(server, 8080)
		received := func(n int, assured bool) (entries []Tracked) {
			for i := range n {
				entries = append(entries, Tracked{
					Port: []int{0, server}[i%2], Protocol: b.protocol(), Assured: assured,
					Source: b.at(60, uint16(2000+i)), Destination: backend, Responder: backend.Addr(),
				})
			}
			return entries
		}
		b.countConntrack(size, received(size, false)...)
		b.translated(b.from(server), own(1000), slow)
		if !b.udp {
			b.expectAbout("SYN+ACKs", b.flood(b.from(server), 2*size, func(port uint16) frame {
				f := b.request(server, backend, b.at(60, port))
				f.opening = false
				return f
			}), 2*size)
			b.translated(b.from(server), own(1001), slow)
		}

		// It pays for what it has accepted from a client that nobody knows, and for what it forges.
		b.countConntrack(size, received(size, true)...)
		b.expectDrop(b.from(server), own(1002), "conntrack_share")
		forged := Tracked{Port: server, Protocol: b.protocol(), Source: b.at(60, 1), Destination: b.at(61, 1), Responder: b.at(61, 1).Addr()}
		b.countConntrack(size, slices.Repeat([]Tracked{forged}, size)...)
		b.expectDrop(b.from(server), own(1002), "conntrack_share")

		local := b.frontend(servicemap.Outside, b.nodePort(30000), server)
		local.KeepSource = true
		b.set(local)
		b.countConntrack(size)
		held := b.flood(b.arriving(), size, b.callsFromOutside(60, 30000))
		b.expectAbout("a client that keeps its source", held, size*7/8*3/4)
		// Conntrack outlasts the Service's entries.
		for i := range uint16(2) {
			b.countConntrack(size, received(held, true)...)
			b.expectDrop(b.arriving(), b.callsFromOutside(60, 30000)(1000), "conntrack_share")
			b.translated(b.arriving(), b.callsFromOutside(61, 30000)(1000+i), slow)
			b.translated(b.from(server), own(1003+i), slow)
			b.connectionsAfter(2 * establishedTimeout)
		}
	})
}

func TestOutsideClientsCloseNoNamespace(t *testing.T) {
	const size = 2048
	inTwoKinds(t, Options{MaxConnections: 2 * size}, func(b *serviceTestbed) {
		vip := b.at(vipHost, 53)
		b.set(b.frontend(red, vip, 50))
		must(b.t, b.Upsert("shop/web", []servicemap.Frontend{
			b.frontend(servicemap.Outside, b.nodePort(30000), server), b.frontend(servicemap.Outside, b.nodePort(30001), server),
		}, nil))
		held := b.flood(b.arriving(), size, b.callsFromOutside(60, 30000))
		b.expectDrop(b.arriving(), b.callsFromOutside(60, 30001)(1000), "connection_share")
		b.connectionsAfter(0)
		b.expectDrop(b.arriving(), b.callsFromOutside(60, 30001)(1000), "connection_share")
		b.expectAbout("with another source", held+b.flood(b.arriving(), size, b.callsFromOutside(61, 30000)), size*5/6)
		b.expectAbout("the namespace's pod", b.flood(b.from(client), 100, b.calls(client, vip)), 100)
	})
}

func TestAQuietInboundConnectionOutlastsAFlood(t *testing.T) {
	inTwoKinds(t, Options{}, func(b *serviceTestbed) {
		b.moveToDefaultVpc(server, "bank")
		b.moveToDefaultVpc(client, "shop")
		request := func(pod, host int, port uint16) frame {
			return b.request(neighbour, b.at(host, port), b.at(pod, 80)).later().withTTL(network.InboundTTL - 1)
		}
		expectMarked := func(pod int, f frame) {
			b.t.Helper()
			b.expect(b.from(pod), f, slow, f.withTTL(network.ReturnRoutedTTL))
		}
		expectKept := func(what string, want int) {
			b.t.Helper()
			if got := countEntries(b.t, b.objects.InboundFlows); got != want {
				b.t.Fatalf("%s: %d connections are kept, want %d", what, got, want)
			}
		}
		if !b.udp {
			open := request(client, 70, 1000)
			syn, reset, fin := open, open, open.reply()
			syn.syn, syn.opening, reset.rst, fin.fin = true, true, true, true
			for i, step := range []struct {
				at   station
				f    frame
				kept int
			}{
				{b.to(client), syn, 0}, {b.to(client), open, 1}, {b.to(client), reset, 0}, {b.to(client), open, 1},
				{b.from(client), fin, 0}, {b.to(client), open, 0}, {b.to(client), syn, 0}, {b.to(client), open, 1},
			} {
				b.pass(step.at, step.f.bytes())
				expectKept(fmt.Sprint("step ", i), step.kept)
				expectMarked(client, open.reply())
			}
		}

		quiet, early, late := request(server, 60, 1000), request(server, 60, 1001), request(client, 63, 1000)
		b.pass(b.to(server), quiet.bytes())
		size := int(b.objects.InboundFlows.MaxEntries())
		for _, host := range []int{61, 62} {
			b.flood(b.to(client), size*3/4, func(port uint16) frame { return request(client, host, port) })
			must(b.t, b.ExpireInbound())
			b.pass(b.to(server), early.bytes())
		}
		b.expectAbout("a lone pod", countEntries(b.t, b.objects.InboundFlows), size*7/8*3/4)
		expectMarked(server, quiet.reply())
		expectMarked(server, early.reply())
		b.pass(b.to(client), late.bytes())
		expectMarked(client, late.reply())

		must(b.t, b.expireInbound(coarseNow()+inboundTCPIdle+time.Second))
		b.pass(b.to(client), late.bytes())
		expectKept("once the rest have expired", 1)
	})
}

func TestTheNodesOwnProcessIsKnownWithoutEthernet(t *testing.T) {
	t.Parallel()
	b := newServiceTestbed(t, false, false, Options{})
	// Behind an Ethernet header, the TTL would be where this port's first byte is.
	f := b.frontend(network.DefaultVpc, b.at(vipHost, network.ProxyTTL<<8), server)
	f.Vpc = servicemap.Node
	b.set(f)
	// A test run takes the packet's protocol from where this address starts.
	source := netip.MustParseAddr("8.0.0.1")
	for ttl, want := range map[uint8]uint32{64: redirect, network.ProxyTTL: slow} {
		own := b.request(uplink, netip.AddrPortFrom(source, uint16(ttl)), f.Address)
		if got, _ := b.pass(station{b.objects.FromNodeUnframed, uplink}, own.withTTL(ttl).bytes()[ethernetLength:]); got != want {
			t.Errorf("with the TTL %d the verdict is %d, want %d", ttl, int32(got), int32(want))
		}
	}
}
