// Package netio holds the sockets and buffers that client and backend connections share.
//
// It touches the sockets that it is given, by raw system calls, and has an epoll instance and pipes of its own.
package netio

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

// Exhausted reports whether err comes from this machine's lack of descriptors or memory, and so says nothing of a peer.
// EADDRNOTAVAIL is not among them: ports run out for one peer at a time, and a peer's address may be of a family that is disabled.
func Exhausted(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM}, errno)
}

var epoch = budget.Epoch

// Instant is a point on the monotonic clock. It is cheaper to read than a time.Time, and is never zero.
type Instant time.Duration

// Now returns the current Instant.
func Now() Instant { return Instant(time.Since(epoch)) + 1 }

var anchor atomic.Pointer[time.Time]

// Clock is time.Now at half the cost. It may take a second to follow a step of the wall clock.
func Clock() time.Time {
	if base := anchor.Load(); base != nil {
		if since := time.Since(*base); since < time.Second {
			return base.Add(since)
		}
	}
	now := time.Now()
	anchor.Store(&now)
	return now
}

// At converts t. The zero Time becomes zero.
func At(t time.Time) Instant {
	if t.IsZero() {
		return 0
	}
	return max(Instant(t.Sub(epoch))+1, LongAgo)
}

// Add returns the Instant d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Time returns i as a deadline for a socket.
func (i Instant) Time() time.Time { return epoch.Add(time.Duration(i)) }

// LongAgo is a deadline that interrupts a blocked call.
const LongAgo Instant = 1

// AddrPort converts a TCP or UDP address, without IPv4 mapping or zone.
func AddrPort(addr net.Addr) netip.AddrPort {
	a, ok := addr.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(a.AddrPort().Addr().Unmap().WithZone(""), a.AddrPort().Port())
}
