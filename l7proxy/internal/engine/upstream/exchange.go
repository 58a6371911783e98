package upstream

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"syscall"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http1"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http2"
)

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// exchange is one request to a backend, over all its tries. It is also the response's body.
type exchange struct {
	backend  *backend
	req      *message.Request
	protocol table.BackendProtocol
	choice   choice
	watchdog watchdog
	spool    *spool // nil if the body is absent, or small and whole
	retrying bool   // it holds one of the breaker's retries

	seat seat

	resp   message.Response
	head   []byte
	inline message.Bytes
	body   http1.Body
	spare  *http2.Stream // one that has ended, to be used again
	try
}

// try is the part of an exchange that each try starts afresh.
type try struct {
	index  int32 // of the member
	member *member
	active bool // it counts towards its host's load

	conn     connection
	reusable bool       // the HTTP/1 connection can take another request once this one is over
	upload   *cursor    // the try's view of the spool
	uploaded chan error // the outcome of sending it over HTTP/1
	stream   *http2.Stream
	tunnel   *link
	readErr  error
}

// outcome is how a try ended, short of a response.
type outcome struct {
	failure message.Failure
	unsent  bool // the backend cannot have seen the request
	refused bool // by HTTP/2 REFUSED_STREAM
	stale   bool // a pooled connection turned out to be closed, and the request is safe to repeat
	// foreign says that the backend may not speak the protocol that was tried.
	foreign bool
	// deniedToClient says that a NetworkPolicy may have stopped this client alone, so the endpoint's health is not affected.
	deniedToClient bool
}

func newExchange(b *backend, req *message.Request) *exchange {
	x, _ := exchanges.Get().(*exchange)
	tried := x.choice.tried[:0]
	x.backend = b
	x.req = req
	x.protocol = b.protocol(req)
	x.choice = b.newChoice(req)
	x.choice.tried = tried
	return x
}

// run tries until there is a response to pass on, or no reason or room to try again.
func (x *exchange) run() *message.Response {
	req := x.req
	now := netio.Now()
	whole, isWhole := req.Body.(*message.Bytes)
	x.watchdog.begin(x.backend.timeouts, netio.At(req.Start), now, req.Body == nil || isWhole)
	if req.Body != nil && (!isWhole || len(whole.Unread()) > message.MaxInlineBody) {
		x.spool = newSpool(req, &x.watchdog, x.backend.bufferLimit())
	}
	if req.Caller != nil && !req.Caller.Bind(x) {
		return failureResponse(message.ClientGone)
	}
	if x.backend.budget != nil {
		x.backend.budget.countRequest(now)
	}
	for retries := 0; ; retries++ {
		result := x.attempt(now)
		again, refusal := x.prepareRetry(retries, result)
		if !again {
			return x.conclude(cmp.Or(refusal, result.failure))
		}
		now = netio.Now()
	}
}

func (x *exchange) conclude(failure message.Failure) *message.Response {
	if failure != "" {
		return failureResponse(failure)
	}
	x.resp.Source = x
	switch {
	case x.resp.Tunnel != nil:
		x.watchdog.enter(tunnelling)
		x.mayStall()
	case x.resp.Body == nil:
		x.endTry(finished)
	case x.resp.ContentLength < 0 || x.resp.ContentLength > netio.SmallBuffer/2:
		x.mayStall()
	}
	return &x.resp
}

// attempt makes one try, up to the head of its response.
func (x *exchange) attempt(now netio.Instant) outcome {
	x.try = try{}
	refusal := x.watchdog.beginTry(now)
	if refusal != "" {
		return outcome{failure: refusal}
	}
	x.index, refusal = x.backend.pickAdmitting(&x.choice, "tcp")
	if refusal == message.PolicyDenied {
		x.req.Endpoint = x.backend.cluster.members[x.index].Address
	}
	if refusal != "" {
		return outcome{failure: refusal}
	}
	x.member = &x.backend.cluster.members[x.index]
	if !x.pay() {
		return outcome{failure: message.Shed, unsent: true}
	}
	if !x.admit() {
		cause, _ := x.watchdog.verdict()
		return outcome{failure: cmp.Or(cause, message.Overflow), unsent: true}
	}
	x.active = true
	x.member.host.active.Add(1)
	x.req.Endpoint = x.member.Address
	x.req.Attempts++
	if x.spool != nil {
		x.mayStall()
	}

	result := x.sendOrResend(now)
	if result.foreign {
		result = x.upgradeOverHTTP2(now, result)
	}
	if result.failure == "" {
		x.watchdog.enter(receivingResponse)
		x.takeLoadReport(&x.resp.Header)
		x.takeLoadReport(&x.resp.Trailer.Header) // an empty body's have come already
	} else if cause, _ := x.watchdog.verdict(); cause != "" {
		result.failure = cause
	}
	if !result.deniedToClient {
		x.report(result.failure)
	}
	return result
}

