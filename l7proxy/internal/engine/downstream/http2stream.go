package downstream

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/http1"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

var http2Requests = sync.Pool{New: func() any { return new(message.Request) }}

// http2Stream is one request on an HTTP/2 connection.
type http2Stream struct {
	binding
	options *Options
	w       http.ResponseWriter
	control *http.ResponseController
	std     *http.Request
	req     *message.Request

	stall *time.Timer
	// endMu keeps timers off w once the handler has returned.
	endMu sync.Mutex
	ended bool
}

func (s *http2Server) serveStream(w http.ResponseWriter, std *http.Request) {
	client, _ := std.Context().Value(clientKey{}).(*Client)
	req, _ := http2Requests.Get().(*message.Request)
	stream := &http2Stream{options: &s.options, w: w, control: http.NewResponseController(w), std: std, req: req}
	stopWatching := context.AfterFunc(std.Context(), stream.leave)

	resp := stream.readRequest(client.Info)
	if resp == nil {
		resp = stream.serveGuarded(client.Handler, req, s.options.Logger)
	} else {
		req.OnDone(client.Rejected)
	}
	result := stream.respond(resp)
	stopWatching()
	req.Finish(result)
	resp.Close()
	stream.end()
	req.Reset()
	http2Requests.Put(req)
	if result.Err != nil {
		panic(http.ErrAbortHandler) // net/http's way to reset a stream
	}
}

// readRequest fills s.req, or returns the answer to an unacceptable request.
func (s *http2Stream) readRequest(conn *message.Conn) *message.Response {
	req, std := s.req, s.std
	req.Method = std.Method
	req.Version = message.HTTP2
	req.Host = []byte(std.Host)
	req.Conn = conn
	req.Client = conn.Remote.Addr()
	req.Caller = s
	req.Start = time.Now()
	target := []byte(std.RequestURI)
	if std.Method != http.MethodConnect {
		req.SetTarget(target)
	}
	req.Header.AddStd(std.Header)
	req.Header.AnnounceTrailers(std.Trailer)
	host, hasHost := req.Header.Lookup("host")
	req.Header.Del("host")
	req.Header.Del("expect")
	switch {
	case !message.IsToken([]byte(std.Method)), !message.IsTarget(target):
		return message.Reply(http.StatusBadRequest, message.BadRequest, "invalid method or path")
	case !message.IsHost(req.Host), hasHost && !message.EqualFold(host, req.Host):
		return message.Reply(http.StatusBadRequest, message.BadRequest, "invalid Host")
	case len(req.Header.Fields()) > http1.MaxFields:
		return message.Reply(http.StatusRequestHeaderFieldsTooLarge, message.BadRequest, "header section is too large")
	case std.Method == http.MethodConnect, std.ContentLength == 0 && len(std.Trailer) == 0:
	case len(std.Trailer) > 0:
		req.Body, req.ContentLength = (*http2Body)(s), -1 // HTTP/1.1 can carry trailers only in chunks
	default:
		req.Body, req.ContentLength = (*http2Body)(s), std.ContentLength
	}
	return nil
}

func (s *http2Stream) respond(resp *message.Response) message.Result {
	result := message.Result{Response: resp}
	hasBody := resp.Body != nil && s.req.Method != http.MethodHead && message.StatusAllowsBody(resp.Status)
	s.writeHead(resp)
	switch {
	case resp.Failure == message.ClientGone:
		result.Err = context.Canceled
	case resp.Tunnel != nil:
		result.Err = s.control.Flush()
		if result.Err == nil {
			result.BytesSent, result.Err = netio.Relay(&http2Tunnel{stream: s}, resp.Tunnel, s.options.TunnelIdle)
		}
	case hasBody:
		result.BytesSent, result.Err = s.writeBody(resp)
		resp.Trailer.CopyToStd(s.w.Header(), http.TrailerPrefix)
	}
	return result
}

