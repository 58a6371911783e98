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

// MaxSeats is the most seats that a heartbeat can describe.
const MaxSeats = 16

// Seats is a set of seat numbers.
type Seats uint16

// Has reports whether seat is in the set.
func (s Seats) Has(seat int) bool { return s&(1<<seat) != 0 }

// With returns the set with seat added.
func (s Seats) With(seat int) Seats { return s | 1<<seat }

// Len counts the seats.
func (s Seats) Len() int { return bits.OnesCount16(uint16(s)) }

// All yields the seats in rising order.
func (s Seats) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		for seat := range MaxSeats {
			if s.Has(seat) && !yield(seat) {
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
	// Sequence orders a sender's heartbeats across both legs and across restarts.
	Sequence uint64
	// Hold is how long the sender may be silent before it counts as dead.
	Hold time.Duration
	// Fit is true when the sender can forward and is willing to.
	Fit bool
	// Restarting announces a planned silence, during which the kernel goes on forwarding.
	Restarting bool
	// Held is what the sender answers for, and Home what its plan gives it.
	Held, Home Seats
	// Terms counts each held seat's changes of holder. The higher count wins a conflict.
	Terms [MaxSeats]uint32
}

// wireVersion must change only when old agents may no longer act on a
// heartbeat. They ignore unknown flags, so prefer one of those.
const wireVersion = 1

const (
	flagFit = 1 << iota
	flagRestarting
)

// wire is a heartbeat's layout, in network byte order. A truncated HMAC follows it.
type wire struct {
	Version, Flags uint8
	Held, Home     Seats
	HoldMillis     uint32
	Sender         ID
	Sequence       uint64
	Terms          [MaxSeats]uint32
}

const tagLen = 16

// Seal encodes the heartbeat and signs it, because tenants share the internal leg.
func (h Heartbeat) Seal(key []byte) []byte {
	w := wire{
		Version: wireVersion, Held: h.Held, Home: h.Home, Sender: h.Sender, Sequence: h.Sequence, Terms: h.Terms,
		HoldMillis: uint32(min(h.Hold.Milliseconds(), math.MaxUint32)),
	}
	if h.Fit {
		w.Flags |= flagFit
	}
	if h.Restarting {
		w.Flags |= flagRestarting
	}
	body, _ := binary.Append(nil, binary.BigEndian, w) // fails only on types of no fixed size
	return append(body, tag(key, body)...)
}

// Unseal checks and decodes a heartbeat. Padding after it is ignored.
func Unseal(packet, key []byte) (Heartbeat, error) {
	var w wire
	n, err := binary.Decode(packet, binary.BigEndian, &w)
	switch {
	case err != nil || len(packet) < n+tagLen:
		return Heartbeat{}, errors.New("heartbeat is too short")
	case w.Version != wireVersion:
		return Heartbeat{}, errors.New("heartbeat has an unknown version")
	case !hmac.Equal(packet[n:n+tagLen], tag(key, packet[:n])):
		return Heartbeat{}, errors.New("heartbeat is not signed with this gateway's key")
	}
	return Heartbeat{
		Sender: w.Sender, Sequence: w.Sequence, Hold: time.Duration(w.HoldMillis) * time.Millisecond,
		Fit: w.Flags&flagFit != 0, Restarting: w.Flags&flagRestarting != 0,
		Held: w.Held, Home: w.Home, Terms: w.Terms,
	}, nil
}

func tag(key, body []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(body)
	return mac.Sum(nil)[:tagLen]
}
