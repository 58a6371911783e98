package message

import (
	"crypto/sha1"
	"encoding/base64"
)

// The fields of a WebSocket's handshake that HTTP/1.1 has and HTTP/2 has not.
const WebSocketKey, WebSocketAccept = "sec-websocket-key", "sec-websocket-accept"

// IsWebSocket reports whether r asks to become one.
func (r *Request) IsWebSocket() bool { return EqualFold(r.Upgrade, "websocket") }

// AcceptFor returns the answer to a WebSocket's key (RFC 6455, section 4.2.2).
func AcceptFor(key string) string {
	proof := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return base64.StdEncoding.EncodeToString(proof[:])
}