// pay charges the client, once, for a connection to the backend and for what filters have added to the request.
func (x *exchange) pay() bool {
	if x.req.Attempts > 0 {
		return true
	}
	cost := x.req.Header.Excess()
	if !x.member.pool.multiplexes(x.protocol) {
		cost += x.member.pool.cost()
	}
	return x.req.Account.Take(cost)
}

// expects reports whether the backend is to be asked for 100, since the client is still waiting for it.
func (x *exchange) expects() bool { return x.spool != nil && x.spool.withheld() }

// takeHead reports whether the response that has been read is the final one, and otherwise passes it on.
func (x *exchange) takeHead() (final bool) {
	status := x.resp.Status
	final = status >= http.StatusOK || status == http.StatusSwitchingProtocols
	if x.spool != nil && (final || status == http.StatusContinue) {
		x.spool.decide(status < http.StatusMultipleChoices)
	}
	if final {
		return true
	}
	if status != http.StatusContinue && x.req.Caller != nil {
		x.req.Caller.Inform(status, &x.resp.Header)
	}
	x.resp.Reset()
	return false
}

func (x *exchange) report(failure message.Failure) {
	switch health := x.backend.health; {
	case health == nil, failure == message.ClientGone, failure == message.BadRequest, failure == message.Overflow:
	case failure == "":
		health.Observe(int(x.index), x.resp.Status, "")
	default:
		health.Observe(int(x.index), 0, failure)
	}
}

func (x *exchange) takeLoadReport(fields *message.Header) {
	if w := x.backend.weights; w != nil {
		w.take(x.index, fields, netio.Now())
	}
}

func (x *exchange) isRawTunnel() bool {
	return x.backend.traffic.TerminateConnect && x.req.Method == http.MethodConnect
}

// sendOrResend sends once more if a pooled connection turns out to be closed.
func (x *exchange) sendOrResend(now netio.Instant) outcome {
	result := x.send(now, true)
	if result.stale && (x.spool == nil || x.spool.rewind()) {
		x.dropConnection(false)
		result = x.send(now, false)
	}
	return result
}

func (x *exchange) send(now netio.Instant, mayReuse bool) outcome {
	x.resp.Reset()
	if x.isRawTunnel() {
		return x.openRawTunnel()
	}
	pool := x.member.pool
	found := false
	if mayReuse {
		x.conn, found = pool.reuse(x.protocol, x.req, x.repeatable(), now)
	}
	if !found {
		var err error
		x.conn, err = pool.connect(x.watchdog.context(), x.protocol, x.req)
		if err != nil {
			return x.connectFailed(err)
		}
	}
	x.backend.preconnect(x.index, x.protocol)
	if x.conn.http2 != nil {
		return x.sendHTTP2()
	}
	return x.sendHTTP1()
}

func (x *exchange) connectFailed(err error) outcome {
	dialer := x.member.pool.dialer
	if netio.Exhausted(err) {
		dialer.upstream.options.Budget.MakeRoom()
		return outcome{failure: message.Overflow, unsent: true}
	}
	alert, _ := errors.AsType[*net.OpError](err)
	return outcome{
		failure: message.ConnectFailed, unsent: true, deniedToClient: dialer.fromOrigin && !errors.Is(err, syscall.ECONNREFUSED),
		foreign: alert != nil && alert.Op == "remote error", // as crypto/tls reports an alert
	}
}

