package bpf

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/internal/pinned"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/network"
)

// Services programs the Service stage. It implements servicemap.Programmer.
type Services struct {
	cache    *FlowCache
	maps     *object.CacheMaps
	table    *connectionTable
	policies *policyMaps
	// connections is the number of entries that Expire last left.
	connections atomic.Int64
	// walked is when that was, by the programs' clock.
	walked time.Duration

	mu sync.Mutex
	// frontends mirrors the kernel's maps, so that a change needs no reading.
	frontends map[object.CacheFrontendKey]frontend
	keysOf    map[string]keySet
	// wanted has the keys of each Service whose Upsert is under way, less those that have been withdrawn since.
	wanted   map[string]keySet
	vpcNames map[uint64]string
	refused  map[*ebpf.Map]uint64
	// held is what frontends has for each Service and namespace, and overShare the Services that lately asked for too much.
	held      map[holder]footprint
	overShare map[string]Level
	// changes counts the entries that have been written or removed. A backend has two.
	changes int
	// vpcWanted is called when a backend is in a VPC that is not prepared yet.
	vpcWanted func()
}

type keySet map[object.CacheFrontendKey]bool

var _ servicemap.Programmer = (*Services)(nil)

// Services returns nil unless Options.Services was set.
func (c *FlowCache) Services() *Services { return c.services }

// adoptServices takes over the frontends in the maps, and removes what an interrupted change left beside them.
func adoptServices(c *FlowCache, maxConnections uint32) (s *Services, err error) {
	s = &Services{
		cache: c, maps: &c.objects.CacheMaps, keysOf: map[string]keySet{}, wanted: map[string]keySet{},
		refused:  map[*ebpf.Map]uint64{},
		policies: newPolicyMaps(), held: map[holder]footprint{}, overShare: map[string]Level{},
		vpcNames: map[uint64]string{outsideVpc: servicemap.Outside, vpcID(network.DefaultVpc): network.DefaultVpc},
	}
	s.frontends, err = s.readFrontends()
	if err != nil {
		return nil, err
	}
	for _, f := range s.frontends {
		s.book(f, 1)
	}
	s.table, err = openConnectionTable(s.maps.ConnectionTables, maxConnections, c.pins.serviceMap(connectionsMap))
	if err != nil {
		return nil, err
	}
	strayTable := func(key object.CacheTableKey) bool {
		f, ok := s.frontends[key.Frontend]
		return !ok || f.Table != key.Table
	}
	strayMember := func(m object.CacheMember) bool { return !s.frontends[m.Frontend].has(m.Backend) }
	strayRange := func(r object.CacheRangeKey) bool { return s.frontends[r.Frontend].Restricted == 0 }
	return s, errors.Join(
		s.openShares(),
		pinned.DeleteWhere[object.CacheTableKey, object.CacheBackend](s.maps.Backends, strayTable),
		pinned.DeleteWhere[object.CacheTableKey, object.CacheMaglevChunk](s.maps.Maglev, strayTable),
		pinned.DeleteWhere[object.CacheMember, uint8](s.maps.Members, strayMember),
		pinned.DeleteWhere[object.CacheRangeKey, uint8](s.maps.SourceRanges, strayRange))
}

// Upsert implements servicemap.Programmer. A frontend that cannot be written stays as it was, and holds up no other.
func (s *Services) Upsert(service string, frontends []servicemap.Frontend, pause servicemap.Pause) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.overShare, service)
	wanted, done := keysIn(frontends), keySet{}
	s.wanted[service] = wanted
	defer delete(s.wanted, service)
	var errs []error
	for _, f := range frontends {
		changes := s.changes
		key, want, err := s.encode(service, f)
		if err == nil && wanted[key] && !done[key] {
			done[key] = true
			err = s.write(key, want)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("%s %s: %w", f.Protocol, f.Address, err))
		}
		s.rest(pause, len(f.Backends), changes)
	}
	return errors.Join(append(errs, s.keepOnly(service, wanted, pause))...)
}

// Withdraw implements servicemap.Programmer.
func (s *Services) Withdraw(service string, keep []servicemap.Frontend) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := keysIn(keep)
	maps.DeleteFunc(s.wanted[service], func(key object.CacheFrontendKey, _ bool) bool { return !kept[key] })
	return s.keepOnly(service, kept, nil)
}

func keysIn(frontends []servicemap.Frontend) keySet {
	keys := keySet{}
	for _, f := range frontends {
		if key, err := encodeKey(f.Key); err == nil {
			keys[key] = true
		}
	}
	return keys
}

func (s *Services) keepOnly(service string, keys keySet, pause servicemap.Pause) (err error) {
	for key := range s.keysOf[service] {
		if !keys[key] {
			changes := s.changes
			err = errors.Join(err, s.remove(key))
			s.rest(pause, 0, changes)
		}
	}
	return err
}

// rest lets go of the lock for a pause. Comparing a backend takes about a quarter of the time of changing one.
func (s *Services) rest(pause servicemap.Pause, compared, changesBefore int) {
	entries := 1 + compared/4 + (s.changes-changesBefore)/2
	s.mu.Unlock()
	defer s.mu.Lock()
	pause.After(entries)
}

// Sweep implements servicemap.Programmer.
func (s *Services) Sweep() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	var errs []error
	for key, f := range s.frontends {
		if f.service == "" {
			errs = append(errs, s.remove(key))
		}
	}
	return errors.Join(errs...)
}

