package netio

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// control calls f with the descriptor, which stays open meanwhile.
func (s *Socket) control(f func(fd int) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fd < 0 {
		return net.ErrClosed
	}
	return f(s.fd)
}

// SyscallConn is for setting options. It can neither read nor write.
func (s *Socket) SyscallConn() (syscall.RawConn, error) { return (*rawConn)(s), nil }

type rawConn Socket

func (r *rawConn) Control(f func(fd uintptr)) error {
	return (*Socket)(r).control(func(fd int) error {
		f(uintptr(fd))
		return nil
	})
}

func (*rawConn) Read(func(uintptr) bool) error  { return errors.ErrUnsupported }
func (*rawConn) Write(func(uintptr) bool) error { return errors.ErrUnsupported }

func (s *Socket) setOption(level, option, value int) error {
	return s.control(func(fd int) error {
		return os.NewSyscallError("setsockopt", unix.SetsockoptInt(fd, level, option, value))
	})
}

// SetKeepAlive reads config as package net does: zero is its default, and a negative value the kernel's.
func (s *Socket) SetKeepAlive(config net.KeepAliveConfig) error {
	if !config.Enable {
		return s.setOption(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0)
	}
	seconds := func(d time.Duration) int { return int((cmp.Or(d, 15*time.Second) + time.Second - 1) / time.Second) }
	err := s.setOption(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
	for option, value := range map[int]int{
		unix.TCP_KEEPIDLE: seconds(config.Idle), unix.TCP_KEEPINTVL: seconds(config.Interval), unix.TCP_KEEPCNT: cmp.Or(config.Count, 9),
	} {
		if value > 0 {
			err = errors.Join(err, s.setOption(unix.IPPROTO_TCP, option, value))
		}
	}
	return err
}

// SetBuffers sets the size of the kernel's buffer in each direction.
func (s *Socket) SetBuffers(size int) error {
	return errors.Join(s.setOption(unix.SOL_SOCKET, unix.SO_RCVBUF, size), s.setOption(unix.SOL_SOCKET, unix.SO_SNDBUF, size))
}

// CloseWrite ends the sending direction.
func (s *Socket) CloseWrite() error {
	if err := s.flush(); err != nil {
		return err
	}
	return s.control(func(fd int) error {
		if _, _, errno := syscall.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0); errno != 0 {
			return os.NewSyscallError("shutdown", errno)
		}
		return nil
	})
}

// Stirred reports whether something may have arrived since the last read. It makes no system call, and so may hear of that late.
func (s *Socket) Stirred() bool { return s.in.due() }

// peek reports whether s has input, and whether that has ended. It never blocks.
func (s *Socket) peek() (input, ended bool) {
	ended = true
	_ = s.control(func(fd int) error { // a closed socket has ended
		n, errno := transfer(unix.SYS_RECVFROM, fd, make([]byte, 1), unix.MSG_PEEK)
		input = errno == 0 && n > 0
		ended = !input && errno != unix.EAGAIN
		return nil
	})
	if input || ended {
		s.in.signal() // the poller may not have heard yet
	}
	return input, ended
}

// Quiet reports whether s is open and has nothing to read. Nobody else may be reading.
func (s *Socket) Quiet() bool {
	s.in.state.Store(drained)
	input, ended := s.peek()
	return !input && !ended
}

// HasInput reports whether there is data to read.
func (s *Socket) HasInput() bool {
	input, _ := s.peek()
	return input
}

// SilentFor reports whether s has had nothing to send for d.
func (s *Socket) SilentFor(d time.Duration) bool {
	var info *unix.TCPInfo
	err := s.control(func(fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err
	})
	return err != nil || int64(info.Last_data_sent) > d.Milliseconds() && !s.Sending()
}

// Broken reports whether the peer has reset s.
func (s *Socket) Broken() bool {
	pending := 0
	return s.control(func(fd int) (err error) {
		pending, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ERROR)
		return err
	}) != nil || pending != 0 || s.posted.errno.Load() != 0
}

// Linger discards the input for a while, and reports whether the peer has yet to close.
// Closing s with any unread would reset it, and destroy what was last sent.
func (s *Socket) Linger(limit time.Duration) (open bool) {
	s.ReadUntil(Now().Add(limit))
	_, err := io.Copy(io.Discard, s)
	return errors.Is(err, os.ErrDeadlineExceeded)
}

// Reset closes s so that its peer sees an error rather than an orderly end.
func (s *Socket) Reset() {
	_ = s.control(func(fd int) error { // fails only if already closed
		return unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	})
	s.Close()
}

// Shed closes s for the budget: in an orderly way only if nothing is under way or waits to be sent.
func (s *Socket) Shed(idle bool) {
	if idle && !s.Sending() {
		s.Close()
	} else {
		s.Reset()
	}
}
