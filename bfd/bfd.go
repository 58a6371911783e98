// Package bfd implements asynchronous Bidirectional Forwarding Detection: RFC
// 5880, over one IP hop (RFC 5881) or several (RFC 5883), on IPv4 and IPv6.
//
// An Endpoint owns the listening sockets of one network namespace, and any
// number of Sessions. The package honours a peer's Demand mode but never asks
// for it, and has no Echo function. It touches nothing but its UDP sockets.
package bfd

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"time"
)

// State is the state of one end of a session.
type State uint8

// The states, with their values on the wire.
const (
	AdminDown State = iota
	Down
	Init
	Up
)

func (s State) String() string { return nameOf(uint8(s), "AdminDown", "Down", "Init", "Up") }

// Diagnostic is the reason for a session's last change of state.
type Diagnostic uint8

// The diagnostics that this package sends. A peer may send others.
const (
	NoDiagnostic         Diagnostic = 0
	DetectionTimeExpired Diagnostic = 1
	NeighborSignaledDown Diagnostic = 3
	AdministrativelyDown Diagnostic = 7
)

func (d Diagnostic) String() string {
	return nameOf(uint8(d), "none", "detection time expired", "echo function failed", "neighbour signalled down",
		"forwarding plane reset", "path down", "concatenated path down", "administratively down", "reverse concatenated path down")
}

func nameOf(code uint8, names ...string) string {
	if int(code) < len(names) {
		return names[code]
	}
	return fmt.Sprint("code ", code)
}

// Timers set how fast a session detects a failure. The peer may ask for slower.
type Timers struct {
	// MinTX and MinRX are the shortest intervals between packets sent and
	// between packets received, from 1 ms to 1 h.
	MinTX, MinRX time.Duration
	// Multiplier is how many packets the peer may miss, from 1 to 255.
	Multiplier int
}

func (t Timers) validate() error {
	if min(t.MinTX, t.MinRX) < time.Millisecond || max(t.MinTX, t.MinRX) > time.Hour {
		return fmt.Errorf("the intervals are %v and %v; use 1ms to 1h", t.MinTX, t.MinRX)
	}
	if t.Multiplier < 1 || t.Multiplier > math.MaxUint8 {
		return fmt.Errorf("the multiplier is %d; use 1 to %d", t.Multiplier, math.MaxUint8)
	}
	return nil
}

// Path identifies a session within its Endpoint.
type Path struct {
	// Peer is the other end. Its zone is ignored: use Interface.
	Peer netip.Addr
	// Local is this end's address, which need not exist yet. If it is unset,
	// the routing table chooses one for each packet.
	Local netip.Addr
	// Interface, if set, ties the session to a device that already exists. An
	// IPv6 link-local peer needs one.
	Interface string
	// Multihop selects RFC 5883, and with it UDP port 4784 in place of 3784.
	Multihop bool
}

func (p Path) String() string {
	text := p.Peer.String()
	if p.Local.IsValid() {
		text += " from " + p.Local.String()
	}
	if p.Interface != "" {
		text += " on " + p.Interface
	}
	if p.Multihop {
		text += " multihop"
	}
	return text
}

func (p Path) validate() error {
	switch {
	case !p.Peer.IsValid() || p.Peer.IsUnspecified() || p.Peer.IsMulticast():
		return errors.New("the peer needs a unicast address")
	case p.Local.IsValid() && p.Local.Is4() != p.Peer.Is4():
		return errors.New("the two addresses must be of one family")
	case p.Peer.Is6() && p.Peer.IsLinkLocalUnicast() && p.Interface == "":
		return errors.New("a link-local peer needs an interface")
	}
	return nil
}

// SessionConfig describes a session.
type SessionConfig struct {
	Path
	Timers
	// MinTTL is the lowest TTL or hop limit accepted. The default is 255 for one
	// hop, which no packet from beyond the link can have, and 1 for multihop.
	MinTTL uint8
	// Auth, if set, authenticates every packet.
	Auth *Auth
	// Passive sends nothing until the peer has.
	Passive bool
	// Resume continues a session that another process left by Detach. It first
	// listens for a moment, and is Up at once if the peer still is. A session
	// with Auth cannot resume, because its sequence numbers are lost.
	Resume bool
	// OnChange is called, in order and on a goroutine of its own, whenever State
	// or Resuming changes. One call may still be under way when Close returns.
	OnChange func(Status)
}

// Status is a snapshot of a session.
type Status struct {
	Path
	State, RemoteState           State
	Diagnostic, RemoteDiagnostic Diagnostic
	// Resuming is true while State is Down only because the peer is not yet heard.
	Resuming bool
	// Since is when State last changed.
	Since time.Time
	// TXInterval and DetectionTime are as negotiated with the peer.
	TXInterval, DetectionTime time.Duration
	// Sent and Received count packets. Discarded counts those from the peer's
	// address that had a wrong TTL, discriminator or authentication.
	Sent, Received, Discarded uint64
	// Downs counts the times that the session has left Up.
	Downs uint64
	// Fault says why the latest packet could not be sent or was discarded, if so.
	Fault string
}
