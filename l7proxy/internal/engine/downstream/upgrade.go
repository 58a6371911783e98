package downstream

import (
	"crypto/rand"
	"encoding/base64"
	"net/http"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// serveUpgrade serves an extended CONNECT (RFC 8441), which routes, stages and backends see as HTTP/1.1's upgrade.
func (c *http2Call) serveUpgrade() *message.Response {
	req, accept := &c.req, ""
	req.ContentLength, req.Expects = 0, false
	if req.IsWebSocket() {
		nonce := make([]byte, 16)
		rand.Read(nonce)
		key := base64.StdEncoding.EncodeToString(nonce)
		accept = message.AcceptFor(key)
		req.Header.Set(message.WebSocketKey, key)
	}
	resp := c.serveGuarded(c.client.Handler, req, c.options.Logger)
	switch {
	case resp.Tunnel != nil && (accept == "" || string(resp.Header.Get(message.WebSocketAccept)) == accept):
		resp.Status = http.StatusOK
		resp.Header.Del(message.WebSocketAccept)
	case resp.Status < http.StatusMultipleChoices: // the client would take any 2xx for success
		resp.Close()
		return message.Reply(http.StatusBadGateway, message.ProtocolError, "the backend did not accept the upgrade")
	}
	return resp
}
