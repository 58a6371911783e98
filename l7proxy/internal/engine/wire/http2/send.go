package http2

import (
	"encoding/binary"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

const (
	// Data fills a batch up to dataMark, which leaves room for the other frames. It is added while minData more would fit.
	dataMark, minData = netio.LargeBuffer - netio.SmallBuffer, 1 << 10
	// maxBacklog is how much may wait to be written before a server stops reading, and a client takes no new stream.
	maxBacklog = 4 * netio.LargeBuffer
)

// output gathers the frames of all streams into few writes. It is guarded by the connection's lock.
type output struct {
	pending []byte
	buffer  netio.Buffer // where pending began
	paid    int
	loan    loan
	// A goroutine that is gathering lets others run before it writes, unless one is writing by then.
	gathering, writing bool
	broken             bool
	flushed            sync.Cond

	encoder encoder
	text    [16]byte // for a status or a method

	sendWindow int
	// waiting are the streams that have data and a window of their own, in the order in which they will send.
	waiting []*Stream
}

// reserve precedes additions to pending, and send follows them.
func (c *conn) reserve() {
	if c.pending == nil {
		c.buffer = netio.Borrow(true)
		c.pending = c.buffer.Bytes()[:0]
	}
}

func (c *conn) send() {
	if c.broken {
		c.discard()
		return
	}
	c.account.Keep(int64(cap(c.pending) - c.paid))
	c.paid = cap(c.pending)
	switch {
	case c.writing:
	case c.full():
		c.writing = true
		netio.Go((*flusher)(c))
	case !c.gathering:
		c.gathering = true
		netio.Go((*gatherer)(c))
	}
}

func (c *conn) discard() {
	c.account.Keep(-int64(c.paid))
	c.buffer.Return()
	c.loan.buffer.Return()
	c.pending, c.paid, c.loan = nil, 0, loan{}
}

func (c *conn) sendFrame(kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) {
	c.reserve()
	c.pending = append(appendFrameHeader(c.pending, kind, flags, id, len(payload)), payload...)
	c.send()
}

// sendWords sends a frame whose payload is numbers.
func (c *conn) sendWords(kind http2.FrameType, id uint32, words ...uint32) {
	c.reserve()
	c.pending = appendFrameHeader(c.pending, kind, 0, id, 4*len(words))
	for _, word := range words {
		c.pending = binary.BigEndian.AppendUint32(c.pending, word)
	}
	c.send()
}

// beginBlock returns what sendBlock needs, once the fields have been encoded.
func (c *conn) beginBlock() (start int) {
	c.reserve()
	start = len(c.pending)
	c.pending = c.encoder.begin(append(c.pending, make([]byte, frameHeaderSize)...))
	return start
}

func (c *conn) sendBlock(start int, id uint32, end bool) {
	kind, flags := http2.FrameHeaders, http2.Flags(0)
	if end {
		flags = http2.FlagHeadersEndStream
	}
	for len(c.pending) > start+frameHeaderSize+maxFrame {
		appendFrameHeader(c.pending[:start], kind, flags, id, maxFrame)
		kind, flags, start = http2.FrameContinuation, 0, start+frameHeaderSize+maxFrame
		c.pending = slices.Insert(c.pending, start, make([]byte, frameHeaderSize)...)
	}
	appendFrameHeader(c.pending[:start], kind, flags|http2.FlagHeadersEndHeaders, id, len(c.pending)-start-frameHeaderSize)
	c.send()
	c.countUsefulFrame()
}

func (c *conn) grant(id uint32, increment int) {
	if increment > 0 {
		c.sendWords(http2.FrameWindowUpdate, id, uint32(increment))
	}
}

func (c *conn) sendReset(id uint32, code http2.ErrCode) {
	c.lastReset = max(c.lastReset, id)
	c.sendWords(http2.FrameRSTStream, id, uint32(code))
}

func (c *conn) goAway(code http2.ErrCode) {
	if c.err != nil {
		return
	}
	last := c.lastID
	if !c.isServer {
		last = 0
	}
	c.sendWords(http2.FrameGoAway, 0, last, uint32(code))
}

// gatherer writes a batch once the streams that are about to add to it have.
type gatherer conn

func (g *gatherer) Run() {
	runtime.Gosched()
	c := (*conn)(g)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.gathering = false
	if !c.writing {
		c.writing = true
		c.flush()
	}
}

// flusher writes a full batch at once, while the CPU's cache has it.
type flusher conn

func (f *flusher) Run() {
	f.mu.Lock()
	defer f.mu.Unlock()
	(*conn)(f).flush()
}

func (c *conn) flush() {
	for c.pending != nil {
		batch, buffer, paid, lent := c.pending, c.buffer, c.paid, c.loan
		c.pending, c.buffer, c.paid, c.loan = nil, netio.Buffer{}, 0, loan{}
		c.wakeNext()
		c.flushed.Broadcast()
		c.mu.Unlock()
		err := lent.write(c.wire, batch)
		lent.buffer.Return()
		buffer.Return()
		c.account.Keep(-int64(paid))
		c.mu.Lock()
		if err != nil {
			c.broken = true
			c.discard()
			c.fail(err)
			c.wire.Abort()
		}
	}
	c.writing = false
	c.flushed.Broadcast()
}

func (c *conn) flushing() bool { return c.gathering || c.writing }

// awaitFlush returns once nothing is left to write. The socket is reset if that takes longer than limit.
func (c *conn) awaitFlush(limit time.Duration) {
	defer time.AfterFunc(limit, c.wire.Abort).Stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.flushing() {
		c.flushed.Wait()
	}
	c.broken = true
}

func (c *conn) full() bool { return len(c.pending) > dataMark-minData || c.loan.size > 0 }

func (c *conn) hasRoom() bool { return c.sendWindow > 0 && !c.full() }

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
