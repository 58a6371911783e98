package netio

import (
	"errors"
	"io"
	"os"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

const (
	// These leave room for the head that a proxy puts before what it has read.
	maxFill, sparingFill = LargeBuffer - SmallBuffer, SmallBuffer - 1<<10
	// headFill takes most heads, and little of a body.
	headFill = 1 << 10
)

// Reader buffers a connection. It reads in large pieces, but while it waits it holds only what has not been consumed.
// After a timeout it can be read again.
type Reader struct {
	// Account pays for what does not fit in a small buffer.
	Account *budget.Account

	// Sparing keeps a first read small, for a body that may be spliced.
	Sparing bool
	// Answers says that the peer sends nothing unasked, so that whatever follows a body may be dropped.
	Answers bool

	src    io.Reader
	socket *Socket // beneath src, unless that never waits
	secure bool    // src is TLS, which has buffers of its own
	buffer Buffer
	unread []byte
	// The next read is likely to resemble the last: bulky if that filled its buffer, and spliced if it went into a pipe.
	bulky, spliced bool
	overran        bool // a byte after a body has been dropped
	// aheadErr is for the next TryFill, from a read that the poller has made.
	aheadErr error
}

// NewReader returns a Reader on a source that never waits.
func NewReader(src io.Reader) *Reader { return &Reader{src: src} }

// Buffered returns the bytes that have arrived and have not been consumed. They are valid until the next call other than Discard.
func (r *Reader) Buffered() []byte { return r.unread }

// Discard consumes n buffered bytes.
func (r *Reader) Discard(n int) { r.unread = r.unread[n:] }

// Unread gives an empty Reader bytes that were read past it. They are not copied, and must be consumed before the next Fill.
func (r *Reader) Unread(p []byte) { r.unread = p }

// Settle gives back the memory that is not needed, and has the Account pay for the rest.
// Whoever has called Fill does so before waiting for anything else.
func (r *Reader) Settle() {
	switch {
	case len(r.unread) == 0:
		r.Release()
	case len(r.unread) > SmallBuffer:
		r.buffer.Bill(r.Account)
	case r.buffer.Large():
		r.moveTo(Borrow(false))
	}
}

// Release drops what is buffered.
func (r *Reader) Release() {
	r.unread = nil
	r.buffer.Return()
}

func (r *Reader) moveTo(buffer Buffer) {
	r.unread = append(buffer.Bytes()[:0], r.unread...)
	r.buffer.Return()
	r.buffer = buffer
}

// TryFill adds the bytes that have arrived. It returns ErrWouldBlock if none have, and io.ErrShortBuffer if there is no room for any.
func (r *Reader) TryFill() error {
	err := ErrWouldBlock
	if r.aheadErr != nil {
		err, r.aheadErr = r.aheadErr, nil
	} else if r.socket == nil || r.secure || r.socket.in.due() {
		err = r.fill(r.Sparing || !r.bulky || r.spliced)
	}
	if err != nil {
		r.Settle()
	}
	return err
}

// Prefill is TryFill, and leaves the end of the stream, or its failure, for the next call.
func (r *Reader) Prefill() {
	if err := r.TryFill(); err != nil && !errors.Is(err, ErrWouldBlock) && !errors.Is(err, os.ErrDeadlineExceeded) {
		r.aheadErr = err
	}
	r.Settle()
}

func (r *Reader) firstFill() int {
	if r.spliced {
		return headFill
	}
	return sparingFill
}

func (r *Reader) readAhead() {
	r.buffer.Return()
	r.buffer = Borrow(false)
	size := r.firstFill()
	r.socket.in.mu.Lock()
	n, err := r.socket.receive(r.buffer.small[:size])
	r.socket.in.mu.Unlock()
	r.unread, r.aheadErr, r.bulky, r.spliced = r.buffer.small[:n], err, n == size, false
}

// ifReadable returns r if the poller may fill it: with little, and with no work beyond the system call.
func (r *Reader) ifReadable() *Reader {
	if r.secure || r.bulky && !r.Sparing && !r.spliced || len(r.unread) > 0 {
		return nil
	}
	return r
}

// Park follows ErrWouldBlock. It has task run once more is buffered, or TryFill may have something else to say.
// It returns false if that is so already. Otherwise the task may be running by the time that it returns.
func (r *Reader) Park(task Task) bool {
	r.socket.enrol()
	d := &r.socket.in
	d.task, d.ahead = task, r.ifReadable()
	return d.state.CompareAndSwap(drained, parked)
}

func (r *Reader) fill(sparing bool) error {
	end := maxFill
	switch {
	case len(r.unread) >= maxFill:
		return io.ErrShortBuffer
	case sparing && len(r.unread) == 0:
		r.moveTo(Borrow(false))
		end = r.firstFill()
	case !r.buffer.Large():
		r.moveTo(Borrow(true))
	case cap(r.unread) < LargeBuffer:
		r.unread = append(r.buffer.Bytes()[:0], r.unread...)
	}
	if r.socket != nil {
		r.socket.hurried = true
	}
	n, err := r.src.Read(r.unread[len(r.unread):end])
	if r.socket != nil {
		r.socket.hurried = false
	}
	r.unread = r.unread[:len(r.unread)+n]
	if n == 0 {
		return err
	}
	r.bulky = n >= r.firstFill()
	r.spliced = false
	return nil
}

// Fill is TryFill, but waits.
func (r *Reader) Fill() error {
	for {
		err := r.TryFill()
		if err == nil || !errors.Is(err, ErrWouldBlock) {
			return err
		}
		ahead := r.ifReadable()
		r.socket.await(&r.socket.in, ahead)
		if ahead != nil && len(r.unread) > 0 {
			return nil
		}
	}
}

func (r *Reader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if len(p) > SmallBuffer && r.aheadErr == nil {
			r.Release()
			r.bulky = true
			return r.src.Read(p)
		}
		if err := r.Fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.unread)
	r.Discard(n)
	r.Settle()
	return n, nil
}

// Drained reports whether all that has been taken from the socket has been consumed. It never waits.
func (r *Reader) Drained() bool {
	return len(r.unread) == 0 && !r.overran && (!r.secure || errors.Is(r.TryFill(), ErrWouldBlock))
}
