package bpf

import (
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/internal/pinned"
	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/network"
)

// The flags in a reply's path, as in src/service_share.h.
const holdsPort, atBackend = 1, 4

// callerAt is caller_at.
func callerAt(received uint32, source object.CacheAddress, calledPort uint16) uint64 {
	if received != 0 {
		calledPort = 0
	}
	return addressClient(source, calledPort)
}

// clientOf is claim_as_client_of.
func clientOf(reply object.CacheConnection) user {
	t := reply.Translation
	u := user{uint64(t.ReverseHook.Veth), object.CacheTenant{Namespace: uint16(t.Vpc), Vpc: uint16(t.Vpc >> 16)}}
	if u.client == 0 {
		u.client = callerAt(t.ReverseHook.Received, t.Tuple.Destination, t.Tuple.SourcePort)
	}
	return u
}

// connectionCount is a recount of the connections and their source ports.
type connectionCount struct{ connections, ports recount }

func (s *Services) recountConnections() connectionCount {
	return connectionCount{s.cache.ledgers.recount(Connections), s.cache.ledgers.recount(SourcePorts)}
}

// add counts a connection by the entry of its replies, and ignores the other.
func (c connectionCount) add(key object.CacheConnectionKey, reply object.CacheConnection) {
	if reply.Translation.Role != roleReply {
		return
	}
	who := clientOf(reply)
	if reply.Translation.Path&atBackend != 0 {
		who.client = addressClient(key.Tuple.Destination, 0)
	}
	c.connections.add(0, who)
	if reply.Translation.Path&holdsPort != 0 {
		c.ports.add(portPool(key.Hook.Veth, key.Tuple.Source, key.Tuple.SourcePort, key.Tuple.Protocol), who)
	}
}

func (c connectionCount) commit() {
	c.connections.commit()
	c.ports.commit()
}

// openShares sizes the ledgers, and counts what earlier programs have handed out.
func (s *Services) openShares() error {
	ledgers := s.cache.ledgers
	ledgers.setSize(Connections, s.table.current.MaxEntries()/2)
	// An LRU map evicts before it is quite full, and one epoch's fragments must outlast the next's.
	ledgers.setSize(Affinity, s.maps.Affinity.MaxEntries()*7/8)
	ledgers.setSize(Fragments, s.maps.Fragments.MaxEntries()*7/16)
	count := s.recountConnections()
	err := s.table.each(count.add)
	count.commit()
	return err
}

// expireAffinity removes the entries that have timed out, which the map would evict no sooner than others, and counts the rest.
func (s *Services) expireAffinity(now time.Duration) error {
	count, users := s.cache.ledgers.recount(Affinity), s.cache.users()
	var failure error
	err := pinned.Each(s.maps.Affinity, func(key object.CacheAffinityKey, a object.CacheAffinity) {
		s.mu.Lock()
		f := s.frontends[key.Frontend]
		s.mu.Unlock()
		_, isPort := users.ports[key.Hook.Veth]
		switch {
		case now-time.Duration(a.Used) > time.Duration(f.AffinitySeconds)*time.Second, key.Hook.Veth != 0 && !isPort:
			failure = errors.Join(failure, pinned.Drop(s.maps.Affinity, key))
		case isPort:
			count.add(0, users.ofPort(key.Hook.Veth))
		default:
			count.add(0, user{callerAt(key.Hook.Received, key.Client, key.Frontend.Port), f.Tenant})
		}
	})
	count.commit()
	return errors.Join(err, failure)
}

// tenantOf returns who pays for the connections that clients other than pods make to a frontend.
// Their names are no namespace's or VPC's, so a flood from outside does not use up the share of the pods.
func (s *Services) tenantOf(service string, f servicemap.Frontend) object.CacheTenant {
	const callers = "callers/"
	tenant := Tenant{Namespace: callers + namespaceOf(service)}
	if len(f.Backends) > 0 && f.Backends[0].Vpc != "" && f.Backends[0].Vpc != network.DefaultVpc {
		tenant.Vpc = callers + f.Backends[0].Vpc
	}
	return s.cache.encodeTenant(tenant)
}

