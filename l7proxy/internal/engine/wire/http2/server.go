package http2

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

const (
	// MaxStreams is how many a client may have open. As many again may still be ending.
	MaxStreams = 100
	// unpacedStreams are what any client may start at once.
	unpacedStreams = 4
	// streamCost is a goroutine, a request and a small buffer.
	streamCost = 16 << 10
	// lingerTime is how long a client's last frames are read after GOAWAY, since closing on unread input would destroy it.
	lingerTime = time.Second
)

// Call is what serves one stream.
type Call interface {
	// Parts returns where the stream and its request are kept. The request is empty.
	Parts() (*ServerStream, *message.Request)
	// Run has a goroutine of its own. It finds the request filled in, with its Start and its Account, and closes the stream.
	Run()
	// Abort says that the stream has failed. It must not touch the stream.
	Abort()
}

// Owner is what a Server works for.
type Owner interface {
	NewCall() Call
	// Ended is called once the connection and all its calls have ended, and closes the connection.
	Ended()
}

// Server is the proxy's end of a client's connection.
type Server struct {
	conn
	owner       Owner
	started     int          // streams since turnStart
	cookies     bytes.Buffer // for the reading goroutine
	idleTimeout time.Duration

	// Guarded by the lock.
	calls int
	// proven is how many calls at once the client has had. Each further one starts only after a look at other clients.
	proven    int
	idleSince netio.Instant
	idleTimer *time.Timer
	draining  bool
	closing   bool // no further stream is taken
}

// NewServer returns a Server, which reads nothing before Run. The connection is charged to wire's Account.
func NewServer(wire *netio.Stream, settings Settings, idleTimeout time.Duration, owner Owner) *Server {
	s := &Server{owner: owner, idleTimeout: idleTimeout, idleSince: netio.Now()}
	s.isServer, s.preface = true, http2.ClientPreface
	s.init(wire, settings, s)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.account.Hold(s)
	s.setReadDeadline(s.idleSince.Add(settings.HeaderTimeout))
	s.greet(
		http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: MaxStreams},
		http2.Setting{ID: http2.SettingEnableConnectProtocol, Val: 1})
	s.idleTimer = time.AfterFunc(idleTimeout, s.checkIdle)
	return s
}

func (s *Server) ended() {
	defer s.owner.Ended()
	s.mu.Lock()
	s.idleTimer.Stop()
	limit := lingerTime
	if errors.Is(s.err, errClosed) {
		limit = s.settings.WriteTimeout // the last responses are whole
	}
	for s.calls > 0 {
		s.flushed.Wait()
	}
	s.mu.Unlock()
	s.awaitFlush(limit)
	if !errors.Is(s.err, io.EOF) && s.wire.CloseWrite() == nil {
		for deadline := netio.Now().Add(limit); s.wire.Socket.Linger(lingerTime); {
			if !s.wire.Socket.Sending() || netio.Now() > deadline {
				break
			}
		}
	}
}

// Drain has the client take new requests elsewhere. Those that arrive within grace are still served.
// A client that has sent none is told with its first, because it would give up the request for which it connected.
func (s *Server) Drain(grace time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining || s.closing || s.err != nil {
		return
	}
	s.draining = true
	if s.lastID > 0 {
		s.announceDrain()
	}
	time.AfterFunc(grace, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.close()
	})
}

func (s *Server) announceDrain() {
	s.sendWords(http2.FrameGoAway, 0, maxWindow, uint32(http2.ErrCodeNo))
}

// close ends the connection once its calls have.
func (s *Server) close() {
	if !s.closing {
		s.closing = true
		s.goAway(http2.ErrCodeNo)
	}
	if s.calls == 0 {
		s.fail(errClosed)
	}
}

func (s *Server) checkIdle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := s.idleSince.Add(s.idleTimeout).Sub(netio.Now())
	switch {
	case s.err != nil:
	case s.calls > 0:
		s.idleTimer.Reset(s.idleTimeout)
	case left > 0:
		s.idleTimer.Reset(left)
	default:
		s.close()
	}
}

