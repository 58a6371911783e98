package bpf

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/internal/pinned"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/network"
)

// As in service_state.h.
const (
	outsideVpc, nodeVpc  = 1, 2
	pathDirect, pathNode = 0, 1
	addressOwn           = 1
	addressOtherNode     = 2
)

// rangeKeyBits is the length of a CacheRangeKey between Bits and Source.
const rangeKeyBits = 8 * (4 + 32)

// vpcID is a hash of the name, so every agent gets the same without storing it. With 63 bits,
// a tenant cannot search for a name that collides with another VPC's.
func vpcID(name string) uint64 {
	switch name {
	case servicemap.Outside:
		return outsideVpc
	case servicemap.Node:
		return nodeVpc
	}
	sum := sha256.Sum256([]byte(name))
	return binary.BigEndian.Uint64(sum[:]) | 1<<63
}

// frontend is a servicemap.Frontend in the kernel's terms.
type frontend struct {
	object.CacheFrontend
	service  string
	backends []object.CacheBackend // sorted
	ranges   []object.CacheRangeKey
}

func (f frontend) has(b object.CacheBackend) bool {
	_, found := slices.BinarySearchFunc(f.backends, b, compareBackends)
	return found
}

func (f frontend) tableKey(key object.CacheFrontendKey, index int) object.CacheTableKey {
	return object.CacheTableKey{Frontend: key, Table: f.Table, Index: uint32(index)}
}

func compareBackends(a, b object.CacheBackend) int {
	return cmp.Or(cmp.Compare(a.Path, b.Path), slices.Compare(a.Address.Word[:], b.Address.Word[:]), cmp.Compare(a.Port, b.Port))
}

func encodeAddress(addr netip.Addr) object.CacheAddress {
	return object.CacheAddress{Word: words(addr)}
}

// mappedBits is a prefix's length once its address has been encoded.
func mappedBits(p netip.Prefix) uint32 { return uint32(128 - p.Addr().BitLen() + p.Bits()) }

func decodeAddress(a object.CacheAddress) netip.Addr {
	var bytes [16]byte
	for i, word := range a.Word {
		binary.NativeEndian.PutUint32(bytes[4*i:], word)
	}
	return netip.AddrFrom16(bytes).Unmap()
}

// decodeAddrPort reads an address and a port that are stored in network byte order.
func decodeAddrPort(a object.CacheAddress, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(decodeAddress(a), swapPort(port))
}

// swapPort converts to and from network order.
func swapPort(port uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, port))
}

var protocolNumbers = map[corev1.Protocol]uint8{corev1.ProtocolTCP: unix.IPPROTO_TCP, corev1.ProtocolUDP: unix.IPPROTO_UDP}

func encodeKey(k servicemap.Key) (object.CacheFrontendKey, error) {
	addr := k.Address.Addr()
	key := object.CacheFrontendKey{Vpc: vpcID(k.Vpc), Port: swapPort(k.Address.Port()), Ipv6: bit[uint8](addr.Is6())}
	if !addr.IsValid() {
		return key, errors.New("the address is missing")
	}
	if !addr.IsUnspecified() {
		key.Address = encodeAddress(addr)
	}
	key.Protocol = protocolNumbers[k.Protocol]
	if key.Protocol == 0 {
		return key, errors.New("eBPF serves only TCP and UDP")
	}
	return key, nil
}