// write adds all that want needs, switches the frontend to it, and only then removes what the old one needed.
func (s *Services) write(key object.CacheFrontendKey, want frontend) error {
	have, exists := s.frontends[key]
	if have.service != "" && have.service != want.service {
		return fmt.Errorf("it belongs to Service %s", have.service)
	}
	if exists {
		have.service = want.service
		s.setFrontend(key, have)
	}
	if err := s.admit(key, want); err != nil {
		return err
	}
	want.Table = have.Table
	if !slices.Equal(have.backends, want.backends) {
		want.Table++
	}
	err := s.addParts(key, want, have)
	if err == nil && (!exists || want.CacheFrontend != have.CacheFrontend) {
		err = put(s, s.maps.Frontends, key, want.CacheFrontend)
	}
	if err != nil {
		return errors.Join(err, s.removeParts(key, want, have))
	}
	s.setFrontend(key, want)
	for vpc := range want.backendVpcs {
		if s.vpcWanted != nil && !s.isPrepared(vpc) {
			s.vpcWanted()
		}
	}
	return s.removeParts(key, have, want)
}

func (s *Services) remove(key object.CacheFrontendKey) error {
	if err := errors.Join(drop(s, s.maps.Frontends, key), s.removeParts(key, s.frontends[key], frontend{})); err != nil {
		return err
	}
	s.forgetFrontend(key)
	return nil
}

// addParts writes the entries that f has and other lacks.
func (s *Services) addParts(key object.CacheFrontendKey, f, other frontend) error {
	for _, r := range f.ranges {
		if slices.Contains(other.ranges, r) {
			continue
		}
		if err := put(s, s.maps.SourceRanges, r, uint8(1)); err != nil {
			return err
		}
	}
	if f.Table == other.Table {
		return nil
	}
	for i, b := range f.backends {
		err := put(s, s.maps.Backends, f.tableKey(key, i), b)
		if err == nil && !other.has(b) {
			err = put(s, s.maps.Members, object.CacheMember{Frontend: key, Backend: b}, uint8(1))
		}
		if err != nil {
			return err
		}
	}
	for i, chunk := range maglevTable(f.backends, f.MaglevSize) {
		if err := put(s, s.maps.Maglev, f.tableKey(key, i), chunk); err != nil {
			return err
		}
	}
	return nil
}

// removeParts removes the entries that f has and other lacks.
func (s *Services) removeParts(key object.CacheFrontendKey, f, other frontend) (err error) {
	for _, r := range f.ranges {
		if !slices.Contains(other.ranges, r) {
			err = errors.Join(err, drop(s, s.maps.SourceRanges, r))
		}
	}
	if f.Table == other.Table && len(other.backends) > 0 {
		return err
	}
	for i, b := range f.backends {
		err = errors.Join(err, drop(s, s.maps.Backends, f.tableKey(key, i)))
		if !other.has(b) {
			err = errors.Join(err, drop(s, s.maps.Members, object.CacheMember{Frontend: key, Backend: b}))
		}
	}
	for i := range maglevChunks(f.MaglevSize) {
		err = errors.Join(err, drop(s, s.maps.Maglev, f.tableKey(key, i)))
	}
	return err
}

func put[K, V any](s *Services, m *ebpf.Map, key K, value V) error {
	s.changes++
	err := m.Put(&key, &value)
	if errors.Is(err, unix.E2BIG) || errors.Is(err, unix.ENOSPC) {
		s.refused[m]++
		return fmt.Errorf("the node's map %q is full at %d entries", s.sizedMaps()[m], m.MaxEntries())
	}
	return err
}

func drop[K any](s *Services, m *ebpf.Map, key K) error {
	s.changes++
	return pinned.Drop(m, key)
}

// sizedMaps names the maps that Services can fill.
func (s *Services) sizedMaps() map[*ebpf.Map]string {
	m := s.maps
	return map[*ebpf.Map]string{
		m.Frontends: object.CacheMapFrontends, m.Backends: object.CacheMapBackends, m.Members: object.CacheMapMembers,
		m.Maglev: object.CacheMapMaglev, m.SourceRanges: object.CacheMapSourceRanges, s.table.current: connectionsMap,
	}
}

// Pressure implements servicemap.Programmer.
func (s *Services) Pressure() []servicemap.Pressure {
	s.mu.Lock()
	defer s.mu.Unlock()
	m := s.maps
	entries := map[*ebpf.Map]int{m.Frontends: len(s.frontends), s.table.current: int(s.connections.Load())}
	for _, f := range s.frontends {
		entries[m.Backends] += len(f.backends)
		entries[m.Members] += len(f.backends)
		entries[m.Maglev] += maglevChunks(f.MaglevSize)
		entries[m.SourceRanges] += len(f.ranges)
	}
	if counters, err := s.cache.Counters(); err == nil {
		s.refused[s.table.current] = counters.connectionsRefused
	}
	byName := map[string]servicemap.Pressure{}
	for m, name := range s.sizedMaps() {
		byName[name] = servicemap.Pressure{Map: name, Entries: entries[m], Size: int(m.MaxEntries()), Refused: s.refused[m]}
	}
	var all []servicemap.Pressure
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		all = append(all, byName[name])
	}
	return all
}
