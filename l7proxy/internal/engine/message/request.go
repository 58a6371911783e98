// Package message defines the request and response that the proxy works on, whatever the HTTP version.
//
// Both are reused. A Request, its Response and every byte slice in them are valid only until
// the request's OnDone callbacks have returned: copy what must live longer.
//
// It touches nothing outside the process.
package message

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
)

// Handler answers requests. Serve never returns nil: failures are responses with Failure set.
// The caller sends or closes the response.
type Handler interface {
	Serve(req *Request) *Response
}

// HandlerFunc adapts a function to Handler.
type HandlerFunc func(*Request) *Response

// Serve calls f.
func (f HandlerFunc) Serve(req *Request) *Response { return f(req) }

// Version is an HTTP version as written in a request line.
type Version string

// The versions that the proxy speaks.
const (
	HTTP10 Version = "HTTP/1.0"
	HTTP11 Version = "HTTP/1.1"
	HTTP2  Version = "HTTP/2"
)

// MaxInlineBody is the largest body that is written before the response is read. Socket buffers take this much even
// if the backend reads nothing.
const MaxInlineBody = 16 << 10

// Conn describes a client's connection.
type Conn struct {
	ID     uint64
	Remote netip.AddrPort
	Local  netip.AddrPort
	TLS    *tls.ConnectionState // nil for plaintext
	Origin *Origin              // nil unless the listener has an audience
	// LoggedIn is set once a request has carried a login that a backend may apply to its whole connection.
	LoggedIn atomic.Bool
	Closed   atomic.Bool
}

// Payer returns who counts as the client at address, on c.
func (c *Conn) Payer(address netip.Addr) budget.Client {
	if c != nil && c.Origin != nil {
		return budget.ClientAt(address, c.Origin.ID)
	}
	return budget.ClientAt(address, 0)
}

// Origin is a client on this machine, whose backends are dialled from its own place in the network.
type Origin struct {
	ID   uint64 // never zero, and equal for all of the client's connections
	Dial func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
}

// Route says where the router sent a request.
type Route struct {
	Listener  string // table.Listener.Name
	Hostname  string // the route hostname that matched; empty for any
	Namespace string // the rule's, and until there is one the listener's
	Rule      string // table.Rule.Name
	Match     int    // index into table.Rule.Matches
}

// Request is a client's request. Host, Content-Length, Expect and hop-by-hop fields are not in Header.
type Request struct {
	Method  string
	Version Version
	Host    []byte // as sent, with any port
	Path    []byte // normalised, still percent-encoded; empty for CONNECT
	Query   []byte // without the "?"; nil if there was none
	Header  Header
	Upgrade []byte // the protocol that the client asks to switch to, if any

	// Readings are the other paths that a backend may take Path for. The one without parameters comes first.
	Readings [][]byte

	// Expects says that the client waits for 100 before it sends its body. A stage that reads Body clears it.
	Expects bool
	// Body is nil if there is none. The first Read answers "Expect: 100-continue".
	// A stage that replaces it updates ContentLength; a *Bytes can be retried whatever its size.
	Body          io.Reader
	ContentLength int64   // -1 if unknown
	Trailer       Trailer // filled once Body has returned io.EOF

	Conn   *Conn
	Client netip.Addr // Conn.Remote, or the address that a trusted proxy forwarded
	Start  time.Time
	Route  Route

	// Set on the way to the backend.
	Endpoint netip.AddrPort // the last one tried
	Attempts int
	// Pin is the opaque identity of the endpoint that a session asks for, or zero.
	Pin uint64
	// Hash is the consistent hash that chose among a rule's backends, or zero. It then chooses the endpoint too.
	Hash uint64

	// Caller links the request to the client's connection or stream. Servers set it.
	Caller Caller
	// Account pays for the memory that the request holds. Servers set it.
	Account *budget.Account
	// Meter paces matching. Whoever spends on it lets it rest before the request is passed on.
	Meter budget.Meter

	done []func(Result)
}

// Caller is the client's end of a request.
type Caller interface {
	// Context is cancelled when the client goes away.
	Context() context.Context
	// Bind names the backend exchange to abort when the client goes away; nil names none.
	// It reports whether the client is still there. Unlike Context, it never allocates.
	Bind(x Exchange) bool
	// Inform relays a 1xx response.
	Inform(status int, header *Header)
	// StopReading makes a blocked Read of the request body return.
	StopReading()
}

// Aborter is something that another goroutine can break off.
type Aborter interface{ Abort() }

// Exchange is a request's dealings with a backend. Release unbinds it from its Caller.
type Exchange interface {
	Releaser
	Aborter
}

// Result is what became of a request.
type Result struct {
	Request   *Request
	Response  *Response     // as sent, with its trailers
	BytesSent int64         // of the body
	Took      time.Duration // since the request's Start
	Err       error         // why the response was cut short, if it was
}

// Context is cancelled when the client goes away. It may outlive the request.
func (r *Request) Context() context.Context {
	if r.Caller == nil {
		return context.Background()
	}
	return r.Caller.Context()
}

// Payer returns who counts as the request's client where something is shared out.
func (r *Request) Payer() budget.Client { return r.Conn.Payer(r.Client) }

// Scheme returns "http" or "https".
func (r *Request) Scheme() string {
	if r.Conn != nil && r.Conn.TLS != nil {
		return "https"
	}
	return "http"
}

// Hostname returns Host without its port.
func (r *Request) Hostname() []byte {
	for i := len(r.Host) - 1; i >= 0 && r.Host[i] != ']'; i-- {
		if r.Host[i] == ':' {
			return r.Host[:i]
		}
	}
	return r.Host
}

// AppendTarget appends the path and the query to dst.
func (r *Request) AppendTarget(dst []byte) []byte {
	dst = append(dst, r.Path...)
	if r.Query != nil {
		dst = append(append(dst, '?'), r.Query...)
	}
	return dst
}

// StatedLength returns the Content-Length to send on, or -1 for none.
func (r *Request) StatedLength() int64 {
	switch {
	case r.Body != nil:
		return r.ContentLength
	case r.Method == http.MethodPost, r.Method == http.MethodPut, r.Method == http.MethodPatch:
		return 0
	}
	return -1
}

// IsGRPC reports whether the caller expects errors as grpc-status.
func (r *Request) IsGRPC() bool {
	const grpc = "application/grpc"
	kind := r.Header.Get("content-type")
	if len(kind) < len(grpc) || !EqualFold(kind[:len(grpc)], grpc) {
		return false
	}
	return len(kind) == len(grpc) || kind[len(grpc)] == '+' || kind[len(grpc)] == ';'
}

// OnDone has f called once the response has been sent or abandoned. The last one registered runs first.
func (r *Request) OnDone(f func(Result)) { r.done = append(r.done, f) }

// Finish runs the OnDone callbacks. Servers call it. It returns the result's Took.
func (r *Request) Finish(result Result) time.Duration {
	result.Request, result.Took = r, time.Since(r.Start)
	for i := len(r.done) - 1; i >= 0; i-- {
		r.done[i](result)
	}
	clear(r.done)
	r.done = r.done[:0]
	return result.Took
}

// Reset empties r and keeps its storage.
func (r *Request) Reset() {
	r.Header.Reset()
	r.Trailer.Reset()
	header, trailer, barred, done := r.Header.storage, r.Trailer.storage, r.Trailer.barred, r.done[:0]
	*r = Request{}
	r.Header.storage, r.Trailer.storage, r.Trailer.barred, r.done = header, trailer, barred, done
}
