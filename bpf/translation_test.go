package bpf

import (
	"bytes"
	"errors"
	"maps"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/internal/pinned"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
)

func TestTranslation(t *testing.T) {
	t.Parallel()
	eachKind(t, map[string]func(*serviceTestbed){
		"each VPC has its own": testVpcsAreApart,
		"unserved Subnet":      testUnserved,
		"hairpin":              testHairpin,
		"no backends":          testNoBackends,
		"source port clash":    testSourcePortClash,
		"removed backend":      testRemovedBackend,
		"fragments":            testFragments,
		"ICMP errors":          testICMPErrors,
		"outside":              testOutside,
		"source ranges":        testSourceRanges,
		"into a VPC":           testIntoAVpc,
		"shown client":         testShownClient,
		"hidden clients":       testHiddenClients,
		"shown port clash":     testShownPortClash,
		"relay's port reused":  testRelayPortReused,
		"shown in pieces":      testShownFragmentsAndErrors,
		"shown in two VPCs":    testShownInTwoVpcs,
		"node's path MTU":      testTooBigFromTheNode,
		"shared":               testShared,
		"affinity":             testAffinity,
		"balance":              testBalance,
		"flow cache":           testFlowCache,
		"once direct":          testServiceAfterADirectFlow,
		"timeouts":             testTimeouts,
	})
}

func testVpcsAreApart(b *serviceTestbed) {
	vip := b.at(vipHost, 80)
	b.set(b.frontend(red, vip, server), b.frontend(blue, vip, 50), b.frontend(red, b.at(otherVIPHost, 80), server))
	for port, backend := range map[int]int{client: server, twin: 50} {
		in := b.request(port, b.at(port, 1000), vip)
		out := in.between(in.source, b.at(backend, 8080))
		b.expect(b.from(port), in, slow, out)
		b.expect(b.to(port), out.reply(), slow, in.reply())
		b.expect(b.to(client+twin-port), out.reply(), slow, out.reply())
		b.expect(b.from(port), in.later(), slow, out.later())
	}
	foreign := b.request(twin, b.at(twin, 1001), b.at(otherVIPHost, 80))
	b.expect(b.from(twin), foreign, slow, foreign)
	withOptions := b.request(client, b.at(client, 1002), vip)
	withOptions.options = true
	b.expect(b.from(client), withOptions, slow, withOptions.between(withOptions.source, b.at(server, 8080)))
}

func testUnserved(b *serviceTestbed) {
	vip, source := b.at(vipHost, 80), b.at(client, 1000)
	b.set(b.frontend(red, vip, server), b.frontend(blue, vip, server))
	must(b.t, b.SetUnserved(map[string][]netip.Prefix{red: {netip.PrefixFrom(source.Addr(), source.Addr().BitLen()-8)}}))
	in := b.request(client, source, vip)
	b.expect(b.from(client), in, slow, in)
	b.expect(b.from(twin), in, slow, in.between(source, b.at(server, 8080)))
	must(b.t, b.SetUnserved(nil))
	b.expect(b.from(client), in, slow, in.between(source, b.at(server, 8080)))
}

func testHairpin(b *serviceTestbed) {
	vip := b.at(vipHost, 80)
	b.set(b.frontend(red, vip, client))
	in := b.request(client, b.at(client, 1000), vip)
	out := in.between(b.at(vipHost, 1000), b.at(client, 8080))
	out.sourceMAC, out.destinationMAC = routerMAC, client
	b.expect(b.from(client), in, redirect, out)
	b.expect(b.from(client), out.reply(), redirect, in.reply())
}

func testNoBackends(b *serviceTestbed) {
	silent := b.frontend(servicemap.Outside, b.nodePort(30001))
	silent.DropIfEmpty = true
	b.set(b.frontend(red, b.at(vipHost, 80)), b.frontend(servicemap.Outside, b.nodePort(30000)), silent)
	in := b.request(client, b.at(client, 1000), b.at(vipHost, 80))
	b.expectBytes(b.from(client), in.bytes(), redirect, in.refusal())
	in = b.request(uplink, b.at(outsiderHost, 1000), b.at(nodeHost, 30000))
	b.expectBytes(b.arriving(), in.bytes(), redirect, in.refusal())
	b.expect(b.arriving(), in.between(in.source, b.at(nodeHost, 30001)), dropped, in)
}

