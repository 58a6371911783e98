package netio

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// poller tells Sockets when they are ready. The runtime's own can only wake a goroutine that waits, and forgets
// what it knew at the start of each call. This one lets an idle connection do without a goroutine, and spares the read that finds nothing.
//
// Its descriptor is itself watched by the runtime's, so it runs when nothing else can, and needs no thread.
var poller struct {
	mu      sync.Mutex
	file    *os.File
	fd      int
	sockets []*Socket // by descriptor
}

var lately atomic.Int64

// Lately returns when a socket was last found ready. To whoever has just moved data it is nearly Now, and costs nothing.
func Lately() Instant { return Instant(lately.Load()) }

// Advance moves an Instant forward to Lately.
func Advance(at *atomic.Int64) {
	if now := lately.Load(); now > at.Load() {
		at.Store(now)
	}
}

// watch has s signalled from now on, and at once if it is ready.
func watch(s *Socket) error {
	poller.mu.Lock()
	err := startPoller()
	if s.fd >= len(poller.sockets) {
		poller.sockets = append(poller.sockets, make([]*Socket, s.fd+1-len(poller.sockets))...)
	}
	poller.sockets[s.fd] = s
	poller.mu.Unlock()
	if err != nil {
		return err
	}
	event := unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLRDHUP | unix.EPOLLPRI | unix.EPOLLET, Fd: int32(s.fd)}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(poller.fd, unix.EPOLL_CTL_ADD, s.fd, &event))
}

// forget precedes the closing of s. A late event may reach the descriptor's next Socket, to which it costs one call.
func forget(s *Socket) {
	poller.mu.Lock()
	defer poller.mu.Unlock()
	if s.fd < len(poller.sockets) {
		poller.sockets[s.fd] = nil
	}
	if s.shared {
		_ = unix.EpollCtl(poller.fd, unix.EPOLL_CTL_DEL, s.fd, nil) // fails if it was never watched
	}
}

// startPoller needs the lock.
func startPoller() error {
	if poller.file != nil {
		return nil
	}
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	err = unix.SetNonblock(fd, true) // which has the runtime watch it
	file := os.NewFile(uintptr(fd), "poller")
	raw, rawErr := file.SyscallConn()
	if err := errors.Join(err, rawErr, file.SetDeadline(time.Time{})); err != nil {
		file.Close()
		return err
	}
	poller.file, poller.fd = file, fd
	go poll(raw)
	return nil
}

func poll(raw syscall.RawConn) {
	var events [128]unix.EpollEvent
	var sockets [len(events)]*Socket
	panic(raw.Read(func(fd uintptr) (done bool) {
		for {
			n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, fd, uintptr(unsafe.Pointer(&events)), uintptr(len(events)), 0, 0, 0)
			if errno != 0 {
				panic(errno) // with no timeout it cannot be interrupted
			}
			lately.Store(int64(Now()))
			read := noteReady(int(n))
			poller.mu.Lock()
			for i, event := range events[:n] {
				sockets[i] = poller.sockets[event.Fd]
			}
			poller.mu.Unlock()
			for i, s := range sockets[:n] {
				if s != nil {
					s.notify(events[i].Events, read)
				}
			}
			clear(sockets[:n])
			if int(n) < len(events) {
				return false
			}
		}
	}))
}

func (s *Socket) notify(events uint32, read bool) {
	const failed = unix.EPOLLHUP | unix.EPOLLERR
	if events&(failed|unix.EPOLLRDHUP|unix.EPOLLPRI) != 0 {
		s.in.flags.Or(uncertain)
	}
	if events&(failed|unix.EPOLLRDHUP|unix.EPOLLPRI|unix.EPOLLIN) != 0 {
		s.in.signalAndRead(read)
	}
	if events&(failed|unix.EPOLLOUT) != 0 {
		s.out.signal()
	}
}
