package http2

import (
	"cmp"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// ResetError is why a stream ended early, unless its connection did.
type ResetError struct{ Code http2.ErrCode }

func (e *ResetError) Error() string { return "the stream was reset: " + e.Code.String() }

var (
	errCancelled = &ResetError{Code: http2.ErrCodeCancel}
	errSent      = errors.New("the stream's last frame has been sent")
	errUnwanted  = errors.New("the body is no longer wanted")
)

// Stream is one request and its response. One goroutine may read it while another writes.
type Stream struct {
	conn    *conn
	id      uint32
	account *budget.Account
	// aborter, if set, is told when the stream fails. It is called with the lock held.
	aborter message.Aborter
	// stall, if set, is how long a read or a write may wait for the peer.
	stall time.Duration

	// The rest is guarded by the connection's lock.
	changed sync.Cond
	inbox   inbox // empty when the stream has been reset
	trailer message.Header
	final   head // the response to a client
	progress
}

// progress is the part of a Stream that starts afresh when it is used again.
type progress struct {
	forgotten        bool  // by the connection
	headed, received bool  // the peer's head, and its last frame, have come
	left             int64 // of a body of known length, else negative
	receiveWindow    int
	unrenewed        int
	readErr          error // follows what is in the inbox

	sendWindow int
	queued     bool
	writeErr   error

	// interim are a client's unread responses, and bodiless says that the final one has no body whatever its length.
	interim  []head
	bodiless bool
	// upgrading says the same of a 2xx, which opens a tunnel.
	upgrading bool
	// premature says that it was opened before the backend had said how many it takes.
	premature bool
}

// open needs the lock.
func (s *Stream) open(c *conn, id uint32, account *budget.Account) {
	s.trailer.Reset()
	s.final.header.Reset()
	s.conn, s.id, s.account = c, id, account
	s.progress = progress{left: -1, receiveWindow: c.settings.StreamWindow, sendWindow: c.peerWindow}
	s.changed.L = &c.mu
	c.streams[id] = s
}

// settle forgets a stream that has ended in both directions.
func (s *Stream) settle() {
	if s.received && s.writeErr != nil {
		s.forget()
	}
}

func (s *Stream) forget() {
	if !s.forgotten {
		s.forgotten = true
		delete(s.conn.streams, s.id)
	}
}

func (s *Stream) isOpen() bool { return !s.forgotten }

// end leaves a message that has arrived whole to be read.
func (s *Stream) end(cause error) {
	s.forget()
	s.conn.leaveQueue(s)
	s.writeErr = cmp.Or(s.writeErr, cause)
	if !s.received {
		s.readErr = cmp.Or(s.readErr, cause)
	}
	s.changed.Broadcast()
}

func (s *Stream) notify() {
	if s.aborter != nil {
		s.aborter.Abort()
	}
}

func (s *Stream) reset(code http2.ErrCode, cause error) {
	if s.isOpen() {
		s.conn.sendReset(s.id, code)
		if !s.conn.isServer {
			s.conn.countUsefulFrame() // for the frames that cross it, so that clients who cancel do not make a backend seem to flood
		}
	}
	s.end(cause)
	s.stopReading(cause)
}

func (s *Stream) stopReading(cause error) {
	s.readErr = cmp.Or(s.readErr, cause)
	s.inbox.discard(s.account)
	s.changed.Broadcast()
}

// StopReading drops the rest of the peer's body, and makes a blocked Read return.
func (s *Stream) StopReading() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.stopReading(errUnwanted)
}

// Abort resets the stream, unless it has ended, and drops what has not been read.
func (s *Stream) Abort() {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.reset(http2.ErrCodeCancel, errCancelled)
}

// watch resets the stream after its time for stalling, unless the timer is stopped. It may return nil.
func (s *Stream) watch() *time.Timer {
	if s.stall == 0 {
		return nil
	}
	c, id := s.conn, s.id // s may be another's by then
	return time.AfterFunc(s.stall, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if s := c.streams[id]; s != nil {
			s.reset(http2.ErrCodeCancel, os.ErrDeadlineExceeded)
			s.notify()
		}
	})
}

func stop(timer *time.Timer) {
	if timer != nil {
		timer.Stop()
	}
}

func (s *Stream) readable() bool { return s.inbox.size > 0 || s.readErr != nil || s.received }

// Ready reports whether Read would return without waiting.
func (s *Stream) Ready() bool {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.readable()
}

// Whole returns the size of the peer's body, if all of it has arrived and is unread.
func (s *Stream) Whole() (size int, hasTrailer, whole bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return s.inbox.size, len(s.trailer.Fields()) > 0, s.received && s.readErr == nil
}

// Read returns io.EOF together with the last bytes where it can, and fills trailer before it does.
// With patient set, it waits however long the peer is silent.
func (s *Stream) Read(p []byte, trailer *message.Trailer, patient bool) (int, error) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	if !patient && !s.readable() {
		defer stop(s.watch())
	}
	for !s.readable() {
		s.changed.Wait()
	}
	n := s.inbox.read(p, s.account)
	s.renew(n)
	switch {
	case s.inbox.size > 0:
		return n, nil
	case s.readErr != nil:
		return n, s.readErr
	case !s.received:
		return n, nil
	}
	trailer.CopyFrom(&s.trailer)
	s.trailer.Reset()
	return n, io.EOF
}

// renew gives the peer back its window, a quarter or more at a time.
func (s *Stream) renew(n int) {
	s.unrenewed += n
	if s.unrenewed >= s.conn.settings.StreamWindow/4 && !s.received && s.isOpen() {
		s.conn.grant(s.id, s.unrenewed)
		s.receiveWindow += s.unrenewed
		s.unrenewed = 0
	}
}

// Write sends p, as fast as the peer's windows allow. With end set it is the last of the stream, but for trailer, which may be nil.
func (s *Stream) Write(p []byte, end bool, trailer *message.Trailer) error {
	var fields *message.Header
	if end && trailer != nil && len(trailer.Fields()) > 0 {
		fields = trailer.Passed()
	}
	endsWithData := end && (fields == nil || len(fields.Fields()) == 0)
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := s.writeData(p, endsWithData); err != nil {
		return err
	}
	if end && !endsWithData {
		start := c.beginBlock()
		c.encoder.place = trailerPlace
		c.encodeFields(fields, -1)
		c.sendBlock(start, s.id, true)
	}
	if end {
		s.finish()
	}
	return nil
}

func (s *Stream) finish() {
	s.writeErr = errSent
	s.settle()
}

func (s *Stream) writeData(p []byte, end bool) error {
	c := s.conn
	if len(p) == 0 && end && s.writeErr == nil {
		c.sendFrame(http2.FrameData, http2.FlagDataEndStream, s.id, nil)
	}
	var stall *time.Timer
	defer func() { stop(stall) }()
	for len(p) > 0 && s.writeErr == nil {
		if !c.maySend(s) {
			if stall == nil {
				stall = s.watch()
			}
			s.changed.Wait()
			continue
		}
		for len(p) > 0 && s.sendWindow > 0 && c.hasRoom() {
			n, flags := min(len(p), maxFrame, s.sendWindow, c.sendWindow, dataMark-len(c.pending)), http2.Flags(0)
			if end && n == len(p) {
				flags = http2.FlagDataEndStream
			}
			c.sendFrame(http2.FrameData, flags, s.id, p[:n])
			c.countUsefulFrame()
			s.sendWindow -= n
			c.sendWindow -= n
			p = p[n:]
		}
	}
	return s.writeErr
}
