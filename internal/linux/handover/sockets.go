package handover

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
)

// Listen returns the listener inherited under name, or else the one that open
// makes, and offers it to the successor until it is closed. The name should
// include the address, so that a changed address gets a new socket.
func (r *Role) Listen(name string, open func() (net.Listener, error)) (net.Listener, error) {
	return adopt(r, name, net.FileListener, open)
}

// ListenPacket is Listen for datagram sockets.
func (r *Role) ListenPacket(name string, open func() (net.PacketConn, error)) (net.PacketConn, error) {
	return adopt(r, name, net.FilePacketConn, open)
}

// ListenUnix is Listen for a socket file that only its owner may use. Only the role's holder may call it.
func (r *Role) ListenUnix(path string) (net.Listener, error) {
	return r.Listen("unix:"+path, func() (net.Listener, error) { return listenUnix("unix", path) })
}

// Take returns the file inherited under name, or nil. The caller closes it.
func (r *Role) Take(name string) *os.File {
	r.mu.Lock()
	defer r.mu.Unlock()
	file := r.inherited[name]
	delete(r.inherited, name)
	return file
}

// Offer hands the socket or file to the successor under name, unless it is closed by then.
func (r *Role) Offer(name string, socket syscall.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other, conn := range r.offered {
		if withDescriptor(conn, func(int) {}) != nil {
			delete(r.offered, other)
		}
	}
	r.offered[name] = socket
	// TakeOver brings a second copy of what was taken after Join.
	if spare := r.inherited[name]; spare != nil {
		spare.Close()
		delete(r.inherited, name)
	}
}

// CloseUnused closes the inherited sockets that this process has no use for,
// so that their ports refuse connections instead of queueing them.
func (r *Role) CloseUnused() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, file := range r.inherited {
		file.Close()
	}
	clear(r.inherited)
}

func adopt[S io.Closer](r *Role, name string, fromFile func(*os.File) (S, error), open func() (S, error)) (S, error) {
	var none S
	if file := r.Take(name); file != nil {
		defer file.Close()
		open = func() (S, error) { return fromFile(file) }
	}
	socket, err := open()
	if err != nil {
		return none, err
	}
	conn, ok := io.Closer(socket).(syscall.Conn)
	if !ok {
		socket.Close()
		return none, fmt.Errorf("offer %s: a %T has no file descriptor", name, socket)
	}
	r.Offer(name, conn)
	return socket, nil
}

// withDescriptor calls use while conn's descriptor is sure to stay open.
func withDescriptor(conn syscall.Conn, use func(fd int)) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { use(int(fd)) })
}

// listenUnix replaces the socket file at path. The file stays when the listener closes, since a successor may share it.
func listenUnix(network, path string) (*net.UnixListener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("remove the stale socket: %w", err)
	}
	// Linux gives the file the socket's mode, which leaves no moment at which others could connect.
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		var chmodErr error
		err := raw.Control(func(fd uintptr) { chmodErr = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(err, chmodErr)
	}}
	listener, err := config.Listen(context.Background(), network, path)
	if err != nil {
		return nil, err
	}
	unixListener := listener.(*net.UnixListener)
	unixListener.SetUnlinkOnClose(false)
	return unixListener, nil
}
