// Package http2 speaks HTTP/2 (RFC 9113) on the engine's own messages, to clients and to backends.
//
// A connection has one goroutine while there is something to read, and one while there is something to write. Only a stream's
// window holds its sender back: the connection's is renewed on receipt, so a stream that stalls holds up no other.
// Priorities are ignored.
//
// It touches only the connections that it is given.
package http2

import (
	"encoding/binary"
	"errors"
	"math"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/time/rate"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// The protocol's initial values. Larger frames and tables are neither asked for nor sent.
const (
	initialWindow = 65535
	maxFrame      = 16 << 10
	tableSize     = 4096
	maxWindow     = math.MaxInt32
)

const (
	// A peer may send this many frames that serve no request, such as pings and resets, beyond two for each that does.
	idleFrameBurst, idleFramesPerSecond = 1000, 100
	// framesPerTurn are read before other connections are looked at. Each bytesPerFrame of a header block counts as one more.
	framesPerTurn, bytesPerFrame = 128, 2 << 10
	// connectionCost is the compression tables when they are full, and a small buffer.
	connectionCost = 20 << 10
)

// Settings are one end's limits. None may be zero.
type Settings struct {
	HeaderBytes int
	// HeaderTimeout runs from the start of a header block to its end.
	HeaderTimeout time.Duration
	// WriteTimeout is how long the peer may take to accept one write.
	WriteTimeout                   time.Duration
	StreamWindow, ConnectionWindow int
}

// role is what a server and a client do differently.
type role interface {
	// ended is called on the reading goroutine, without the lock, when that has stopped. The others have the lock.
	ended()
	// takeHead decodes a header block other than trailers. s is nil for a stream that is not open.
	takeHead(s *Stream, b *block) error
	goneAway(lastID uint32)
}

var errClosed = errors.New("the HTTP/2 connection has ended")

// conn is what both ends of a connection have.
type conn struct {
	wire     *netio.Stream
	account  *budget.Account
	settings Settings
	role     role
	isServer bool

	// For the reading goroutine.
	preface    string // what is still to come of it
	decoder    decoder
	block      block
	idleFrames *rate.Limiter
	unrenewed  int       // of the connection's window
	turnStart  time.Time // of the frames that are being taken, once that has been asked for
	effort     int       // in frames, since others last had a turn
	greeted    bool
	bursting   bool // others go first before the next frame

	mu  sync.Mutex
	err error
	// streams are those that are open in either direction.
	streams map[uint32]*Stream
	// lastID is the latest stream's. Frames may still be on their way for those up to lastReset.
	lastID, lastReset uint32
	credit            int  // for idle frames
	peerWindow        int  // what the peer grants a new stream
	peerUpgrades      bool // by extended CONNECT
	peerStreams       uint32
	output
}

func (c *conn) init(wire *netio.Stream, settings Settings, r role) {
	c.wire, c.account, c.settings, c.role = wire, wire.Account, settings, r
	wire.Socket.LimitWrites(settings.WriteTimeout)
	c.decoder.limit, c.encoder.limit = tableSize, tableSize
	c.idleFrames = rate.NewLimiter(idleFramesPerSecond, idleFrameBurst)
	c.streams, c.peerWindow = map[uint32]*Stream{}, initialWindow
	c.sendWindow, c.flushed.L = initialWindow, &c.mu
	c.account.Keep(connectionCost)
}

// greet sends this end's settings. It needs the lock.
func (c *conn) greet(own ...http2.Setting) {
	var payload []byte
	for _, s := range append(own,
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(c.settings.StreamWindow)},
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: uint32(c.settings.HeaderBytes)}) {
		payload = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(payload, uint16(s.ID)), s.Val)
	}
	c.sendFrame(http2.FrameSettings, 0, 0, payload)
	c.grant(0, c.settings.ConnectionWindow-initialWindow)
}

