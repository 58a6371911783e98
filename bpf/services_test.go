package bpf

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/servicemap"
)

func (b *serviceTestbed) expectHeld(want ...servicemap.Entry) {
	b.t.Helper()
	got, err := b.Dump()
	must(b.t, err)
	if len(got)+len(want) > 0 && !reflect.DeepEqual(got, want) {
		b.t.Fatalf("the maps hold\n%+v, want\n%+v", got, want)
	}
	for m, name := range b.sizedMaps() {
		i := slices.IndexFunc(b.Pressure(), func(p servicemap.Pressure) bool { return p.Map == name })
		if have, want := countEntries(b.t, m), b.Pressure()[i].Entries; have != want && m != b.table.current {
			b.t.Fatalf("%s has %d entries, want %d", name, have, want)
		}
	}
}

func TestUpsertGoesFromAnyStateToAnyOther(t *testing.T) {
	t.Parallel()
	b, random := newServiceTestbed(t, false, false, Options{}), rand.New(rand.NewPCG(1, 2))
	for range 300 {
		b.ipv6, b.udp = random.IntN(8) == 0, random.IntN(8) == 0
		var frontends []servicemap.Frontend
		var want []servicemap.Entry
		for _, f := range []servicemap.Frontend{b.frontend(servicemap.Outside, b.nodePort(30000)), b.frontend(red, b.at(vipHost, 80))} {
			for host := 50; host < 53; host++ {
				if random.IntN(2) == 0 {
					f.Backends = append(f.Backends, servicemap.Backend{Address: b.at(host, 80), Vpc: []string{red, red, blue, "ovn-cluster"}[random.IntN(4)]})
				}
				if addr := b.at(host, 0).Addr(); random.IntN(4) == 0 {
					f.SourceRanges = append(f.SourceRanges, netip.PrefixFrom(addr, addr.BitLen()))
				}
			}
			f.AffinitySeconds, f.KeepSource = random.IntN(2), random.IntN(2) == 0
			if random.IntN(5) > 0 {
				frontends, want = append(frontends, f), append(want, servicemap.Entry{Service: "test/web", Frontend: f})
			}
		}
		b.set(frontends...)
		b.expectHeld(want...)
	}
}

func TestNoPacketMeetsAHalfWrittenChange(t *testing.T) {
	t.Parallel()
	b := newServiceTestbed(t, false, true, Options{})
	vip := b.at(vipHost, 80)
	versions := []servicemap.Frontend{b.frontend(red, vip, 50), b.frontend(red, vip, 51, 52, 53, 54), b.frontend(red, vip, 53, 55)}
	b.set(versions[0])
	var done atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for i := 0; !done.Load(); i++ {
			if err := b.Upsert("test/web", versions[i%len(versions):][:1], nil); err != nil {
				t.Error(err)
			}
		}
	})
	defer writer.Wait()
	defer done.Store(true)
	if seen := b.spread(1000, 1000); seen[vip] > 0 {
		t.Errorf("connections went to %v", seen)
	}
}

func TestAFrontendThatCannotBeWrittenStaysAsItWas(t *testing.T) {
	t.Parallel()
	b := newServiceTestbed(t, false, false, Options{MaxBackends: 4})
	f := b.frontend(red, b.at(vipHost, 80), 50, 51)
	b.set(f)
	for service, want := range map[string]string{"test/web": `"backends" is full`, "test/rival": "belongs to Service test/web"} {
		if err := b.Upsert(service, []servicemap.Frontend{b.frontend(red, f.Address, 51, 52, 53)}, nil); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		b.expectHeld(servicemap.Entry{Service: "test/web", Frontend: f})
	}
	must(t, b.Upsert("test/rival", nil, nil))
	b.expectHeld(servicemap.Entry{Service: "test/web", Frontend: f})
}

func TestAWithdrawnFrontendIsFreeForAnotherService(t *testing.T) {
	t.Parallel()
	b := newServiceTestbed(t, false, false, Options{})
	written, kept, unwritten := b.frontend(red, b.at(vipHost, 80), 50), b.frontend(red, b.at(vipHost, 81), 50), b.frontend(red, b.at(vipHost, 82), 50)
	taken := b.frontend(red, written.Address, 51)
	withdraw := sync.OnceFunc(func() {
		must(t, b.Withdraw("test/old", []servicemap.Frontend{kept}))
		must(t, b.Upsert("test/new", []servicemap.Frontend{taken}, nil))
	})
	must(t, b.Upsert("test/old", []servicemap.Frontend{written, kept, unwritten}, func(int) { withdraw() }))
	b.expectHeld(servicemap.Entry{Service: "test/new", Frontend: taken}, servicemap.Entry{Service: "test/old", Frontend: kept})
}

