package pinned

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

const (
	loopback = 1

	verdictNext = -1
	verdictOK   = 0
)

var (
	meshHook  = Hook{Owner: Mesh, Ifindex: loopback}
	cacheHook = Hook{Owner: Cache, Ifindex: loopback}
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testbed is a namespace's loopback device, and programs that record the order in which they see a packet.
type testbed struct {
	Links
	t     *testing.T
	host  *nstest.Host
	trail *ebpf.Map
}

func newTestbed(t *testing.T, mechanism Mechanism) *testbed {
	b, dir := &testbed{t: t, host: nstest.NewHost(t)}, t.TempDir()
	b.host.IP("link set lo up")
	must(t, unix.Mount("bpf", dir, "bpf", 0, ""))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	b.Links = Links{Dir: dir + "/links", Mechanism: mechanism}
	RaiseMemlock()
	var err error
	b.trail, err = ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	must(t, err)
	t.Cleanup(func() { b.trail.Close() })
	return b
}

func eachMechanism(t *testing.T, test func(*testbed)) {
	t.Parallel()
	for _, mechanism := range slices.Compact([]Mechanism{BestMechanism(), Clsact{}}) {
		t.Run(mechanism.String(), func(t *testing.T) { test(newTestbed(t, mechanism)) })
	}
}

func (b *testbed) do(f func() error) {
	b.t.Helper()
	must(b.t, namespaces.Do(b.host.NS, f))
}

// program appends a decimal digit to the trail.
func (b *testbed) program(digit, verdict int32) *ebpf.Program {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, License: "Apache-2.0", Instructions: asm.Instructions{
		asm.LoadMapValue(asm.R1, b.trail.FD(), 0),
		asm.LoadMem(asm.R2, asm.R1, 0, asm.DWord),
		asm.Mul.Imm(asm.R2, 10),
		asm.Add.Imm(asm.R2, digit),
		asm.StoreMem(asm.R1, 0, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, verdict),
		asm.Return(),
	}})
	must(b.t, err)
	b.t.Cleanup(func() { program.Close() })
	return program
}

// attach closes the program, as a process does that ends.
func (b *testbed) attach(h Hook, digit int32) {
	b.t.Helper()
	program := b.program(digit, verdictNext)
	b.do(func() error { return errors.Join(b.Attach(h, program), program.Close()) })
}

func (b *testbed) expectTrail(want uint64) {
	b.t.Helper()
	must(b.t, b.trail.Put(uint32(0), uint64(0)))
	b.do(func() error {
		conn, err := net.ListenPacket("udp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := conn.WriteTo([]byte{0}, conn.LocalAddr()); err != nil {
			return err
		}
		_, _, err = conn.ReadFrom(make([]byte, 1))
		return err
	})
	var got uint64
	must(b.t, b.trail.Lookup(uint32(0), &got))
	if got != want {
		b.t.Errorf("the programs ran in the order %d, want %d", got, want)
	}
}

// addForeign adds someone else's qdisc, and a filter that ends every packet's pass.
func (b *testbed) addForeign(kind string, priority, protocol uint16, digit int32) {
	b.t.Helper()
	attrs := netlink.FilterAttrs{LinkIndex: loopback, Parent: netlink.HANDLE_MIN_INGRESS, Handle: 1, Priority: priority, Protocol: protocol}
	filter := &netlink.BpfFilter{FilterAttrs: attrs, Fd: b.program(digit, verdictOK).FD(), DirectAction: true}
	b.do(func() error {
		return errors.Join(netlink.QdiscReplace(qdisc(loopback, kind)), netlink.FilterAdd(filter))
	})
}

func (b *testbed) expectQdisc(want string) {
	b.t.Helper()
	got := ""
	b.do(func() error {
		all, err := netlink.QdiscList(device(loopback))
		for _, q := range all {
			if q.Attrs().Parent == netlink.HANDLE_CLSACT {
				got = q.Type()
			}
		}
		return err
	})
	if got != want {
		b.t.Errorf("the qdisc is %q, want %q", got, want)
	}
}

func keepNone(Hook) bool { return false }

