package http1

import (
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// StatusPrefix starts every response.
const StatusPrefix = "HTTP/1.1 "

// ErrBodyLength means that a body did not have the length stated for it.
var ErrBodyLength = errors.New("body differs from its stated length")

// Writer gathers a message into as few writes as it can without ever holding bytes back.
type Writer struct {
	// Account, if set, pays for the larger buffer that a body in bulk takes.
	Account *budget.Account

	dst io.Writer
	own []byte
	buf []byte // own, or a larger one for the time being
}

// NewWriter returns a Writer on dst.
func NewWriter(dst io.Writer) *Writer {
	own := make([]byte, 0, netio.SmallBuffer)
	return &Writer{dst: dst, own: own, buf: own}
}

// Request buffers a request's head.
func (w *Writer) Request(req *message.Request, host []byte, expects bool) {
	buf := append(append(w.buf, req.Method...), ' ')
	if req.Method == http.MethodConnect {
		buf = append(buf, host...)
	} else {
		buf = req.AppendTarget(buf)
	}
	buf = append(append(append(buf, " HTTP/1.1\r\nHost: "...), host...), "\r\n"...)
	buf = appendUpgrade(appendFields(buf, &req.Header), req.Upgrade)
	if expects {
		buf = append(buf, "Expect: 100-continue\r\n"...)
	}
	if length := req.StatedLength(); length >= 0 || req.Body != nil {
		buf = appendLength(buf, length)
	}
	w.buf = endHead(buf)
}

// Response buffers a response's head. length is a Framing.Length, where UntilClose states none;
// connection is the value of Connection, if any.
func (w *Writer) Response(status int, header *message.Header, length int64, connection string, upgrade []byte) {
	buf := strconv.AppendInt(append(w.buf, StatusPrefix...), int64(status), 10)
	buf = append(append(append(buf, ' '), http.StatusText(status)...), "\r\n"...)
	buf = appendUpgrade(appendFields(buf, header), upgrade)
	if length != UntilClose {
		buf = appendLength(buf, length)
	}
	if connection != "" {
		buf = append(append(append(buf, "Connection: "...), connection...), "\r\n"...)
	}
	w.buf = endHead(buf)
}

func endHead(buf []byte) []byte { return append(buf, "\r\n"...) }

// Skip drops the first n buffered bytes, which the caller has already sent.
func (w *Writer) Skip(n int) { w.buf = w.buf[:copy(w.buf, w.buf[n:])] }

// Flush sends what is buffered.
func (w *Writer) Flush() error {
	err := w.send()
	w.buf = w.own
	return err
}

func (w *Writer) send() (err error) {
	if len(w.buf) > 0 {
		_, err = w.dst.Write(w.buf)
	}
	w.buf = w.buf[:0]
	return err
}

// Room around each read for a chunk's size line and its CRLF.
const (
	chunkPrefix = len("ffff\r\n")
	minRoom     = 512
)

// Body sends the buffered head and then body, framed as length says. It returns the bytes of body sent.
// If body fails, the message is left visibly incomplete.
func (w *Writer) Body(body io.Reader, length int64, trailer *message.Trailer) (total int64, err error) {
	var large *[netio.LargeBuffer]byte
	defer func() {
		w.buf = w.own
		netio.Repay(large, w.Account)
	}()
	ready, _ := body.(message.ReadyReader)
	bulk := length > netio.SmallBuffer
	for {
		if cap(w.buf)-len(w.buf) < minRoom || ready == nil || !ready.Ready() {
			if err := w.send(); err != nil {
				return total, err
			}
		}
		large = w.resize(large, bulk)
		n, filled, readErr := w.read(body, length == Chunked)
		total += int64(n)
		bulk = filled || n >= netio.SmallBuffer
		end := errors.Is(readErr, io.EOF)
		switch {
		case length >= 0 && (total > length || (end && total < length)):
			return total - int64(n), ErrBodyLength
		case end:
			if length == Chunked {
				w.buf = append(appendFields(append(w.buf, "0\r\n"...), trailer.Passed()), "\r\n"...)
			}
			return total, w.send()
		case readErr != nil:
			return total, errors.Join(readErr, w.send())
		}
	}
}

// resize moves to a borrowed buffer while data comes in bulk, and back when the stream turns quiet.
func (w *Writer) resize(large *[netio.LargeBuffer]byte, bulk bool) *[netio.LargeBuffer]byte {
	switch {
	case bulk && large == nil && len(w.buf) < netio.LargeBuffer-minRoom:
		large = netio.BorrowOn(w.Account)
		w.buf = append(large[:0], w.buf...)
	case !bulk && large != nil && len(w.buf) == 0:
		netio.Repay(large, w.Account)
		large, w.buf = nil, w.own
	}
	return large
}

// read adds one Read of body to the buffer, and reports whether that took all the room there was.
func (w *Writer) read(body io.Reader, chunked bool) (n int, filled bool, err error) {
	room := w.buf[len(w.buf):cap(w.buf)]
	room = room[:min(len(room), netio.LargeBuffer)]
	if chunked {
		room = room[chunkPrefix : len(room)-len("\r\n0\r\n\r\n")]
	}
	n, err = body.Read(room)
	switch {
	case !chunked:
		w.buf = w.buf[:len(w.buf)+n]
	case n > 0:
		w.buf = append(strconv.AppendInt(w.buf, int64(n), 16), "\r\n"...)
		w.buf = append(append(w.buf, room[:n]...), "\r\n"...)
	}
	return n, n == len(room), err
}

func appendFields(buf []byte, header *message.Header) []byte {
	for _, f := range header.Fields() {
		if !message.IsHopField(f.Name) {
			buf = append(append(buf, f.Name...), ": "...)
			buf = append(append(buf, f.Value...), "\r\n"...)
		}
	}
	return buf
}

func appendUpgrade(buf, protocol []byte) []byte {
	if protocol == nil {
		return buf
	}
	return append(append(append(buf, "Connection: Upgrade\r\nUpgrade: "...), protocol...), "\r\n"...)
}

func appendLength(buf []byte, length int64) []byte {
	if length == Chunked {
		return append(buf, "Transfer-Encoding: chunked\r\n"...)
	}
	return append(strconv.AppendInt(append(buf, "Content-Length: "...), length, 10), "\r\n"...)
}