func (s *http2Stream) writeHead(resp *message.Response) {
	header := s.w.Header()
	// Nil entries keep net/http from guessing.
	header["Content-Type"], header["Content-Length"] = nil, nil
	resp.Header.CopyToStd(header, "")
	if resp.ContentLength > 0 && resp.Tunnel == nil && resp.Status != http.StatusNoContent {
		header["Content-Length"] = []string{strconv.FormatInt(resp.ContentLength, 10)}
	}
	s.w.WriteHeader(resp.Status)
	// net/http has taken a copy, and would repeat as a trailer any field that has a trailer's name.
	clear(header)
}

func (s *http2Stream) writeBody(resp *message.Response) (int64, error) {
	ready, _ := resp.Body.(message.ReadyReader)
	mayBlock := func() bool { return ready == nil || !ready.Ready() }
	if mayBlock() {
		if err := s.control.Flush(); err != nil {
			return 0, err
		}
	}
	return netio.Copy(resp.Body, func(p []byte, end bool) error {
		if end && len(p) < netio.SmallBuffer {
			_, err := s.w.Write(p) // sent with the end of the stream
			return err
		}
		return s.write(p, !end && mayBlock())
	})
}

// write resets the stream if the client leaves its flow-control window shut for too long.
func (s *http2Stream) write(p []byte, flush bool) error {
	if s.stall == nil {
		s.stall = time.AfterFunc(s.options.StreamIdle, s.Abort)
	} else {
		s.stall.Reset(s.options.StreamIdle)
	}
	defer s.stall.Stop()
	if _, err := s.w.Write(p); err != nil || !flush {
		return err
	}
	return s.control.Flush()
}

// Abort resets the stream, from any goroutine.
func (s *http2Stream) Abort() {
	s.endMu.Lock()
	defer s.endMu.Unlock()
	if !s.ended {
		_ = s.control.SetWriteDeadline(netio.LongAgo) // always supported on HTTP/2
		s.std.Body.Close()
	}
}

func (s *http2Stream) end() {
	s.endMu.Lock()
	defer s.endMu.Unlock()
	s.ended = true
}

// Context implements message.Caller.
func (s *http2Stream) Context() context.Context { return s.std.Context() }

// Inform implements message.Caller. net/http sends 100 itself, on the first read of the body.
func (s *http2Stream) Inform(status int, header *message.Header) {
	if status != http.StatusContinue {
		header.CopyToStd(s.w.Header(), "")
		s.w.WriteHeader(status)
		clear(s.w.Header())
	}
}

// StopReading implements message.Caller.
func (s *http2Stream) StopReading() { s.std.Body.Close() }

// http2Body is a stream seen as its request's body.
type http2Body http2Stream

func (b *http2Body) Read(p []byte) (int, error) {
	s := (*http2Stream)(b)
	if !s.forwarding() {
		defer time.AfterFunc(s.options.StreamIdle, s.Abort).Stop()
	}
	n, err := s.std.Body.Read(p)
	if errors.Is(err, io.EOF) && len(s.req.Trailer.Fields()) == 0 {
		s.req.Trailer.AddStd(s.std.Trailer)
	}
	return n, err
}

// http2Tunnel is the client's end of a CONNECT stream.
type http2Tunnel struct {
	stream *http2Stream
	mu     sync.Mutex
	closed bool
}

func (t *http2Tunnel) Read(p []byte) (int, error) {
	n, err := t.stream.std.Body.Read(p)
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil && t.closed {
		err = io.EOF
	}
	return n, err
}

func (t *http2Tunnel) Write(p []byte) (int, error) {
	if err := t.stream.write(p, true); err != nil {
		return 0, err
	}
	return len(p), nil
}

// CloseWrite ends both directions: net/http ends a response only when its handler returns.
func (t *http2Tunnel) CloseWrite() error {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	return t.stream.std.Body.Close()
}

func (t *http2Tunnel) Close() error {
	t.stream.Abort()
	return nil
}
