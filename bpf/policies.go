package bpf

import (
	"errors"
	"fmt"
	"sync"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/internal/pinned"
	"github.com/weftnet/weft/bpf/servicemap"
)

// peerKeyBits is the length of a CachePeerKey between Bits and Address.
const peerKeyBits = 8 * (4 + 8 + 8)

// policyMaps mirrors what this process has written to the maps of service_policy.h.
type policyMaps struct {
	mu       sync.Mutex
	subjects map[object.CacheSubjectKey]object.CacheSubject
	peers    map[object.CachePeerKey]uint8
	// swept is false while the maps may hold more, which an earlier agent wrote and packets still need.
	swept bool
}

var _ servicemap.PolicyProgrammer = (*Services)(nil)

func newPolicyMaps() *policyMaps {
	return &policyMaps{subjects: map[object.CacheSubjectKey]object.CacheSubject{}, peers: map[object.CachePeerKey]uint8{}}
}

// Restrict implements servicemap.PolicyProgrammer.
func (s *Services) Restrict(subject servicemap.Subject, r servicemap.Restriction) error {
	key := object.CacheSubjectKey{
		Vpc: vpcID(subject.Vpc), Address: encodeAddress(subject.Address.Addr()),
		Port: swapPort(subject.Address.Port()), Protocol: protocolNumbers[subject.Protocol],
	}
	s.policies.mu.Lock()
	defer s.policies.mu.Unlock()
	if r == (servicemap.Restriction{}) {
		delete(s.policies.subjects, key)
		return pinned.Drop(s.maps.PolicySubjects, key)
	}
	value := object.CacheSubject{Allowed: uint64(r.Allowed), Closed: uint64(r.Closed), AllowsNode: bit[uint8](r.AllowsNode)}
	if err := pinned.Ensure(s.maps.PolicySubjects, key, value); err != nil {
		return err
	}
	s.policies.subjects[key] = value
	return nil
}

func encodePeer(set servicemap.SetID, p servicemap.Peer) object.CachePeerKey {
	key := object.CachePeerKey{
		Bits: peerKeyBits + mappedBits(p.Prefix), Port: swapPort(p.Port), Protocol: protocolNumbers[p.Protocol],
		Ipv6: bit[uint8](p.Prefix.Addr().Is6()), Set: uint64(set), Address: encodeAddress(p.Prefix.Masked().Addr()),
	}
	if p.Vpc != "" || p.Outsider {
		key.Vpc = vpcID(p.Vpc)
	}
	return key
}

// AddPeer implements servicemap.PolicyProgrammer.
func (s *Services) AddPeer(set servicemap.SetID, p servicemap.Peer) error {
	key := encodePeer(set, p)
	s.policies.mu.Lock()
	defer s.policies.mu.Unlock()
	if err := s.maps.PolicyPeers.Put(&key, uint8(1)); err != nil {
		return fmt.Errorf("write %s to the node's map %q: %w", p.Prefix, object.CacheMapPolicyPeers, err)
	}
	s.policies.peers[key] = 1
	return nil
}

// RemovePeer implements servicemap.PolicyProgrammer.
func (s *Services) RemovePeer(set servicemap.SetID, p servicemap.Peer) error {
	key := encodePeer(set, p)
	s.policies.mu.Lock()
	defer s.policies.mu.Unlock()
	delete(s.policies.peers, key)
	return pinned.Drop(s.maps.PolicyPeers, key)
}

// SweepPolicies implements servicemap.PolicyProgrammer.
func (s *Services) SweepPolicies() error {
	p := s.policies
	p.mu.Lock()
	defer p.mu.Unlock()
	p.swept = true
	straySubject := func(key object.CacheSubjectKey) bool { return p.subjects[key] == object.CacheSubject{} }
	strayPeer := func(key object.CachePeerKey) bool { return p.peers[key] == 0 }
	return errors.Join(
		pinned.DeleteWhere[object.CacheSubjectKey, object.CacheSubject](s.maps.PolicySubjects, straySubject),
		pinned.DeleteWhere[object.CachePeerKey, uint8](s.maps.PolicyPeers, strayPeer))
}

// SetJoinDevice implements servicemap.PolicyProgrammer.
func (s *Services) SetJoinDevice(ifindex int) error {
	return pinned.Ensure(s.maps.JoinDevice, uint32(0), uint32(ifindex))
}

func (s *Services) repairPolicies(r *pinned.Repair) {
	p := s.policies
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.swept {
		return
	}
	pinned.Restore(r, s.maps.PolicyPeers, p.peers)
	pinned.Restore(r, s.maps.PolicySubjects, p.subjects)
}
