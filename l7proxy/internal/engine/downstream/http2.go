package downstream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http2"
)

// What a client may send ahead of its backend.
const streamWindow, connectionWindow = 256 << 10, 1 << 20

type http2Conn struct {
	*http2.Server
	Client
	server *Server
}

// serveHTTP2 reads the connection from its preface on.
func (s *Server) serveHTTP2(client Client) {
	c := &http2Conn{Client: client, server: s}
	c.Server = http2.NewServer(client.Stream, http2.Settings{
		HeaderBytes: s.options.HeaderBytes, HeaderTimeout: s.options.HeaderTimeout, WriteTimeout: s.options.StreamIdle,
		StreamWindow: streamWindow, ConnectionWindow: connectionWindow,
	}, s.options.IdleTimeout, c)
	s.track(c, true)
	c.Run()
}

func (c *http2Conn) drain() { c.Drain(c.server.options.DrainGrace) }

// NewCall implements http2.Owner.
func (c *http2Conn) NewCall() http2.Call {
	call, _ := http2Calls.Get().(*http2Call)
	call.options, call.client = &c.server.options, &c.Client
	return call
}

// Ended implements http2.Owner.
func (c *http2Conn) Ended() {
	c.server.track(c, false)
	c.Handler.Ended()
}

var http2Calls = sync.Pool{New: func() any { return new(http2Call) }}

// http2Call is one request on an HTTP/2 connection.
type http2Call struct {
	binding
	options *Options
	client  *Client
	stream  http2.ServerStream
	req     message.Request

	early        earlyBody
	owesContinue bool
}

// Parts implements http2.Call.
func (c *http2Call) Parts() (*http2.ServerStream, *message.Request) { return &c.stream, &c.req }

// Run implements http2.Call.
func (c *http2Call) Run() {
	req, refusal := &c.req, c.stream.Refusal()
	req.Conn, req.Client, req.Caller = c.client.Info, c.client.Info.Remote.Addr(), c
	var resp *message.Response
	if fault, ok := errors.AsType[*message.Error](refusal); ok {
		resp = message.Reply(fault.Status, message.BadRequest, fault.Reason)
		req.OnDone(c.client.Handler.Rejected)
	} else if req.Upgrade != nil {
		resp = c.serveUpgrade()
	} else {
		c.attachBody()
		resp = c.serveGuarded(c.client.Handler, req, c.options.Logger)
	}
	result := message.Result{Response: resp}
	if _, violated := errors.AsType[http2.Violation](refusal); violated {
		result.Err = c.stream.WriteHead(resp.Status, &resp.Header, -1, false) // the reset follows
	} else {
		result.BytesSent, result.Err = c.respond(resp)
	}
	req.Finish(result)
	resp.Close()
	reusable := c.stream.Close()
	if c.cancel != nil {
		c.cancel()
	}
	if reusable {
		req.Reset()
		c.gone, c.owesContinue, c.ctx, c.cancel, c.client = false, false, nil, nil, nil
		http2Calls.Put(c)
	}
}

// attachBody sets the request's Body. One that has wholly arrived needs no second goroutine to forward it.
func (c *http2Call) attachBody() {
	req := &c.req
	size, hasTrailer, whole := 0, false, true
	if !c.stream.HeadOnly() {
		size, hasTrailer, whole = c.stream.Whole()
	}
	switch {
	case req.Method == http.MethodConnect, whole && size == 0 && !hasTrailer:
		req.ContentLength, req.Expects = 0, false
		return
	case whole && size <= message.MaxInlineBody:
		early := c.early.room(size, req.Account)[:size]
		req.Body, req.ContentLength, req.Expects = (*http2Body)(c), int64(size), false
		_, err := c.stream.Read(early, &req.Trailer, true)
		if errors.Is(err, io.EOF) { // else the stream has just failed, which the next Read reports
			c.early.Reset(early)
			req.Body = &c.early.Bytes
		}
	default:
		req.Body, c.owesContinue = (*http2Body)(c), req.Expects
	}
	if hasTrailer || req.Header.Has("trailer") {
		req.ContentLength = -1 // HTTP/1.1 can carry trailers only in chunks
	}
}

func (c *http2Call) respond(resp *message.Response) (sent int64, err error) {
	if resp.Failure == message.ClientGone {
		return 0, context.Canceled
	}
	c.req.Account.Charge(resp.Header.Excess())
	hasBody := resp.Body != nil && c.req.Method != http.MethodHead && message.StatusAllowsBody(resp.Status)
	length := resp.ContentLength
	if length == 0 || resp.Tunnel != nil || resp.Status == http.StatusNoContent {
		length = -1
	}
	err = c.stream.WriteHead(resp.Status, &resp.Header, length, !hasBody && resp.Tunnel == nil)
	switch {
	case err != nil:
		return 0, err
	case resp.Tunnel != nil:
		return netio.Relay(&http2.Tunnel{Stream: &c.stream.Stream}, resp.Tunnel, c.options.TunnelIdle, c.req.Account)
	case !hasBody:
		return 0, nil
	}
	return c.stream.Send(resp.Body, length, &resp.Trailer)
}

// Abort implements http2.Call.
func (c *http2Call) Abort() { c.leave() }

// Inform implements message.Caller.
func (c *http2Call) Inform(status int, header *message.Header) {
	_ = c.stream.WriteHead(status, header, -1, false) // the final response meets the same error
}

// StopReading implements message.Caller.
func (c *http2Call) StopReading() { c.stream.StopReading() }

// http2Body is a call seen as its request's body.
type http2Body http2Call

// Ready implements message.ReadyReader.
func (b *http2Body) Ready() bool { return b.stream.Ready() }

func (b *http2Body) Read(p []byte) (int, error) {
	c := (*http2Call)(b)
	if c.owesContinue {
		c.owesContinue = false
		c.Inform(http.StatusContinue, &message.Header{})
	}
	return c.stream.Read(p, &c.req.Trailer, c.forwarding())
}