// One client port leads to one backend through two Services, and directly.
func testSourcePortClash(b *serviceTestbed) {
	b.set(b.frontend(red, b.at(vipHost, 80), server), b.frontend(red, b.at(otherVIPHost, 80), server))
	replies := map[frame]frame{}
	for _, to := range []netip.AddrPort{b.at(vipHost, 80), b.at(otherVIPHost, 80), b.at(server, 8080)} {
		in := b.request(client, b.at(client, 40000), to)
		out := b.translated(b.from(client), in, slow)
		b.expect(b.from(client), in.later(), slow, out.later())
		replies[out.reply()] = in.reply()
	}
	if len(replies) != 3 {
		b.t.Fatalf("the backend cannot tell the connections apart: %v", replies)
	}
	for in, want := range replies {
		b.expect(b.to(client), in, slow, want)
	}
}

func TestAServiceConnectionAvoidsThePortOfADirectOne(t *testing.T) {
	t.Parallel()
	const namespaceID = 5
	for _, ipv6 := range []bool{false, true} {
		b, pod := newServiceTestbed(t, ipv6, false, Options{}), nstest.NewHost(t)
		taken, listening, backend := b.at(client, 40000), b.at(client, 40001), b.at(server, 8080)
		pod.IP("link set lo up")
		for _, end := range []netip.AddrPort{taken, backend} {
			pod.IP("address add %s dev lo nodad", end.Addr())
		}
		must(t, namespaces.Do(pod.NS, func() error {
			for _, address := range []netip.AddrPort{backend, listening} {
				listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
				if err != nil {
					return err
				}
				t.Cleanup(func() { listener.Close() })
			}
			direct, err := net.DialTCP("tcp", net.TCPAddrFromAddrPort(taken), net.TCPAddrFromAddrPort(backend))
			if err == nil {
				t.Cleanup(func() { direct.Close() })
			}
			return err
		}))
		must(t, namespaces.Do(b.host.NS, func() error {
			return errors.Join(netlink.SetNetNsIdByFd(int(pod.NS), namespaceID), b.SetPort(Port{
				Veth: client, MTU: podMTU, MAC: [6]byte(mac(client)), Addresses: []netip.Addr{taken.Addr()}, Vpc: red, PeerNamespace: namespaceID,
			}))
		}))
		b.set(b.frontend(red, b.at(vipHost, 80), server))
		for _, source := range []netip.AddrPort{taken, listening, b.at(client, 40002)} {
			out := b.translated(b.from(client), b.request(client, source, b.at(vipHost, 80)), slow)
			if moved := out.source != source; moved != (source == taken) {
				t.Errorf("a connection from %s reaches the backend from %s", source, out.source)
			}
		}
	}
}

func testRemovedBackend(b *serviceTestbed) {
	vip := b.at(vipHost, 80)
	b.set(b.frontend(red, vip, server))
	in := b.request(client, b.at(client, 1000), vip)
	old, fresh := b.translated(b.from(client), in, slow), in.between(in.source, b.at(50, 8080))
	b.set(b.frontend(red, vip, server, 50, 51, 52))
	for range 10 {
		b.expect(b.from(client), in.later(), slow, old.later())
	}
	b.set(b.frontend(red, vip, 50))
	if !b.udp {
		b.expect(b.from(client), in.later(), slow, old.later())
	}
	b.expect(b.from(client), in, slow, fresh)
	b.expect(b.to(client), fresh.reply(), slow, in.reply())
	b.expect(b.to(client), old.reply(), slow, old.reply())
}

func testFragments(b *serviceTestbed) {
	b.set(b.frontend(red, b.at(vipHost, 80), server))
	in := b.request(client, b.at(client, 1000), b.at(vipHost, 80))
	in.payload, in.sequence = 200, 7
	out, unrelated := in.between(in.source, b.at(server, 8080)), in.between(in.source, b.at(vipHost, 81))
	for _, c := range []struct {
		station
		in, out frame
	}{{b.from(client), in, out}, {b.to(client), out.reply(), in.reply()}, {b.from(client), unrelated, unrelated}} {
		for i, part := range c.in.fragments() {
			b.expectBytes(c.station, part, slow, c.out.fragments()[i])
		}
	}
}

