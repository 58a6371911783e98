package upstream

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// http2Stream is a response being read through net/http.
type http2Stream struct {
	resp *http.Response
	left int64 // of a body of known length, else negative
	// imminent guesses that a short body came with its head, since net/http cannot say.
	imminent bool
}

func (x *exchange) sendHTTP2() outcome {
	std, err := x.conn.http2.client.RoundTrip(x.http2Request())
	if err != nil {
		return x.classifyHTTP2(err)
	}
	x.stream = http2Stream{resp: std, left: std.ContentLength}
	resp := &x.resp
	resp.Status, resp.ContentLength = std.StatusCode, std.ContentLength
	if resp.Status < http.StatusOK || resp.Status > 999 {
		return outcome{failure: message.ProtocolError}
	}
	resp.Header.AddStd(std.Header)
	resp.Header.AnnounceTrailers(std.Trailer)
	switch {
	case x.req.Method == http.MethodHead, !message.StatusAllowsBody(resp.Status):
	case len(std.Trailer) > 0:
		resp.Body, resp.ContentLength = x, -1 // HTTP/1.1 can carry trailers only in chunks
	case std.ContentLength != 0:
		resp.Body = x
		x.stream.imminent = 0 < std.ContentLength && std.ContentLength <= netio.SmallBuffer
	default:
		return x.finishEmptyHTTP2()
	}
	return outcome{}
}

// finishEmptyHTTP2 leaves Body nil unless trailers follow: gRPC needs "trailers only" to stay one frame.
func (x *exchange) finishEmptyHTTP2() outcome {
	_, err := x.readHTTP2(make([]byte, 1))
	if !errors.Is(err, io.EOF) {
		return outcome{failure: message.Reset}
	}
	if len(x.resp.Trailer.Fields()) > 0 {
		x.resp.Body, x.resp.ContentLength = message.NewBytes(nil), -1
	}
	return outcome{}
}

func (x *exchange) http2Request() *http.Request {
	req := x.req
	std := &http.Request{
		Method: req.Method,
		URL: &url.URL{
			Scheme:     "http",
			Host:       string(x.host()),
			Opaque:     string(req.Path), // sent as it is
			RawQuery:   string(req.Query),
			ForceQuery: req.Query != nil,
		},
		Header: make(http.Header, len(req.Header.Fields())+1),
	}
	if x.backend.cluster.config.TLS != nil {
		std.URL.Scheme = "https"
	}
	std.Header["User-Agent"] = nil // or net/http would add its own
	req.Header.CopyToStd(std.Header, "")
	x.attachHTTP2Body(std)
	return std.WithContext(x.watchdog.context())
}

func (x *exchange) attachHTTP2Body(std *http.Request) {
	req := x.req
	if req.Body == nil {
		return
	}
	std.ContentLength = req.ContentLength
	if req.ContentLength < 0 {
		std.Trailer = http.Header{}
	}
	if whole, ok := req.Body.(*message.Bytes); ok && x.spool == nil && std.Trailer == nil {
		// A copy, because net/http may still be reading when the request's storage is reused.
		std.Body = io.NopCloser(bytes.NewReader(bytes.Clone(whole.Unread())))
		return
	}
	if x.spool == nil {
		x.spool = newSpool(req, &x.watchdog, x.backend.bufferLimit())
	}
	x.upload = x.spool.newCursor()
	if trailers := std.Trailer; trailers != nil {
		x.upload.atEnd = func(trailer *message.Header) { trailer.CopyToStd(trailers, "") }
	}
	std.Body = x.upload
}

func (x *exchange) classifyHTTP2(err error) outcome {
	if reset, ok := errors.AsType[http2.StreamError](err); ok {
		if reset.Code == http2.ErrCodeProtocol {
			// A reset that the backend sent is its verdict on our request, not an invalid message of its own.
			if x.member.pool.dialer.settings.HTTP2.CloseOnInvalid && !strings.Contains(err.Error(), "received from peer") {
				x.conn.http2.client.Close()
			}
			return outcome{failure: message.ProtocolError}
		}
		return outcome{failure: message.Reset, refused: reset.Code == http2.ErrCodeRefusedStream}
	}
	// net/http does not export the errors for a stream that the server is known not to have processed.
	unsent := strings.Contains(err.Error(), "graceful shutdown GOAWAY") || strings.Contains(err.Error(), "client conn not usable")
	stale := unsent || (x.conn.pooled && x.repeatable())
	return outcome{failure: message.Reset, unsent: unsent, stale: stale && x.notAborted()}
}

func (x *exchange) readHTTP2(p []byte) (int, error) {
	s := &x.stream
	s.imminent = false
	n, err := s.resp.Body.Read(p)
	s.left -= int64(n)
	if s.left == 0 && n > 0 && err == nil && x.resp.ContentLength > 0 {
		_, err = s.resp.Body.Read(make([]byte, 1)) // the end follows at once
	}
	if errors.Is(err, io.EOF) {
		x.resp.Trailer.AddStd(s.resp.Trailer)
	}
	return n, err
}

func (x *exchange) dropHTTP2() {
	if x.stream.resp != nil {
		x.stream.resp.Body.Close()
	}
	x.stream = http2Stream{}
	x.member.pool.releaseStream(x.conn.http2)
}
