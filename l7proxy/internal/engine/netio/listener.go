package netio

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Listener accepts Sockets.
type Listener struct {
	socket   *Socket
	original net.Listener // kept open for whoever would hand it to another process
}

// Listen takes over a TCP listener, and closes it on failure.
func Listen(original net.Listener) (*Listener, error) {
	raw, _ := original.(syscall.Conn)
	s, err := duplicate(raw)
	if err != nil {
		original.Close()
		return nil, err
	}
	s.Local, s.shared = AddrPort(original.Addr()), true
	s.enrol()
	l := &Listener{s, original}
	// Connections inherit these.
	err = errors.Join(s.in.failure(), s.setOption(unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), s.SetKeepAlive(net.KeepAliveConfig{Enable: true}))
	if err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// AwaitData has a connection accepted only once its client has sent something, or after a second. That saves a wait for most.
func (l *Listener) AwaitData(on bool) {
	seconds := 0
	if on {
		seconds = 1
	}
	_ = l.socket.setOption(unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, seconds) // fails only once l is closed
}

// Address returns what l is bound to.
func (l *Listener) Address() netip.AddrPort { return l.socket.Local }

// Close makes Accept return net.ErrClosed.
func (l *Listener) Close() {
	l.socket.Close()
	l.original.Close()
}

// Accept waits for a connection.
func (l *Listener) Accept() (*Socket, error) {
	d := &l.socket.in
	d.mu.Lock()
	defer d.mu.Unlock()
	for {
		d.state.Store(drained)
		if err := d.failure(); err != nil {
			return nil, err
		}
		fd, remote, errno := addressCall(unix.SYS_ACCEPT4, l.socket.fd, unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC)
		switch errno {
		case 0:
			s := newSocket(fd)
			s.Remote = remote
			_, s.Local, _ = addressCall(unix.SYS_GETSOCKNAME, fd, 0) // it cannot fail on a socket that is open
			return s, nil
		case unix.EAGAIN:
			l.socket.await(d, nil)
		case unix.ECONNABORTED:
		default:
			return nil, os.NewSyscallError("accept", errno)
		}
	}
}

// addressCall makes a system call that fills in an address. x/sys's would allocate, and ask for the socket's protocol as well.
func addressCall(trap uintptr, fd int, flags uintptr) (result int, address netip.AddrPort, errno syscall.Errno) {
	var raw [unix.SizeofSockaddrInet6]byte
	size := uint32(len(raw))
	n, _, errno := syscall.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
	host := netip.AddrFrom4([4]byte(raw[unsafe.Offsetof(unix.RawSockaddrInet4{}.Addr):]))
	if size == unix.SizeofSockaddrInet6 {
		host = netip.AddrFrom16([16]byte(raw[unsafe.Offsetof(unix.RawSockaddrInet6{}.Addr):])).Unmap()
	}
	return int(n), netip.AddrPortFrom(host, binary.BigEndian.Uint16(raw[unsafe.Offsetof(unix.RawSockaddrInet4{}.Port):])), errno
}
