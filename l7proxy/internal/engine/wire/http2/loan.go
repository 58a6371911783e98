package http2

import (
	"errors"
	"io"
	"time"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

const (
	// With its header, a frame of a loan fills a TLS record.
	loanFrame = maxFrame - frameHeaderSize
	// A loan has room for one header before its data.
	minLoan, maxLoan = 2 * loanFrame, 4 * loanFrame
)

// loan is a stream's data that is written from the buffer that it was read into, which saves a copy.
type loan struct {
	buffer netio.Buffer
	id     uint32
	size   int // zero for no loan
	after  int // how much of the batch goes before it
}

// Send writes all of body, and then trailer. length is what body is expected to have, or negative.
func (s *Stream) Send(body io.Reader, length int64, trailer *message.Trailer) (total int64, err error) {
	// A client that gives no window is not to hold a large buffer for it.
	buffer := netio.Borrow(length > netio.SmallBuffer && s.canSend(int(min(length, minLoan))))
	defer buffer.Return()
	for {
		buffer.Bill(s.account)
		room := buffer.Bytes()[frameHeaderSize:]
		room = room[:min(len(room), maxLoan)]
		n, readErr := body.Read(room)
		end := errors.Is(readErr, io.EOF)
		lent := !end && n >= minLoan && s.lend(&buffer, n)
		if !lent && (n > 0 || end) {
			if err := s.Write(room[:n], end, trailer); err != nil {
				return total, err
			}
		}
		total += int64(n)
		switch bulk := n >= netio.SmallBuffer-frameHeaderSize; {
		case end:
			return total, nil
		case readErr != nil:
			return total, readErr
		case lent, bulk != buffer.Large():
			buffer.Return()
			buffer = netio.Borrow(bulk)
		}
	}
}

func (s *Stream) canSend(size int) bool {
	s.conn.mu.Lock()
	defer s.conn.mu.Unlock()
	return min(s.sendWindow, s.conn.sendWindow) >= size && len(s.conn.waiting) == 0
}

// lend takes buffer and leaves it zero, unless the windows lack room for all of its data.
func (s *Stream) lend(buffer *netio.Buffer, size int) bool {
	c := s.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	fits := func() bool { return s.writeErr == nil && min(s.sendWindow, c.sendWindow) >= size }
	var stall *time.Timer
	for fits() && !c.maySend(s) {
		if stall == nil {
			stall = s.watch()
		}
		s.changed.Wait()
	}
	stop(stall)
	if !fits() {
		return false
	}
	buffer.Bill(c.account)
	c.reserve()
	c.loan, *buffer = loan{*buffer, s.id, size, len(c.pending)}, netio.Buffer{}
	s.sendWindow -= size
	c.sendWindow -= size
	c.countUsefulFrame()
	c.send()
	return true
}

// write sends a batch with l in its place. Each header overwrites the end of the frame before it.
func (l *loan) write(wire *netio.Stream, batch []byte) error {
	_, err := wire.WriteAhead(batch[:l.after], l.size > 0)
	for sent := 0; sent < l.size && err == nil; sent += loanFrame {
		n := min(l.size-sent, loanFrame)
		frame := l.buffer.Bytes()[sent:][:frameHeaderSize+n]
		appendFrameHeader(frame[:0], http2.FrameData, 0, l.id, n)
		_, err = wire.WriteAhead(frame, sent+n < l.size)
	}
	if err == nil {
		_, err = wire.WriteAhead(batch[l.after:], false)
	}
	return err
}
