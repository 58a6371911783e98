package bpf

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/ipnet"
)

const (
	localPort, secondLocalPort, clusterPort, twinPort = 30000, 30001, 30002, 30003
	// insiderHost has an address that means something else in the VPCs.
	insiderHost = 60
)

// exposeLocally leads node ports to the server in red, and to the stranger in blue, which has the same address.
func (b *serviceTestbed) exposeLocally() {
	var frontends []servicemap.Frontend
	for port, vpc := range map[uint16]string{localPort: red, secondLocalPort: red, clusterPort: red, twinPort: blue} {
		f := b.frontend(servicemap.Outside, b.nodePort(port), server)
		f.Backends[0].Vpc, f.KeepSource = vpc, port != clusterPort
		frontends = append(frontends, f)
	}
	b.set(frontends...)
	b.hide(insiderHost)
}

func (b *serviceTestbed) hide(host int) {
	must(b.t, b.ShowClients(func(string) ([]netip.Prefix, bool) { return []netip.Prefix{ipnet.Host(b.at(host, 0).Addr())}, true }))
}

func (b *serviceTestbed) call(host int, nodePort uint16) frame {
	return b.request(uplink, b.at(host, 40000), b.at(nodeHost, nodePort))
}

// relayed returns a request from outside as Open vSwitch hands it to a pod.
func (b *serviceTestbed) relayed(in frame, pod int) frame {
	b.t.Helper()
	out := b.translated(b.arriving(), in, redirect)
	out.sourceMAC, out.destinationMAC = routerMAC, byte(pod)
	return out
}

func (b *serviceTestbed) expectSeenAs(in frame, source netip.AddrPort) (relayed, shown frame) {
	b.t.Helper()
	relayed = b.relayed(in, server)
	shown = relayed.between(source, relayed.destination)
	b.expect(b.to(server), relayed, slow, shown)
	return relayed, shown
}

func (b *serviceTestbed) expectHidden(in frame) {
	b.t.Helper()
	relayed := b.relayed(in, server)
	if relayed.source.Addr() != b.at(door, 0).Addr() {
		b.t.Fatalf("the request became %+v", relayed)
	}
	b.expect(b.to(server), relayed, slow, relayed)
	b.expect(b.from(server), relayed.reply(), slow, relayed.reply())
}

func testShownClient(b *serviceTestbed) {
	b.exposeLocally()
	in := b.call(outsiderHost, localPort)
	relayed, shown := b.expectSeenAs(in, in.source)
	b.expect(b.to(server), relayed, slow, shown)
	b.expect(b.to(server), relayed.later(), slow, shown.later())
	b.expect(b.from(server), shown.reply(), slow, relayed.reply())
	b.expect(b.to(door), relayed.reply(), redirect, in.reply())

	byOwnRoute := shown.reply()
	byOwnRoute.destinationMAC = gateway
	b.expect(b.from(server), byOwnRoute, slow, relayed.reply())

	// Nothing else that the pod sends to the client is led to the node.
	for _, other := range []frame{
		shown.reply().between(b.at(server, 8081), in.source), shown.reply().between(shown.destination, b.at(outsiderHost, 40001)),
	} {
		b.expect(b.from(server), other, slow, other)
	}
	b.expect(b.from(client), shown.reply(), slow, shown.reply())
	// A pod that forwards the request gets it as it is.
	b.expect(b.to(client), relayed, slow, relayed)

	protocol := map[bool]uint8{false: unix.IPPROTO_TCP, true: unix.IPPROTO_UDP}[b.udp]
	if relay, found := b.RelayOf(server, protocol, in.source, shown.destination); !found || relay != relayed.source {
		b.t.Errorf("the relay is %s (%t), want %s", relay, found, relayed.source)
	}
	if _, found := b.RelayOf(stranger, protocol, in.source, shown.destination); found {
		b.t.Error("another pod has the connection")
	}
	if kept, left := b.connectionsAfter(0), b.connectionsAfter(2*establishedTimeout); kept != 4 || left != 0 {
		b.t.Errorf("the connection has %d entries, and leaves %d", kept, left)
	}
}

func testHiddenClients(b *serviceTestbed) {
	b.exposeLocally()
	b.expectHidden(b.call(insiderHost, localPort))
	b.expectHidden(b.call(otherNodeHost, localPort))
	b.expectHidden(b.call(outsiderHost, clusterPort))

	// An open connection stays as it began, as do those of a release that showed no client.
	open := b.call(outsiderHost, localPort)
	b.expectSeenAs(open, open.source)
	b.hide(outsiderHost)
	b.expectSeenAs(open, open.source)
	b.expectHidden(b.call(insiderHost, localPort))
	b.expectHidden(b.call(outsiderHost, secondLocalPort))
	fresh := b.call(insiderHost, secondLocalPort)
	b.expectSeenAs(fresh, fresh.source)

	must(b.t, b.ShowClients(func(string) ([]netip.Prefix, bool) { return nil, false }))
	b.expectHidden(b.call(routerHost, localPort))
	b.hide(insiderHost)
	b.set()
	b.hide(insiderHost)
	if left := countEntries(b.t, b.maps.ShownClients); left != 0 {
		b.t.Errorf("%d ranges outlast the Services", left)
	}
}

