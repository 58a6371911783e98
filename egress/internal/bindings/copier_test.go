package bindings

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/internal/linux/conntrack"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

var (
	external = []netip.Addr{netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("2001:db8::2")}
	owners   = Owners{external[0]: 0, external[1]: 0}
	key      = NewKey([]byte("key"))
)

// end is a replica whose frames cross a link that loses, repeats and damages some. The external network filters them all.
type end struct {
	*nstest.Host
	*Copier
	t      *testing.T
	inbox  chan []byte
	copied atomic.Bool
	// cut loses every frame of records that it sends.
	cut atomic.Bool
}

// newPair returns the holder of egress IP 0, and a standby. Neither copies until connect.
func newPair(t *testing.T) (holder, standby *end) {
	t.Parallel()
	var ends [2]*end
	for i := range ends {
		ends[i] = &end{Host: nstest.NewHost(t), t: t, inbox: make(chan []byte, 4*window)}
		ends[i].Shell(`nft add table inet t; nft add chain inet t nat '{ type nat hook postrouting priority srcnat; }'
			nft add rule inet t nat meta l4proto udp snat ip to 127.0.0.2; echo 1 > /proc/sys/net/netfilter/nf_conntrack_events`)
	}
	for i, e := range ends {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(1, uint64(i)))
		var err error
		e.Copier, err = Start(Config{
			Netns: e.NS, Self: failover.ID(i), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
			Copied: func(ips failover.EgressIPSet) { e.copied.Store(ips.Has(0)) }, Lost: func(failover.ID) { e.copied.Store(false) },
			Send: func(via failover.Interface, to failover.ID, frame []byte) {
				mu.Lock()
				defer mu.Unlock()
				if f, _ := key.open(frame); via == failover.External || f.Kind == frameRecords && e.cut.Load() {
					return
				}
				copies := 1
				switch random.IntN(100) {
				case 0:
					frame[random.IntN(len(frame))]++
				case 1:
					copies = 2
				}
				for range copies {
					select {
					case ends[to].inbox <- frame:
					default:
					}
				}
			},
		})
		e.must(err)
		t.Cleanup(e.Close)
		go func() {
			for {
				select {
				case <-t.Context().Done():
					return
				case frame := <-e.inbox:
					e.Receive(failover.Internal, frame)
				}
			}
		}()
	}
	return ends[0], ends[1]
}

func connect(holder, standby *end) {
	holder.SetView(&View{Key: key, Owners: owners, Held: 1, Peers: map[failover.ID]failover.EgressIPSet{1: 0}})
	standby.SetView(&View{Key: key, Owners: owners, Peers: map[failover.ID]failover.EgressIPSet{0: 1}})
	nstest.Eventually(holder.t, func() error {
		if !standby.copied.Load() {
			return fmt.Errorf("the standby has not caught up: %+v", holder.Counts())
		}
		return nil
	})
}

func (e *end) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

// binding returns the nth of a series that mixes families, protocols and directions. shift changes the translation alone.
func binding(n int, shift uint16) conntrack.Entry {
	at := func(port int, addrs ...string) netip.AddrPort {
		return netip.AddrPortFrom(netip.MustParseAddr(addrs[n%2]), uint16(port))
	}
	pod, server := at(2000+n, "10.0.0.1", "fd00::1"), at(3000+n, "198.51.100.1", "2001:db8:1::1")
	public := netip.AddrPortFrom(external[n%2], uint16(4000+n)+shift)
	e := conntrack.Entry{Protocol: []uint8{unix.IPPROTO_TCP, unix.IPPROTO_UDP}[n/2%2]}
	e.Original, e.Reply = conntrack.Tuple{Source: pod, Destination: server}, conntrack.Tuple{Source: server, Destination: public}
	if n/4%2 == 0 {
		e.Original, e.Reply = e.Reply, e.Original
	}
	return e
}

func (e *end) put(first, count int, shift uint16) {
	e.t.Helper()
	table, err := conntrack.OpenTable(e.NS)
	e.must(err)
	defer table.Close()
	var entries []conntrack.Entry
	for n := range count {
		entries = append(entries, binding(first+n, shift))
	}
	e.must(table.Put(entries, lifetimes))
}

func (e *end) bindings() map[string]bool {
	found := map[string]bool{}
	e.must(conntrack.Each(e.NS, func(entry conntrack.Entry) {
		if _, _, ok := owners.Of(entry); ok {
			found[fmt.Sprint(entry.Protocol, entry.Original, entry.Reply)] = true
		}
	}))
	return found
}

// openFlows sends a datagram to each of count ports.
func (e *end) openFlows(count int) {
	e.t.Helper()
	e.must(namespaces.Do(e.NS, func() error {
		conn, err := net.ListenUDP("udp4", nil)
		if err != nil {
			return err
		}
		defer conn.Close()
		for port := 1; port <= count && err == nil; port++ {
			_, err = conn.WriteToUDPAddrPort([]byte("x"), netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), uint16(port)))
		}
		return err
	}))
}

