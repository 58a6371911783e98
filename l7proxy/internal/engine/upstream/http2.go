package upstream

import (
	"errors"
	"io"
	"net/http"

	codes "golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http2"
)

func (x *exchange) sendHTTP2() outcome {
	request := http2.Request{Request: x.req, Secure: x.backend.cluster.config.TLS != nil, Authority: x.host(), Expect: x.expects()}
	if x.req.Upgrade != nil && !x.conn.http2.client.TakesUpgrades(x.watchdog.context()) {
		return outcome{failure: message.ProtocolError}
	}
	stream := x.spare
	if stream == nil {
		stream = new(http2.Stream)
	}
	if err := x.conn.http2.client.Open(stream, request); err != nil {
		return x.classifyHTTP2(err)
	}
	x.stream, x.spare = stream, nil
	x.watchdog.guard(x.stream)
	x.writeHTTP2Body()
	for range http2.MaxInterimResponses {
		if err := x.stream.ReadHead(&x.resp); err != nil {
			return x.classifyHTTP2(err)
		}
		if x.takeHead() {
			return x.acceptHTTP2()
		}
	}
	return outcome{failure: message.ProtocolError}
}

// writeHTTP2Body leaves failures to show in the response, which may well be complete.
func (x *exchange) writeHTTP2Body() {
	stream := x.stream
	if x.spool != nil {
		upload, done := x.spool.newCursor(), make(chan error, 1)
		x.upload, x.uploaded = upload, done
		go func() {
			_, err := netio.Copy(upload, nil, func(p []byte, end bool) error { return stream.Write(p, end, &upload.spool.trailer) })
			done <- err
		}()
	} else if whole, ok := x.req.Body.(*message.Bytes); ok {
		_ = stream.Write(whole.Unread(), true, &x.req.Trailer)
	}
}

// acceptHTTP2 leaves Body nil for a head that ends its stream: gRPC needs "trailers only" to stay one frame.
func (x *exchange) acceptHTTP2() outcome {
	resp := &x.resp
	if x.req.Upgrade != nil && resp.Status < http.StatusMultipleChoices {
		x.acceptExtendedConnect()
		return outcome{}
	}
	if x.req.Method == http.MethodHead || !message.StatusAllowsBody(resp.Status) {
		return outcome{}
	}
	size, hasTrailer, whole := x.stream.Whole()
	if resp.ContentLength == 0 && !whole && !resp.Header.Has("trailer") {
		if _, err := x.stream.Read(nil, &resp.Trailer, true); !errors.Is(err, io.EOF) {
			return outcome{failure: message.Reset}
		}
		hasTrailer, whole = len(resp.Trailer.Fields()) > 0, true
	}
	switch {
	case hasTrailer, resp.Header.Has("trailer"):
		resp.Body, resp.ContentLength = x, -1 // HTTP/1.1 can carry trailers only in chunks
	case whole && size == 0:
		resp.ContentLength = 0
	default:
		resp.Body = x
	}
	return outcome{}
}

func (x *exchange) classifyHTTP2(err error) outcome {
	if errors.Is(err, message.ErrMalformed) {
		if x.member.pool.dialer.settings.HTTP2.CloseOnInvalid {
			x.conn.http2.client.Close()
		}
		return outcome{failure: message.ProtocolError}
	}
	if reset, ok := errors.AsType[*http2.ResetError](err); ok {
		if reset.Code == codes.ErrCodeProtocol {
			return outcome{failure: message.ProtocolError}
		}
		return outcome{failure: message.Reset, refused: reset.Code == codes.ErrCodeRefusedStream}
	}
	unsent := errors.Is(err, http2.ErrUnprocessed)
	stale := unsent || (x.conn.pooled && x.repeatable())
	return outcome{failure: message.Reset, unsent: unsent, stale: stale && x.notAborted()}
}

func (x *exchange) dropHTTP2(intact bool) {
	if x.stream != nil {
		x.stream.Abort()
	}
	if x.stream != nil && intact && x.uploaded == nil { // else the watchdog or the upload may still have it
		x.spare = x.stream
	}
	x.stream = nil
	x.member.pool.releaseStream(x.conn.http2)
}
