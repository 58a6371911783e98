package upstream

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

const (
	// readAhead is how far the client's body may run ahead of the backend.
	readAhead = 32 << 10
	// continueAfter is how long a backend may ignore "Expect: 100-continue".
	continueAfter = time.Second
	// spoolCost is the two goroutines that move a body, with their small buffers.
	spoolCost = 20 << 10
)

var (
	errTryEnded   = errors.New("the try has ended")
	errOverflowed = errors.New("the body is no longer kept")
)

// spool stands between a client's body and the tries that send it. It keeps the body's start for
// a retry, and lets a try be abandoned while the client is silent. Past that start it stands aside, and the last try reads the client.
//
// The client is first read when a try wants its body, and never after close has returned.
type spool struct {
	req      *message.Request
	watchdog *watchdog
	splicer  netio.Splicer // the request's body, if it splices

	mu       sync.Mutex
	changed  sync.Cond
	limit    int // zero once the budget has refused
	tenant   *budget.Tenant
	borrowed int64 // for a body kept beyond the default limit
	charged  int64 // for any other
	data     []byte
	offset   int // how much of data the current try has taken
	received int64
	trailer  message.Trailer
	err      error // io.EOF at the end
	current  *cursor
	started  bool
	reading  bool
	aside    bool
	piped    bool // a pipe is paid for
	closed   bool
	// awaited is set while the client waits for 100, and the backend has yet to want the body.
	awaited  bool
	patience *time.Timer
}

func newSpool(req *message.Request, watchdog *watchdog, limit int) *spool {
	s := &spool{req: req, watchdog: watchdog, limit: limit, tenant: req.Account.Tenant(), awaited: req.Expects}
	req.Account.Charge(spoolCost)
	s.changed.L = &s.mu
	if body, ok := req.Body.(netio.Splicer); ok && body.Splices() {
		s.splicer = body
	}
	if whole, ok := req.Body.(*message.Bytes); ok {
		s.data = whole.Unread()
		s.err = io.EOF
		s.started, s.awaited = true, false
		s.trailer.CopyFrom(req.Trailer.Passed())
	}
	return s
}

// rewind stops the current try's reading, and reports whether another can start from the beginning.
// If it cannot, the current try carries on.
func (s *spool) rewind() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.overflowed() {
		return false
	}
	s.current, s.offset = nil, 0
	s.changed.Broadcast()
	return true
}

func (s *spool) replayable() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.overflowed()
}

func (s *spool) overflowed() bool { return s.received > int64(s.limit) }

// complete reports whether the client has sent everything.
func (s *spool) complete() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err != nil || s.received == s.req.ContentLength
}

// forgo has nothing kept, for a try that will be the last whatever happens.
func (s *spool) forgo() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.started {
		s.started, s.aside, s.limit = true, true, -1
	}
}

func (s *spool) newCursor() *cursor {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = &cursor{spool: s}
	if s.awaited {
		s.stopWaiting()
		s.patience = time.AfterFunc(continueAfter, func() { s.decide(true) })
	}
	return s.current
}

// withheld reports whether the client has not been asked for its body.
func (s *spool) withheld() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.awaited
}

// decide passes on whether the backend wants the body.
func (s *spool) decide(wanted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopWaiting()
	if s.awaited && wanted {
		s.awaited = false
		s.changed.Broadcast()
	}
}

func (s *spool) stopWaiting() {
	if s.patience != nil {
		s.patience.Stop()
	}
}

// starved reports whether the backend has had all that the client has sent so far.
func (s *spool) starved() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reading && s.offset == len(s.data)
}

func (s *spool) fill() {
	_, err := netio.Copy(s.req.Body, s.req.Account, s.add)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.aside = errors.Is(err, errOverflowed)
	if s.aside {
		s.stopReading(nil)
	} else {
		s.stopReading(cmp.Or(err, io.EOF))
	}
}

// stopReading takes the outcome of reading the client, which is nil if the body goes on.
func (s *spool) stopReading(err error) {
	switch {
	case s.closed, err == nil:
	case errors.Is(err, io.EOF):
		s.watchdog.requestEnded()
	case errors.Is(err, message.ErrMalformed), errors.Is(err, os.ErrDeadlineExceeded):
		s.watchdog.fail(message.BadRequest)
	default:
		s.watchdog.fail(message.ClientGone)
	}
	s.err, s.reading = err, false
	s.changed.Broadcast()
}

// bypassed reports whether the try is to read the client itself.
func (s *spool) bypassed() bool {
	return s.aside && !s.awaited && s.offset == len(s.data) && s.err == nil
}

