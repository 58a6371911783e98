// Package netio holds the socket helpers that client and backend connections share.
//
// It touches only the sockets that it is given, some by raw system calls.
package netio

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

// Streams start on a small buffer of their own, and borrow a large one only while data keeps filling it.
const (
	SmallBuffer = 4 << 10
	LargeBuffer = 64 << 10
)

var largeBuffers = sync.Pool{New: func() any { return new([LargeBuffer]byte) }}

// Borrow returns a large buffer, to be handed back with Return.
func Borrow() *[LargeBuffer]byte {
	buf, _ := largeBuffers.Get().(*[LargeBuffer]byte)
	return buf
}

// Return hands back a borrowed buffer. It ignores nil.
func Return(buf *[LargeBuffer]byte) {
	if buf != nil {
		largeBuffers.Put(buf)
	}
}

// BorrowOn is Borrow at an Account's expense. Repay hands the buffer back.
func BorrowOn(account *budget.Account) *[LargeBuffer]byte {
	account.Charge(LargeBuffer)
	return Borrow()
}

// Repay ignores nil.
func Repay(buf *[LargeBuffer]byte, account *budget.Account) {
	if buf != nil {
		account.Charge(-LargeBuffer)
		Return(buf)
	}
}

// Exhausted reports whether err comes from this machine's lack of descriptors or memory, and so says nothing of a peer.
// EADDRNOTAVAIL is not among them: ports run out for one peer at a time, and a peer's address may be of a family that is disabled.
func Exhausted(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM}, errno)
}

var epoch = time.Now()

// Instant is a point on the monotonic clock. It is cheaper to read than a time.Time, and is never zero.
type Instant time.Duration

// Now returns the current Instant.
func Now() Instant { return Instant(time.Since(epoch)) + 1 }

// At converts t, which must come from time.Now.
func At(t time.Time) Instant { return Instant(t.Sub(epoch)) + 1 }

// Add returns the Instant d after i.
func (i Instant) Add(d time.Duration) Instant { return i + Instant(d) }

// Sub returns the time from earlier to i.
func (i Instant) Sub(earlier Instant) time.Duration { return time.Duration(i - earlier) }

// Time returns i as a deadline for a socket.
func (i Instant) Time() time.Time { return epoch.Add(time.Duration(i)) }

// LongAgo is a deadline that interrupts a blocked call.
var LongAgo = time.Unix(1, 0)

// AddrPort converts a TCP or UDP address, without IPv4 mapping or zone.
func AddrPort(addr net.Addr) netip.AddrPort {
	a, ok := addr.(interface{ AddrPort() netip.AddrPort })
	if !ok {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(a.AddrPort().Addr().Unmap().WithZone(""), a.AddrPort().Port())
}

// CloseWrite ends the sending direction, or the whole connection if it cannot be half closed.
func CloseWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// Linger discards a socket's input for a while, and reports whether the peer has yet to close.
// Closing the socket with any unread would reset it, and destroy what was last sent.
func Linger(socket net.Conn, limit time.Duration) (open bool) {
	_ = socket.SetReadDeadline(time.Now().Add(limit)) // the read reports a closed socket
	_, err := io.Copy(io.Discard, struct{ io.Reader }{socket})
	return errors.Is(err, os.ErrDeadlineExceeded)
}

// Reset closes conn so that its peer sees an error rather than an orderly end.
func Reset(conn net.Conn) {
	if tcp, ok := conn.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0) // fails only if already closed
	}
	conn.Close()
}

// Shed closes a client's socket for the budget: in an orderly way only if nothing is under way or waits to be sent.
func Shed(socket net.Conn, idle bool) {
	if idle && !Sending(socket) {
		socket.Close()
	} else {
		Reset(socket)
	}
}

// Stream is a connection whose first bytes may already have been read into a buffer.
type Stream struct {
	net.Conn           // what to write to; TLS, if any
	From     io.Reader // what to read from
	Socket   net.Conn  // beneath any TLS
}

// NewStream returns conn, which runs over socket, as a Stream.
func NewStream(conn, socket net.Conn) *Stream { return &Stream{Conn: conn, From: conn, Socket: socket} }

func (s *Stream) Read(p []byte) (int, error) { return s.From.Read(p) }

// CloseWrite ends the sending direction.
func (s *Stream) CloseWrite() error {
	if s.Conn != s.Socket {
		if err := CloseWrite(s.Conn); err != nil {
			return err
		}
	}
	return CloseWrite(s.Socket)
}

// Abort resets the connection.
func (s *Stream) Abort() { Reset(s.Socket) }