func awaitSame(holder, standby *end, count int) {
	holder.t.Helper()
	nstest.Eventually(holder.t, func() error {
		if want, got := holder.bindings(), standby.bindings(); len(want) != count || !maps.Equal(want, got) {
			return fmt.Errorf("the holder has %d bindings and the standby %d, want the same %d", len(want), len(got), count)
		}
		return nil
	})
}

func TestJoinerCatchesUpAndPurgesWhatIsStale(t *testing.T) {
	holder, standby := newPair(t)
	holder.put(0, 3000, 0)
	standby.put(0, 100, 0)    // right
	standby.put(100, 100, 2)  // with other translations
	standby.put(5000, 100, 0) // ended
	connect(holder, standby)
	if want, got := holder.bindings(), standby.bindings(); len(want) != 3000 || !maps.Equal(want, got) {
		t.Errorf("on catching up the standby has %d bindings and the holder %d, want the same 3000", len(got), len(want))
	}
}

func TestCrowdedTableKeepsItsCopiesAndItsOwnRoom(t *testing.T) {
	_, standby := newPair(t)
	view := &View{Owners: owners}
	for i, test := range []struct {
		fullness                 float64
		replied, copied, assured bool
	}{
		{0, true, true, true}, {0, false, true, false},
		{0.6, true, true, true}, {0.6, false, false, false},
		{0.9, true, true, false},
	} {
		r := record{kind: recordDumped, Entry: binding(4*i+2, 0)}
		r.Replied = test.replied
		standby.in.fullness, standby.in.measured = test.fullness, time.Now().Add(time.Hour)
		standby.must(standby.in.write([]record{r}, view))
		var copied, assured bool
		standby.must(conntrack.Each(standby.NS, func(e conntrack.Entry) {
			if e.Original == r.Original {
				copied, assured = true, e.Assured
			}
		}))
		if copied != test.copied || assured != test.assured {
			t.Errorf("%+v: copied is %t and assured %t", test, copied, assured)
		}
	}
}

func TestNewFlowsAreCopiedAndNotSentBack(t *testing.T) {
	holder, standby := newPair(t)
	connect(holder, standby)
	holder.openFlows(500)
	awaitSame(holder, standby, 500)
	if sent := standby.Counts().Sent; sent >= 500 {
		t.Errorf("the standby sent %d records", sent)
	}
}

func TestFloodIsBoundedAndMadeGood(t *testing.T) {
	holder, standby := newPair(t)
	connect(holder, standby)
	holder.cut.Store(true)
	const flood = 2 * maxBacklog
	holder.openFlows(flood)
	nstest.Eventually(t, func() error {
		if holder.Counts().Overruns == 0 {
			return fmt.Errorf("nothing was dropped: %+v", holder.Counts())
		}
		return nil
	})
	holder.eachFeed(func(f *feed) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if len(f.backlog) > maxBacklog || len(f.unacknowledged) > window {
			t.Errorf("%d records and %d frames wait", len(f.backlog), len(f.unacknowledged))
		}
	})
	holder.put(0, 8, 0) // raises no event, so only a dump finds these
	holder.cut.Store(false)
	nstest.Eventually(t, func() error {
		// The flood's own entries last only 30 s.
		got := standby.bindings()
		for want := range holder.bindings() {
			if !got[want] {
				return fmt.Errorf("the standby lacks %s", want)
			}
		}
		return nil
	})
}

func TestCensusFindsTheBusiestServer(t *testing.T) {
	holder, _ := newPair(t)
	for range 3 {
		holder.openFlows(1)
	}
	holder.put(0, 8, 0)
	usage, err := Census(holder.NS, owners)
	holder.must(err)
	flows := len(holder.bindings()) - 8 // two sockets may have drawn one port
	if got := usage[external[0]]; got.Open != flows+4 || got.Ports != flows || flows > 1 && got.Busiest.String() != "127.0.0.1:1" {
		t.Errorf("with %d flows the usage is %+v", flows, got)
	}
}

func FuzzFrames(f *testing.F) {
	want := []record{{kind: recordBegin}, {kind: recordEnd, egressIPs: 5}}
	for n := range 8 {
		want = append(want, record{kind: recordKind(n % 3), Entry: binding(n, 0)})
	}
	var payload []byte
	for _, r := range want {
		payload = r.append(payload)
	}
	h := header{Kind: frameRecords, From: 1, To: 2, Stream: 3, Sequence: 4}
	sealed := key.seal(h, payload)
	if got, ok := key.open(append(sealed, 0, 0)); !ok || got.header != h || !slices.Equal(parseRecords(got.payload), want) {
		f.Fatalf("the round trip gave %+v", got)
	}
	if size := len(key.seal(h, make([]byte, maxPayload))); size != MaxFrame {
		f.Fatalf("a full frame has %d bytes", size)
	}
	f.Add(sealed[:len(sealed)-1])
	f.Add(NewKey([]byte("another")).seal(header{}, nil))
	f.Add(payload[:len(payload)-1])
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, ok := key.open(data); ok && got.header != h {
			t.Errorf("accepted a forgery: %+v", got)
		}
		if records := parseRecords(data); len(records) > len(data)/3 {
			t.Errorf("%d bytes gave %d records", len(data), len(records))
		}
	})
}
