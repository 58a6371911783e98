package failover

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"iter"
	"math"
	"math/bits"
	"time"
)

// MaxEgressIPs is the most egress IPs that a heartbeat can describe.
const MaxEgressIPs = 16

// EgressIPSet is a set of a gateway's egress IPs, by index.
type EgressIPSet uint16

// Has reports whether egress IP is in the set.
func (s EgressIPSet) Has(ip int) bool { return s&(1<<ip) != 0 }

// With returns the set with egress IP added.
func (s EgressIPSet) With(ip int) EgressIPSet { return s | 1<<ip }

// Len counts the egress IPs.
func (s EgressIPSet) Len() int { return bits.OnesCount16(uint16(s)) }

// All yields the egress IPs in rising order.
func (s EgressIPSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for ip := range MaxEgressIPs {
			if s.Has(ip) && !yield(ip) {
				return
			}
		}
	}
}

// ID tells one gateway's replicas apart.
type ID uint64

// Heartbeat is a replica's whole state, so losing one costs nothing but time.
type Heartbeat struct {
	Sender ID
	// Sequence orders a sender's heartbeats across both interfaces and across restarts.
	Sequence uint64
	// Hold is how long the sender may be silent before it counts as dead.
	Hold time.Duration
	// Eligible is true when the sender can forward and is willing to.
	Eligible bool
	// Restarting announces a planned silence, during which the kernel goes on forwarding.
	Restarting bool
	// Copies is true if the sender exchanges NAT bindings, and Behind while it may lack some of its peers'.
	Copies, Behind bool
	// Held is the egress IPs that the sender holds, and Home those whose home node it is.
	Held, Home EgressIPSet
	// Epochs counts each held egress IP's changes of holder. The higher count wins a conflict.
	Epochs [MaxEgressIPs]uint32
}

// wireVersion must change only when old agents may no longer act on a
// heartbeat. They ignore unknown flags, so prefer one of those.
const wireVersion = 1

const (
	flagEligible = 1 << iota
	flagRestarting
	flagCopies
	flagBehind
)

type flag struct {
	bit   uint8
	value *bool
}

func (h *Heartbeat) flags() [4]flag {
	return [...]flag{{flagEligible, &h.Eligible}, {flagRestarting, &h.Restarting}, {flagCopies, &h.Copies}, {flagBehind, &h.Behind}}
}

// encoded is a heartbeat's layout, in network byte order. A truncated HMAC follows it.
type encoded struct {
	Version, Flags uint8
	Held, Home     EgressIPSet
	HoldMillis     uint32
	Sender         ID
	Sequence       uint64
	Epochs         [MaxEgressIPs]uint32
}

const tagLen = 16

// Sign encodes the heartbeat and signs it, because tenants share the internal interface.
func (h Heartbeat) Sign(key []byte) []byte {
	w := encoded{
		Version: wireVersion, Held: h.Held, Home: h.Home, Sender: h.Sender, Sequence: h.Sequence, Epochs: h.Epochs,
		HoldMillis: uint32(min(h.Hold.Milliseconds(), math.MaxUint32)),
	}
	for _, f := range h.flags() {
		if *f.value {
			w.Flags |= f.bit
		}
	}
	body, _ := binary.Append(nil, binary.BigEndian, w) // fails only on types of no fixed size
	return append(body, tag(key, body)...)
}

// Verify checks and decodes a heartbeat. Padding after it is ignored.
func Verify(packet, key []byte) (Heartbeat, error) {
	var w encoded
	n, err := binary.Decode(packet, binary.BigEndian, &w)
	switch {
	case err != nil || len(packet) < n+tagLen:
		return Heartbeat{}, errors.New("heartbeat is too short")
	case w.Version != wireVersion:
		return Heartbeat{}, errors.New("heartbeat has an unknown version")
	case !hmac.Equal(packet[n:n+tagLen], tag(key, packet[:n])):
		return Heartbeat{}, errors.New("heartbeat is not signed with this gateway's key")
	}
	h := Heartbeat{
		Sender: w.Sender, Sequence: w.Sequence, Hold: time.Duration(w.HoldMillis) * time.Millisecond,
		Held: w.Held, Home: w.Home, Epochs: w.Epochs,
	}
	for _, f := range h.flags() {
		*f.value = w.Flags&f.bit != 0
	}
	return h, nil
}

func tag(key, body []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(body)
	return mac.Sum(nil)[:tagLen]
}