func testICMPErrors(b *serviceTestbed) {
	b.set(b.frontend(red, b.at(vipHost, 80), server), b.frontend(servicemap.Outside, b.nodePort(30000), server))
	router, checksum := b.at(routerHost, 0).Addr(), []byte{1, 2}
	in := b.request(client, b.at(client, 1000), b.at(vipHost, 80))
	out := b.translated(b.from(client), in, slow)
	b.expectBytes(b.to(client), out.complaint(router, 1300, checksum), slow, in.complaint(in.destination.Addr(), 1300, checksum))
	b.expectBytes(b.from(client), in.reply().complaint(in.source.Addr(), 0, checksum), slow, out.reply().complaint(in.source.Addr(), 0, checksum))
	b.expectBytes(b.to(twin), out.complaint(router, 1300, checksum), slow, out.complaint(router, 1300, checksum))

	in = b.request(uplink, b.at(outsiderHost, 1000), b.at(nodeHost, 30000))
	out = b.translated(b.arriving(), in, redirect)
	b.expectBytes(b.arriving(), in.reply().complaint(router, 1300, checksum), redirect, out.reply().complaint(out.source.Addr(), 1300, checksum))
	b.expectBytes(b.routedBack(), out.complaint(router, 1300, checksum), redirect, in.complaint(in.destination.Addr(), 1300, checksum))
}

func testOutside(b *serviceTestbed) {
	local := b.frontend(servicemap.Outside, b.at(vipHost, 80), server)
	local.KeepSource = true
	b.set(b.frontend(servicemap.Outside, b.nodePort(30000), server), local)
	// Two clients with one port get a port each at the relay address.
	first, second := b.request(uplink, b.at(outsiderHost, 1000), b.at(nodeHost, 30000)), b.request(uplink, b.at(60, 1000), b.at(nodeHost, 30000))
	out := first.between(b.at(relayHost, 1000), b.at(server, 8080)).through(serviceDevice)
	b.expect(b.arriving(), first, redirect, out)
	b.expect(b.routedBack(), b.translated(b.arriving(), second, redirect).reply(), redirect, second.reply())
	b.expect(b.routedBack(), out.reply(), redirect, first.reply())

	first.sourceMAC = 0xe2 // Another router has taken over.
	b.expect(b.arriving(), first.later(), redirect, out.later())
	b.expect(b.routedBack(), out.reply(), redirect, first.reply())

	transit := first.between(first.source, b.at(otherNodeHost, 30000))
	b.expect(b.arriving(), transit, slow, transit)

	in := first.between(first.source, b.at(vipHost, 80))
	b.expect(b.arriving(), in, slow, in.between(in.source, out.destination))
	b.expect(b.leaving(), in.between(in.source, out.destination).reply(), slow, in.reply())
	in.source = b.at(otherNodeHost, 2000)
	b.expect(b.arriving(), in, redirect, out.between(b.at(relayHost, 2000), out.destination))
}

func testSourceRanges(b *serviceTestbed) {
	f := b.frontend(servicemap.Outside, b.at(vipHost, 80), server)
	near := func(host int) netip.Prefix {
		addr := b.at(host, 0).Addr()
		return netip.PrefixFrom(addr, addr.BitLen()-1)
	}
	otherFamily := netip.PrefixFrom(addressOf(0, !b.ipv6), 0)
	for i, c := range []struct {
		ranges   []netip.Prefix
		admitted []int
	}{{[]netip.Prefix{near(60)}, []int{60, 61}}, {[]netip.Prefix{near(62)}, []int{62}}, {[]netip.Prefix{otherFamily}, nil}, {nil, []int{60, 61, 62}}} {
		f.SourceRanges = c.ranges
		b.set(f)
		for host := 60; host <= 62; host++ {
			verdict, _ := b.pass(b.arriving(), b.request(uplink, b.at(host, uint16(1000+i)), f.Address).bytes())
			if (verdict != dropped) != slices.Contains(c.admitted, host) {
				b.t.Errorf("with ranges %v, host %d got verdict %d", c.ranges, host, verdict)
			}
		}
	}
}

