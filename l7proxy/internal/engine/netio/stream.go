package netio

import (
	"crypto/tls"
	"math"
	"net"
)

// firstRecord is the most that crypto/tls always sends as one record.
const firstRecord = 1 << 10

// Stream is a connection with or without TLS, and what has been read ahead on it.
type Stream struct {
	Reader
	Socket *Socket
	tls    *tls.Conn
}

// Init makes s a Stream on socket. secure is nil, or has finished its handshake there.
func (s *Stream) Init(socket *Socket, secure *tls.Conn) {
	s.Socket, s.tls = socket, secure
	s.src, s.socket, s.secure = s.Conn(), socket, secure != nil
}

// Conn returns the connection beneath the buffer.
func (s *Stream) Conn() net.Conn {
	if s.tls != nil {
		return s.tls
	}
	return s.Socket
}

// Secure reports whether s has TLS.
func (s *Stream) Secure() bool { return s.secure }

func (s *Stream) Write(p []byte) (int, error) { return s.WriteAhead(p, false) }

// WriteAhead is Write. With more set, another write is about to follow, with which it shares packets.
func (s *Stream) WriteAhead(p []byte, more bool) (int, error) {
	switch {
	case len(p) == 0:
		return 0, nil
	case more:
		s.Socket.coming.Store(math.MaxInt64)
		defer s.Socket.coming.Store(0)
	case s.tls != nil && len(p) > firstRecord:
		s.Socket.coming.Store(int64(len(p))) // the records are longer, so the last is never held back
	}
	if s.tls == nil {
		return s.Socket.Write(p)
	}
	return s.tls.Write(p)
}

// WriteBorrowed is Write for data in buffer, which it may take and leave zero.
func (s *Stream) WriteBorrowed(data []byte, buffer *Buffer) error {
	if s.tls == nil && !buffer.Large() && len(data) > 0 && worthPosting(data) {
		posted := s.Socket.post(&parcel{buffer: *buffer, data: data})
		if posted {
			*buffer = Buffer{}
			return nil
		}
	}
	_, err := s.Write(data)
	return err
}

// WriteLast is Write and CloseWrite, in one packet where they fit.
func (s *Stream) WriteLast(p []byte) error {
	s.Socket.coming.Store(math.MaxInt64)
	_, err := s.Conn().Write(p)
	if err == nil {
		_ = s.CloseWrite() // the peer may have gone with all that it wanted
	}
	return err
}

// CloseWrite ends the sending direction.
func (s *Stream) CloseWrite() error {
	if s.tls != nil {
		if err := s.Socket.flush(); err != nil {
			return err
		}
		s.Socket.coming.Store(math.MaxInt64)
		if err := s.tls.CloseWrite(); err != nil {
			return err
		}
	}
	return s.Socket.CloseWrite()
}

// Close closes the socket. It sends no TLS alert, which could block.
func (s *Stream) Close() error { return s.Socket.Close() }

// Abort resets the connection.
func (s *Stream) Abort() { s.Socket.Reset() }

func (s *Stream) stream() *Stream { return s }
