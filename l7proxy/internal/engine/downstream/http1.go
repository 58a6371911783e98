package downstream

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"sync"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http1"
)

// requestCost is a goroutine, an http1Call and two small buffers.
const requestCost = 16 << 10

var http1Calls = sync.Pool{New: func() any {
	c := new(http1Call)
	c.body.call, c.watch.call = c, c
	return c
}}

// http1Call is one request on an HTTP/1 connection.
type http1Call struct {
	*http1Conn
	options *Options

	head  []byte
	req   message.Request
	body  requestBody
	watch departureWatch

	// outMu guards the start of a response against "100 Continue" and the departure probe.
	outMu        sync.Mutex
	out          http1.Writer
	responding   bool
	probed       bool // http1.StatusPrefix has been sent ahead of its response
	owesContinue bool
}

// serve takes a request whose first byte has arrived, and leaves c as it found it.
func (c *http1Call) serve(conn *http1Conn) next {
	c.http1Conn, c.options, c.out.To, c.out.Account = conn, &conn.server.options, conn.Stream, conn.Account
	outcome := c.serveRequest()
	c.req.Reset()
	c.http1Conn, c.out, c.body.decoder, c.head = nil, http1.Writer{}, http1.Body{}, c.head[:0]
	c.responding, c.probed, c.owesContinue = false, false, false
	if cap(c.head) > 2*netio.SmallBuffer {
		c.head, c.req.Header = nil, message.Header{}
	}
	return outcome
}

func (c *http1Call) serveRequest() next {
	req := &c.req
	req.Conn, req.Client, req.Caller, req.Account, req.Start = c.Info, c.Info.Remote.Addr(), c, c.Account, netio.Clock()
	if !c.served && c.startsHTTP2() {
		return priorKnowledge
	}
	framing, err := c.readRequest()
	if err != nil {
		return c.reject(err)
	}
	req.Account.Begin(budget.Busy) // a head that is still arriving counts as idle
	c.watch.begin()
	resp := c.serveGuarded(c.Handler, req, c.options.Logger)
	if resp.Tunnel != nil {
		return c.tunnel(resp)
	}
	// What follows a refused CONNECT may be tunnel payload.
	outcome, result := c.respond(resp, framing.Close || req.Method == http.MethodConnect)
	c.watch.end()
	c.ended = netio.At(req.Start).Add(req.Finish(result))
	resp.Close()
	if outcome == keepAlive && !c.body.discardRest() {
		return closeLingering
	}
	return outcome
}

func (c *http1Call) startsHTTP2() bool {
	preface := []byte("PRI * HTTP/2.0\r\n")
	if c.Info.TLS != nil {
		return false
	}
	for len(c.Stream.Buffered()) < len(preface) && bytes.HasPrefix(preface, c.Stream.Buffered()) {
		c.Stream.Socket.ReadUntil(netio.At(c.req.Start).Add(c.options.HeaderTimeout))
		if c.Stream.Fill() != nil {
			return false
		}
	}
	return bytes.HasPrefix(c.Stream.Buffered(), preface)
}

func (c *http1Call) readRequest() (framing http1.Framing, err error) {
	in := &c.Stream.Reader
	peeked := http1.PeekHead(in, c.options.HeaderBytes)
	c.head = append(c.head, peeked...)
	if peeked == nil {
		c.Stream.Socket.ReadUntil(netio.At(c.req.Start).Add(c.options.HeaderTimeout))
		c.head, err = http1.ReadHead(in, c.head, c.options.HeaderBytes, c.Account)
	}
	if err == nil {
		framing, err = http1.ParseRequest(c.head, &c.req)
	}
	in.Discard(len(peeked) - framing.Surplus)
	in.Settle()
	if err != nil {
		return framing, err
	}
	c.owesContinue = c.req.Expects
	return framing, c.body.attach(framing)
}

// reject answers a request that could not be read.
func (c *http1Call) reject(err error) next {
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
	c.req.OnDone(c.Handler.Rejected)
	c.req.Finish(result)
	return outcome
}

func (c *http1Call) respond(resp *message.Response, closing bool) (next, message.Result) {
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
	c.out.Last = closing
	c.outMu.Unlock()

	if hasBody {
		result.BytesSent, result.Err = c.out.Body(resp.Body, length, &resp.Trailer)
	} else {
		result.Err = c.out.Flush()
	}
	switch {
	case result.Err != nil && length == http1.UntilClose:
		c.Stream.Abort() // an orderly close would pass for the end of the body
		return closeNow, result
	case result.Err == nil && !closing:
		return keepAlive, result
	case c.body.unread.Load() || c.Stream.Socket.HasInput():
		return closeLingering, result
	}
	return closeNow, result
}

// responseLength chooses the framing.
func (c *http1Call) responseLength(resp *message.Response) (length int64, hasBody bool) {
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

func (c *http1Call) connectionOption(closing bool) string {
	switch {
	case closing:
		return "close"
	case c.req.Version == message.HTTP10:
		return "keep-alive"
	}
	return ""
}

// startResponse buffers a head. The caller holds outMu.
func (c *http1Call) startResponse(status int, header *message.Header, length int64, connection string, upgrade []byte) {
	c.out.Response(status, header, length, connection, upgrade)
	if c.probed {
		c.out.Skip(len(http1.StatusPrefix))
		c.probed = false
	}
	c.responding = status >= http.StatusOK || status == http.StatusSwitchingProtocols
}

func (c *http1Call) tunnel(resp *message.Response) next {
	c.watch.end()
	c.outMu.Lock()
	c.startResponse(resp.Status, &resp.Header, http1.UntilClose, "", resp.Upgrade)
	c.outMu.Unlock()
	result := message.Result{Response: resp, Err: c.out.Flush()}
	if result.Err == nil {
		c.Stream.Socket.ReadUntil(0)
		c.Stream.Socket.LimitWrites(0)
		result.BytesSent, result.Err = netio.Relay(c.Stream, resp.Tunnel, c.options.TunnelIdle, c.req.Account)
	}
	c.req.Finish(result)
	resp.Close()
	return closeNow
}

// Inform implements message.Caller.
func (c *http1Call) Inform(status int, header *message.Header) {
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
func (c *http1Call) StopReading() { c.body.stop() }