// bypass calls read without the lock.
func (s *spool) bypass(read func() (int, error)) (int, error) {
	s.reading = true
	s.mu.Unlock()
	n, err := read()
	s.watchdog.Touch()
	s.mu.Lock()
	s.received += int64(n)
	if errors.Is(err, io.EOF) {
		s.trailer.CopyFrom(s.req.Trailer.Passed())
	}
	s.stopReading(err)
	return n, err
}

func (s *spool) add(p []byte, end bool) error {
	s.watchdog.Touch()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.received += int64(len(p))
	s.makeRoom(len(p))
	s.data = append(s.data, p...)
	s.charge()
	if end {
		s.trailer.CopyFrom(s.req.Trailer.Passed())
		s.err = io.EOF
	}
	s.changed.Broadcast()
	if !end && s.overflowed() {
		return errOverflowed
	}
	for !end && !s.closed && len(s.data)-s.offset >= readAhead {
		s.changed.Wait()
	}
	if s.closed {
		return errTryEnded
	}
	return nil
}

// makeRoom prepares data for n more bytes. A body is kept beyond the default limit only on borrowed memory.
func (s *spool) makeRoom(n int) {
	if s.received > defaultBufferLimit && !s.overflowed() && n > cap(s.data)-len(s.data) {
		expected := int64(s.limit)
		if s.req.ContentLength > 0 {
			expected = min(expected, s.req.ContentLength)
		}
		size := message.GrownSize(s.data, n, expected)
		granted := s.tenant.Borrow(size)
		if granted {
			s.data = append(make([]byte, 0, size), s.data...)
			s.tenant.Return(s.borrowed)
			s.borrowed = size
		} else {
			s.limit = 0
		}
	}
}

// charge has the client pay for data, and for the large buffer on which data in bulk is sent on.
func (s *spool) charge() {
	size := max(int64(cap(s.data))-s.borrowed, 0)
	if max(s.received, s.req.ContentLength) > netio.SmallBuffer/2 {
		size += netio.LargeBuffer
	}
	if s.piped {
		size += netio.PipeSize
	}
	s.req.Account.Charge(size - s.charged)
	s.charged = size
}

func (s *spool) dropData() {
	s.data, s.offset = nil, 0
	s.tenant.Return(s.borrowed)
	s.borrowed = 0
	s.charge()
}

func (s *spool) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed, s.current = true, nil
	s.changed.Broadcast()
	if s.reading && s.err == nil && s.req.Caller != nil {
		s.req.Caller.StopReading()
	}
	for s.reading {
		s.changed.Wait()
	}
	s.stopWaiting()
	s.tenant.Return(s.borrowed)
}

// cursor is one try's view of a spool.
type cursor struct {
	spool *spool
}

func (c *cursor) Read(p []byte) (int, error) {
	s := c.spool
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.awaited && s.current == c {
		s.changed.Wait()
	}
	if !s.started && s.current == c {
		s.started, s.reading = true, true
		go s.fill()
	}
	for !c.ready() && !s.aside {
		s.changed.Wait()
	}
	if s.current != c {
		return 0, errTryEnded
	}
	if s.bypassed() {
		s.dropData()
		return s.bypass(func() (int, error) { return s.req.Body.Read(p) })
	}
	n := copy(p, s.data[s.offset:])
	s.offset += n
	s.changed.Broadcast()
	if s.offset < len(s.data) {
		return n, nil
	}
	return n, s.err
}

// Splices implements netio.Splicer.
func (c *cursor) Splices() bool { return c.spool.splicer != nil }

// Splice implements netio.Splicer.
func (c *cursor) Splice(pipe *netio.Pipe) (int, error) {
	s := c.spool
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != c || !s.bypassed() {
		return 0, nil
	}
	n, err := s.bypass(func() (int, error) { return s.splicer.Splice(pipe) })
	if n > 0 && !s.closed {
		s.piped = true
		s.dropData()
	}
	return n, err
}

func (c *cursor) ready() bool {
	s := c.spool
	return s.current != c || s.offset < len(s.data) || s.err != nil
}

// Ready implements message.ReadyReader.
func (c *cursor) Ready() bool {
	s := c.spool
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.ready() || !s.bypassed() {
		return c.ready()
	}
	body, ok := s.req.Body.(message.ReadyReader)
	return ok && body.Ready()
}

// Close makes a blocked Read return.
func (c *cursor) Close() error {
	s := c.spool
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == c {
		s.current = nil
		s.changed.Broadcast()
	}
	return nil
}
