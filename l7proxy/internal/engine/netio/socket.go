package netio

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Socket is a TCP connection that costs less per call than a net.TCPConn.
//
// Its descriptor never blocks, so it makes raw system calls. Ordinary ones tell the scheduler that
// they might, which wakes its monitor thread and hands the processor from thread to thread.
// Waiting and deadlines are still left to the runtime's poller.
type Socket struct {
	*net.TCPConn
	raw syscall.RawConn

	// Each call's arguments are kept here and its function is bound once, so that no closure is allocated.
	receiving, sending, peeking call
	peek                        func(fd uintptr)

	queues  queues
	unnoted int // bytes written since queues last heard; guarded by sending

	muted   bool
	holding bool
	held    []byte
}

type call struct {
	mu    sync.Mutex
	step  func(fd uintptr) (done bool)
	buf   []byte
	n     int
	errno syscall.Errno
}

// Wrap returns conn as a *Socket if it is a TCP connection, and otherwise unchanged.
func Wrap(conn net.Conn) net.Conn {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn
	}
	s := &Socket{TCPConn: tcp, raw: raw}
	s.receiving.step, s.sending.step = s.receive, s.send
	return s
}

func transfer(trap, fd uintptr, buf []byte, flags uintptr) (int, syscall.Errno) {
	for {
		n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), flags|unix.MSG_DONTWAIT, 0, 0)
		switch errno {
		case 0:
			return int(n), 0
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

func (s *Socket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if s.muted {
		return 0, os.ErrDeadlineExceeded
	}
	c := &s.receiving
	c.mu.Lock()
	defer c.mu.Unlock()
	c.buf, c.n, c.errno = p, 0, 0
	err := s.raw.Read(c.step)
	c.buf = nil
	switch {
	case err != nil:
		return 0, err
	case c.errno != 0:
		return 0, os.NewSyscallError("read", c.errno)
	case c.n == 0:
		return 0, io.EOF
	case c.n == len(p) || c.n >= SmallBuffer:
		s.noteBulk()
	}
	return c.n, nil
}

func (s *Socket) receive(fd uintptr) (done bool) {
	c := &s.receiving
	if s.holding {
		s.holding = false
		// The poller is watching already, so the answer cannot be missed.
		if _, err := s.Write(s.held); err != nil {
			c.errno = unix.EPIPE
		}
		return c.errno != 0
	}
	c.n, c.errno = transfer(unix.SYS_RECVFROM, fd, c.buf, 0)
	return c.errno != unix.EAGAIN
}

func (s *Socket) Write(p []byte) (int, error) {
	if s.holding {
		s.held = append(s.held, p...)
		return len(p), nil
	}
	c := &s.sending
	c.mu.Lock()
	defer c.mu.Unlock()
	s.unnoted += len(p)
	if s.unnoted >= LargeBuffer/2 {
		s.unnoted = 0
		s.noteBulk()
	}
	c.buf, c.n, c.errno = p, 0, 0
	err := s.raw.Write(c.step)
	c.buf = nil
	if err == nil && c.errno != 0 {
		err = os.NewSyscallError("write", c.errno)
	}
	return c.n, err
}

func (s *Socket) send(fd uintptr) (done bool) {
	c := &s.sending
	for c.n < len(c.buf) {
		var n int
		n, c.errno = transfer(unix.SYS_SENDTO, fd, c.buf[c.n:], unix.MSG_NOSIGNAL)
		if c.errno != 0 {
			s.noteBulk()
			return c.errno != unix.EAGAIN
		}
		c.n += n
	}
	return true
}

// HoldWrites keeps what is written until the next Read, which sends it and then waits for the
// answer, saving the read that would find nothing yet. The peer must have nothing to say before then,
// and until then only the calling goroutine may read or write.
func HoldWrites(conn net.Conn) {
	if s, ok := conn.(*Socket); ok {
		s.holding = true
		s.held = s.held[:0]
	}
}

// Drained reports whether secure, a TLS connection over socket, has buffered nothing that it has
// yet to return. It consumes a byte if not, and makes no system call. Nobody else may be reading.
func Drained(secure, socket net.Conn) bool {
	s, ok := socket.(*Socket)
	if !ok || secure == socket {
		return true
	}
	s.muted = true
	n, err := secure.Read(make([]byte, 1))
	s.muted = false
	return n == 0 && errors.Is(err, os.ErrDeadlineExceeded)
}

// Quiet reports whether a socket is open and has nothing to read. It never blocks.
func Quiet(conn net.Conn) bool {
	s, ok := conn.(*Socket)
	if !ok {
		return true
	}
	c := &s.peeking
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.peek == nil {
		c.buf = make([]byte, 1)
		s.peek = func(fd uintptr) { _, c.errno = transfer(unix.SYS_RECVFROM, fd, c.buf, unix.MSG_PEEK) }
	}
	return s.raw.Control(s.peek) == nil && c.errno == unix.EAGAIN
}

// Broken reports whether the peer has reset the socket.
func Broken(conn net.Conn) bool {
	s, ok := conn.(*Socket)
	if !ok {
		return false
	}
	pending := 0
	err := s.raw.Control(func(fd uintptr) {
		pending, _ = unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_ERROR)
	})
	return err != nil || pending != 0
}
