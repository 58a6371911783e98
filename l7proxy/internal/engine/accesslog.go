package engine

import (
	"context"
	"io"
	"log/slog"
	"net/netip"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

func newAccessLog(w io.Writer) *slog.Logger {
	dropLevel := func(_ []string, attr slog.Attr) slog.Attr {
		if attr.Key == slog.LevelKey {
			return slog.Attr{}
		}
		return attr
	}
	return slog.New(slog.NewJSONHandler(w, &slog.HandlerOptions{ReplaceAttr: dropLevel}))
}

func (e *Engine) logWhenDone(req *message.Request) {
	if e.accessLog != nil {
		req.OnDone(e.logRequest)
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
	req := result.Request
	attrs := []slog.Attr{
		slog.String("client", req.Client.String()),
		slog.String("method", req.Method),
		slog.String("host", string(req.Host)),
		slog.String("path", string(req.Path)),
		slog.String("protocol", string(req.Version)),
		slog.Int("status", result.Response.Status),
		slog.Int64("bytesSent", result.BytesSent),
		milliseconds(time.Since(req.Start)),
		slog.Int("attempts", req.Attempts),
	}
	attrs = appendPresent(attrs, "listener", req.Route.Listener)
	attrs = appendPresent(attrs, "rule", req.Route.Rule)
	if req.Endpoint.IsValid() {
		attrs = append(attrs, slog.String("endpoint", req.Endpoint.String()))
	}
	attrs = appendPresent(attrs, "requestID", string(req.Header.Get("x-request-id")))
	attrs = appendPresent(attrs, "userAgent", string(req.Header.Get("user-agent")))
	attrs = appendPresent(attrs, "failure", string(failureOf(result)))
	e.accessLog.LogAttrs(context.Background(), slog.LevelInfo, "request", attrs...)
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
	attrs := []slog.Attr{
		slog.String("client", entry.client.Addr().String()),
		slog.String("protocol", string(entry.listener.protocol)),
		slog.Int64("bytesSent", entry.sent),
		milliseconds(time.Since(entry.start)),
		slog.String("listener", entry.listener.Name),
	}
	attrs = appendPresent(attrs, "rule", entry.route)
	if entry.err != nil {
		entry.failure = message.Reset
	}
	attrs = appendPresent(attrs, "failure", string(entry.failure))
	e.accessLog.LogAttrs(context.Background(), slog.LevelInfo, "stream", attrs...)
}

func milliseconds(d time.Duration) slog.Attr {
	return slog.Float64("durationMs", float64(d.Microseconds())/1000)
}

func appendPresent(attrs []slog.Attr, key, value string) []slog.Attr {
	if value == "" {
		return attrs
	}
	return append(attrs, slog.String(key, value))
}
