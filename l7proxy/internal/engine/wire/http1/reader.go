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

var headEnd = []byte("\r\n\r\n")

// maxOrdinaryHead is the most that is read at no charge.
const maxOrdinaryHead = 2 * netio.SmallBuffer

// PeekHead returns buffered bytes that start with a whole head, or nil. The parser finds its end, which saves a search.
func PeekHead(r *netio.Reader, limit int) []byte {
	buffered := r.Buffered()
	if len(buffered) <= min(limit, maxOrdinaryHead) && bytes.HasSuffix(buffered, headEnd) && buffered[0] != '\r' {
		return buffered
	}
	return findHead(buffered, limit)
}

func findHead(buffered []byte, limit int) []byte {
	end := bytes.Index(buffered[:min(len(buffered), limit, maxOrdinaryHead)], headEnd)
	if end < 0 || buffered[0] == '\r' {
		return nil
	}
	return buffered[:end+len(headEnd)]
}

// ReadHead appends a start line and its fields to dst, which is empty, up to and including the empty line.
// One empty line before the start line is skipped. account is charged for a head that is larger than most.
func ReadHead(r *netio.Reader, dst []byte, limit int, account *budget.Account) ([]byte, error) {
	if len(r.Buffered()) == 0 {
		if err := r.Fill(); err != nil {
			return dst, err
		}
	}
	defer r.Settle()
	if head := findHead(r.Buffered(), limit); head != nil {
		r.Discard(len(head))
		return append(dst, head...), nil
	}
	head, err := readSection(r, dst, limit, account)
	if err == nil && len(head) == len("\r\n") {
		return readSection(r, dst, limit, account)
	}
	return head, err
}

// readSection appends lines to dst up to and including an empty one. dst may end in part of a line.
func readSection(r *netio.Reader, dst []byte, limit int, account *budget.Account) ([]byte, error) {
	for paid := maxOrdinaryHead; ; {
		buffered := r.Buffered()
		newline := bytes.IndexByte(buffered, '\n')
		if newline >= 0 {
			buffered = buffered[:newline+1]
		}
		dst = append(dst, buffered...)
		r.Discard(len(buffered))
		if cap(dst) > paid {
			account.Charge(2 * int64(cap(dst)-paid)) // it is written out again
			paid = cap(dst)
		}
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