func (s *Services) encode(service string, f servicemap.Frontend) (object.CacheFrontendKey, frontend, error) {
	key, err := encodeKey(f.Key)
	out := frontend{service: service}
	if err != nil {
		return key, out, err
	}
	s.vpcNames[key.Vpc] = f.Vpc
	ipv6 := f.Address.Addr().Is6()
	out.backends = slices.Grow(out.backends, len(f.Backends))
	var path uint64
	for i, b := range f.Backends {
		if b.Address.Addr().Is6() != ipv6 {
			return key, out, fmt.Errorf("backend %s is of another family", b.Address)
		}
		if i == 0 || b.Vpc != f.Backends[i-1].Vpc {
			path = s.pathTo(f.Vpc, b.Vpc)
		}
		out.backends = append(out.backends,
			object.CacheBackend{Path: path, Address: encodeAddress(b.Address.Addr()), Port: swapPort(b.Address.Port())})
	}
	slices.SortFunc(out.backends, compareBackends)
	out.backends = slices.Compact(out.backends)
	for _, prefix := range f.SourceRanges {
		r := object.CacheRangeKey{
			Bits: rangeKeyBits + mappedBits(prefix), Frontend: key, Source: encodeAddress(prefix.Masked().Addr()),
		}
		if prefix.Addr().Is6() == ipv6 && !slices.Contains(out.ranges, r) {
			out.ranges = append(out.ranges, r)
		}
	}
	out.CacheFrontend = object.CacheFrontend{
		Backends: uint32(len(out.backends)), AffinitySeconds: uint32(f.AffinitySeconds),
		Restricted: bit[uint8](len(f.SourceRanges) > 0), DropIfEmpty: bit[uint8](f.DropIfEmpty), KeepSource: bit[uint8](f.KeepSource),
		FilterNames: bit[uint8](f.FilterNames), Tenant: s.tenantOf(service, f),
	}
	// Hashing would keep a client on its backend beyond the affinity's timeout. That is worth it only
	// at an address that several nodes share, and a node port is one node's.
	stickyNodePort := f.AffinitySeconds > 0 && f.Address.Addr().IsUnspecified()
	if f.Vpc == servicemap.Outside && !stickyNodePort {
		out.MaglevSize = maglevSize(len(out.backends))
	}
	return key, out, nil
}

func (s *Services) pathTo(clientVpc, backendVpc string) uint64 {
	switch backendVpc {
	case cmp.Or(clientVpc, network.DefaultVpc):
		return pathDirect
	case network.DefaultVpc:
		return pathNode
	}
	id := vpcID(backendVpc)
	s.vpcNames[id] = backendVpc
	return id
}

func (s *Services) vpcName(id uint64) string {
	if name, ok := s.vpcNames[id]; ok {
		return name
	}
	return fmt.Sprintf("#%x", id)
}

func (s *Services) decode(key object.CacheFrontendKey, f frontend) servicemap.Entry {
	addr, protocol := decodeAddress(key.Address), corev1.ProtocolTCP
	if addr.IsUnspecified() && key.Ipv6 == 0 {
		addr = netip.IPv4Unspecified()
	}
	if key.Protocol == unix.IPPROTO_UDP {
		protocol = corev1.ProtocolUDP
	}
	e := servicemap.Entry{Service: s.frontends[key].service, Frontend: servicemap.Frontend{
		Key:             servicemap.Key{Vpc: s.vpcName(key.Vpc), Protocol: protocol, Address: netip.AddrPortFrom(addr, swapPort(key.Port))},
		AffinitySeconds: int(f.AffinitySeconds), DropIfEmpty: f.DropIfEmpty != 0, KeepSource: f.KeepSource != 0,
		FilterNames: f.FilterNames != 0,
	}}
	for _, b := range f.backends {
		vpc := network.DefaultVpc
		if b.Path == pathDirect {
			vpc = cmp.Or(e.Vpc, vpc)
		} else if b.Path != pathNode {
			vpc = s.vpcName(b.Path)
		}
		e.Backends = append(e.Backends, servicemap.Backend{Address: decodeAddrPort(b.Address, b.Port), Vpc: vpc})
	}
	slices.SortStableFunc(e.Backends, func(a, b servicemap.Backend) int { return a.Address.Compare(b.Address) })
	for _, r := range f.ranges {
		source := decodeAddress(r.Source)
		e.SourceRanges = append(e.SourceRanges, netip.PrefixFrom(source, int(r.Bits)-rangeKeyBits-128+source.BitLen()))
	}
	slices.SortFunc(e.SourceRanges, netip.Prefix.Compare)
	// The ranges were all of the other family, and an empty list would read as admitting everybody.
	if f.Restricted != 0 && len(f.ranges) == 0 {
		e.SourceRanges = []netip.Prefix{netip.PrefixFrom(netip.IPv6Unspecified(), 0)}
		if addr.Is6() {
			e.SourceRanges[0] = netip.PrefixFrom(netip.IPv4Unspecified(), 0)
		}
	}
	return e
}

