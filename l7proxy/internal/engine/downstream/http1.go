package downstream

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http1"
)

const (
	// drainGrace is how long an idle connection stays open in a drain, since its client may be sending right now.
	drainGrace = time.Second
	// lingerTime is how long unread input is discarded before a close, which would otherwise
	// reset the connection and destroy the response.
	lingerTime = 2 * time.Second
)

// next is what becomes of a connection after a request.
type next uint8

const (
	keepAlive next = iota
	closeNow
	closeLingering
	priorKnowledge // the client has started HTTP/2
)

// http1Conn serves one connection. Its requests share all storage.
type http1Conn struct {
	binding
	options *Options
	client  *Client
	ctx     context.Context
	cancel  context.CancelFunc

	in     *http1.Reader
	head   []byte
	req    message.Request
	body   requestBody
	watch  departureWatch
	served bool

	// outMu guards the start of a response against "100 Continue" and the departure probe.
	outMu        sync.Mutex
	out          *http1.Writer
	writer       stallWriter
	responding   bool
	probed       bool // http1.StatusPrefix has been sent ahead of its response
	owesContinue bool

	draining atomic.Bool
	idleMu   sync.Mutex
	idle     bool
	// idleUntil is the read deadline if it was last set for waiting between requests, else zero.
	idleUntil netio.Instant
}

