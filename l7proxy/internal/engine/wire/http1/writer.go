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

// Writer gathers a message into as few writes as it can without ever holding bytes back. Between messages it has no buffer.
type Writer struct {
	// To is where messages go. Bodies may be spliced to a *netio.Stream.
	To io.Writer
	// Account, if set, pays for the larger buffer that a body in bulk takes.
	Account *budget.Account
	// Last has the sending direction of a *netio.Stream closed with the end of the message.
	Last bool

	buffer netio.Buffer
	buf    []byte // in buffer, unless a head has outgrown that
}

// use moves what is buffered to a buffer of the other size, or to a first one.
func (w *Writer) use(large bool) {
	buffer := netio.Borrow(large)
	buffer.Bill(w.Account)
	w.buf = append(buffer.Bytes()[:0], w.buf...)
	w.buffer.Return()
	w.buffer = buffer
}

func (w *Writer) release() {
	w.buf = nil
	w.buffer.Return()
}

// Request buffers a request's head.
func (w *Writer) Request(req *message.Request, host []byte, expects bool) {
	w.use(false)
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
	w.use(false)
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
	err := w.sendEnd()
	w.release()
	return err
}

// sendEnd is followed by release.
func (w *Writer) sendEnd() error {
	switch stream, ok := w.To.(*netio.Stream); {
	case !ok, len(w.buf) == 0:
		return w.send()
	case w.Last:
		return stream.WriteLast(w.buf)
	default:
		return stream.WriteBorrowed(w.buf, &w.buffer)
	}
}

func (w *Writer) send() (err error) {
	if len(w.buf) > 0 {
		_, err = w.To.Write(w.buf)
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
	defer w.release()
	ready, _ := body.(message.ReadyReader)
	from, _ := body.(netio.Splicer)
	to, _ := w.To.(*netio.Stream)
	splices := length >= netio.SpliceAbove && from != nil && to != nil && to.Splices() && from.Splices()
	bulk := length > int64(cap(w.buf)-len(w.buf)) && !splices
	for {
		arrived := ready != nil && ready.Ready()
		if splices && !arrived && length-total >= netio.SpliceAbove {
			spliced, err := to.SpliceFrom(w.buf, from, w.Account)
			total += int64(spliced)
			if err != nil {
				return total, errors.Join(err, w.send()) // which fails too, unless it was the body that did
			}
			if spliced > 0 {
				w.buf, bulk = w.buf[:0], false // a small read will wait for what is spliced next
				continue
			}
		}
		if cap(w.buf)-len(w.buf) < minRoom || !arrived {
			if err := w.send(); err != nil {
				return total, err
			}
		}
		w.resize(bulk)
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
			return total, w.sendEnd()
		case readErr != nil:
			return total, errors.Join(readErr, w.send())
		}
	}
}

// resize moves to a large buffer while data comes in bulk, and back when the stream turns quiet.
func (w *Writer) resize(bulk bool) {
	switch large := w.buffer.Large(); {
	case bulk && !large && len(w.buf) < netio.LargeBuffer-minRoom:
		w.use(true)
	case !bulk && large && len(w.buf) == 0, w.buf == nil:
		w.use(false)
	}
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
	fields, lines := header.Fields(), header.Lines()
	return appendEach(append(appendEach(buf, fields[:lines.From]), lines.Text...), fields[lines.To:])
}

func appendEach(buf []byte, fields []message.Field) []byte {
	for i := range fields {
		f := &fields[i]
		buf = append(append(buf, f.Name...), ':', ' ')
		buf = append(append(buf, f.Value...), '\r', '\n')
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
