// Package http2 speaks HTTP/2 (RFC 9113) on the engine's own messages, to clients and to backends.
//
// A connection has one goroutine that reads, and one that writes while there is something to write. Only a stream's
// window holds its sender back: the connection's is renewed on receipt, so a stream that stalls holds up no other.
// Priorities are ignored.
//
// It touches only the connections that it is given.
package http2

import (
	"bufio"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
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
	// framesPerTurn are read before other connections are looked at.
	framesPerTurn = 32
	// connectionCost is the compression tables, and the buffers of the reader and the framer.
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

// Transport is what a connection runs over.
type Transport struct {
	Conn    net.Conn  // with any TLS
	From    io.Reader // Conn, or what has read ahead of it
	Socket  net.Conn
	Account *budget.Account
}

// role is what a server and a client do differently. Its methods are called with the lock held.
type role interface {
	// takeHead gets a header block other than trailers. s is nil for a stream that is not open.
	takeHead(s *Stream, b *block) error
	goneAway(lastID uint32)
}

var errClosed = errors.New("the HTTP/2 connection has ended")

// conn is what both ends of a connection have.
type conn struct {
	Transport
	settings Settings
	role     role
	isServer bool

	// For the reading goroutine.
	framer     *http2.Framer
	decoder    *hpack.Decoder
	block      block
	idleFrames *rate.Limiter
	unrenewed  int // of the connection's window
	greeted    bool
	bursting   bool // others go first before the next frame

	mu  sync.Mutex
	err error
	// streams are those that are open in either direction.
	streams map[uint32]*Stream
	// lastID is the latest stream's. Frames may still be on their way for those up to lastReset.
	lastID, lastReset uint32
	credit            int // for idle frames
	peerWindow        int // what the peer grants a new stream
	peerStreams       uint32
	output
}

func (c *conn) init(transport Transport, settings Settings, r role, readBuffer int) {
	c.Transport, c.settings, c.role = transport, settings, r
	c.From = bufio.NewReaderSize(c.From, readBuffer)
	c.framer = http2.NewFramer((*controlWriter)(c), c.From)
	c.framer.SetMaxReadFrameSize(maxFrame)
	c.framer.SetReuseFrames()
	c.block.limit = settings.HeaderBytes
	c.decoder = hpack.NewDecoder(tableSize, c.block.add)
	c.decoder.SetMaxStringLength(c.block.wireLimit())
	c.idleFrames = rate.NewLimiter(idleFramesPerSecond, idleFrameBurst)
	c.streams, c.peerWindow = map[uint32]*Stream{}, initialWindow
	c.encoder, c.sendWindow, c.flushed.L = hpack.NewEncoder(&c.encoded), initialWindow, &c.mu
	c.Account.Keep(connectionCost + int64(readBuffer))
}

// greet sends this end's settings. It needs the lock.
func (c *conn) greet(own http2.Setting) {
	_ = c.framer.WriteSettings(own, // the framer writes to memory
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: uint32(c.settings.StreamWindow)},
		http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: uint32(c.settings.HeaderBytes)})
	c.grant(0, c.settings.ConnectionWindow-initialWindow)
}

// read takes frames until the connection fails.
func (c *conn) read() {
	for count := 1; ; count++ {
		frame, err := c.nextFrame()
		c.mu.Lock()
		err = c.take(frame, err)
		c.mu.Unlock()
		if err != nil {
			return
		}
		if count%framesPerTurn == 0 || c.bursting {
			c.bursting = false
			c.Account.Yield()
		}
	}
}

func (c *conn) nextFrame() (http2.Frame, error) {
	header, err := c.framer.ReadFrameHeader()
	if errors.Is(err, http2.ErrFrameTooLarge) {
		return nil, http2.ConnectionError(http2.ErrCodeFrameSize)
	} else if err != nil {
		return nil, err
	}
	if !c.greeted && header.Type != http2.FrameSettings {
		return nil, http2.ConnectionError(http2.ErrCodeProtocol)
	}
	in, _ := c.From.(*bufio.Reader)
	arrived := header.Flags.Has(http2.FlagHeadersEndHeaders) && in.Buffered() >= int(header.Length)
	if header.Type == http2.FrameHeaders && !arrived {
		c.block.timed = true
		c.mu.Lock()
		c.setReadDeadline(time.Now().Add(c.settings.HeaderTimeout))
		c.mu.Unlock()
	}
	frame, err := c.framer.ReadFrameForHeader(header)
	if err != nil && header.Type == http2.FrameHeaders {
		err = http2.ConnectionError(http2.ErrCodeProtocol) // the compression state is lost with the block
	}
	return frame, err
}

// setReadDeadline needs the lock. It leaves alone the deadline by which fail stops the reader.
func (c *conn) setReadDeadline(deadline time.Time) {
	if c.err == nil {
		_ = c.Conn.SetReadDeadline(deadline) // the read reports a closed socket
	}
}

// take acts on a frame, or on the failure to read one, and returns why the connection has ended if it has.
func (c *conn) take(frame http2.Frame, err error) error {
	if err == nil && c.err == nil {
		err = c.dispatch(frame)
	}
	if fault, ok := errors.AsType[http2.StreamError](err); ok {
		err = c.streamFault(fault)
	}
	if code, ok := errors.AsType[http2.ConnectionError](err); ok {
		c.goAway(http2.ErrCode(code))
	}
	if err != nil {
		c.fail(err)
	}
	// A client that does not read its answers gets to ask for no more. Two ends that both waited could do so forever.
	for c.isServer && len(c.pending) > maxBacklog && c.err == nil {
		c.flushed.Wait()
	}
	return c.err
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
		return http2.ConnectionError(http2.ErrCodeEnhanceYourCalm)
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
