// Package http1 reads and writes HTTP/1.1 messages (RFC 9112) without allocating.
//
// It is strict, because a proxy that frames a message differently from its backend can be made to
// smuggle requests: lines end in CRLF, fields do not fold, and a length is stated once. Messages
// are always written afresh, so no framing that a peer chose reaches the next hop.
//
// It touches only the readers and writers that it is given.
package http1

import (
	"bytes"
	"errors"
	"io"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

var errLineEnding = message.Malformed("line does not end in CRLF")

// ErrNotHTTP is for a first line that no HTTP client would send, such as a damaged HTTP/2 preface.
var ErrNotHTTP = message.Malformed("invalid request line")

// Reader buffers a connection. After a timeout it can be read again.
type Reader struct {
	src        io.Reader
	buf        []byte
	start, end int
}

// NewReader returns a Reader on src.
func NewReader(src io.Reader) *Reader {
	return &Reader{src: src, buf: make([]byte, netio.SmallBuffer)}
}

// Buffered returns the bytes that have arrived and have not been consumed.
func (r *Reader) Buffered() []byte { return r.buf[r.start:r.end] }

// Fill waits for more bytes. It returns io.ErrShortBuffer if there is no room for any.
func (r *Reader) Fill() error {
	r.end = copy(r.buf, r.Buffered())
	r.start = 0
	if r.end == len(r.buf) {
		return io.ErrShortBuffer
	}
	n, err := r.src.Read(r.buf[r.end:])
	r.end += n
	if n > 0 {
		return nil
	}
	return err
}

func (r *Reader) Read(p []byte) (int, error) {
	if r.start == r.end {
		if len(p) >= len(r.buf) {
			return r.src.Read(p)
		}
		if err := r.Fill(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.Buffered())
	r.start += n
	return n, nil
}

// HasHead reports whether ReadHead would return without waiting.
func (r *Reader) HasHead() bool {
	buffered := r.Buffered()
	if len(buffered) == 0 || buffered[0] == '\r' {
		return false
	}
	return bytes.HasSuffix(buffered, []byte("\r\n\r\n")) || bytes.Contains(buffered, []byte("\r\n\r\n"))
}

// ReadHead appends a start line and its fields to dst, up to and including the empty line.
// One empty line before the start line is skipped. account is charged for a head that outgrows the buffer.
func (r *Reader) ReadHead(dst []byte, limit int, account *budget.Account) ([]byte, error) {
	head, err := r.readSection(dst, limit, account)
	if err == nil && len(head) == len(dst)+len("\r\n") {
		return r.readSection(dst, limit, account)
	}
	return head, err
}

// readSection appends lines to dst up to and including an empty one. dst may end in part of a line.
func (r *Reader) readSection(dst []byte, limit int, account *budget.Account) ([]byte, error) {
	for paid := 2 * len(r.buf); ; {
		buffered := r.Buffered()
		newline := bytes.IndexByte(buffered, '\n')
		if newline >= 0 {
			buffered = buffered[:newline+1]
		}
		dst = append(dst, buffered...)
		r.start += len(buffered)
		switch n := len(dst); {
		case n > limit:
			return dst, message.ErrHeadTooLarge
		case newline >= 0 && (n < 2 || dst[n-2] != '\r'):
			return dst, errLineEnding
		case newline >= 0 && (n == 2 || dst[n-3] == '\n'):
			return dst, nil
		case newline >= 0:
			continue
		case n > 0 && dst[0] != '\r' && !message.IsToken(dst[:1]):
			return dst, message.Malformed("not an HTTP message") // such as a TLS handshake, which would never end a line
		}
		if cap(dst) > paid {
			account.Charge(2 * int64(cap(dst)-paid)) // it is written out again
			paid = cap(dst)
		}
		if err := r.Fill(); err != nil {
			if len(dst) > 0 {
				err = unexpected(err)
			}
			return dst, err
		}
	}
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
