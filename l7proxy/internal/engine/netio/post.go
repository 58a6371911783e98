package netio

import (
	"cmp"
	"errors"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// When many connections are ready at once, their small writes are posted: put aside until the others have had their turn, and then
// made one after another. The CPU's caches then hold the proxy's code or the kernel's for longer, which makes a request a tenth cheaper.
const (
	// crowd is how many ready sockets, for each processor, make that worth while.
	crowd     = 4
	batchSize = 64
	// maxFed is the most processors for which the poller reads. It could not keep more of them busy.
	maxFed = 4
	// maxPostedSplice is likely to fit in the socket.
	maxPostedSplice = LargeBuffer
)

var (
	crowded atomic.Bool
	batches = sync.Pool{New: func() any { return new(batch) }}
	outbox  struct {
		mu   sync.Mutex
		open *batch
	}
)

// noteReady reports whether the poller should make the first reads.
func noteReady(sockets int) (read bool) {
	processors := 1
	if sockets >= crowd {
		processors = runtime.GOMAXPROCS(0)
	}
	now := sockets >= crowd*processors
	if now != crowded.Load() {
		crowded.Store(now)
	}
	return now && processors <= maxFed
}

// NoteStarted tells of tasks that have been started together for one socket, which can make a crowd as sockets do.
func NoteStarted(tasks int) {
	if tasks >= crowd && !crowded.Load() {
		noteReady(tasks)
	}
}

// posted is the write that a Socket has put aside. Whatever else sends on it, or closes it, delivers that first.
type posted struct {
	waiting atomic.Bool
	// errno is why a write failed, posted or not. The kernel tells of that only once, and nothing may follow the gap.
	errno atomic.Uintptr
	// Guarded by the sending side's lock.
	parcel
}

func (p *posted) failure() error {
	if errno := p.errno.Load(); errno != 0 {
		return os.NewSyscallError("write", syscall.Errno(errno))
	}
	return nil
}

// parcel is data in a small buffer, and then in a pipe. It may lack either.
type parcel struct {
	buffer Buffer
	data   []byte
	pipe   *Pipe
	piped  int
}

// own copies the data, which must fit, to a buffer.
func (p *parcel) own() {
	p.buffer = Borrow(false)
	p.data = p.buffer.small[:copy(p.buffer.small[:], p.data)]
}

// post reports whether it has taken p, with its buffer and its pipe.
func (s *Socket) post(p *parcel) bool {
	s.out.mu.Lock()
	free := !s.posted.waiting.Load() && s.out.flags.Load() == 0 && s.posted.errno.Load() == 0
	if free {
		s.posted.parcel = *p
		s.posted.waiting.Store(true)
	}
	s.out.mu.Unlock()
	if free {
		enqueue(s)
	}
	return free
}

func worthPosting(data []byte) bool { return len(data) <= SmallBuffer && crowded.Load() }

// postCopy reports whether it has put a copy of data aside.
func (s *Socket) postCopy(data []byte) bool {
	if len(data) == 0 || !worthPosting(data) {
		return false
	}
	p := parcel{data: data}
	p.own()
	taken := s.post(&p)
	if !taken {
		p.buffer.Return()
	}
	return taken
}

// sendParcel takes from p what it has sent. It needs the sending side's lock.
func (s *Socket) sendParcel(p *parcel, patient bool) error {
	_, err := s.repeat(len(p.data)+p.piped, patient, func(int) (int, syscall.Errno) { return p.sendSome(s.fd) })
	return err
}

func (p *parcel) sendSome(fd int) (n int, errno syscall.Errno) {
	if len(p.data) == 0 {
		n, errno = splice(p.pipe.fds[0], fd, p.piped)
		p.piped -= max(n, 0)
		return n, errno
	}
	flags := uintptr(unix.MSG_NOSIGNAL)
	if p.piped > 0 {
		flags |= unix.MSG_MORE
	}
	n, errno = transfer(unix.SYS_SENDTO, fd, p.data, flags)
	p.data = p.data[max(n, 0):]
	return n, errno
}

func (p *parcel) release() {
	p.buffer.Return()
	switch {
	case p.pipe == nil:
	case p.piped > 0, p.pipe.soiled:
		p.pipe.close()
	default:
		pipes.put(p.pipe)
	}
	p.data, p.pipe, p.piped = nil, nil, 0
}

// deliver needs the sending side's lock. Unless it is patient it may fail with ErrWouldBlock, and keep the rest.
func (s *Socket) deliver(patient bool) error {
	p := &s.posted
	if !p.waiting.Load() {
		return nil
	}
	err := s.sendParcel(&p.parcel, patient)
	switch {
	case err == nil:
	case errors.Is(err, ErrWouldBlock), errors.Is(err, net.ErrClosed): // Close makes a last try
		return err
	case errors.Is(err, os.ErrDeadlineExceeded):
		p.errno.Store(uintptr(unix.ETIMEDOUT))
		s.in.raise(closed)
	}
	p.release()
	p.waiting.Store(false)
	return err
}

// abandonPosted sends what the socket takes at once. Whoever needs more than that calls CloseWrite before Close.
func (s *Socket) abandonPosted() {
	p := &s.posted
	for errno := syscall.Errno(0); errno == 0 && len(p.data)+p.piped > 0; {
		_, errno = p.sendSome(s.fd)
	}
	p.release()
	p.waiting.Store(false)
}

// flush returns once the kernel has all that was written.
func (s *Socket) flush() error {
	if !s.posted.waiting.Load() {
		return s.posted.failure()
	}
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	return cmp.Or(s.deliver(true), s.posted.failure())
}

type batch struct{ sockets []*Socket }

func enqueue(s *Socket) {
	outbox.mu.Lock()
	b := outbox.open
	fresh := b == nil || len(b.sockets) == batchSize
	if fresh {
		b, _ = batches.Get().(*batch)
		outbox.open = b
	}
	b.sockets = append(b.sockets, s)
	outbox.mu.Unlock()
	if fresh {
		Go(b)
	}
}

func (b *batch) Run() {
	runtime.Gosched()
	outbox.mu.Lock()
	if outbox.open == b {
		outbox.open = nil
	}
	outbox.mu.Unlock()
	for _, s := range b.sockets {
		if !s.out.mu.TryLock() {
			continue // whoever has it delivers
		}
		// Each return after a system call is mispredicted, so the usual case makes its own.
		if p := &s.posted; len(p.data) > 0 && p.piped == 0 {
			n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), uintptr(unsafe.Pointer(&p.data[0])), uintptr(len(p.data)),
				unix.MSG_NOSIGNAL, 0, 0)
			if errno == 0 {
				p.data, s.unnoted = p.data[n:], s.unnoted+int(n)
			} else if errno != unix.EAGAIN {
				p.errno.Store(uintptr(errno))
			}
		}
		err := s.deliver(false)
		s.out.mu.Unlock()
		if err != nil && errors.Is(err, ErrWouldBlock) {
			go func() { _ = s.flush() }() // the next call reports a failure
		}
	}
	clear(b.sockets)
	b.sockets = b.sockets[:0]
	batches.Put(b)
}
