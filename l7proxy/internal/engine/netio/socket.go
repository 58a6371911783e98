package netio

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

type wouldBlock struct{}

func (wouldBlock) Error() string { return "there is nothing to read yet" }

// crypto/tls can be read again after an error that is temporary.
func (wouldBlock) Timeout() bool   { return true }
func (wouldBlock) Temporary() bool { return true }

// ErrWouldBlock is from a read that was not to wait.
var ErrWouldBlock error = wouldBlock{}

// Socket is a TCP connection that costs less per call than a net.TCPConn, and can be idle without a goroutine.
// It is freed only by Close. One goroutine may read while others write.
//
// Its descriptor never blocks, so it makes raw system calls. Ordinary ones tell the scheduler that
// they might, which wakes its monitor thread and hands the processor from thread to thread.
type Socket struct {
	Local, Remote netip.AddrPort

	in, out side
	// hurried makes Read fail rather than wait. It is the reading goroutine's.
	hurried bool
	// coming is how much a TLS connection has yet to write, so that its records share packets.
	coming  atomic.Int64
	watched atomic.Bool
	unnoted int // bytes written since queues last heard; guarded by out

	mu         sync.Mutex
	fd         int  // negative once closed; a change takes the locks of both sides too
	shared     bool // there are other descriptors for it
	writeLimit time.Duration

	posted posted
	queues queues
}

func newSocket(fd int) *Socket {
	s := &Socket{fd: fd}
	s.in.state.Store(ready)
	return s
}

// Wrap closes conn, and returns a Socket in its place. It returns a Socket as it is.
func Wrap(conn net.Conn) (*Socket, error) {
	if s, ok := conn.(*Socket); ok {
		return s, nil
	}
	defer conn.Close()
	raw, _ := conn.(syscall.Conn)
	s, err := duplicate(raw)
	if err == nil {
		s.Local, s.Remote = AddrPort(conn.LocalAddr()), AddrPort(conn.RemoteAddr())
	}
	return s, err
}

func duplicate(conn syscall.Conn) (*Socket, error) {
	if conn == nil {
		return nil, errors.New("the connection has no socket")
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied int
	controlErr := raw.Control(func(fd uintptr) { copied, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err := errors.Join(controlErr, os.NewSyscallError("fcntl", err)); err != nil {
		return nil, err
	}
	return newSocket(copied), nil // package net has made it non-blocking
}

func transfer(trap uintptr, fd int, buf []byte, flags uintptr) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), flags, 0, 0)
	return int(n), errno
}

func (s *Socket) Read(p []byte) (n int, err error) {
	if len(p) == 0 {
		return 0, nil
	}
	s.in.mu.Lock()
	for n, err = s.receive(p); !s.hurried && errors.Is(err, ErrWouldBlock); n, err = s.receive(p) {
		s.await(&s.in, nil)
	}
	s.in.mu.Unlock()
	return n, err
}

func (s *Socket) receive(p []byte) (int, error) {
	d := &s.in
	if !d.due() {
		return 0, ErrWouldBlock
	}
	d.state.Store(drained)
	err := d.failure()
	if err == nil {
		switch n, errno := transfer(unix.SYS_RECVFROM, s.fd, p, 0); {
		case errno == unix.EAGAIN:
			return 0, ErrWouldBlock
		case errno != 0:
			err = os.NewSyscallError("read", errno)
		case n == 0:
			err = io.EOF
			if failure := s.posted.failure(); failure != nil && !errors.Is(failure, unix.EPIPE) { // EPIPE follows an orderly end
				err = failure
			}
		default:
			if n == len(p) {
				d.state.Store(ready)
			}
			if n == len(p) || n >= SmallBuffer {
				s.noteBulk()
			}
			return n, nil
		}
	}
	d.state.Store(ready)
	return 0, err
}

func (s *Socket) Write(p []byte) (int, error) {
	if s.coming.Load() > 0 && s.coming.Add(-int64(len(p))) > 0 {
		return s.write(p, unix.MSG_MORE)
	}
	posted := s.postCopy(p)
	if posted {
		return len(p), nil
	}
	return s.write(p, 0)
}

func (s *Socket) write(p []byte, flags uintptr) (sent int, err error) {
	s.out.mu.Lock()
	err = s.deliver(true)
	if err == nil {
		sent, err = s.repeat(len(p), true, func(sent int) (int, syscall.Errno) {
			return transfer(unix.SYS_SENDTO, s.fd, p[sent:], flags|unix.MSG_NOSIGNAL)
		})
	}
	s.out.mu.Unlock()
	return sent, err
}

// repeat calls until size bytes have been sent. It needs the sending side's lock.
func (s *Socket) repeat(size int, patient bool, call func(sent int) (int, syscall.Errno)) (sent int, err error) {
	d, limited := &s.out, false
	s.unnoted += size
	if s.unnoted >= LargeBuffer/2 {
		s.unnoted = 0
		s.noteBulk()
	}
	for err = cmp.Or(d.failure(), s.posted.failure()); sent < size && err == nil; {
		switch n, errno := call(sent); {
		case errno == 0:
			sent += n
		case errno != unix.EAGAIN:
			s.posted.errno.Store(uintptr(errno))
			err = s.posted.failure()
		case !patient:
			err = ErrWouldBlock
		default:
			s.noteBulk()
			limited = limited || s.startWriteLimit()
			s.await(d, nil)
			d.state.Store(drained)
			err = d.failure()
		}
	}
	if limited && err == nil {
		s.setDeadline(d, 0)
	}
	return sent, err
}

// Close makes the calls under way return. It may be called again.
func (s *Socket) Close() error {
	s.in.raise(closed)
	s.out.raise(closed)
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fd < 0 {
		return net.ErrClosed
	}
	if s.posted.waiting.Load() {
		s.abandonPosted()
	}
	for _, timer := range [...]*time.Timer{s.in.timer, s.out.timer} {
		if timer != nil {
			timer.Stop()
		}
	}
	if s.watched.Load() {
		forget(s)
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(s.fd), 0, 0) // the descriptor is freed whatever it says
	s.fd = -1
	return nil
}

// LocalAddr implements net.Conn.
func (s *Socket) LocalAddr() net.Addr { return net.TCPAddrFromAddrPort(s.Local) }

// RemoteAddr implements net.Conn.
func (s *Socket) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(s.Remote) }