func (s *Services) readBackends(key object.CacheFrontendKey, f *frontend) error {
	f.backends = make([]object.CacheBackend, f.Backends)
	for i := range f.backends {
		if err := s.maps.Backends.Lookup(new(f.tableKey(key, i)), &f.backends[i]); err != nil {
			return fmt.Errorf("read a backend: %w", err)
		}
	}
	return nil
}

func (s *Services) readRanges() (map[object.CacheFrontendKey][]object.CacheRangeKey, error) {
	ranges := map[object.CacheFrontendKey][]object.CacheRangeKey{}
	return ranges, pinned.Each(s.maps.SourceRanges, func(r object.CacheRangeKey, _ uint8) {
		ranges[r.Frontend] = append(ranges[r.Frontend], r)
	})
}

func (s *Services) readFrontends() (map[object.CacheFrontendKey]frontend, error) {
	ranges, rangesErr := s.readRanges()
	all := map[object.CacheFrontendKey]frontend{}
	err := pinned.Each(s.maps.Frontends, func(key object.CacheFrontendKey, value object.CacheFrontend) {
		f := frontend{CacheFrontend: value, backends: make([]object.CacheBackend, value.Backends)}
		if value.Restricted != 0 {
			f.ranges = ranges[key]
		}
		all[key] = f
	})
	return all, errors.Join(rangesErr, err, pinned.Each(s.maps.Backends, func(key object.CacheTableKey, b object.CacheBackend) {
		if f := all[key.Frontend]; f.Table == key.Table && key.Index < f.Backends {
			f.backends[key.Index] = b
		}
	}))
}

// Dump implements servicemap.Programmer.
func (s *Services) Dump() ([]servicemap.Entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	all, err := s.readFrontends()
	entries := make([]servicemap.Entry, 0, len(all))
	for key, f := range all {
		entries = append(entries, s.decode(key, f))
	}
	slices.SortFunc(entries, func(a, b servicemap.Entry) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Vpc, b.Vpc),
			a.Address.Compare(b.Address), cmp.Compare(a.Protocol, b.Protocol))
	})
	return entries, err
}

// Lookup implements servicemap.Programmer.
func (s *Services) Lookup(k servicemap.Key) (entry servicemap.Entry, found bool, err error) {
	key, err := encodeKey(k)
	if err != nil {
		return entry, false, nil //nolint:nilerr // No frontend has such a key.
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var f frontend
	var kind uint8
	err = s.maps.Frontends.Lookup(&key, &f.CacheFrontend)
	if errors.Is(err, ebpf.ErrKeyNotExist) && s.maps.NodeAddresses.Lookup(&key.Address, &kind) == nil && kind == addressOwn {
		key.Address = object.CacheAddress{}
		err = s.maps.Frontends.Lookup(&key, &f.CacheFrontend)
	}
	if errors.Is(err, ebpf.ErrKeyNotExist) {
		return entry, false, nil
	}
	if err == nil && f.Restricted != 0 {
		var ranges map[object.CacheFrontendKey][]object.CacheRangeKey
		ranges, err = s.readRanges()
		f.ranges = ranges[key]
	}
	err = errors.Join(err, s.readBackends(key, &f))
	if err != nil {
		return entry, false, err
	}
	return s.decode(key, f), true, nil
}