func testIntoAVpc(b *serviceTestbed) {
	f, gateless := b.frontend(servicemap.Outside, b.nodePort(30000), server), b.frontend(servicemap.Outside, b.nodePort(30001), server)
	f.Backends[0].Vpc, gateless.Backends[0].Vpc = red, blue
	b.set(f, gateless)
	if got := b.VpcsToReach(); !slices.Equal(got, []string{blue, red}) {
		b.t.Errorf("interfaces are wanted into %v", got)
	}
	in := b.request(uplink, b.at(outsiderHost, 40000), b.at(nodeHost, 30000))
	out := b.translated(b.arriving(), in, redirect)
	if port := out.source.Port(); port >= 32768 || out != in.between(b.at(door, port), b.at(server, 8080)).through(door) {
		b.t.Fatalf("the request became %+v", out)
	}
	b.expect(b.from(door), out, slow, out)
	b.expect(b.to(door), out.reply(), redirect, in.reply())
	b.expect(b.to(stranger), out.reply(), slow, out.reply())
	b.expect(b.arriving(), in.between(in.source, b.at(nodeHost, 30001)), dropped, in)
	in.payload = podMTU
	if b.udp {
		b.expectBytes(b.arriving(), in.bytes(), redirect, in.complaint(in.destination.Addr(), podMTU, nil))
	}
}

// Over IPv6 the node is told the least MTU, whether the kernel or the interface into a VPC refuses its packet. Other errors stay as they are.
func testTooBigFromTheNode(b *serviceTestbed) {
	relayed, intoRed := b.frontend(network.DefaultVpc, b.nodePort(30000), server), b.frontend(network.DefaultVpc, b.nodePort(30001), server)
	intoRed.Backends[0].Vpc = red
	b.set(relayed, intoRed)
	told := uint16(podMTU)
	if b.ipv6 {
		told = 1280
	}
	node, router, checksum := b.at(nodeHost, 0).Addr(), b.at(routerHost, 0).Addr(), []byte{1, 2}
	in := b.request(serviceDevice, b.at(nodeHost, 1000), b.at(nodeHost, 30000))
	out := b.translated(b.leaving(), in, redirect)
	// An answer to the node enters by the Services' device.
	answered := in.reply().through(serviceDevice).reply()
	b.expectBytes(b.routedBack(), out.complaint(router, podMTU, checksum), redirect, answered.complaint(node, told, checksum))
	b.expectBytes(b.routedBack(), out.complaint(router, 0, checksum), redirect, answered.complaint(node, 0, checksum))
	if b.udp {
		in = in.between(in.source, b.at(nodeHost, 30001))
		in.payload = podMTU
		answered.destination, answered.payload, answered.opening = in.destination, in.payload, in.opening
		b.expectBytes(b.leaving(), in.bytes(), redirect, answered.complaint(node, told, nil))
	}
}

// The clients have the same address as each other, and as the backend.
func testShared(b *serviceTestbed) {
	forRed, forBlue := b.frontend(network.DefaultVpc, b.at(vipHost, 53), client), b.frontend(network.DefaultVpc, b.at(vipHost, 53), client)
	forRed.Vpc, forBlue.Vpc = red, blue
	b.set(forRed, forBlue)
	replies := map[frame]frame{}
	for _, port := range []int{client, twin} {
		in := b.request(port, b.at(port, 1000), forRed.Address)
		out := b.translated(b.from(port), in, redirect)
		if out.source.Addr() != b.at(relayHost, 0).Addr() || out.destination != b.at(client, 8080) {
			b.t.Fatalf("the request became %+v", out)
		}
		replies[out.reply()] = in.reply()
	}
	if len(replies) != 2 {
		b.t.Fatal("the backend cannot tell the clients apart")
	}
	for in, want := range replies {
		b.expect(b.routedBack(), in, redirect, want)
	}
	b.expect(b.from(client), b.request(client, b.at(60, 1000), forRed.Address), dropped, b.request(client, b.at(60, 1000), forRed.Address))
}

// spread opens connections from ports that follow first, and counts them by backend.
func (b *serviceTestbed) spread(first, count int) map[netip.AddrPort]int {
	seen := map[netip.AddrPort]int{}
	for port := range count {
		seen[b.translated(b.from(client), b.request(client, b.at(client, uint16(first+port)), b.at(vipHost, 80)), slow).destination]++
	}
	return seen
}

