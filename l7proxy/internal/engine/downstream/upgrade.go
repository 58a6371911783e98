package downstream

import (
	"crypto/rand"
	"crypto/sha1"
	"encoding/base64"
	"net/http"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// webSocketGUID is from RFC 6455, section 1.3.
const webSocketGUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

// serveUpgrade serves an extended CONNECT (RFC 8441), which routes, stages and backends see as HTTP/1.1's upgrade.
func (c *http2Call) serveUpgrade() *message.Response {
	req, accept := &c.req, ""
	req.ContentLength, req.Expects = 0, false
	if message.EqualFold(req.Upgrade, "websocket") {
		nonce := make([]byte, 16)
		rand.Read(nonce)
		key := base64.StdEncoding.EncodeToString(nonce)
		proof := sha1.Sum([]byte(key + webSocketGUID))
		accept = base64.StdEncoding.EncodeToString(proof[:])
		req.Header.Set("sec-websocket-key", key)
	}
	resp := c.serveGuarded(c.client.Handler, req, c.options.Logger)
	switch {
	case resp.Tunnel != nil && (accept == "" || string(resp.Header.Get("sec-websocket-accept")) == accept):
		resp.Status = http.StatusOK
		resp.Header.Del("sec-websocket-accept")
	case resp.Status < http.StatusMultipleChoices: // the client would take any 2xx for success
		resp.Close()
		return message.Reply(http.StatusBadGateway, message.ProtocolError, "the backend did not accept the upgrade")
	}
	return resp
}
