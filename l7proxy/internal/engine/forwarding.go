package engine

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// forwarding writes the fields that tell a backend where a request came from.
type forwarding struct {
	peer    []byte
	proxies []netip.Prefix
	trusted bool // the peer is one of the proxies
}

func newForwarding(peer netip.Addr, proxies []netip.Prefix) forwarding {
	f := forwarding{peer: peer.AppendTo(make([]byte, 0, len("255.255.255.255"))), proxies: proxies}
	f.trusted = f.trusts(peer)
	return f
}

func (f *forwarding) trusts(address netip.Addr) bool {
	return slices.ContainsFunc(f.proxies, func(p netip.Prefix) bool { return p.Contains(address) })
}

var (
	nameForwardedFor   = []byte("x-forwarded-for")
	nameForwardedProto = []byte("x-forwarded-proto")
	nameRequestID      = []byte("x-request-id")
	valueHTTP          = []byte("http")
	valueHTTPS         = []byte("https")
	nameTE             = []byte("te")
	valueTrailers      = []byte("trailers")
)

func (f *forwarding) apply(req *message.Request) {
	header := &req.Header
	chain, forwarded := header.Joined("x-forwarded-for")
	takesTrailers := header.HasToken("te", "trailers")
	if forwarded {
		header.Del("x-forwarded-for")
	}
	header.Del("te")
	for i := 0; !f.trusted && i < len(claims); i++ {
		header.Del(claims[i])
	}
	if req.Body != nil {
		req.Trailer.Bar(ownFields)
	}
	if takesTrailers {
		header.Adopt(nameTE, valueTrailers, 0)
	}
	if forwarded && len(chain) > 0 {
		var room [256]byte
		header.AddBytes("x-forwarded-for", append(append(append(room[:0], chain...), ','), f.peer...))
	} else {
		header.Adopt(nameForwardedFor, f.peer, 0)
	}
	if f.trusted {
		req.Client = f.client(chain, req.Client)
	}
	if !f.trusted || !header.Has("x-forwarded-proto") {
		scheme := valueHTTPS
		if req.Conn.TLS == nil {
			scheme = valueHTTP
		}
		header.Adopt(nameForwardedProto, scheme, 0)
	}
	if !f.trusted || !header.Has("x-request-id") {
		id := newRequestID()
		header.Adopt(nameRequestID, header.Keep(id[:]), 0)
	}
}

// claims are the header fields that are kept only if a trusted proxy sent them.
var claims = [...]string{"forwarded", "x-forwarded-host", "x-forwarded-port", "x-forwarded-proto", "x-real-ip", "x-request-id"}

// ownFields are those that the proxy sets, removes or acts on. They pass neither as trailers nor with underscores for hyphens.
var ownFields = append([]string{
	"x-forwarded-for", "cookie", "content-length", "transfer-encoding", "keep-alive", "proxy-connection",
}, claims[:]...)

// dropTwins removes the fields that a backend could take for another, by reading their underscores as hyphens.
func dropTwins(req *message.Request) {
	if !req.Header.Underscored() {
		return
	}
	hasUnderscore := func(f message.Field) bool { return bytes.IndexByte(f.Name, '_') >= 0 }
	hyphenated := make(map[string]bool, len(req.Header.Fields()))
	for _, f := range req.Header.Fields() {
		hyphenated[strings.ToLower(string(f.Name))] = !hasUnderscore(f)
	}
	req.Header.DelFunc(func(f message.Field) bool {
		twin := strings.ReplaceAll(strings.ToLower(string(f.Name)), "_", "-")
		return hasUnderscore(f) && (hyphenated[twin] || slices.Contains(ownFields, twin))
	})
}

// client walks back along X-Forwarded-For to the first address that is not a trusted proxy.
func (f *forwarding) client(chain []byte, client netip.Addr) netip.Addr {
	for len(chain) > 0 && f.trusts(client) {
		comma := bytes.LastIndexByte(chain, ',')
		address, err := netip.ParseAddr(string(bytes.TrimSpace(chain[comma+1:])))
		if err != nil {
			break
		}
		client = address.Unmap().WithZone("")
		chain = chain[:max(comma, 0)]
	}
	return client
}

// newRequestID returns a random UUID.
func newRequestID() (text [36]byte) {
	var id [16]byte
	binary.LittleEndian.PutUint64(id[:8], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	id[6] = id[6]&0x0f | 0x40 // version 4
	id[8] = id[8]&0x3f | 0x80 // the variant of RFC 9562
	for i, at := range [len(id)]uint8{0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34} {
		const digits = "0123456789abcdef"
		text[at], text[at+1] = digits[id[i]>>4], digits[id[i]&0xf]
	}
	text[8], text[13], text[18], text[23] = '-', '-', '-', '-'
	return text
}
