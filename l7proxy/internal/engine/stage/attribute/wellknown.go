package attribute

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// reader returns an attribute's value, or nil if the request lacks it.
type reader func(*message.Request) ref.Val

// Catalog is the attributes that something supplies.
type Catalog struct {
	entries []entry
	// namespace is whose expressions are compiled. pay is asked for the memory of each, and may refuse.
	namespace string
	pay       func(bytes int64) error
}

// For returns c for compiling one namespace's expressions.
func (c *Catalog) For(namespace string, pay func(bytes int64) error) *Catalog {
	return &Catalog{c.entries, namespace, pay}
}

type entry struct {
	path   []string
	read   reader
	header string // if the operator mapped it to one
}

// UnsuppliedError names an attribute that is well formed, but never has a value here.
type UnsuppliedError struct{ Name string }

func (e *UnsuppliedError) Error() string { return "nothing supplies the attribute " + e.Name }

// NewCatalog returns the built-in attributes, and those that mapped takes from request headers.
// A dot within one part of a name is written "\.".
func NewCatalog(mapped map[string]string) *Catalog {
	c := &Catalog{pay: func(int64) error { return nil }}
	for name, header := range mapped {
		c.entries = append(c.entries, entry{split(name), text(Header(header)), header})
	}
	for name, read := range builtIn {
		if _, replaced := mapped[name]; !replaced {
			c.entries = append(c.entries, entry{path: split(name), read: read})
		}
	}
	return c
}

// MetadataHeader returns the header that stands for a key of Envoy's dynamic metadata, and that attribute's name.
func (c *Catalog) MetadataHeader(namespace, key string) (header, name string) {
	path := []string{"metadata", "filter_metadata", namespace, key}
	return c.find(path).header, join(path)
}

// Get returns the attribute called name as text, or an *UnsuppliedError.
func (c *Catalog) Get(name string) (Getter, error) {
	path := split(name)
	if len(path) > 2 && path[0] == "request" && path[1] == "headers" {
		return Header(strings.Join(path[2:], ".")), nil
	}
	read := c.find(path).read
	if read == nil || name == "request.headers" {
		return nil, &UnsuppliedError{name}
	}
	return func(req *message.Request) ([]byte, bool) { return asText(read(req)) }, nil
}

func (c *Catalog) find(path []string) entry {
	for _, e := range c.entries {
		if slices.Equal(e.path, path) {
			return e
		}
	}
	return entry{}
}

func asText(value ref.Val) ([]byte, bool) {
	if value == nil || types.IsUnknownOrError(value) {
		return nil, false
	}
	text, ok := value.ConvertToType(types.StringType).(types.String)
	return []byte(text), ok
}

func split(name string) []string {
	path := strings.Split(strings.ReplaceAll(name, `\.`, "\x00"), ".")
	for i, part := range path {
		path[i] = strings.ReplaceAll(part, "\x00", ".")
	}
	return path
}

func join(path []string) string {
	parts := make([]string, len(path))
	for i, part := range path {
		parts[i] = strings.ReplaceAll(part, ".", `\.`)
	}
	return strings.Join(parts, ".")
}

var builtIn = map[string]reader{
	"request.id":        text(Header("x-request-id")),
	"request.scheme":    text(Header(":scheme")),
	"request.host":      text(Header(":authority")),
	"request.method":    text(Header(":method")),
	"request.referer":   text(Header("referer")),
	"request.useragent": text(Header("user-agent")),
	"request.path":      text(Target),
	"request.url_path":  text(Path),
	"request.query":     func(r *message.Request) ref.Val { return types.String(r.Query) },
	"request.protocol":  func(r *message.Request) ref.Val { return types.String(r.Version) },
	"request.time":      func(r *message.Request) ref.Val { return types.Timestamp{Time: r.Start.In(time.UTC)} },
	"request.size":      func(r *message.Request) ref.Val { return types.Int(max(r.ContentLength, 0)) },
	"request.headers":   allHeaders,

	"source.remote_address": text(ClientIP),
	"source.address": func(r *message.Request) ref.Val {
		return types.String(netip.AddrPortFrom(r.Client.Unmap(), r.Conn.Remote.Port()).String())
	},
	"source.port":         func(r *message.Request) ref.Val { return types.Int(r.Conn.Remote.Port()) },
	"destination.address": func(r *message.Request) ref.Val { return types.String(r.Conn.Local.String()) },
	"destination.port":    func(r *message.Request) ref.Val { return types.Int(r.Conn.Local.Port()) },

	"connection.id":                    func(r *message.Request) ref.Val { return types.Uint(r.Conn.ID) },
	"connection.mtls":                  func(r *message.Request) ref.Val { return types.Bool(verifiedPeer(r) != nil) },
	"connection.requested_server_name": ofTLS(func(s *tls.ConnectionState) string { return s.ServerName }),
	"connection.tls_version": ofTLS(func(s *tls.ConnectionState) string {
		return strings.Replace(tls.VersionName(s.Version), " ", "v", 1)
	}),
	"connection.subject_peer_certificate": ofPeer(func(c *x509.Certificate) string { return c.Subject.String() }),
	"connection.dns_san_peer_certificate": ofPeer(func(c *x509.Certificate) string { return first(c.DNSNames) }),
	"connection.uri_san_peer_certificate": ofPeer(func(c *x509.Certificate) string { return first(c.URIs) }),
}

func text(get Getter) reader {
	return func(req *message.Request) ref.Val {
		if value, ok := get(req); ok {
			return types.String(value)
		}
		return nil
	}
}

func allHeaders(req *message.Request) ref.Val {
	headers := make(map[string]string, len(req.Header.Fields())+1)
	for _, field := range req.Header.Fields() {
		name := strings.ToLower(string(field.Name))
		if _, seen := headers[name]; !seen {
			joined, _ := req.Header.Joined(name)
			headers[name] = string(joined)
		}
	}
	headers["host"] = string(req.Host)
	return types.NewStringStringMap(types.DefaultTypeAdapter, headers)
}

func ofTLS(get func(*tls.ConnectionState) string) reader {
	return func(req *message.Request) ref.Val {
		if req.Conn.TLS == nil {
			return nil
		}
		return types.String(get(req.Conn.TLS))
	}
}

// verifiedPeer ignores a certificate that was merely presented, whose names anyone can choose.
func verifiedPeer(req *message.Request) *x509.Certificate {
	if state := req.Conn.TLS; state != nil && len(state.VerifiedChains) > 0 {
		return state.VerifiedChains[0][0]
	}
	return nil
}

func ofPeer(get func(*x509.Certificate) string) reader {
	return func(req *message.Request) ref.Val {
		if peer := verifiedPeer(req); peer != nil {
			return types.String(get(peer))
		}
		return nil
	}
}

func first[T any](names []T) string {
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprint(names[0])
}
