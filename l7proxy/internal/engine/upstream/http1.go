package upstream

import (
	"bytes"
	"errors"
	"net/http"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http1"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http2"
)

const (
	// uploadGrace is how long a finished response waits for the last write of its request to return.
	uploadGrace = 50 * time.Millisecond
)

func (x *exchange) sendHTTP1() outcome {
	c := x.conn.http1
	c.requests++
	x.watchdog.guard(c.link)
	c.link.Account, c.link.Answers = x.req.Account, true
	c.link.Socket.Bill(x.req.Account)
	if err := x.writeRequest(c); err != nil {
		return outcome{failure: message.Reset, unsent: true, stale: x.conn.pooled && x.notAborted()}
	}
	for interim := range http2.MaxInterimResponses {
		framing, err := x.readHead(c)
		switch {
		case errors.Is(err, message.ErrMalformed):
			return outcome{failure: message.ProtocolError, foreign: interim == 0}
		case err != nil:
			silent := interim == 0 && len(x.head) == 0
			return outcome{failure: message.Reset, foreign: silent, stale: x.conn.pooled && silent && x.repeatable() && x.notAborted()}
		}
		if x.takeHead() {
			return x.acceptHTTP1(c, framing)
		}
	}
	return outcome{failure: message.ProtocolError}
}

// notAborted reports whether the proxy has not itself broken off the try.
func (x *exchange) notAborted() bool {
	cause, _ := x.watchdog.verdict()
	return cause == ""
}

// writeRequest sends a small request at once. It streams any other from a second goroutine,
// since the backend may answer before or while it reads.
func (x *exchange) writeRequest(c *http1Conn) error {
	req := x.req
	c.out.Request(req, x.host(), x.expects())
	if x.spool != nil {
		if x.backend.retry == nil {
			x.spool.forgo()
		}
		upload := x.spool.newCursor()
		done := make(chan error, 1)
		x.upload, x.uploaded = upload, done
		go func(length int64) {
			_, err := c.out.Body(upload, length, &upload.spool.trailer)
			done <- err
		}(req.ContentLength)
		return nil
	}
	whole, ok := req.Body.(*message.Bytes)
	if !ok {
		return c.out.Flush()
	}
	x.inline.Reset(whole.Unread())
	_, err := c.out.Body(&x.inline, req.ContentLength, &req.Trailer)
	return err
}

func (x *exchange) readHead(c *http1Conn) (framing http1.Framing, err error) {
	c.link.Sparing = !c.link.Secure() && x.req.Version != message.HTTP2 && x.req.Conn != nil && x.req.Conn.TLS == nil
	x.head, err = http1.ReadHead(&c.link.Reader, x.head[:0], c.link.upstream.options.HeaderBytes, x.req.Account)
	c.link.Sparing = false
	if err != nil {
		return framing, err
	}
	return http1.ParseResponse(x.head, x.req.Method, &x.resp)
}

func (x *exchange) acceptHTTP1(c *http1Conn, framing http1.Framing) outcome {
	resp := &x.resp
	connect := x.req.Method == http.MethodConnect
	switched := resp.Status == http.StatusSwitchingProtocols
	if switched && !sameProtocol(resp.Upgrade, x.req.Upgrade) {
		return outcome{failure: message.ProtocolError}
	}
	if switched || (connect && resp.Status < http.StatusMultipleChoices) {
		c.link.Answers = false
		resp.Tunnel = &tunnel{&c.link.Stream, &x.watchdog}
		return outcome{}
	}
	x.reusable = !framing.Close && !connect
	x.body.Reset(&c.link.Reader, framing.Length, &resp.Trailer.Header)
	if framing.Length != 0 {
		resp.Body = x
	}
	return outcome{}
}

// sameProtocol reports whether a backend switched to what was asked for, in whatever version.
func sameProtocol(got, asked []byte) bool {
	got, _, _ = bytes.Cut(got, []byte("/"))
	asked, _, _ = bytes.Cut(asked, []byte("/"))
	return len(asked) > 0 && message.EqualFold(got, asked)
}

func (x *exchange) dropHTTP1(intact bool) {
	c := x.conn.http1
	// Anything past the end of the response would be taken for the answer to the next client's request.
	reusable := intact && x.reusable && x.body.Done() && x.uploadSucceeded() && c.link.Drained()
	c.link.Release()
	c.link.Account = nil
	c.link.Socket.Bill(nil)
	switch {
	case reusable:
		x.member.pool.put(c)
	case x.uploaded != nil && c.link.Socket.Sending():
		c.link.Abort()
	default:
		c.link.Close()
	}
}

func (x *exchange) uploadSucceeded() bool {
	if x.uploaded == nil {
		return true
	}
	if !x.spool.complete() {
		return false
	}
	select {
	case err := <-x.uploaded:
		return err == nil
	case <-time.After(uploadGrace):
		return false
	}
}

// skipArrivedBody reads what has arrived of a response that will be retried, which often saves the connection.
func (x *exchange) skipArrivedBody() {
	if x.conn.http1 == nil || !x.reusable {
		return
	}
	var scratch [512]byte
	for err := error(nil); err == nil && x.body.Ready(); {
		_, err = x.body.Read(scratch[:])
	}
}
