package http2

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

const (
	// Data is added to a batch while one more frame fits in its buffer.
	dataMark = netio.LargeBuffer - maxFrame - 1024
	// maxBacklog is how much may wait to be written before a server stops reading, and a client takes no new stream.
	maxBacklog = 4 * netio.LargeBuffer
)

// output gathers the frames of all streams into few writes. It is guarded by the connection's lock.
type output struct {
	pending  []byte
	borrowed *[netio.LargeBuffer]byte // where pending began
	paid     int
	flushing bool
	broken   bool
	flushed  sync.Cond
	deadline netio.Instant // for the flushing goroutine

	encoder *hpack.Encoder
	encoded bytes.Buffer

	sendWindow int
	// waiting are the streams that have data and a window of their own, in the order in which they will send.
	waiting []*Stream
}

// controlWriter is how the framer adds to the output.
type controlWriter conn

func (w *controlWriter) Write(p []byte) (int, error) {
	(*conn)(w).send(p)
	return len(p), nil
}

func (c *conn) send(p []byte) {
	if c.broken {
		return
	}
	if c.borrowed == nil {
		c.borrowed = netio.Borrow()
		c.pending = c.borrowed[:0]
	}
	c.pending = append(c.pending, p...)
	c.Account.Keep(int64(cap(c.pending) - c.paid))
	c.paid = cap(c.pending)
	if !c.flushing {
		c.flushing = true
		go c.flush()
	}
}

// sendFrame spares a payload the framer's own copy.
func (c *conn) sendFrame(kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) {
	var header [9]byte
	binary.BigEndian.PutUint32(header[:], uint32(len(payload))<<8|uint32(kind))
	header[4] = byte(flags)
	binary.BigEndian.PutUint32(header[5:], id)
	c.send(header[:])
	c.send(payload)
}

// sendBlock sends the fields that have been encoded.
func (c *conn) sendBlock(id uint32, end bool) {
	kind, flags := http2.FrameHeaders, http2.Flags(0)
	if end {
		flags = http2.FlagHeadersEndStream
	}
	for c.encoded.Len() > maxFrame {
		c.sendFrame(kind, flags, id, c.encoded.Next(maxFrame))
		kind, flags = http2.FrameContinuation, 0
	}
	c.sendFrame(kind, flags|http2.FlagHeadersEndHeaders, id, c.encoded.Bytes())
	c.encoded.Reset()
	if c.encoded.Cap() > netio.SmallBuffer {
		c.encoded = bytes.Buffer{}
	}
	c.countUsefulFrame()
}

func (c *conn) grant(id uint32, increment int) {
	if increment > 0 {
		_ = c.framer.WriteWindowUpdate(id, uint32(increment)) // the framer writes to memory
	}
}

func (c *conn) sendReset(id uint32, code http2.ErrCode) {
	c.lastReset = max(c.lastReset, id)
	_ = c.framer.WriteRSTStream(id, code) // the framer writes to memory
}

func (c *conn) goAway(code http2.ErrCode) {
	if c.err != nil {
		return
	}
	last := c.lastID
	if !c.isServer {
		last = 0
	}
	_ = c.framer.WriteGoAway(last, code, nil) // the framer writes to memory
}

func (c *conn) flush() {
	runtime.Gosched() // for the streams that are about to add theirs
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.borrowed != nil {
		batch, borrowed, paid := c.pending, c.borrowed, c.paid
		c.pending, c.borrowed, c.paid = nil, nil, 0
		c.wakeNext()
		c.flushed.Broadcast()
		c.mu.Unlock()
		err := c.write(batch)
		netio.Return(borrowed)
		c.Account.Keep(-int64(paid))
		c.mu.Lock()
		if err != nil {
			c.broken, c.pending = true, c.pending[:0]
			c.fail(err)
			netio.Reset(c.Socket)
		}
	}
	c.flushing = false
	c.flushed.Broadcast()
}

func (c *conn) write(batch []byte) error {
	limit := c.settings.WriteTimeout
	if due := netio.Now().Add(limit); c.deadline < due {
		c.deadline = due.Add(limit / 16)
		_ = c.Conn.SetWriteDeadline(c.deadline.Time()) // the write reports a closed socket
	}
	_, err := c.Conn.Write(batch)
	return err
}

// awaitFlush returns once nothing is left to write. The socket is reset if that takes longer than limit.
func (c *conn) awaitFlush(limit time.Duration) {
	defer time.AfterFunc(limit, func() { netio.Reset(c.Socket) }).Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.flushing {
		c.flushed.Wait()
	}
	c.broken = true
}

func (c *conn) hasRoom() bool { return c.sendWindow > 0 && len(c.pending) < dataMark }

func (c *conn) wakeNext() {
	if len(c.waiting) > 0 && c.hasRoom() {
		c.waiting[0].changed.Broadcast()
	}
}

// maySend reports whether it is s's turn. If not, s is woken when that may have changed.
func (c *conn) maySend(s *Stream) bool {
	first := len(c.waiting) == 0 || c.waiting[0] == s
	turn := s.sendWindow > 0 && first && c.hasRoom()
	if turn || s.sendWindow <= 0 {
		c.leaveQueue(s)
	} else if !s.queued {
		s.queued, c.waiting = true, append(c.waiting, s)
	}
	return turn
}

func (c *conn) leaveQueue(s *Stream) {
	if s.queued {
		at := slices.Index(c.waiting, s)
		s.queued, c.waiting = false, slices.Delete(c.waiting, at, at+1)
		c.wakeNext()
	}
}