// Run takes the frames that have arrived, and has itself run again when there are more.
func (c *conn) Run() {
	var err error
	for c.effort = 0; ; {
		c.turnStart = time.Time{}
		c.mu.Lock()
		if err != nil {
			c.fail(err)
		}
		for c.effort < framesPerTurn && !c.bursting && c.err == nil && c.takeFrame() {
			c.effort++
		}
		failed := c.err != nil
		c.mu.Unlock()
		switch {
		case failed:
			c.wire.Release()
			c.endBlock()
			c.role.ended()
			return
		case c.effort >= framesPerTurn, c.bursting:
			c.effort, c.bursting = 0, false
			c.wire.Settle()
			c.account.Yield()
			continue
		}
		for err = c.wire.TryFill(); errors.Is(err, netio.ErrWouldBlock); err = c.wire.TryFill() {
			if c.wire.Park(c) {
				return
			}
		}
	}
}

// takeFrame reports whether there was one. It needs the lock.
func (c *conn) takeFrame() bool {
	f, arrived, err := c.nextFrame()
	if arrived {
		err = c.dispatch(&f)
	}
	if err != nil {
		c.takeFault(err)
	}
	// A client that does not read its answers gets to ask for no more. Two ends that both waited could do so forever.
	for c.isServer && len(c.pending) > maxBacklog && c.err == nil {
		c.wire.Settle()
		c.flushed.Wait()
		c.turnStart = time.Time{}
	}
	return arrived
}

func (c *conn) nextFrame() (f frame, arrived bool, err error) {
	input := c.wire.Buffered()
	if c.preface != "" {
		n := min(len(input), len(c.preface))
		if string(input[:n]) != c.preface[:n] {
			return f, false, errProtocol
		}
		c.wire.Discard(n)
		input, c.preface = input[n:], c.preface[n:]
	}
	if len(input) >= frameHeaderSize {
		f = parseFrameHeader(input)
		continues := f.kind == http2.FrameContinuation
		if !c.greeted && f.kind != http2.FrameSettings || continues != (c.block.id != 0) || continues && f.id != c.block.id {
			return f, false, errProtocol
		}
		if err := f.check(); err != nil {
			return f, false, err
		}
	}
	end := frameHeaderSize + f.length
	if len(input) >= end {
		f.payload = input[frameHeaderSize:end]
		c.wire.Discard(end)
		return f, true, nil
	}
	if (f.kind == http2.FrameHeaders || c.block.id != 0) && !c.block.timed {
		c.block.timed = true
		c.setReadDeadline(netio.Now().Add(c.settings.HeaderTimeout))
	}
	return f, false, nil
}

// setReadDeadline needs the lock. It leaves alone the deadline by which fail stops the reader.
func (c *conn) setReadDeadline(deadline netio.Instant) {
	if c.err == nil {
		c.wire.Socket.ReadUntil(deadline)
	}
}

func (c *conn) takeFault(err error) {
	if fault, ok := errors.AsType[http2.StreamError](err); ok {
		err = c.streamFault(fault)
	}
	if code, ok := errors.AsType[http2.ConnectionError](err); ok {
		c.goAway(http2.ErrCode(code))
	}
	if err != nil {
		c.fail(err)
	}
}

func (c *conn) streamFault(fault http2.StreamError) error {
	if c.isIdle(fault.StreamID) {
		return http2.ConnectionError(fault.Code)
	}
	if s := c.streams[fault.StreamID]; s != nil {
		s.reset(fault.Code, errors.Join(fault.Cause, &ResetError{Code: fault.Code}))
		s.notify()
	} else {
		c.sendReset(fault.StreamID, fault.Code)
	}
	return c.countIdleFrame()
}

// isIdle reports whether a stream has never been opened.
func (c *conn) isIdle(id uint32) bool { return id > c.lastID || id%2 == 0 }

func (c *conn) countIdleFrame() error {
	if c.credit > 0 {
		c.credit--
	} else if !c.idleFrames.Allow() {
		return errCalm
	}
	return nil
}

func (c *conn) countUsefulFrame() { c.credit = min(c.credit+2, idleFrameBurst) }

// fail ends every stream and stops the reader. What is waiting to be written still is.
func (c *conn) fail(cause error) {
	if c.err != nil {
		return
	}
	c.setReadDeadline(netio.LongAgo)
	c.err = cause
	for _, s := range c.streams {
		s.end(errClosed)
		s.notify()
	}
	c.flushed.Broadcast()
}

func streamError(id uint32, code http2.ErrCode, cause error) error {
	return http2.StreamError{StreamID: id, Code: code, Cause: cause}
}
