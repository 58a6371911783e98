package http2

import (
	"bytes"
	"net/http"
	"slices"
	"strconv"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// kind is what a field's name makes of it.
type kind uint8

const (
	method kind = iota
	scheme
	authority
	path
	protocol
	status

	ordinary
	underscored
	cookie
	contentLength
	te
	hop
	badName

	// These are added to any of the others: for space around the value, and for a control character in it.
	padded, badValue kind = 0x40, 0x80
)

var kindNames = [...][]byte{
	method: []byte(":method"), scheme: []byte(":scheme"), authority: []byte(":authority"), path: []byte(":path"),
	protocol: []byte(":protocol"), status: []byte(":status"),
	cookie: []byte("cookie"), contentLength: []byte("content-length"), te: []byte("te"),
}

func kindOf(name []byte) kind {
	known := slices.IndexFunc(kindNames[:], func(known []byte) bool { return bytes.Equal(known, name) })
	n, spelling := message.ScanToken(name)
	switch {
	case len(name) > 0 && known >= 0:
		return kind(known)
	case n == 0, n < len(name), spelling&message.Capitalised != 0:
		return badName
	case message.IsHopField(name):
		return hop
	case spelling&message.Underscored != 0:
		return underscored
	}
	return ordinary
}

// The pseudo-headers that each kind of section may have.
const (
	ofRequest  = 1<<method | 1<<scheme | 1<<authority | 1<<path | 1<<protocol
	ofResponse = 1 << status
	ofTrailer  = 0
)

// A block has at most this many fields. Each cookie may be a field of its own, and they are joined.
const maxBlockFields = 4 * message.MaxFields

// Violation is a request that RFC 9113 calls malformed, whose stream must be reset.
type Violation struct{ error }

func (v Violation) Unwrap() error { return v.error }

func violation(reason string) error { return Violation{message.Malformed(reason)} }

// section takes the fields of one block.
type section struct {
	header  *message.Header // gets the end-to-end fields; nil to drop all
	allowed uint8           // the pseudo-headers that may still come
	room    int             // in bytes, as HTTP/1.1 would write the fields
	count   int
	fault   error

	pseudo [ordinary][]byte
	// cookies, if set, is where they are joined, as HTTP/1.1 needs (RFC 9113, section 8.2.3).
	cookies            *bytes.Buffer
	hasCookies         bool
	length             int64 // -1 if there is none
	lengthErr          error
	connectionSpecific bool
}

func (s *section) take(f *field) {
	s.room -= len(f.text)
	s.count++
	switch kind := f.kind &^ padded; {
	case s.header == nil:
	case s.room < 0, s.count > maxBlockFields:
		s.fault, s.header = message.ErrHeadTooLarge, nil
	case s.fault != nil:
	case f.kind >= badValue:
		s.fault = violation("control character in a field value")
	case kind == badName:
		s.fault = violation("invalid field name")
	case kind >= ordinary:
		s.allowed = 0
		s.takeRegular(kind, f)
	case s.allowed&(1<<kind) == 0, len(f.value()) == 0:
		s.fault = violation("misplaced, repeated or empty pseudo-header")
	default:
		s.allowed &^= 1 << kind
		s.pseudo[kind] = s.header.Keep(f.value())
	}
}

func (s *section) takeRegular(kind kind, f *field) {
	var spelling message.Spelling
	switch kind {
	case underscored:
		spelling = message.Underscored
	case cookie:
		if s.cookies == nil {
			break
		}
		if s.hasCookies {
			s.cookies.WriteString("; ")
		}
		s.cookies.Write(message.TrimSpace(f.value()))
		s.hasCookies = true
		return
	case contentLength:
		if s.lengthErr == nil {
			s.length, s.lengthErr = message.ParseLength(message.TrimSpace(f.value()), s.length)
		}
		return
	case te:
		s.connectionSpecific = s.connectionSpecific || !message.EqualFold(message.TrimSpace(f.value()), "trailers")
	case hop:
		s.connectionSpecific = true
		return
	}
	if f.kind&padded == 0 {
		s.header.AddLine(f.text, f.middle, spelling)
	} else {
		s.header.Adopt(s.header.Keep(f.name()), s.header.Keep(message.TrimSpace(f.value())), spelling)
	}
}

// end completes the header, and sets the fault if that is too large.
func (s *section) end() {
	if s.hasCookies {
		if s.fault == nil {
			s.header.Adopt(kindNames[cookie], s.header.Keep(s.cookies.Bytes()), 0)
		}
		s.cookies.Reset()
		trim(s.cookies)
	}
	if s.fault == nil && s.header != nil && len(s.header.Fields()) > message.MaxFields {
		s.fault = message.ErrHeadTooLarge
	}
}

// asRequest fills req, but for its Body. Its ContentLength is the one stated, or -1.
// An extended CONNECT becomes the upgrade that it stands for.
func (s *section) asRequest(req *message.Request, endsStream bool) error {
	req.Version = message.HTTP2
	if s.fault != nil {
		return s.fault
	}
	req.Method, req.ContentLength = message.Method(s.pseudo[method]), s.length
	connect, extended, target := req.Method == http.MethodConnect, s.pseudo[protocol] != nil, s.pseudo[path]
	tunnel := connect && !extended
	switch {
	case req.Method == "", extended && !connect, tunnel != (s.pseudo[scheme] == nil), tunnel != (target == nil),
		connect && s.pseudo[authority] == nil:
		return violation("a pseudo-header is missing, or does not go with the method")
	case s.lengthErr != nil:
		return Violation{s.lengthErr}
	case endsStream && s.length > 0:
		return Violation{errBodyLength}
	case s.connectionSpecific:
		return violation("a field describes the connection")
	case !message.IsToken(s.pseudo[method]), !tunnel && !message.IsTarget(target):
		return message.Malformed("invalid method or path")
	case extended && !message.IsToken(s.pseudo[protocol]):
		return message.Malformed("invalid protocol")
	case extended:
		req.Method, req.Upgrade = http.MethodGet, s.pseudo[protocol]
	}
	req.SetTarget(target)
	return req.TakeFields(s.pseudo[authority])
}

// asResponse returns the status.
func (s *section) asResponse(endsStream bool) (int, error) {
	if s.fault != nil {
		return 0, s.fault
	}
	code, ok := message.ParseDecimal(s.pseudo[status])
	interim := code < http.StatusOK
	if !ok || len(s.pseudo[status]) != 3 || code < http.StatusContinue || code == http.StatusSwitchingProtocols || interim && endsStream {
		return 0, message.Malformed("invalid status")
	}
	return int(code), s.lengthErr
}

// encode adds a field to the block that has been begun.
func (c *conn) encode(name, value []byte) { c.pending = c.encoder.field(c.pending, name, value) }

func (c *conn) encodeStatus(code int) {
	if code == http.StatusOK {
		c.pending = append(c.pending, indexed|status200Index)
	} else {
		c.encode(kindNames[status], strconv.AppendInt(c.text[:0], int64(code), 10))
	}
}

func (c *conn) encodeFields(header *message.Header, length int64) {
	for _, f := range header.Fields() {
		c.encode(f.Name, message.TrimSpace(f.Value))
	}
	if length >= 0 {
		c.pending = c.encoder.length(c.pending, length)
	}
}