func (x *exchange) openRawTunnel() outcome {
	l, err := x.member.pool.dialer.dial(x.watchdog.context(), x.req.Conn, nil)
	if err != nil {
		return x.connectFailed(err)
	}
	x.tunnel = l
	l.Account = x.req.Account
	l.Socket.Bill(x.req.Account)
	x.watchdog.guard(l)
	x.resp.Status = http.StatusOK
	x.resp.Tunnel = &tunnel{&l.Stream, &x.watchdog}
	return outcome{}
}

// repeatable reports whether the request does no harm if it arrives twice (RFC 9110, section 9.2.2).
func (x *exchange) repeatable() bool {
	switch x.req.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodPut, http.MethodDelete:
		return x.spool == nil
	}
	return false
}

// host returns the authority to ask for. HTTP/1.0 clients may have named none.
func (x *exchange) host() []byte {
	if len(x.req.Host) > 0 {
		return x.req.Host
	}
	return x.member.Address.AppendTo(nil)
}

// Read reads the response's body. The connection and the breaker are released before the last bytes are returned.
func (x *exchange) Read(p []byte) (n int, err error) {
	if x.readErr != nil {
		return 0, x.readErr
	}
	x.seat.await(true)
	if x.stream != nil {
		n, err = x.stream.Read(p, &x.resp.Trailer, true)
	} else {
		n, err = x.body.Read(p)
	}
	x.seat.await(false)
	return n, x.afterRead(err)
}

// Splices implements netio.Splicer.
func (x *exchange) Splices() bool { return x.conn.http1 != nil && x.body.Splices() }

// Splice implements netio.Splicer.
func (x *exchange) Splice(pipe *netio.Pipe) (int, error) {
	if x.readErr != nil || x.conn.http1 == nil {
		return 0, nil
	}
	n, err := x.body.Splice(pipe)
	if x.body.Done() {
		_ = x.afterRead(io.EOF) // which the next Read returns
		return n, nil
	}
	return n, x.afterRead(err)
}

func (x *exchange) afterRead(err error) error {
	if err == nil {
		x.watchdog.Touch()
		return nil
	}
	if errors.Is(err, io.EOF) {
		x.takeLoadReport(&x.resp.Trailer.Header)
	} else {
		cause, _ := x.watchdog.verdict()
		err = &BodyError{cmp.Or(cause, message.Reset), err}
	}
	x.readErr = err
	x.endTry(finished)
	return err
}

// Ready implements message.ReadyReader.
func (x *exchange) Ready() bool {
	switch {
	case x.readErr != nil:
		return true
	case x.conn.http2 != nil:
		return x.stream.Ready()
	}
	return x.body.Ready()
}

// BodyError is why a response was cut short while it was read from the backend.
type BodyError struct {
	Failure message.Failure
	Err     error
}

func (e *BodyError) Error() string { return string(e.Failure) + ": " + e.Err.Error() }

// endTry gives back everything that the try holds. It may be called again.
func (x *exchange) endTry(next phase) {
	x.dropConnection(x.watchdog.endTry(next))
	x.leaveSeat()
	if x.active {
		x.active = false
		x.member.host.active.Add(-1)
	}
}

func (x *exchange) dropConnection(intact bool) {
	switch {
	case x.conn.http1 != nil:
		x.dropHTTP1(intact)
	case x.conn.http2 != nil:
		x.dropHTTP2(intact)
	case x.tunnel != nil:
		x.tunnel.Socket.Bill(nil)
		x.tunnel.Close()
	}
	if x.upload != nil {
		x.upload.Close()
	}
	x.conn = connection{}
	x.tunnel = nil
	x.upload = nil
	x.uploaded = nil
	x.reusable = false
}

// Abort implements message.Exchange.
func (x *exchange) Abort() { x.watchdog.fail(message.ClientGone) }

// Release implements message.Releaser.
func (x *exchange) Release() {
	if x.readErr == nil {
		x.endTry(finished)
	}
	x.endRetry()
	if x.spool != nil {
		x.spool.close()
	}
	if x.req.Caller != nil {
		x.req.Caller.Bind(nil)
	}
	if cap(x.head) > 2*netio.SmallBuffer {
		x.head, x.resp.Header = nil, message.Header{}
	}
	x.resp.Reset()
	x.inline.Reset(nil)
	x.backend = nil
	x.req = nil
	x.choice.req = nil
	x.spool = nil
	x.try = try{}
	x.body = http1.Body{}
	exchanges.Put(x)
}