func newHTTP1Conn(options *Options, client *Client) *http1Conn {
	c := &http1Conn{options: options, client: client, in: http1.NewReader(client.Conn)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.writer = stallWriter{conn: client.Conn, limit: options.StreamIdle}
	c.out = http1.NewWriter(&c.writer)
	c.out.Account = client.Account
	c.body.conn, c.watch.conn = c, c
	client.Account.Hold(c)
	return c
}

// Shed implements budget.Holder.
func (c *http1Conn) Shed(idle bool) {
	netio.Shed(c.client.Socket, idle)
	c.cancel()
	c.leave()
}

func (c *http1Conn) serve() next {
	defer c.cancel()
	for {
		outcome := c.serveRequest()
		c.client.Account.End()
		switch outcome {
		case keepAlive:
			c.served = true
		case closeLingering:
			c.linger()
			return outcome
		default:
			return outcome
		}
	}
}

func (c *http1Conn) serveRequest() next {
	if c.awaitRequest() != nil {
		return closeNow
	}
	req := &c.req
	req.Reset()
	req.Conn = c.client.Info
	req.Client = c.client.Info.Remote.Addr()
	req.Caller = c
	req.Account = c.client.Account
	req.Start = time.Now()
	c.responding, c.owesContinue = false, false

	if !c.served && c.startsHTTP2() {
		return priorKnowledge
	}
	framing, err := c.readRequest()
	if err != nil {
		return c.reject(err)
	}
	req.Account.Begin(budget.Busy) // a head that is still arriving counts as idle
	c.watch.begin()
	resp := c.serveGuarded(c.client.Handler, req, c.options.Logger)
	if resp.Tunnel != nil {
		return c.tunnel(resp)
	}
	// What follows a refused CONNECT may be tunnel payload.
	outcome, result := c.respond(resp, framing.Close || req.Method == http.MethodConnect)
	c.watch.end()
	req.Finish(result)
	resp.Close()
	if outcome == keepAlive && !c.body.discardRest() {
		return closeLingering
	}
	return outcome
}

// awaitRequest waits for the first byte of a request.
func (c *http1Conn) awaitRequest() error {
	if cap(c.head) > 2*netio.SmallBuffer {
		c.head = nil
		c.req.Reset()
	}
	if len(c.in.Buffered()) > 0 {
		return nil
	}
	c.setIdle(true)
	defer c.setIdle(false)
	return c.in.Fill()
}

func (c *http1Conn) setIdle(idle bool) {
	c.idleMu.Lock()
	defer c.idleMu.Unlock()
	c.idle = idle
	if !idle {
		return
	}
	limit := c.options.IdleTimeout
	if !c.served {
		limit = c.options.HeaderTimeout
	}
	if c.draining.Load() {
		limit = min(limit, drainGrace)
		c.idleUntil = 0
	}
	// Moving a deadline is not free, so it is set a little late and moved seldom.
	if due := netio.Now().Add(limit); c.idleUntil < due || c.idleUntil > due.Add(limit/16) {
		c.idleUntil = due.Add(limit / 16)
		_ = c.client.Conn.SetReadDeadline(c.idleUntil.Time()) // the read reports a closed socket
	}
}

// setReadDeadline sets a deadline for anything but waiting between requests.
func (c *http1Conn) setReadDeadline(deadline time.Time) {
	c.idleMu.Lock()
	defer c.idleMu.Unlock()
	c.idleUntil = 0
	_ = c.client.Conn.SetReadDeadline(deadline) // the read reports a closed socket
}

func (c *http1Conn) drain() {
	c.draining.Store(true)
	c.idleMu.Lock()
	defer c.idleMu.Unlock()
	if c.idle {
		c.idleUntil = 0
		_ = c.client.Conn.SetReadDeadline(time.Now().Add(drainGrace)) // the read reports a closed socket
	}
}

func (c *http1Conn) startsHTTP2() bool {
	preface := []byte("PRI * HTTP/2.0\r\n")
	if c.client.Info.TLS != nil {
		return false
	}
	for len(c.in.Buffered()) < len(preface) && bytes.HasPrefix(preface, c.in.Buffered()) {
		if c.in.Fill() != nil {
			return false
		}
	}
	return bytes.HasPrefix(c.in.Buffered(), preface)
}

func (c *http1Conn) readRequest() (framing http1.Framing, err error) {
	if !c.in.HasHead() {
		c.setReadDeadline(c.req.Start.Add(c.options.HeaderTimeout))
	}
	c.head, err = c.in.ReadHead(c.head[:0], c.options.HeaderBytes, c.client.Account)
	if err != nil {
		return framing, err
	}
	framing, err = http1.ParseRequest(c.head, &c.req)
	if err != nil {
		return framing, err
	}
	c.owesContinue = c.req.Expects
	return framing, c.body.attach(framing)
}

// reject answers a request that could not be read.
func (c *http1Conn) reject(err error) next {
	var resp *message.Response
	if errors.Is(err, http1.ErrNotHTTP) && !c.served {
		return closeNow // it may be meant as HTTP/2, whose client could not read an answer
	} else if violation, ok := errors.AsType[*message.Error](err); ok {
		resp = message.Reply(violation.Status, message.BadRequest, violation.Reason)
	} else if errors.Is(err, os.ErrDeadlineExceeded) && len(c.head) > 0 {
		resp = message.Reply(http.StatusRequestTimeout, message.BadRequest, "request header timeout")
	} else {
		return closeNow
	}
	c.body.unread.Store(true)
	outcome, result := c.respond(resp, true)
	c.req.OnDone(c.client.Rejected)
	c.req.Finish(result)
	return outcome
}

func (c *http1Conn) respond(resp *message.Response, closing bool) (next, message.Result) {
	result := message.Result{Response: resp}
	if resp.Failure == message.ClientGone {
		return closeNow, result
	}
	length, hasBody := c.responseLength(resp)
	c.req.Account.Charge(resp.Header.Excess())
	c.outMu.Lock()
	// A client that was never sent "100 Continue" may or may not send its body.
	bodyInDoubt := c.owesContinue || (resp.Failure != "" && c.body.unread.Load())
	endsByClose := hasBody && length == http1.UntilClose
	mustReconnect := c.draining.Load() || resp.Failure == message.Misdirected
	closing = closing || bodyInDoubt || endsByClose || mustReconnect
	c.startResponse(resp.Status, &resp.Header, length, c.connectionOption(closing), nil)
	c.outMu.Unlock()

	if hasBody {
		result.BytesSent, result.Err = c.out.Body(resp.Body, length, &resp.Trailer)
	} else {
		result.Err = c.out.Flush()
	}
	switch {
	case result.Err != nil && length == http1.UntilClose:
		netio.Reset(c.client.Socket) // an orderly close would pass for the end of the body
		return closeNow, result
	case result.Err == nil && !closing:
		return keepAlive, result
	case c.body.unread.Load() || !netio.Quiet(c.client.Socket):
		return closeLingering, result
	}
	return closeNow, result
}

// responseLength chooses the framing.
func (c *http1Conn) responseLength(resp *message.Response) (length int64, hasBody bool) {
	describesBody := c.req.Method == http.MethodHead || resp.Status == http.StatusNotModified
	switch {
	case resp.Status == http.StatusNoContent, describesBody && resp.ContentLength < 0:
		return http1.UntilClose, false
	case describesBody:
		return resp.ContentLength, false
	case resp.Body == nil:
		return 0, false
	case resp.ContentLength >= 0:
		return resp.ContentLength, true
	case c.req.Version == message.HTTP10:
		return http1.UntilClose, true
	}
	return http1.Chunked, true
}

func (c *http1Conn) connectionOption(closing bool) string {
	switch {
	case closing:
		return "close"
	case c.req.Version == message.HTTP10:
		return "keep-alive"
	}
	return ""
}

// startResponse buffers a head. The caller holds outMu.
func (c *http1Conn) startResponse(status int, header *message.Header, length int64, connection string, upgrade []byte) {
	c.out.Response(status, header, length, connection, upgrade)
	if c.probed {
		c.out.Skip(len(http1.StatusPrefix))
		c.probed = false
	}
	c.responding = status >= http.StatusOK || status == http.StatusSwitchingProtocols
}

func (c *http1Conn) tunnel(resp *message.Response) next {
	c.watch.end()
	c.outMu.Lock()
	c.startResponse(resp.Status, &resp.Header, http1.UntilClose, "", resp.Upgrade)
	c.outMu.Unlock()
	result := message.Result{Response: resp, Err: c.out.Flush()}
	if result.Err == nil {
		_ = c.client.Conn.SetDeadline(time.Time{}) // the relay reports a closed socket
		client := &netio.Stream{Conn: c.client.Conn, From: c.in, Socket: c.client.Socket}
		result.BytesSent, result.Err = netio.Relay(client, resp.Tunnel, c.options.TunnelIdle, c.req.Account)
	}
	c.req.Finish(result)
	resp.Close()
	return closeNow
}

func (c *http1Conn) linger() {
	if netio.NewStream(c.client.Conn, c.client.Socket).CloseWrite() == nil {
		netio.Linger(c.client.Socket, lingerTime)
	}
}

// Context implements message.Caller.
func (c *http1Conn) Context() context.Context { return c.ctx }

// Inform implements message.Caller.
func (c *http1Conn) Inform(status int, header *message.Header) {
	c.outMu.Lock()
	defer c.outMu.Unlock()
	if c.responding || c.req.Version == message.HTTP10 {
		return
	}
	if status == http.StatusContinue {
		if !c.owesContinue {
			return
		}
		c.owesContinue = false
	}
	c.startResponse(status, header, http1.UntilClose, "", nil)
	_ = c.out.Flush() // the final response meets the same error
}

// StopReading implements message.Caller.
func (c *http1Conn) StopReading() { c.body.stop() }
