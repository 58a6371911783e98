package bpf

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf/internal/object"
)

// Resource is something of a fixed size that a node's tenants share.
type Resource uint32

// The first are those of enum resource in src/share.h.
const (
	Flows Resource = iota
	Connections
	SourcePorts
	Affinity
	Fragments
	Conntrack
	MasqueradePorts
	InboundFlows
	// ServiceMaps are those that hold frontends and their backends. Only the agent fills them.
	ServiceMaps

	ledgerCount = ServiceMaps
)

// Level is how wide a user is, as in enum level.
type Level uint32

// A client is a pod, an address outside, or for ServiceMaps a Service.
const (
	levelPool Level = iota
	LevelClient
	LevelNamespace
	LevelVpc
)

// WithinShare reports whether a user that holds so much of a pool may take one more. It is within_share of src/share.h.
func WithinShare(holds, free, size int, level Level) bool {
	return holds < (free-size/16)*(2<<level) || holds*(64>>level) < free
}

// The lengths of epochs, as powers of two in nanoseconds.
const (
	// fragmentEpoch is a quarter of a second, which is longer than a datagram's fragments take to pass.
	fragmentEpoch  = 28
	conntrackEpoch = 35
	endlessEpoch   = 63
)

const tallyCount = len(object.CacheLedger{}.Tallies)

// ledgers is the programs' map of that name, in this process's memory.
type ledgers struct {
	mu sync.RWMutex
	// memory is nil once closed.
	memory []byte
}

func mapLedgers(m *ebpf.Map) (*ledgers, error) {
	size := int(ledgerCount) * int(unsafe.Sizeof(object.CacheLedger{}))
	memory, err := unix.Mmap(m.FD(), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map the ledgers into memory: %w", err)
	}
	return &ledgers{memory: memory}, nil
}

// openLedgers prepares those of new programs.
func openLedgers(m *ebpf.Map, newSeed func() uint64) (*ledgers, error) {
	l, err := mapLedgers(m)
	if err != nil {
		return nil, err
	}
	for r := range ledgerCount {
		l.with(r, func(ledger *object.CacheLedger) {
			ledger.Seed, ledger.EpochBits = newSeed(), endlessEpoch
			switch r {
			case Fragments:
				ledger.EpochBits = fragmentEpoch
			case Conntrack, MasqueradePorts:
				ledger.EpochBits = conntrackEpoch
			}
		})
	}
	return l, nil
}

func (l *ledgers) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.memory != nil {
		_ = unix.Munmap(l.memory) // It fails only for memory that is not mapped.
	}
	l.memory = nil
}

// with calls f unless the ledgers are closed. The programs write to the ledger meanwhile.
func (l *ledgers) with(r Resource, f func(*object.CacheLedger)) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.memory != nil {
		f(&(*[ledgerCount]object.CacheLedger)(unsafe.Pointer(&l.memory[0]))[r])
	}
}

func (l *ledgers) setSize(r Resource, size uint32) {
	l.with(r, func(ledger *object.CacheLedger) { atomic.StoreUint32(&ledger.Size, size) })
}

// user is a claimant of the programs.
type user struct {
	client uint64
	tenant object.CacheTenant
}

// recount replaces a ledger's tallies with what a walk finds to be held. What the programs hand out during the walk
// stays counted, so some of it is counted twice until the next.
type recount struct {
	ledgers  *ledgers
	resource Resource
	seed     uint64
	// change is what has been found, less what the tally said at the start.
	change *[tallyCount]int32
}

var recountBuffers = sync.Pool{New: func() any { return new([tallyCount]int32) }}

func (l *ledgers) recount(r Resource) recount {
	c := recount{ledgers: l, resource: r}
	c.change, _ = recountBuffers.Get().(*[tallyCount]int32)
	l.with(r, func(ledger *object.CacheLedger) {
		c.seed = ledger.Seed
		atomic.StoreUint32(&ledger.Crowded, 0)
		for i := range ledger.Tallies {
			tally := &ledger.Tallies[i]
			if atomic.LoadUint32(&tally.Epoch) != 0 {
				atomic.StoreInt32(&tally.Count, 0)
				atomic.StoreUint32(&tally.Epoch, 0)
			}
			c.change[i] = -atomic.LoadInt32(&tally.Count)
		}
		atomic.StoreUint64(&ledger.CountedAt, uint64(coarseNow()))
	})
	return c
}

func (c recount) add(pool uint64, u user) {
	pool = mix(c.seed, pool)
	for level, id := range [...]uint64{levelPool: 1, u.client, uint64(u.tenant.Namespace), uint64(u.tenant.Vpc)} {
		if id != 0 {
			c.change[mix(mix(pool, id), uint64(level))>>48]++
		}
	}
}

func (c recount) commit() {
	c.ledgers.with(c.resource, func(ledger *object.CacheLedger) {
		for i, change := range c.change {
			if change != 0 {
				atomic.AddInt32(&ledger.Tallies[i].Count, change)
			}
		}
	})
	recountBuffers.Put(c.change)
}

// coarseNow reads the programs' clock.
func coarseNow() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &now) // It fails only for an unknown clock.
	return time.Duration(now.Nano())
}

// The next four compute what their namesakes in src do.

func mix(hash, value uint64) uint64 {
	hash = (hash ^ value) * 0x9e3779b97f4a7c15
	return hash ^ hash>>29
}

func hashAddress(hash uint64, a object.CacheAddress) uint64 {
	return mix(mix(hash, uint64(a.Word[1])<<32|uint64(a.Word[0])), uint64(a.Word[3])<<32|uint64(a.Word[2]))
}

func addressClient(a object.CacheAddress, port uint16) uint64 {
	return hashAddress(uint64(port), a) | 1<<63
}

func portPool(owner uint32, a object.CacheAddress, port uint16, protocol uint8) uint64 {
	return hashAddress(mix(0, uint64(owner)<<32|uint64(port)<<8|uint64(protocol)), a)
}