// calledBy names the Service of a request from outside or from the node.
func (s *Services) calledBy(t object.CacheTuple) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, address := range []object.CacheAddress{t.Destination, {}} {
		for _, vpc := range []uint64{outsideVpc, vpcID(network.DefaultVpc)} {
			key := object.CacheFrontendKey{Vpc: vpc, Address: address, Port: t.DestinationPort, Protocol: t.Protocol, Ipv6: t.Ipv6}
			if f, found := s.frontends[key]; found {
				return f.service
			}
		}
	}
	return ""
}

// footprint is a number of entries in each of the maps that footprintMaps returns.
type footprint [4]int

func (s *Services) footprintMaps() [4]*ebpf.Map {
	return [...]*ebpf.Map{s.maps.Frontends, s.maps.Backends, s.maps.Maglev, s.maps.SourceRanges}
}

func (f frontend) footprint() footprint {
	return footprint{1, len(f.backends), maglevChunks(f.MaglevSize), len(f.ranges)}
}

// holder is all Services, or at its level a Service or a namespace.
type holder struct {
	level Level
	name  string
}

func holdersOf(service string) [3]holder {
	return [...]holder{{level: levelPool}, {LevelClient, service}, {LevelNamespace, namespaceOf(service)}}
}

// book adds a frontend's entries to what its holders hold, or with -1 takes them off.
func (s *Services) book(f frontend, sign int) {
	for _, h := range holdersOf(f.service) {
		sum := s.held[h]
		for i, n := range f.footprint() {
			sum[i] += sign * n
		}
		s.held[h] = sum
		if sum == (footprint{}) {
			delete(s.held, h)
		}
	}
}

// setFrontend records what the maps hold for a key.
func (s *Services) setFrontend(key object.CacheFrontendKey, f frontend) {
	s.forgetFrontend(key)
	s.frontends[key] = f
	if s.keysOf[f.service] == nil {
		s.keysOf[f.service] = keySet{}
	}
	s.keysOf[f.service][key] = true
	s.book(f, 1)
}

func (s *Services) forgetFrontend(key object.CacheFrontendKey) {
	if old, exists := s.frontends[key]; exists {
		s.book(old, -1)
		delete(s.frontends, key)
		delete(s.keysOf[old.service], key)
		if len(s.keysOf[old.service]) == 0 {
			delete(s.keysOf, old.service)
		}
	}
}

// admit returns an error if a frontend would grow beyond the share of its Service or namespace.
func (s *Services) admit(key object.CacheFrontendKey, want frontend) error {
	var have footprint
	if old, exists := s.frontends[key]; exists {
		have = old.footprint()
	}
	holders := holdersOf(want.service)
	for i, m := range s.footprintMaps() {
		// The last of the new entries is the one that may be too many.
		before, size := want.footprint()[i]-have[i]-1, int(m.MaxEntries())
		for _, h := range holders[1:] {
			if before < 0 || WithinShare(s.held[h][i]+before, size-s.held[holders[0]][i]-before, size, h.level) {
				continue
			}
			s.refused[m]++
			s.overShare[want.service] = h.level
			who := map[Level]string{LevelClient: "Service", LevelNamespace: "namespace"}[h.level]
			return fmt.Errorf("%s %s has had its share of the node's map %q, of %d entries; use fewer ports, endpoints or source ranges, "+
				"or raise --service-backends", who, h.name, s.sizedMaps()[m], size)
		}
	}
	return nil
}

// refusals returns the Services whose latest Upsert was beyond a share.
func (s *Services) refusals() (refusals []Refusal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for service, level := range s.overShare {
		refusals = append(refusals, Refusal{Resource: ServiceMaps, Level: level, Service: service})
	}
	return refusals
}
