package engine

import (
	"net/netip"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

func (e *Engine) logWhenDone(req *message.Request) {
	if e.accessLog != nil {
		req.OnDone(e.accessLog)
	}
}

// rejected records a request that was too malformed to route.
func (e *Engine) rejected(result message.Result) {
	e.metrics.unrouted.observe(result)
	if e.accessLog != nil {
		e.logRequest(result)
	}
}

// logRequest leaves out the query, which often holds credentials.
func (e *Engine) logRequest(result message.Result) {
	req, now := result.Request, time.Now()
	line := startLine(now, "request")
	line.address("client", req.Client)
	logText(line, "method", req.Method)
	logText(line, "host", req.Host)
	logText(line, "path", req.Path)
	logText(line, "protocol", req.Version)
	line.number("status", int64(result.Response.Status))
	line.number("bytesSent", result.BytesSent)
	line.milliseconds("durationMs", now.Sub(req.Start))
	line.number("attempts", int64(req.Attempts))
	logPresent(line, "listener", req.Route.Listener)
	logPresent(line, "rule", req.Route.Rule)
	line.optionalEndpoint("endpoint", req.Endpoint)
	logPresent(line, "requestID", req.Header.Get("x-request-id"))
	logPresent(line, "userAgent", req.Header.Get("user-agent"))
	logPresent(line, "failure", failureOf(result))
	line.end(e.config.AccessLog)
}

// streamEntry describes a TLS or TCP connection, or a UDP flow.
type streamEntry struct {
	listener *listener
	route    string
	client   netip.AddrPort
	start    time.Time
	sent     int64
	failure  message.Failure
	err      error
}

func (e *Engine) streamEnded(entry *streamEntry) {
	if entry.failure != "" {
		entry.listener.stats.fail(entry.failure)
	}
	if e.accessLog == nil {
		return
	}
	if entry.err != nil {
		entry.failure = message.Reset
	}
	now := time.Now()
	line := startLine(now, "stream")
	line.address("client", entry.client.Addr())
	logText(line, "protocol", entry.listener.protocol)
	line.number("bytesSent", entry.sent)
	line.milliseconds("durationMs", now.Sub(entry.start))
	logText(line, "listener", entry.listener.Name)
	logPresent(line, "rule", entry.route)
	logPresent(line, "failure", entry.failure)
	line.end(e.config.AccessLog)
}
