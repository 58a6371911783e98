package engine

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/router"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// httpClient routes the requests of one connection, each by the table of the moment.
type httpClient struct {
	port       *tcpPort
	info       message.Conn
	forwarding forwarding
	serverName []byte
	// account is the connection's, which follows its latest request to that one's tenant.
	account budget.Account
	tenant  atomic.Pointer[budget.Tenant]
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
	req.Route.Listener, req.Route.Namespace = l.Name, l.tenant.Namespace
	req.OnDone(l.stats.observe)
	refusal = sanitize(req)
	if refusal != nil {
		return refusal
	}
	c.forwarding.apply(req)
	entry, outcome := l.routes.Find(hostname, req)
	switch {
	case req.Meter.Exhausted():
		return message.NoTime()
	case outcome == router.NotFound:
		return notFound()
	case outcome == router.Ambiguous:
		return AmbiguousPath()
	}
	c.assign(req, entry.Value.tenant)
	req.Route.Hostname = entry.Hostname
	req.Route.Rule = entry.Value.name
	req.Route.Match = entry.Index
	return entry.Value.serve(req)
}

func (c *httpClient) assign(req *message.Request, tenant *budget.Tenant) {
	req.Route.Namespace = tenant.Namespace
	if req.Account != &c.account && c.tenant.Load() != tenant {
		c.tenant.Store(tenant)
		c.account.Assign(tenant, c.info.Payer(c.info.Remote.Addr()))
	}
	req.Account.Assign(tenant, req.Payer())
}

// AmbiguousPath is the answer to a request that would take another rule if its path were decoded.
func AmbiguousPath() *message.Response {
	return message.Reply(http.StatusBadRequest, message.BadRequest, "the path has escapes that change its route")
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
	dropTwins(req)
	switch {
	case req.Method == http.MethodConnect:
		return nil
	case string(req.Path) == "*":
		return notFound()
	}
	var valid bool
	req.Path, valid = router.Normalize(req.Path)
	if valid {
		req.Readings, valid = router.Readings(req.Path)
	}
	if !valid {
		return message.Reply(http.StatusBadRequest, message.BadRequest, "invalid path")
	}
	if len(req.Path) > netio.SmallBuffer {
		req.Account.Charge(int64(len(req.Readings) * len(req.Path)))
	}
	return nil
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
