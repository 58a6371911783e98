package http1

import (
	"bytes"
	"errors"
	"io"
	"strconv"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

const (
	maxTrailerBytes = 16 << 10
	maxLine         = 4 << 10
	// maxExtensionBytes bounds chunk extensions, which are dropped, beyond the data that they came with.
	maxExtensionBytes = 16 << 10
)

type bodyState uint8

const (
	bodyDone bodyState = iota
	inData
	atChunkSize
	atChunkEnd
	inTrailer
)

// Body decodes one message's body. It returns io.EOF together with the last bytes where it can,
// and after a timeout it can be read again. The zero Body is empty.
type Body struct {
	src       *netio.Reader
	trailer   *message.Header
	framing   int64
	state     bodyState
	left      int64 // of the body or the current chunk
	extension int64
	section   []byte
	err       error
}

// Reset starts a body whose Framing.Length is length. Its trailers go to trailer.
func (b *Body) Reset(src *netio.Reader, length int64, trailer *message.Header) {
	*b = Body{src: src, trailer: trailer, framing: length, state: inData, left: length}
	switch length {
	case 0:
		b.state = bodyDone
	case Chunked:
		b.state = atChunkSize
	}
}

// Done reports whether the whole body has been read.
func (b *Body) Done() bool { return b.state == bodyDone }

// Ready reports whether Read would return without waiting.
func (b *Body) Ready() bool {
	b.advance()
	if b.state == inData && b.framing != UntilClose && b.left < netio.SpliceAbove && len(b.src.Buffered()) == 0 {
		b.src.Prefill() // so that a short body goes out in one write
	}
	return b.err != nil || b.state == bodyDone || (b.state == inData && len(b.src.Buffered()) > 0)
}

func (b *Body) Read(p []byte) (int, error) {
	if err := b.awaitData(); err != nil || len(p) == 0 {
		return 0, err
	}
	if b.framing == UntilClose {
		n, err := b.src.Read(p)
		if errors.Is(err, io.EOF) {
			b.state = bodyDone
		}
		return n, err
	}
	n, err := b.src.Read(p[:min(int64(len(p)), b.left)])
	b.left -= int64(n)
	if b.left > 0 {
		return n, unexpected(err)
	}
	b.state = bodyDone
	if b.framing == Chunked {
		b.state = atChunkEnd
		b.advance()
	}
	if b.state == bodyDone {
		return n, io.EOF
	}
	return n, nil
}

// Splices implements netio.Splicer. Only a body of stated length does.
func (b *Body) Splices() bool { return b.framing > 0 && b.src.Splices() }

// Splice implements netio.Splicer.
func (b *Body) Splice(pipe *netio.Pipe) (int, error) {
	if !b.Splices() {
		return 0, nil
	}
	n, err := b.src.SpliceUpTo(pipe, b.left)
	b.left -= int64(n)
	if b.left == 0 {
		b.state = bodyDone
	}
	return n, err
}

func (b *Body) awaitData() error {
	for {
		b.advance()
		switch {
		case b.err != nil:
			return b.err
		case b.state == bodyDone:
			return io.EOF
		case b.state == inData:
			return nil
		}
		if err := b.src.Fill(); err != nil {
			return unexpected(err)
		}
	}
}

// advance consumes the chunk framing that has arrived, a whole line at a time.
func (b *Body) advance() {
	if b.state == inData || b.state == bodyDone {
		return
	}
	defer b.src.Settle()
	for b.err == nil && b.state != inData && b.state != bodyDone {
		buffered := b.src.Buffered()
		if b.state == atChunkEnd && len(buffered) > 0 && buffered[0] != '\r' {
			b.err = errChunkOverrun
			return
		}
		newline := bytes.IndexByte(buffered[:min(len(buffered), maxLine)], '\n')
		if newline < 0 {
			if len(buffered) >= maxLine {
				b.err = message.Malformed("chunk size or trailer line is too long")
			}
			return
		}
		b.src.Discard(newline + 1)
		if newline == 0 || buffered[newline-1] != '\r' {
			b.err = errLineEnding
			return
		}
		b.err = b.takeLine(buffered[:newline-1])
	}
}

var errChunkOverrun = message.Malformed("chunk is longer than its size")

func (b *Body) takeLine(line []byte) error {
	switch b.state {
	case atChunkSize:
		return b.takeChunkSize(line)
	case inTrailer:
		return b.takeTrailerLine(line)
	}
	if len(line) > 0 {
		return errChunkOverrun
	}
	b.state = atChunkSize
	return nil
}

func (b *Body) takeChunkSize(line []byte) error {
	digits, extension := cut(line, ';')
	size, err := strconv.ParseUint(string(digits), 16, 60)
	if err != nil || len(digits) > 16 || !message.IsFieldValue(extension) {
		return message.Malformed("invalid chunk size")
	}
	b.extension = max(b.extension+int64(len(extension))-int64(size), 0)
	if b.extension > maxExtensionBytes {
		return message.Malformed("too many chunk extensions")
	}
	b.left = int64(size)
	b.state = inData
	if size == 0 {
		b.state = inTrailer
	}
	return nil
}

func (b *Body) takeTrailerLine(line []byte) error {
	if len(line) > 0 {
		b.section = append(append(b.section, line...), "\r\n"...)
		if len(b.section) > maxTrailerBytes {
			return message.ErrHeadTooLarge
		}
		return nil
	}
	if len(b.section) > 0 {
		if err := parseFields(b.section, b.trailer, &hopFields{}); err != nil {
			return err
		}
	}
	b.state = bodyDone
	return nil
}