func testAffinity(b *serviceTestbed) {
	f := b.frontend(red, b.at(vipHost, 80), 50, 51, 52)
	f.AffinitySeconds = 1000
	b.set(f)
	first := b.spread(1000, 20)
	f.Backends = slices.DeleteFunc(f.Backends, func(backend servicemap.Backend) bool { return first[backend.Address] > 0 })
	b.set(f)
	if second := b.spread(2000, 20); len(first) != 1 || len(second) != 1 || maps.Equal(first, second) {
		b.t.Fatalf("connections went to %v, and once that was removed to %v", first, second)
	}
	expire := func() {
		must(b.t, pinned.Each(b.maps.Affinity, func(key object.CacheAffinityKey, a object.CacheAffinity) {
			a.Used -= uint64(1001 * time.Second)
			must(b.t, b.maps.Affinity.Put(&key, &a))
		}))
	}
	seen := map[netip.AddrPort]int{}
	for port := range 40 {
		expire()
		maps.Copy(seen, b.spread(3000+port, 1))
	}
	if len(seen) != 2 {
		b.t.Errorf("after the timeout connections still go only to %v", seen)
	}

	f = b.frontend(servicemap.Outside, b.nodePort(30000), 50, 51)
	f.AffinitySeconds = 1000
	b.set(f)
	call := func(port uint16) netip.AddrPort {
		return b.translated(b.arriving(), b.request(uplink, b.at(outsiderHost, port), b.at(nodeHost, 30000)), redirect).destination
	}
	clear(seen)
	for port := range uint16(40) {
		expire()
		backend := call(4000 + port)
		if next := call(5000 + port); next != backend {
			b.t.Fatalf("a node port's client went to %s and then to %s", backend, next)
		}
		seen[backend]++
	}
	if len(seen) != 2 {
		b.t.Errorf("after the timeout a node port's connections still go only to %v", seen)
	}
}

func testBalance(b *serviceTestbed) {
	b.set(b.frontend(red, b.at(vipHost, 80), 50, 51, 52), b.frontend(servicemap.Outside, b.nodePort(30000), 50, 51, 52))
	// A second node would be the same but for its address, and know none of the connections.
	outside := func(node int) (choices []netip.AddrPort) {
		for port := range uint16(300) {
			choices = append(choices, b.translated(b.arriving(), b.request(uplink, b.at(outsiderHost, 1000+port), b.at(node, 30000)), redirect).destination)
		}
		return choices
	}
	here := outside(nodeHost)
	b.set(b.frontend(red, b.at(vipHost, 80), 50, 51, 52), b.frontend(servicemap.Outside, b.at(otherNodeHost, 30000), 52, 50, 51))
	if !slices.Equal(here, outside(otherNodeHost)) {
		b.t.Error("two nodes choose differently")
	}
	byMaglev := map[netip.AddrPort]int{}
	for _, backend := range here {
		byMaglev[backend]++
	}
	for _, shares := range []map[netip.AddrPort]int{b.spread(1000, 300), byMaglev} {
		if len(shares) != 3 || slices.Min(slices.Collect(maps.Values(shares))) < 50 {
			b.t.Errorf("300 connections were shared as %v", shares)
		}
	}
}

func testFlowCache(b *serviceTestbed) {
	// The router turns a packet for a backend on the client's own switch round.
	turned := local(client, neighbour, b.ipv6)
	turned.in.destinationMAC, turned.out.sourceMAC, turned.out.ttl = routerMAC, routerMAC, 63
	for i, directions := range [][2]direction{
		{local(client, server, b.ipv6), local(server, client, b.ipv6)},
		{turned, local(neighbour, client, b.ipv6)},
		{outbound(client, server, b.ipv6), inbound(server, client, b.ipv6)},
	} {
		source, vip, backend := b.at(client, uint16(5000+i)), b.at(vipHost, 80), netip.AddrPortFrom(directions[0].out.destination.Addr(), 8080)
		there := directions[0].edit(func(f *frame) { f.udp, f.source, f.destination = b.udp, source, backend })
		back := directions[1].edit(func(f *frame) { f.udp, f.source, f.destination = b.udp, backend, source })
		there.in.destination = vip
		f := b.frontend(red, vip)
		f.Backends = []servicemap.Backend{{Address: backend, Vpc: red}}
		b.set(f)
		b.pass(b.from(client), b.request(client, source, vip).bytes())
		for range 2 {
			for _, l := range []direction{there, back} {
				in, out := b.from(l.from), b.to(l.to)
				if l.from == uplink {
					in.program = b.objects.FromUplink
				} else if l.to == uplink {
					out.program = b.objects.ToUplink
				}
				for range 4 {
					l = b.next(l)
					if verdict, _ := b.pass(in, l.in.bytes()); verdict == slow {
						b.pass(out, l.out.bytes())
					}
				}
			}
		}
		back.out.source = vip
		b.expectFast(there)
		b.expectFast(back)
	}
}

