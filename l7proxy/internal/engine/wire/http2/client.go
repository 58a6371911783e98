package http2

import (
	"context"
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
	closed func()
	// reserved and retired are guarded by the lock.
	reserved int
	retired  bool // no further stream may be opened
}

// NewClient starts a connection, and calls closed once that has ended. It closes wire's Account.
func NewClient(wire *netio.Stream, settings Settings, closed func()) *Client {
	c := &Client{closed: closed}
	c.init(wire, settings, c)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.account.Hold(c)
	c.peerStreams = assumedStreams
	c.reserve()
	c.pending = append(c.pending, http2.ClientPreface...)
	c.greet(http2.Setting{ID: http2.SettingEnablePush})
	netio.Go(&c.conn)
	return c
}

func (c *Client) ended() {
	c.awaitFlush(lingerTime)
	c.account.Close()
	c.closed()
}

// Usable reports whether the connection may yet take a stream.
func (c *Client) Usable() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err == nil && !c.retired
}

// TakesUpgrades waits for the backend's settings, and reports whether it takes extended CONNECT.
func (c *Client) TakesUpgrades(ctx context.Context) bool {
	defer context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.flushed.Broadcast()
	})()
	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.greeted && c.err == nil && ctx.Err() == nil {
		c.flushed.Wait()
	}
	return c.peerUpgrades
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
		c.account.Begin(budget.Carrying)
	}
	return true
}

// Release follows Reserve, once the stream has been aborted or if none was opened.
func (c *Client) Release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reserved--
	if c.reserved == 0 {
		c.account.End()
	}
}

// Shed implements budget.Holder.
func (c *Client) Shed(bool) { c.Close() }

// Close ends the connection and its streams.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fail(errClosed)
	c.wire.Socket.Shed(true)
}

// Request is what a stream is opened with, beyond the message.
type Request struct {
	*message.Request
	Secure    bool
	Authority []byte
	// Expect asks the backend for 100.
	Expect bool
}

var schemeHTTP, schemeHTTPS, nameExpect, valueContinue = []byte("http"), []byte("https"), []byte("expect"), []byte("100-continue")

// Open sends a request's head on a reserved stream. s is new or has been aborted. An upgrade goes as extended CONNECT.
// What arrives is charged to the request's Account until the stream is aborted.
func (c *Client) Open(s *Stream, req Request) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil || c.retired {
		return ErrUnprocessed
	}
	c.lastID += 2 - (c.lastID+1)%2
	c.retired = c.lastID > lastUsableID
	s.open(&c.conn, c.lastID, req.Account)
	s.bodiless, s.premature = req.Method == http.MethodHead, !c.greeted
	start, target, header, end := c.beginBlock(), req.Path, &req.Header, req.Body == nil
	if req.Upgrade == nil {
		c.encode(kindNames[method], append(c.text[:0], req.Method...))
	} else {
		c.encode(kindNames[method], append(c.text[:0], http.MethodConnect...))
		c.encode(kindNames[protocol], req.Upgrade)
		header, end, s.upgrading = new(message.Header), false, true
		header.CopyFrom(&req.Header)
		header.Del(message.WebSocketKey)
	}
	if req.Secure {
		c.encode(kindNames[scheme], schemeHTTPS)
	} else {
		c.encode(kindNames[scheme], schemeHTTP)
	}
	c.encode(kindNames[authority], req.Authority)
	if req.Query != nil {
		buffer := netio.Borrow(false)
		defer buffer.Return()
		target = req.AppendTarget(buffer.Bytes()[:0])
	}
	c.encode(kindNames[path], target)
	if req.Expect {
		c.encode(nameExpect, valueContinue)
	}
	c.encodeFields(header, req.StatedLength())
	c.sendBlock(start, s.id, end)
	if end {
		s.finish()
	}
	return nil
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

// head is the start of a response.
type head struct {
	status int
	length int64
	header message.Header
}

func (c *Client) takeHead(s *Stream, b *block) (err error) {
	if c.isIdle(b.id) {
		return errProtocol
	}
	if s == nil {
		return c.skipBlock(c.countIdleFrame()) // it crossed the reset
	}
	var fields section
	h := &s.final
	if err := c.decode(&fields, &h.header, ofResponse); err != nil {
		return err
	}
	h.status, err = fields.asResponse(b.endsStream)
	if err == nil && len(s.interim) >= MaxInterimResponses {
		err = message.Malformed("too many interim responses")
	}
	if err != nil {
		h.header.Reset()
		return streamError(s.id, http2.ErrCodeProtocol, err)
	}
	c.countUsefulFrame()
	s.account.Charge(h.header.Excess())
	s.changed.Broadcast()
	h.length, s.headed = fields.length, h.status >= http.StatusOK
	switch {
	case !s.headed:
		s.interim, s.final = append(s.interim, *h), head{}
	case s.upgrading && h.status < http.StatusMultipleChoices:
	case !s.bodiless && message.StatusAllowsBody(h.status):
		s.left = h.length
	}
	if b.endsStream {
		return s.takeEnd()
	}
	return nil
}

// ReadHead waits for the next response, which may be an interim one, and fills an empty resp but for its Body.
func (s *Stream) ReadHead(resp *message.Response) error {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	for len(s.interim) == 0 && !s.headed && s.readErr == nil {
		s.changed.Wait()
	}
	h := &s.final
	switch {
	case len(s.interim) == 0 && !s.headed, errors.Is(s.readErr, message.ErrMalformed):
		return s.readErr
	case len(s.interim) > 0:
		h, s.interim = &s.interim[0], s.interim[1:]
	}
	resp.Status, resp.ContentLength = h.status, h.length
	resp.Header, h.header = h.header, resp.Header
	return nil
}
