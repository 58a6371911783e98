package message

import (
	"io"
	"net/http"
)

// Failure says why the proxy answered a request itself. It is a metric label: use constants only.
type Failure string

// The engine's own failures. Stages may define more.
const (
	BadRequest     Failure = "bad_request"
	NoRoute        Failure = "no_route"
	Misdirected    Failure = "misdirected"
	InvalidConfig  Failure = "invalid_config"
	UpgradeRefused Failure = "upgrade_refused"
	NoEndpoints    Failure = "no_endpoints"
	Overflow       Failure = "overflow"
	ConnectFailed  Failure = "connect_failed"
	PolicyDenied   Failure = "policy_denied"
	Reset          Failure = "reset"
	ProtocolError  Failure = "protocol_error"
	Timeout        Failure = "timeout"
	RetryBudget    Failure = "retry_budget"
	ClientGone     Failure = "client_gone"
	Shed           Failure = "shed"
	TooCostly      Failure = "too_costly"
)

// Response is a backend's answer or the proxy's own. Content-Length and hop-by-hop fields are not in Header.
type Response struct {
	Status int
	Header Header

	// Body is nil if there is none. Whatever a Read returns is sent before the next Read blocks.
	// An error other than io.EOF resets the client's stream. A stage that wraps Body updates
	// ContentLength. Close need not be passed on.
	Body          io.Reader
	ContentLength int64   // -1 if unknown; for HEAD and 304, the length that the body would have
	Trailer       Trailer // filled once the original Body has returned io.EOF

	// Failure is set on the proxy's own errors. gRPC callers get those as grpc-status.
	Failure Failure

	// Tunnel is the backend's end of an accepted upgrade or CONNECT. Stages leave such responses alone.
	Tunnel  Stream
	Upgrade []byte // the protocol that a 101 switches to

	// Source is the backend exchange behind the response, if any.
	Source Releaser
}

// Releaser is a backend exchange that must be ended exactly once.
type Releaser interface{ Release() }

// Stream is a byte stream whose directions close separately.
type Stream interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// ReadyReader is implemented by bodies that know when a Read would not block, which saves writes.
type ReadyReader interface {
	io.Reader
	Ready() bool
}

// Reply returns a response made by the proxy, with a plain-text body unless text is empty.
// failure is empty if the response is not an error.
func Reply(status int, failure Failure, text string) *Response {
	return ReplyBytes(status, failure, []byte(text))
}

// ReplyBytes is Reply, and does not copy text.
func ReplyBytes(status int, failure Failure, text []byte) *Response {
	resp := &Response{Status: status, Failure: failure}
	if len(text) > 0 {
		resp.Header.Add("content-type", "text/plain")
		resp.SetBody(text)
	}
	return resp
}

// NoMemory is the answer to a request that the budget has refused.
func NoMemory() *Response {
	return Reply(http.StatusServiceUnavailable, Shed, "no memory left for this client")
}

// NoTime is the answer to a request whose Meter is exhausted.
func NoTime() *Response {
	return Reply(http.StatusServiceUnavailable, TooCostly, "matching this request takes too long")
}

// SetBody replaces the body and drops the trailers. It does not copy body.
func (r *Response) SetBody(body []byte) {
	r.Body = nil
	r.ContentLength = int64(len(body))
	if len(body) > 0 {
		r.Body = NewBytes(body)
	}
	r.Trailer.Reset()
}

// Close ends the backend exchange. A stage calls it on a response that it drops in favour of
// another, and must not touch the response afterwards.
func (r *Response) Close() {
	if source := r.Source; source != nil {
		r.Source = nil
		source.Release()
	}
}

// Reset empties r and keeps its storage.
func (r *Response) Reset() {
	r.Header.Reset()
	r.Trailer.Reset()
	r.Status, r.Body, r.ContentLength, r.Failure, r.Tunnel, r.Upgrade, r.Source = 0, nil, 0, "", nil, nil, nil
}

// GrownSize returns the capacity that body needs for n more bytes. It doubles, but not beyond the size at which body is expected to end.
func GrownSize(body []byte, n int, expected int64) int64 {
	return max(int64(len(body)+n), min(2*int64(cap(body)), expected))
}

// Bytes is a body that is wholly in memory.
type Bytes struct{ rest []byte }

// NewBytes returns a body that reads data, without copying it.
func NewBytes(data []byte) *Bytes { return &Bytes{data} }

// Reset makes b read data.
func (b *Bytes) Reset(data []byte) { b.rest = data }

// Unread returns what Read has not yet returned.
func (b *Bytes) Unread() []byte { return b.rest }

// Ready is always true.
func (b *Bytes) Ready() bool { return true }

func (b *Bytes) Read(p []byte) (int, error) {
	n := copy(p, b.rest)
	b.rest = b.rest[n:]
	if len(b.rest) == 0 {
		return n, io.EOF
	}
	return n, nil
}
