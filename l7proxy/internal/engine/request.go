package engine

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/router"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// httpClient routes the requests of one connection, each by the table of the moment.
type httpClient struct {
	port       *tcpPort
	info       *message.Conn
	forwarding forwarding
	serverName []byte
	// verifiedBy is the last set of CAs that the client's certificate passed.
	verifiedBy atomic.Pointer[x509.CertPool]
}

// Serve implements message.Handler.
func (c *httpClient) Serve(req *message.Request) *message.Response {
	c.port.engine.logWhenDone(req)
	resp := c.route(req)
	if resp.Failure != "" && req.IsGRPC() {
		asGRPCStatus(resp)
	}
	return resp
}

func (c *httpClient) route(req *message.Request) *message.Response {
	hostname := router.Canonical(req.Hostname())
	l, refusal := c.listenerFor(hostname)
	if refusal != nil {
		req.OnDone(c.port.engine.metrics.unrouted.observe)
		return refusal
	}
	req.Route.Listener = l.Name
	req.OnDone(l.stats.observe)
	refusal = sanitize(req)
	if refusal != nil {
		return refusal
	}
	c.forwarding.apply(req)
	entry, found := l.routes.Find(hostname, req)
	if !found {
		return notFound()
	}
	req.Route.Hostname = entry.Hostname
	req.Route.Rule = entry.Value.name
	req.Route.Match = entry.Index
	return entry.Value.serve(req)
}

func notFound() *message.Response {
	return message.Reply(http.StatusNotFound, message.NoRoute, "no route")
}

// listenerFor returns the one listener that may serve hostname on this connection, or else the answer.
func (c *httpClient) listenerFor(hostname []byte) (*listener, *message.Response) {
	config := c.port.config.Load()
	l := config.byHost.Best(hostname)
	switch {
	case l == nil:
		return nil, notFound()
	case c.info.TLS == nil && l.protocol == table.HTTP:
		return l, nil
	case c.info.TLS != nil && l.protocol == table.HTTPS:
		chosenBySNI := l == config.byHost.Best(c.serverName)
		if chosenBySNI && c.stillTrusted(l.security) {
			return l, nil
		}
	}
	return nil, message.Reply(http.StatusMisdirectedRequest, message.Misdirected, "misdirected request")
}

// stillTrusted holds a connection to the listener's present CAs, which may have changed since the handshake.
func (c *httpClient) stillTrusted(security *table.ServerTLS) bool {
	if security == nil {
		return false
	}
	roots := security.ClientCAs
	if roots == nil || security.AllowUnverifiedClients || c.verifiedBy.Load() == roots {
		return true
	}
	if netio.VerifyChain(c.info.TLS.PeerCertificates, roots, x509.ExtKeyUsageClientAuth) != nil {
		return false
	}
	c.verifiedBy.Store(roots)
	return true
}

// sanitize normalises req's path, and answers requests that backends could read in more than one way.
func sanitize(req *message.Request) *message.Response {
	for _, f := range req.Header.Fields() {
		// CGI, WSGI and the like cannot tell X_User from X-User.
		if bytes.IndexByte(f.Name, '_') >= 0 {
			return message.Reply(http.StatusBadRequest, message.BadRequest, "underscore in a header name")
		}
	}
	switch {
	case req.Method == http.MethodConnect:
		return nil
	case string(req.Path) == "*":
		return notFound()
	}
	path, verdict := router.Normalize(req.Path)
	req.Path = path
	switch {
	case verdict == router.Valid:
		return nil
	case verdict == router.Invalid, req.IsGRPC():
		return message.Reply(http.StatusBadRequest, message.BadRequest, "invalid path")
	}
	resp := message.Reply(http.StatusTemporaryRedirect, "", "")
	resp.Header.AddBytes("location", req.AppendTarget(nil))
	return resp
}

// grpcCodes follows gRPC's own mapping of HTTP statuses. Any other is UNKNOWN.
var grpcCodes = map[int]int64{400: 13, 401: 16, 403: 7, 404: 12, 429: 14, 502: 14, 503: 14, 504: 14}

// asGRPCStatus turns one of the proxy's errors into a trailers-only response.
func asGRPCStatus(resp *message.Response) {
	const unknown, maxMessage = 2, 1024
	if resp.Failure == message.ClientGone {
		return
	}
	if !resp.Header.Has("grpc-status") {
		code, ok := grpcCodes[resp.Status]
		if !ok {
			code = unknown
		}
		resp.Header.SetInt("grpc-status", code)
	}
	if resp.Body != nil && !resp.Header.Has("grpc-message") && !resp.Header.Has("content-encoding") {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, maxMessage)) // the proxy's own bodies are in memory
		resp.Header.Add("grpc-message", percentEncode(bytes.TrimSpace(text)))
	}
	resp.Status = http.StatusOK
	resp.Header.Set("content-type", "application/grpc")
	resp.Header.Del("content-encoding")
	resp.SetBody(nil)
}

func percentEncode(text []byte) string {
	var encoded strings.Builder
	for _, c := range text {
		if c < ' ' || c > '~' || c == '%' {
			fmt.Fprintf(&encoded, "%%%02X", c)
		} else {
			encoded.WriteByte(c)
		}
	}
	return encoded.String()
}