func TestServicesOutliveTheAgentAndTheCachesFormat(t *testing.T) {
	t.Parallel()
	b := newServiceTestbed(t, false, false, Options{})
	kept, gone := b.frontend(servicemap.Outside, b.nodePort(30000), 50, 51), b.frontend(red, b.at(vipHost, 80), server)
	b.set(kept, gone)
	in := b.request(client, b.at(client, 1000), gone.Address)
	out := b.translated(b.from(client), in, slow)
	key, interrupted, err := b.encode("", b.frontend(red, b.at(otherVIPHost, 80), 50))
	must(t, err)
	interrupted.Table = 1
	must(t, b.addParts(key, interrupted, frontend{}))

	b.Close()
	must(t, os.Rename(filepath.Join(b.pinDir, currentFormat), filepath.Join(b.pinDir, formatPrefix+"0")))
	b.load(0)
	b.Services = b.FlowCache.Services()
	b.prune()
	b.expect(b.to(client), out.reply(), slow, in.reply())
	if links := b.serviceLinks(); len(links) != 4 {
		t.Errorf("the node's hooks are %v", links)
	}
	b.set(kept)
	if _, found, _ := b.Lookup(gone.Key); !found {
		t.Error("a frontend went before the sweep")
	}
	must(t, b.Sweep())
	b.expectHeld(servicemap.Entry{Service: "test/web", Frontend: kept})
	entry, _, err := b.Lookup(servicemap.Key{Protocol: kept.Protocol, Address: b.at(nodeHost, 30000)})
	if err != nil || !reflect.DeepEqual(entry.Frontend, kept) {
		t.Errorf("the node's address finds %+v: %v", entry, err)
	}

	b.Close()
	b.options.Services = false
	b.load(0)
	b.prune()
	if left, _ := filepath.Glob(filepath.Join(b.pinDir, servicesPrefix+"*")); len(left)+len(b.serviceLinks()) > 0 {
		t.Errorf("without Services, %v and %v are left", left, b.serviceLinks())
	}
}

// reload plays a new agent with other sizes.
func (b *serviceTestbed) reload(connections, backends uint32) {
	b.t.Helper()
	b.Close()
	b.options.MaxConnections, b.options.MaxBackends = connections, backends
	b.load(0)
	b.Services = b.FlowCache.Services()
	b.vpcNames[vpcID(red)] = red
}

func (b *serviceTestbed) expectSize(name string, want int) {
	b.t.Helper()
	if all := b.Pressure(); !slices.ContainsFunc(all, func(p servicemap.Pressure) bool { return p.Map == name && p.Size == want }) {
		b.t.Fatalf("got %+v, want %s to have the size %d", all, name, want)
	}
}

func TestNewSizesLoseNoConnectionAndNoFrontend(t *testing.T) {
	t.Parallel()
	b := newServiceTestbed(t, false, false, Options{MaxConnections: 96, MaxBackends: 8})
	f := b.frontend(red, b.at(vipHost, 80), 50, 51, 52)
	f.SourceRanges = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}
	b.set(f)
	// The first agent's programs stand for a device that no later one has reached yet.
	oldest, err := b.objects.FromPort.Clone()
	must(t, err)
	defer oldest.Close()
	open := map[frame]frame{}
	connect := func(count int) {
		for range count {
			in := b.request(client, b.at(client, uint16(1000+len(open))), f.Address)
			open[in] = b.translated(station{oldest, client}, in, slow)
		}
	}
	expectOpen := func() {
		t.Helper()
		for in, out := range open {
			b.expect(b.from(client), in.later(), slow, out.later())
			b.expect(b.to(client), out.reply(), slow, in.reply())
		}
	}
	connect(20)

	b.reload(128, 64)
	b.expectSize(connectionsMap, 128)
	b.expectSize(object.CacheMapBackends, 64)
	b.expectHeld(servicemap.Entry{Frontend: f})
	connect(10)
	expectOpen()

	// Neither of these sizes has room for what is there.
	b.reload(7, 2)
	b.expectSize(connectionsMap, 7)
	b.expectSize(object.CacheMapBackends, 3)
	b.expectHeld(servicemap.Entry{Frontend: f})
	expectOpen()
	late := b.request(client, b.at(client, 2000), f.Address)
	b.expect(b.from(client), late, dropped, late)
	b.connectionsAfter(time.Minute)
	b.reload(7, 2)
	expectOpen()

	if left := b.connectionsAfter(2 * establishedTimeout); left != 0 || b.table.former != nil {
		t.Fatalf("%d entries are left, and the former map is %v", left, b.table.former)
	}
	b.translated(b.from(client), late, slow)
}

func TestConnectionsOpenWhileTheirMapIsReplaced(t *testing.T) {
	t.Parallel()
	b := newServiceTestbed(t, false, false, Options{MaxConnections: 1 << 17})
	vip := b.at(vipHost, 80)
	b.set(b.frontend(red, vip, 50, 51, 52))
	var done atomic.Bool
	var resizer sync.WaitGroup
	defer resizer.Wait()
	resizer.Go(func() {
		defer done.Store(true)
		for i := range uint32(5) {
			if err := b.table.resize(1<<17 + i); err != nil {
				t.Error(err)
			}
		}
	})
	var ins, outs []frame
	for n := 0; n < 50_000 && (n < 100 || !done.Load()); n++ {
		ins = append(ins, b.request(client, b.at(client, uint16(1024+n)), vip))
		outs = append(outs, b.translated(b.from(client), ins[n], slow))
		for _, i := range []int{n, n / 2} {
			b.expect(b.to(client), outs[i].reply(), slow, ins[i].reply())
		}
	}
}

func TestMaglevIsEvenAndStable(t *testing.T) {
	t.Parallel()
	for _, count := range []int{3, 16, 200, 1000} {
		var backends []object.CacheBackend
		for i := range count {
			backends = append(backends, object.CacheBackend{Address: encodeAddress(netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}))})
		}
		size := maglevSize(count)
		before, after := maglevTable(backends, size), maglevTable(backends[:count-1], size)
		shares, moved := make([]int, count), 0
		for place := range int(size) {
			was, is := before[place/maglevChunk].Backend[place%maglevChunk], after[place/maglevChunk].Backend[place%maglevChunk]
			shares[was]++
			if was != is && int(was) != count-1 {
				moved++
			}
		}
		if slices.Max(shares)-slices.Min(shares) > 1 || moved > int(size)/20 {
			t.Errorf("%d backends have %d to %d places, and without one %d of the others' %d move", count, slices.Min(shares), slices.Max(shares), moved, size)
		}
	}
}
