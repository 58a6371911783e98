package http2

import (
	"errors"
	"net/http"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

const (
	// assumedStreams holds until the backend has said how many it takes.
	assumedStreams = 100
	// lastUsableID leaves room for the streams that have been reserved.
	lastUsableID = 1 << 30
	// MaxInterimResponses is how many may precede a final one.
	MaxInterimResponses = 16
)

// ErrUnprocessed means that the backend has not seen the request, and never will.
var ErrUnprocessed = errors.New("the backend has not taken the request")

// Client is the proxy's end of a connection to a backend. It is safe for concurrent use.
type Client struct {
	conn
	// reserved and retired are guarded by the lock.
	reserved int
	retired  bool // no further stream may be opened
}

// NewClient starts a connection, and calls closed once that has ended. It closes transport's Account.
func NewClient(transport Transport, settings Settings, closed func()) *Client {
	c := new(Client)
	c.init(transport, settings, c, 2*maxFrame)
	c.Account.Hold(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.peerStreams = assumedStreams
	c.send([]byte(http2.ClientPreface))
	c.greet(http2.Setting{ID: http2.SettingEnablePush})
	go func() {
		c.read()
		c.awaitFlush(lingerTime)
		c.Account.Close()
		closed()
	}()
	return c
}

// Usable reports whether the connection may yet take a stream.
func (c *Client) Usable() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err == nil && !c.retired
}

// Reserve reports whether there is room for another stream, and keeps it until Release.
func (c *Client) Reserve() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	full := c.reserved >= int(c.peerStreams) && c.lastID > 0 || len(c.pending) > maxBacklog
	if c.err != nil || c.retired || full {
		return false
	}
	c.reserved++
	if c.reserved == 1 {
		c.Account.Begin(budget.Carrying)
	}
	return true
}

// Release follows Reserve, once the stream has been aborted or if none was opened.
func (c *Client) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reserved--
	if c.reserved == 0 {
		c.Account.End()
	}
}

// Shed implements budget.Holder.
func (c *Client) Shed(bool) { c.Close() }

// Close ends the connection and its streams.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(errClosed)
	netio.Shed(c.Socket, true)
}

// Request is what a stream is opened with, beyond the message.
type Request struct {
	*message.Request
	Scheme, Authority string
	// Expect asks the backend for 100.
	Expect bool
}

// Open sends a request's head, on a reserved stream. What arrives is charged to the request's Account until the stream is aborted.
func (c *Client) Open(req Request) (*Stream, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil || c.retired {
		return nil, ErrUnprocessed
	}
	c.lastID += 2 - (c.lastID+1)%2
	c.retired = c.lastID > lastUsableID
	s := new(Stream)
	s.open(&c.conn, c.lastID, req.Account)
	s.bodiless, s.premature = req.Method == http.MethodHead, !c.greeted
	c.encode(":method", req.Method)
	c.encode(":scheme", req.Scheme)
	c.encode(":authority", req.Authority)
	c.encode(":path", string(req.AppendTarget(nil)))
	c.encodeFields(&req.Header)
	if req.Expect {
		c.encode("expect", "100-continue")
	}
	c.encodeLength(req.StatedLength())
	c.sendBlock(s.id, req.Body == nil)
	if req.Body == nil {
		s.finish()
	}
	return s, nil
}

func (c *Client) goneAway(lastID uint32) {
	c.retired = true
	for id, s := range c.streams {
		if id > lastID {
			c.lastReset = max(c.lastReset, id)
			s.end(ErrUnprocessed)
		}
	}
}

func (c *Client) takeHead(s *Stream, b *block) error {
	if c.isIdle(b.id) {
		return errProtocol
	}
	if s == nil {
		return nil // it crossed the reset
	}
	h, err := b.parseResponse()
	if err == nil && len(s.heads) >= MaxInterimResponses {
		err = message.Malformed("too many interim responses")
	}
	if err != nil {
		return streamError(s.id, http2.ErrCodeProtocol, err)
	}
	c.countUsefulFrame()
	s.account.Charge(h.header.Excess())
	s.heads = append(s.heads, h)
	s.headed = h.status >= http.StatusOK
	s.changed.Broadcast()
	if s.headed && !s.bodiless && message.StatusAllowsBody(h.status) {
		s.left = h.length
	}
	if b.endsStream {
		return s.takeEnd()
	}
	return nil
}

// ReadHead waits for the next response, which may be an interim one, and fills resp but for its Body.
func (s *Stream) ReadHead(resp *message.Response) error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for len(s.heads) == 0 && s.readErr == nil {
		s.changed.Wait()
	}
	if len(s.heads) == 0 || errors.Is(s.readErr, message.ErrMalformed) {
		return s.readErr
	}
	h := s.heads[0]
	s.heads = s.heads[1:]
	resp.Status, resp.ContentLength, resp.Header = h.status, h.length, h.header
	return nil
}