func TestMeshRunsFirstWhicheverCameFirst(t *testing.T) {
	eachMechanism(t, func(b *testbed) {
		digits := map[Hook]int32{meshHook: 1, cacheHook: 2}
		for _, order := range [][]Hook{{meshHook, cacheHook}, {cacheHook, meshHook}} {
			for _, h := range order {
				b.attach(h, digits[h])
			}
			b.expectTrail(12)
			b.attach(cacheHook, 4)
			b.expectTrail(14)
			b.attach(meshHook, 3)
			b.attach(Hook{Owner: Services, Ifindex: loopback, Egress: true}, 5)
			b.expectTrail(534)
			b.do(func() error { return b.Detach(meshHook) })
			b.expectTrail(54)
			b.do(func() error { return b.Prune(keepNone) })
			b.expectTrail(0)
			b.expectQdisc("")
		}
	})
}

func TestOthersFiltersRunAfterwardsAndStay(t *testing.T) {
	eachMechanism(t, func(b *testbed) {
		b.addForeign("clsact", 1, unix.ETH_P_ALL, 9)
		b.attach(cacheHook, 2)
		b.attach(meshHook, 1)
		b.expectTrail(129)
		b.do(func() error { return errors.Join(b.Prune(keepNone), RemoveFilters(loopback)) })
		b.expectTrail(9)
	})
}

func TestAPriorityThatCannotBeSharedIsPassedOver(t *testing.T) {
	eachMechanism(t, func(b *testbed) {
		b.addForeign("clsact", 1, unix.ETH_P_ARP, 8)
		b.addForeign("clsact", 10, unix.ETH_P_IP, 9)
		b.attach(meshHook, 1)
		b.attach(cacheHook, 2)
		b.expectTrail(129)
	})
}

func TestAnIngressQdiscGivesWayOnlyIfItIsEmpty(t *testing.T) {
	t.Parallel()
	b := newTestbed(t, Clsact{})
	b.addForeign("ingress", 1, unix.ETH_P_ALL, 9)
	program := b.program(2, verdictNext)
	err := namespaces.Do(b.host.NS, func() error { return b.Attach(cacheHook, program) })
	if !strings.Contains(fmt.Sprint(err), "has an ingress qdisc with filters") {
		t.Errorf("got %v", err)
	}
	b.do(func() error { return b.Detach(cacheHook) })
	b.expectTrail(9)

	b.do(func() error {
		return errors.Join(netlink.QdiscDel(qdisc(loopback, "ingress")), netlink.QdiscAdd(qdisc(loopback, "ingress")))
	})
	b.attach(cacheHook, 2)
	b.expectQdisc("clsact")
	b.expectTrail(2)
}

func TestRepairKeepsTheOrder(t *testing.T) {
	eachMechanism(t, func(b *testbed) {
		mesh, cache := b.program(1, verdictNext), b.program(2, verdictNext)
		repair := func(want int) {
			var r Repair
			b.do(func() error {
				r.Link(b.Links, meshHook, mesh)
				r.Link(b.Links, cacheHook, cache)
				r.Link(b.Links, Hook{Ifindex: 999}, cache) // a device that has gone
				return r.Err
			})
			if r.Corrected != want {
				b.t.Errorf("corrected %d things, want %d", r.Corrected, want)
			}
			b.expectTrail(12)
		}
		repair(2)
		repair(0)
		for _, h := range []Hook{meshHook, cacheHook} {
			b.attach(h, 7)
			repair(1)
			b.do(func() error { return b.Detach(h) })
			repair(1)
		}
	})
}

// The next release looks for these names.
func TestPinsKeepTheirNames(t *testing.T) {
	t.Parallel()
	for name, h := range map[string]Hook{
		"7": {Mesh, 7, false}, "7-ingress": {Cache, 7, false}, "7-egress": {Cache, 7, true},
		"service-7-ingress": {Services, 7, false}, "service-7-egress": {Services, 7, true},
	} {
		if parsed, ok := parseHook(name); !ok || parsed != h || h.String() != name {
			t.Errorf("%q reads as %#v, and %#v is written %q", name, parsed, h, h)
		}
	}
}

func TestAFilterIsFoundWithoutItsPin(t *testing.T) {
	t.Parallel()
	b := newTestbed(t, Clsact{})
	b.attach(cacheHook, 1)
	must(t, os.RemoveAll(b.Dir))
	b.attach(cacheHook, 2)
	b.expectTrail(2)
	must(t, os.RemoveAll(b.Dir))
	b.do(func() error { return b.Detach(cacheHook) })
	b.expectTrail(0)
}
