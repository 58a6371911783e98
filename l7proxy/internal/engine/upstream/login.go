package upstream

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/cespare/xxhash/v2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// owner says whose requests a backend connection may carry. The zero owner is anyone.
type owner struct {
	// conn is the client's connection that a PROXY header named, or that has logged in.
	conn *message.Conn
	// user tells apart the clients that a trusted proxy has put on that connection.
	user netip.Addr
	// origin is the pod that it was dialled from.
	origin uint64
}

// gone reports whether nobody is left who could use the connection.
func (o owner) gone() bool { return o.conn != nil && o.conn.Closed.Load() }

// owner returns the zero owner for a nil req, which is the proxy's own traffic.
func (p *pool) owner(req *message.Request) owner {
	switch {
	case req == nil || req.Conn == nil:
		return owner{}
	case loggedIn(req.Conn):
		return owner{conn: req.Conn, user: req.Client}
	case p.dialer.settings.ProxyProtocol != 0:
		return owner{conn: req.Conn}
	case req.Conn.Origin != nil:
		return owner{origin: req.Conn.Origin.ID}
	}
	return owner{}
}

// connectionSchemes authenticate a connection and not a request (RFC 4559), so whoever uses it next would be that user.
var connectionSchemes = [...]string{"ntlm", "negotiate", "nego2", "kerberos"}

// noteLogin gives a client's connection backend connections of its own, from the first request with such a login on.
func noteLogin(req *message.Request) {
	if header := &req.Header; !header.Has("authorization") && !header.Has("proxy-authorization") && !header.Underscored() {
		return
	}
	for _, f := range req.Header.Fields() {
		if !message.EqualFold(f.Name, "authorization") && !message.Spells(f.Name, "proxy-authorization") {
			continue
		}
		value := bytes.TrimSpace(f.Value)
		for _, scheme := range connectionSchemes {
			if len(value) >= len(scheme) && message.EqualFold(value[:len(scheme)], scheme) {
				req.Conn.LoggedIn.Store(true)
			}
		}
	}
}

func loggedIn(client *message.Conn) bool { return client != nil && client.LoggedIn.Load() }

// loginHash keeps such a client with one endpoint, since a login takes several requests.
func loginHash(client *message.Conn) uint64 {
	return xxhash.Sum64(binary.AppendUvarint(nil, client.ID)) | 1
}