func testShownPortClash(b *serviceTestbed) {
	b.exposeLocally()
	in := b.call(outsiderHost, localPort)
	relayed, shown := b.expectSeenAs(in, in.source)
	expectAnotherPort := func(request frame, wanted netip.AddrPort) {
		b.t.Helper()
		got := b.translated(b.to(server), request, slow)
		if got.source.Addr() != wanted.Addr() || got.source == wanted {
			b.t.Fatalf("the pod sees %s beside %s", got.source, wanted)
		}
		b.expect(b.from(server), got.reply(), slow, request.reply())
	}
	expectAnotherPort(b.relayed(b.call(outsiderHost, secondLocalPort), server), in.source)
	// The same client comes by a route too.
	expectAnotherPort(shown, in.source)
	b.expect(b.from(server), shown.reply(), slow, relayed.reply())

	if b.udp {
		// Whoever forges the address of a host that the pod talks to does not divert that flow.
		own := b.request(server, shown.destination, b.at(routerHost, 40000))
		b.expect(b.from(server), own, slow, own)
		expectAnotherPort(b.relayed(b.call(routerHost, localPort), server), own.destination)
		b.expect(b.from(server), own, slow, own)
		b.expect(b.to(server), own.reply(), slow, own.reply())
	}
}

// The entries at the pod can outlast those at the node's port, whose source port may then go to another client.
func testRelayPortReused(b *serviceTestbed) {
	b.exposeLocally()
	in := b.call(outsiderHost, localPort)
	relayed, shown := b.expectSeenAs(in, in.source)
	must(b.t, b.table.each(func(key object.CacheConnectionKey, _ object.CacheConnection) {
		if key.Hook.Veth != server {
			must(b.t, b.table.drop(key))
		}
	}))
	b.expect(b.to(server), relayed, slow, relayed)
	b.expect(b.from(server), shown.reply(), slow, shown.reply())
}

func testShownFragmentsAndErrors(b *serviceTestbed) {
	b.exposeLocally()
	in := b.call(outsiderHost, localPort)
	in.payload, in.sequence = 200, 7
	relayed := b.relayed(in, server)
	shown := relayed.between(in.source, relayed.destination)
	for i := range 2 {
		b.expectBytes(b.to(server), relayed.fragments()[i], slow, shown.fragments()[i])
	}
	for i := range 2 {
		b.expectBytes(b.from(server), shown.reply().fragments()[i], slow, relayed.reply().fragments()[i])
	}
	pod, checksum := shown.destination.Addr(), []byte{1, 2}
	b.expectBytes(b.from(server), shown.complaint(pod, 1300, checksum), slow, relayed.complaint(pod, 1300, checksum))
	b.expectBytes(b.to(server), relayed.reply().complaint(relayed.source.Addr(), 1300, checksum), slow,
		shown.reply().complaint(in.source.Addr(), 1300, checksum))
}

func testShownInTwoVpcs(b *serviceTestbed) {
	b.exposeLocally()
	// A node has the same address in every VPC.
	must(b.t, b.SetVpcInterface(blue, SNATInterface{
		Device: twin, To: [6]byte(mac(routerMAC)), From: [6]byte(mac(twin)), Sources: []netip.Addr{b.at(door, 0).Addr()},
	}))
	defer func() { must(b.t, b.maps.VpcGates.Delete(vpcID(blue))) }()
	toRed, toBlue := b.call(outsiderHost, localPort), b.call(outsiderHost, twinPort)
	inRed, shown := b.expectSeenAs(toRed, toRed.source)
	b.expect(b.to(stranger), inRed, slow, inRed)
	b.expect(b.from(stranger), shown.reply(), slow, shown.reply())

	// The stranger has just sent to that client, so another calls.
	toBlue.source = b.at(routerHost, 40000)
	inBlue := b.relayed(toBlue, stranger)
	shownInBlue := inBlue.between(toBlue.source, inBlue.destination)
	b.expect(b.to(stranger), inBlue, slow, shownInBlue)
	b.expect(b.from(stranger), shownInBlue.reply(), slow, inBlue.reply())
	b.expect(b.to(twin), inBlue.reply(), redirect, toBlue.reply())
	b.expect(b.from(server), shown.reply(), slow, inRed.reply())
}

func TestAShownClientPaysForBothConnections(t *testing.T) {
	t.Parallel()
	const room = 512
	b := newServiceTestbed(t, false, true, Options{MaxConnections: 2 * room})
	b.exposeLocally()
	admitted := func(in frame) bool {
		verdict, _ := b.pass(b.arriving(), in.bytes())
		if verdict != dropped {
			verdict, _ = b.pass(b.to(server), b.relayed(in, server).bytes())
		}
		return verdict != dropped
	}
	flood, opened := b.call(outsiderHost, localPort), 0
	for ; admitted(flood); opened++ {
		flood.source = b.at(outsiderHost, uint16(1000+opened))
	}
	if want := room * 3 / 4 / 2; opened < want-2 || opened > want+2 {
		t.Errorf("one client opened %d connections, want about %d", opened, want)
	}
	// The agent's count agrees with the programs'.
	b.connectionsAfter(0)
	flood.source = b.at(outsiderHost, 999)
	if admitted(flood) || !admitted(b.call(routerHost, localPort)) {
		t.Error("after a recount, the wrong client is refused")
	}
}