// What the cache knows of a direct flow must not carry a later connection past the Service stage.
func testServiceAfterADirectFlow(b *serviceTestbed) {
	direct := func(port uint16) (there, back direction) {
		source, destination := b.at(client, port), b.at(server, 8080)
		there = local(client, server, b.ipv6).edit(func(f *frame) { f.udp, f.source, f.destination = b.udp, source, destination })
		back = local(server, client, b.ipv6).edit(func(f *frame) { f.udp, f.source, f.destination = b.udp, destination, source })
		b.teach(there, back)
		b.expectFast(there)
		b.expectFast(back)
		return there, back
	}

	there, back := direct(6000)
	vip := b.at(vipHost, 80)
	b.set(b.frontend(red, vip, server))
	b.pass(b.from(client), b.request(client, there.in.source, vip).bytes())
	b.pass(b.from(server), back.edit(func(f *frame) { f.syn = true }).in.bytes())
	verdict, reply := b.pass(b.from(server), back.in.bytes())
	if verdict == slow {
		_, reply = b.pass(b.to(client), back.out.bytes())
	}
	want := back.out.between(vip, there.in.source).bytes()
	if b.udp {
		want = back.out.bytes() // The direct flow has not ended, so the other has got another port.
	}
	if !bytes.Equal(reply, want) {
		b.t.Fatalf("the backend's reply arrived as\n%x, want\n%x", reply, want)
	}

	there, _ = direct(6001)
	b.set(b.frontend(red, there.in.destination, 50))
	opening := b.request(client, there.in.source, there.in.destination)
	b.pass(b.from(client), opening.bytes())
	b.expect(b.from(client), opening.later(), slow, opening.later().between(opening.source, b.at(50, 8080)))
}

func testTimeouts(b *serviceTestbed) {
	b.set(b.frontend(red, b.at(vipHost, 80), server))
	in := b.request(client, b.at(client, 1000), b.at(vipHost, 80))
	answer := in.between(in.source, b.at(server, 8080)).reply()
	fin, lastFin, reset := in.later(), answer, answer
	fin.fin, lastFin.fin, reset.rst = true, true, true
	cases := map[time.Duration][]frame{
		openingTimeout:         {in},
		establishedTimeout:     {in, answer, in.later(), reset, answer},
		establishedTimeout + 1: {in, answer, fin},
		endedTimeout:           {in, answer, fin, lastFin},
		endedTimeout + 1:       {in, reset},
	}
	if b.udp {
		cases = map[time.Duration][]frame{exchangeTimeout: {in, answer}}
	}
	for timeout, packets := range cases {
		for _, f := range packets {
			if f.source == in.source {
				b.pass(b.from(client), f.bytes())
			} else {
				b.pass(b.to(client), f.bytes())
			}
		}
		if before, after := b.connectionsAfter(timeout/4), b.connectionsAfter(timeout+time.Second); before != 2 || after != 0 {
			b.t.Errorf("%d entries before %s and %d after", before, timeout, after)
		}
	}
}

func TestFullConnectionMapDropsOnlyNewConnections(t *testing.T) {
	t.Parallel()
	b := newServiceTestbed(t, false, false, Options{MaxConnections: 5})
	b.set(b.frontend(red, b.at(vipHost, 80), server))
	b.spread(1000, 2)
	in := b.request(client, b.at(client, 2000), b.at(vipHost, 80))
	b.expect(b.from(client), in, dropped, in)
	in.source = b.at(client, 1000)
	b.expect(b.from(client), in.later(), slow, in.between(in.source, b.at(server, 8080)).later())
	b.connectionsAfter(0)
	b.pass(b.to(client), in.between(in.source, b.at(server, 8080)).reply().bytes())
	if want := (servicemap.Pressure{Map: "connections", Entries: 4, Size: 5, Refused: 1}); !slices.Contains(b.Pressure(), want) {
		t.Errorf("got %v, want among them %v", b.Pressure(), want)
	}
	if left := b.connectionsAfter(endedTimeout + time.Second); left != 2 {
		t.Errorf("%d entries are left in the crowded map, want only the established connection's", left)
	}
}