// Shed implements budget.Holder.
func (s *Server) Shed(idle bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if idle && s.err == nil && !s.flushing() && !s.wire.Socket.Sending() {
		s.goAway(http2.ErrCodeNo)
	} else {
		s.wire.Abort()
	}
	s.fail(errCancelled)
}

func (s *Server) goneAway(uint32) {}

func (s *Server) takeHead(_ *Stream, b *block) error {
	switch {
	case b.id%2 == 0:
		return errProtocol
	case b.id <= s.lastID && b.id <= s.lastReset:
		return s.skipBlock(s.countIdleFrame()) // trailers that crossed the reset
	case b.id <= s.lastID:
		return errProtocol
	}
	if s.draining && !s.closing && s.lastID == 0 {
		s.announceDrain()
	}
	s.lastID = b.id
	if s.closing || len(s.streams) >= MaxStreams || s.calls >= 2*MaxStreams || s.account.WasShed() {
		return s.skipBlock(streamError(b.id, http2.ErrCodeRefusedStream, nil))
	}
	call := s.owner.NewCall()
	stream, req := call.Parts()
	fields := section{cookies: &s.cookies}
	if err := s.decode(&fields, &req.Header, ofRequest); err != nil {
		return err
	}
	if s.turnStart.IsZero() {
		s.turnStart, s.started = netio.Clock(), 0
	}
	s.started++
	netio.NoteStarted(s.started)
	req.Start = s.turnStart
	refusal := fields.asRequest(req, b.endsStream)
	stream.server, stream.refusal, stream.headOnly, stream.responded, req.Account = s, refusal, b.endsStream, false, &stream.own
	stream.open(&s.conn, b.id, req.Account)
	stream.aborter, stream.stall, stream.headed, stream.received = call, s.settings.WriteTimeout, true, b.endsStream
	if refusal == nil {
		stream.left = req.ContentLength
	}
	s.calls++
	s.bursting, s.proven = s.calls > max(s.proven, unpacedStreams), max(s.proven, s.calls)
	if s.calls == 1 {
		s.account.Begin(budget.Carrying)
	}
	s.account.OpenStream(req.Account, stream)
	req.Account.Charge(streamCost + req.Header.Excess())
	netio.Go(call)
	return nil
}

// ServerStream is a client's request, and the way to answer it.
type ServerStream struct {
	Stream
	server    *Server
	own       budget.Account
	refusal   error
	headOnly  bool
	responded bool
}

// HeadOnly reports whether the request ended with its head.
func (s *ServerStream) HeadOnly() bool { return s.headOnly }

// Refusal returns nil for a request that can be served, and otherwise an error that matches message.ErrMalformed.
func (s *ServerStream) Refusal() error { return s.refusal }

// WriteHead sends an interim response, or the head of the final one. length is negative to state none.
func (s *ServerStream) WriteHead(code int, header *message.Header, length int64, end bool) error {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.writeErr != nil || s.responded {
		return s.writeErr
	}
	s.responded = code >= http.StatusOK
	start := c.beginBlock()
	c.encodeStatus(code)
	c.encodeFields(header, length)
	c.sendBlock(start, s.id, end)
	if end {
		s.finish()
	}
	return nil
}

// Shed implements budget.Holder.
func (s *ServerStream) Shed(bool) {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	s.reset(http2.ErrCodeEnhanceYourCalm, errCancelled)
	s.notify()
}

// Close resets a stream that is still open: as a failure unless its response is complete, and as a protocol error if its refusal
// is a Violation. It reports whether the stream's storage may be used again.
func (s *ServerStream) Close() (reusable bool) {
	server := s.server
	server.mu.Lock()
	defer server.mu.Unlock()
	code := http2.ErrCodeInternal
	if _, violated := errors.AsType[Violation](s.refusal); violated {
		code = http2.ErrCodeProtocol
	} else if errors.Is(s.writeErr, errSent) {
		code = http2.ErrCodeNo
	}
	s.reset(code, errCancelled)
	s.aborter = nil
	shed := s.own.Close()
	server.calls--
	if !errors.Is(s.writeErr, errSent) {
		server.proven = server.calls
	}
	if server.calls == 0 {
		server.idleSince = netio.Now()
		server.account.End()
		server.flushed.Broadcast()
	}
	if server.closing {
		server.close()
	}
	return !shed
}
