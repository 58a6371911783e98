package netio

import (
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

const (
	// SpliceAbove is the size below which a copy costs less than a splice.
	SpliceAbove = 8 << 10
	// PipeSize is the most that a Pipe holds.
	PipeSize = 256 << 10
	// maxPipes bounds their descriptors. While all are in use, data is copied.
	maxPipes = 128
)

// Pipe carries data from one socket to another within the kernel.
type Pipe struct {
	fds    [2]int
	roomy  bool // it has PipeSize
	soiled bool // it has had more than was sent on
}

var (
	pipes     = shelf[*Pipe]{limit: maxPipes, discard: (*Pipe).close}
	openPipes atomic.Int32
)

// borrowPipe returns nil if none can be had.
func borrowPipe() *Pipe {
	p, ok := pipes.take()
	if ok {
		return p
	}
	p = new(Pipe)
	if openPipes.Add(1) > maxPipes || unix.Pipe2(p.fds[:], unix.O_NONBLOCK|unix.O_CLOEXEC) != nil {
		openPipes.Add(-1)
		return nil
	}
	_, err := unix.FcntlInt(uintptr(p.fds[0]), unix.F_SETPIPE_SZ, PipeSize)
	p.roomy = err == nil
	return p
}

func (p *Pipe) close() {
	unix.Close(p.fds[0])
	unix.Close(p.fds[1])
	openPipes.Add(-1)
}

func splice(from, to, size int) (int, syscall.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SPLICE, uintptr(from), 0, uintptr(to), 0, uintptr(size), unix.SPLICE_F_NONBLOCK)
	return int(n), errno
}

// Splicer is a source of data that is, at times, a socket's own bytes.
type Splicer interface {
	// Splices reports whether Splice can ever move anything.
	Splices() bool
	// Splice moves what has arrived into an empty pipe. It never waits, and leaves the end of the data to be found by a Read.
	Splice(pipe *Pipe) (int, error)
}

// Splices reports whether r reads a socket without TLS.
func (r *Reader) Splices() bool { return r.socket != nil && !r.secure }

// SpliceUpTo is Splice for at most limit bytes. It moves nothing under TLS, or while something is buffered.
func (r *Reader) SpliceUpTo(pipe *Pipe, limit int64) (int, error) {
	if !r.Splices() || len(r.unread) > 0 || limit <= 0 || !r.socket.in.due() {
		return 0, nil
	}
	s := r.socket
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	if s.in.failure() != nil {
		return 0, nil
	}
	// The side stays ready, since splice stops at urgent data and at a full pipe as it does where there is no more.
	// But to end just where a short body does, when asked for another byte, shows that nothing follows.
	size, probing := int(min(limit, PipeSize)), r.Answers && pipe.roomy && limit <= maxPostedSplice
	if probing {
		size++
		s.in.state.Store(drained)
	}
	n, errno := splice(s.fd, pipe.fds[1], size)
	if probing && n != int(limit) {
		s.in.state.Store(ready)
	}
	switch errno {
	case 0:
		r.spliced, pipe.soiled = true, int64(n) > limit
		r.overran = pipe.soiled
		s.noteBulk()
		return int(min(int64(n), limit)), nil
	case unix.EAGAIN:
		return 0, nil
	}
	return 0, errno // the kernel tells of it only once
}

// SpliceFrom sends a piece that src can move without waiting, unless s has TLS. If there is one, before goes first, in the same packet.
// account pays for the pipe meanwhile.
func (s *Stream) SpliceFrom(before []byte, src Splicer, account *budget.Account) (n int, err error) {
	if s.secure {
		return 0, nil
	}
	p := parcel{pipe: borrowPipe(), data: before}
	if p.pipe == nil {
		return 0, nil
	}
	n, err = src.Splice(p.pipe)
	p.piped = n
	if n > 0 && n <= maxPostedSplice && worthPosting(before) {
		p.own()
		posted := s.Socket.post(&p)
		if posted {
			return n, nil
		}
	}
	defer p.release()
	if n == 0 {
		return 0, err
	}
	account.KeepInKernel(int64(n))
	defer account.KeepInKernel(-int64(n))
	s.Socket.out.mu.Lock()
	defer s.Socket.out.mu.Unlock()
	if err := s.Socket.deliver(true); err != nil {
		return 0, err
	}
	err = s.Socket.sendParcel(&p, true)
	return n - p.piped, err
}
