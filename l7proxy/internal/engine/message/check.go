package message

import (
	"errors"
	"net/http"
)

// These checks serve HTTP/1.1 and HTTP/2 alike.

// MaxFields is the most fields that a header or trailer section may have.
const MaxFields = 256

// ErrMalformed marks errors in reading a message that are its sender's fault.
var ErrMalformed = errors.New("malformed message")

// Error is a violation of the protocol or of a limit. It matches ErrMalformed.
type Error struct {
	Status int // what to tell a client that sent it
	Reason string
}

func (e *Error) Error() string { return e.Reason }

// Is makes every Error match ErrMalformed.
func (e *Error) Is(target error) bool { return target == ErrMalformed }

// Malformed returns an Error that earns a client 400.
func Malformed(reason string) error { return &Error{http.StatusBadRequest, reason} }

// ErrHeadTooLarge is for too many bytes or too many fields.
var ErrHeadTooLarge = &Error{http.StatusRequestHeaderFieldsTooLarge, "header section is too large"}

// ParseLength reads a Content-Length. earlier is that of a field before it, or negative.
func ParseLength(value []byte, earlier int64) (int64, error) {
	length, ok := ParseDecimal(value)
	if !ok || earlier >= 0 {
		return 0, Malformed("invalid or repeated Content-Length")
	}
	return length, nil
}

// ParseDecimal takes digits and nothing else.
func ParseDecimal(digits []byte) (n int64, ok bool) {
	for i := range len(digits) {
		if digits[i] < '0' || digits[i] > '9' {
			return 0, false
		}
		n = n*10 + int64(digits[i]-'0')
	}
	return n, len(digits) > 0 && len(digits) <= 18
}

// TakeFields moves Host and Expect out of the header. authority is what the request names apart from Host, if anything.
// r's Version must be set.
func (r *Request) TakeFields(authority []byte) (err error) {
	host, hasHost := r.Header.Take("host")
	r.Host = host
	for value := range r.Header.Values("expect") {
		if EqualFold(value, "100-continue") {
			r.Expects = true
		} else {
			err = &Error{http.StatusExpectationFailed, "unsupported expectation"}
		}
	}
	r.Header.Del("expect")
	required := r.Version == HTTP11 || r.Version == HTTP2 && authority == nil
	switch {
	case r.Header.Has("host"), !hasHost && required:
		return Malformed("a request needs exactly one Host")
	case hasHost && !IsHost(r.Host), authority != nil && !IsHost(authority):
		return Malformed("invalid Host")
	case authority == nil:
	case hasHost && r.Version == HTTP2 && !EqualFold(r.Host, authority):
		return Malformed("Host differs from :authority")
	default:
		r.Host = authority
	}
	return err
}
