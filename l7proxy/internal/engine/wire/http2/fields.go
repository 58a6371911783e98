package http2

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// block is a header block that is being read.
type block struct {
	limit int
	paid  int

	id            uint32
	endsStream    bool
	selfDependent bool
	timed         bool // a read deadline runs
	fields        []hpack.HeaderField
	bytes         int // as HTTP/1.1 would write the fields
	wireBytes     int
}

// A block has at most this many fields. Each cookie may be a field of its own, and they are joined later.
const maxBlockFields = 4 * message.MaxFields

// wireLimit is the most that is decoded only to answer 431.
func (b *block) wireLimit() int { return 4 * b.limit }

func (b *block) begin(f *http2.HeadersFrame) {
	b.id, b.endsStream, b.selfDependent = f.StreamID, f.StreamEnded(), f.Priority.StreamDep == f.StreamID
}

func (b *block) add(f hpack.HeaderField) {
	b.bytes += len(f.Name) + len(f.Value) + len(": \r\n")
	if !b.tooLarge() {
		b.fields = append(b.fields, f)
	}
}

func (b *block) tooLarge() bool { return b.bytes > b.limit || len(b.fields) > maxBlockFields }

func (b *block) end() {
	clear(b.fields)
	*b = block{limit: b.limit, paid: b.paid, fields: b.fields[:0]}
	if cap(b.fields) > message.MaxFields/4 {
		b.fields = nil
	}
}

// Violation is a request that RFC 9113 calls malformed, whose stream must be reset.
type Violation struct{ error }

func (v Violation) Unwrap() error { return v.error }

func violation(reason string) error { return Violation{message.Malformed(reason)} }

// split checks the syntax of the fields. It puts the value of each pseudo-header in names in its place in values, and returns the rest.
func (b *block) split(names []string, values []string) (regular []hpack.HeaderField, err error) {
	switch {
	case b.tooLarge():
		return nil, message.ErrHeadTooLarge
	case b.selfDependent:
		return nil, violation("the stream depends on itself")
	}
	regular = b.fields
	for ; len(regular) > 0 && regular[0].IsPseudo(); regular = regular[1:] {
		at := slices.Index(names, regular[0].Name)
		if at < 0 || values[at] != "" || regular[0].Value == "" || !message.IsFieldValue(regular[0].Value) {
			return nil, violation("unknown, repeated or invalid pseudo-header")
		}
		values[at] = regular[0].Value
	}
	for i, f := range regular {
		if !message.IsToken(f.Name) || strings.ToLower(f.Name) != f.Name {
			return nil, violation("invalid field name")
		}
		if !message.IsFieldValue(f.Value) {
			return nil, violation("control character in a field value")
		}
		regular[i].Value = strings.Trim(f.Value, " \t")
	}
	return regular, nil
}

// contentLength returns -1 if there is none.
func contentLength(fields []hpack.HeaderField) (length int64, err error) {
	length = -1
	for i := 0; i < len(fields) && err == nil; i++ {
		if fields[i].Name == "content-length" {
			length, err = message.ParseLength(fields[i].Value, length)
		}
	}
	return length, err
}

// addEndToEnd returns false if there were too many.
func addEndToEnd(header *message.Header, fields []hpack.HeaderField) bool {
	for _, f := range fields {
		if !message.IsHopField([]byte(f.Name)) {
			header.Add(f.Name, f.Value)
		}
	}
	return len(header.Fields()) <= message.MaxFields
}

var requestNames = []string{":method", ":scheme", ":authority", ":path"}

// parseRequest fills req, but for its Body. Its ContentLength is the one stated, or -1.
func (b *block) parseRequest(req *message.Request) error {
	req.Version = message.HTTP2
	var pseudo [4]string
	fields, err := b.split(requestNames, pseudo[:])
	if err != nil {
		return err
	}
	method, scheme, authority, path := pseudo[0], pseudo[1], pseudo[2], pseudo[3]
	req.Method = method
	connect := method == http.MethodConnect
	if method == "" || connect != (scheme == "") || connect != (path == "") || connect && authority == "" {
		return violation("a pseudo-header is missing, or does not go with the method")
	}
	req.ContentLength, err = contentLength(fields)
	if err != nil {
		return Violation{err}
	}
	if b.endsStream && req.ContentLength > 0 {
		return Violation{errBodyLength}
	}
	if slices.ContainsFunc(fields, isConnectionSpecific) {
		return violation("a field describes the connection")
	}
	target := req.Header.Keep(path)
	if !message.IsToken(method) || !connect && !message.IsTarget(target) {
		return message.Malformed("invalid method or path")
	}
	if !connect {
		req.SetTarget(target)
	}
	if !addEndToEnd(&req.Header, joinCookies(fields)) {
		return message.ErrHeadTooLarge
	}
	if authority == "" {
		return req.TakeFields(nil)
	}
	return req.TakeFields(req.Header.Keep(authority))
}

func isConnectionSpecific(f hpack.HeaderField) bool {
	if f.Name == "te" {
		return !strings.EqualFold(f.Value, "trailers")
	}
	return f.Name != "content-length" && message.IsHopField([]byte(f.Name))
}

// joinCookies makes one field of them, as HTTP/1.1 needs (RFC 9113, section 8.2.3).
func joinCookies(fields []hpack.HeaderField) []hpack.HeaderField {
	var few [16]string
	cookies := few[:0]
	fields = slices.DeleteFunc(fields, func(f hpack.HeaderField) bool {
		if f.Name == "cookie" {
			cookies = append(cookies, f.Value)
		}
		return f.Name == "cookie"
	})
	if len(cookies) == 0 {
		return fields
	}
	return append(fields, hpack.HeaderField{Name: "cookie", Value: strings.Join(cookies, "; ")})
}

// head is the start of a response.
type head struct {
	status int
	length int64
	header message.Header
}

var responseNames = []string{":status"}

func (b *block) parseResponse() (h head, err error) {
	var pseudo [1]string
	fields, err := b.split(responseNames, pseudo[:])
	if err != nil {
		return h, err
	}
	status, ok := message.ParseDecimal(pseudo[0])
	h.status = int(status)
	interim := status < http.StatusOK
	if !ok || len(pseudo[0]) != 3 || status < http.StatusContinue || status == http.StatusSwitchingProtocols || interim && b.endsStream {
		return h, message.Malformed("invalid status")
	}
	if !addEndToEnd(&h.header, fields) {
		return h, message.ErrHeadTooLarge
	}
	h.length, err = contentLength(fields)
	return h, err
}

func (b *block) parseTrailer(trailer *message.Header) error {
	fields, err := b.split(nil, nil)
	switch {
	case err != nil:
		return err
	case !b.endsStream:
		return message.Malformed("trailers do not end the stream")
	case !addEndToEnd(trailer, fields):
		return message.ErrHeadTooLarge
	}
	return nil
}

func (c *conn) encode(name, value string) {
	// A credential stays out of the table, where its size would show to another client of a shared connection.
	sensitive := name == "authorization" || name == "proxy-authorization" || name == "cookie" || name == "set-cookie"
	_ = c.encoder.WriteField(hpack.HeaderField{Name: name, Value: value, Sensitive: sensitive}) // it writes to memory
}

func (c *conn) encodeFields(header *message.Header) {
	for _, f := range header.Fields() {
		if !message.IsHopField(f.Name) {
			c.encode(strings.ToLower(string(f.Name)), strings.Trim(string(f.Value), " \t"))
		}
	}
}

func (c *conn) encodeLength(length int64) {
	if length >= 0 {
		c.encode("content-length", strconv.FormatInt(length, 10))
	}
}
