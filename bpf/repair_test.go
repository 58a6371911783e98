package bpf

import (
	"errors"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

func (b *testbed) repair() (corrected int) {
	b.t.Helper()
	must(b.t, namespaces.Do(b.host.NS, func() (err error) {
		corrected, err = b.Repair()
		return err
	}))
	return corrected
}

func rawEntries(t testing.TB, m *ebpf.Map) map[string]string {
	all := map[string]string{}
	var key, value []byte
	entries := m.Iterate()
	for entries.Next(&key, &value) {
		all[string(key)] = string(value)
	}
	must(t, entries.Err())
	return all
}

func TestRepairRestoresMapEntries(t *testing.T) {
	t.Parallel()
	b := newServiceTestbed(t, false, false, Options{})
	exposed := b.frontend(servicemap.Outside, b.nodePort(30080), server, neighbour, gateway)
	exposed.SourceRanges = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("192.0.2.0/24")}
	must(t, b.Upsert("ns/web", []servicemap.Frontend{exposed, b.frontend(red, b.at(vipHost, 80), server), b.frontend(red, b.at(otherVIPHost, 80))}, nil))
	if corrected := b.repair(); corrected != 0 {
		t.Fatalf("corrected %d things that nobody had changed", corrected)
	}
	for _, m := range []*ebpf.Map{b.maps.Frontends, b.maps.Backends, b.maps.Members, b.maps.Maglev, b.maps.SourceRanges, b.maps.Slots, b.maps.Routers} {
		before := rawEntries(t, m)
		keys := slices.Sorted(maps.Keys(before))
		stray, other := []byte(keys[0]), []byte(before[keys[1]])
		stray[len(stray)/2] ^= 0x55
		other[0] ^= 0x55
		must(t, m.Delete([]byte(keys[0])))
		must(t, m.Put([]byte(keys[1]), other))
		must(t, m.Put(stray, other))
		if corrected := b.repair(); corrected != 3 || !maps.Equal(rawEntries(t, m), before) {
			t.Errorf("%s: corrected %d of 3 entries, and has %q in place of %q", m, corrected, rawEntries(t, m), before)
		}
	}
	must(t, b.maps.ConnectionTables.Delete(currentTable))
	b.repair()
	b.translated(b.from(client), b.request(client, b.at(client, 1000), b.at(vipHost, 80)), slow)
}

func TestRepairRestoresPortsAndVoidsFlows(t *testing.T) {
	t.Parallel()
	b := newTestbed(t)
	request, reply := local(client, server, false), local(server, client, false)
	b.teach(request, reply)
	must(t, b.objects.Settings.Put(uint32(0), make([]byte, b.objects.Settings.ValueSize())))
	must(t, b.objects.Ports.Put(b.ports[server].Slot, make([]byte, b.objects.Ports.ValueSize())))
	if corrected := b.repair(); corrected != 2 {
		t.Errorf("corrected %d of 2 entries", corrected)
	}
	b.expectSlow(request)
	b.teach(request, reply)
	b.expectFast(request)
}

func TestRepairRestoresLinksAndPins(t *testing.T) { eachMechanism(t, testRepairOfLinks) }

func testRepairOfLinks(t *testing.T, options Options) {
	b := newServiceTestbed(t, false, false, options)
	pinnedPaths := func() []string {
		links, _ := filepath.Glob(filepath.Join(b.pinDir, "links", "*"))
		kept, _ := filepath.Glob(filepath.Join(b.pinDir, "*", "maps", "*"))
		return append(links, kept...)
	}
	before := pinnedPaths()
	if options.Clsact {
		must(t, namespaces.Do(b.host.NS, func() error {
			return netlink.QdiscDel(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: client, Parent: netlink.HANDLE_CLSACT}})
		}))
		must(t, os.Remove(b.links.Path(ingress(neighbour))))
	} else {
		l, err := link.LoadPinnedLink(b.links.Path(ingress(client)), nil)
		must(t, err)
		must(t, errors.Join(l.Detach(), l.Close()))
	}
	must(t, namespaces.Do(b.host.NS, func() error { return b.links.Detach(ingress(server)) }))
	must(t, os.RemoveAll(filepath.Join(b.pinDir, servicesFormat)))
	must(t, os.RemoveAll(b.pins.maps()))
	b.host.IP("link del port%d", stranger)
	b.repair()
	if after := pinnedPaths(); len(b.attached(client)) != 1 || len(b.attached(server)) != 1 || !slices.Equal(after, before) {
		t.Errorf("attached are %v and %v; pinned is %v, and was %v", b.attached(client), b.attached(server), after, before)
	}
	if corrected := b.repair(); corrected != 0 {
		t.Errorf("a second repair corrected %d things", corrected)
	}
}
