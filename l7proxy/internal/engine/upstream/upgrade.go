package upstream

import (
	"net/http"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http2"
)

// upgradeOverHTTP2 asks by extended CONNECT (RFC 8441) where the backend would not speak HTTP/1.1, and may speak HTTP/2.
// HTTP/1.1 comes first because a server that offers both often has applications that know only that.
func (x *exchange) upgradeOverHTTP2(now netio.Instant, first outcome) outcome {
	cluster := x.backend.cluster
	maySpeak := cluster.protocol == table.HTTP2 || cluster.protocol == table.Auto && cluster.config.TLS != nil
	if x.req.Upgrade == nil || x.req.Method != http.MethodGet || x.req.Body != nil || !maySpeak || !x.notAborted() {
		return first
	}
	x.dropConnection(false)
	x.protocol = table.HTTP2
	defer func() { x.protocol = table.HTTP1 }()
	second := x.sendOrResend(now)
	if x.stream == nil && cluster.protocol == table.Auto { // it could not be asked, so HTTP/1.1's failure is the true one
		return first
	}
	return second
}

// acceptExtendedConnect makes the response what HTTP/1.1's would be.
func (x *exchange) acceptExtendedConnect() {
	resp := &x.resp
	resp.Status, resp.Upgrade, resp.ContentLength = http.StatusSwitchingProtocols, x.req.Upgrade, -1
	resp.Tunnel = &streamTunnel{http2.Tunnel{Stream: x.stream}, &x.watchdog}
	if x.req.IsWebSocket() {
		resp.Header.Set(message.WebSocketAccept, message.AcceptFor(string(x.req.Header.Get(message.WebSocketKey))))
	}
}

// streamTunnel is a tunnel on an HTTP/2 connection.
type streamTunnel struct {
	http2.Tunnel
	*watchdog
}
