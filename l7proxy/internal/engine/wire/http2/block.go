package http2

import (
	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// block is a header block that is being read.
type block struct {
	id            uint32 // zero between blocks
	endsStream    bool
	selfDependent bool
	timed         bool   // a read deadline runs
	text          []byte // in the reader's buffer, if it came in one frame
	paid          int
}

// A block of up to this many times the limit is decoded without being kept, so that only its stream fails.
const oversize = 4

func (c *conn) takeHeaders(f *frame) error {
	priority := 0
	if f.flags.Has(http2.FlagHeadersPriority) {
		priority = 5
	}
	if err := f.unpad(priority); err != nil {
		return err
	}
	b := &c.block
	b.id, b.endsStream, b.selfDependent = f.id, f.flags.Has(http2.FlagHeadersEndStream), priority > 0 && uint31(f.payload) == f.id
	return c.takeFragment(f.payload[priority:], f.flags.Has(http2.FlagHeadersEndHeaders))
}

func (c *conn) takeContinuation(f *frame) error {
	last := f.flags.Has(http2.FlagContinuationEndHeaders)
	if f.length < maxFrame/16 && !last {
		if err := c.countIdleFrame(); err != nil {
			return err
		}
	}
	return c.takeFragment(f.payload, last)
}

func (c *conn) takeFragment(fragment []byte, last bool) error {
	b := &c.block
	switch {
	case len(b.text)+len(fragment) > oversize*c.settings.HeaderBytes:
		return errCalm
	case last && b.text == nil:
		b.text = fragment
	default:
		b.text = append(b.text, fragment...)
		c.account.Keep(int64(cap(b.text) - b.paid))
		b.paid = cap(b.text)
	}
	if !last {
		return nil
	}
	defer c.endBlock()
	if b.timed {
		c.setReadDeadline(0)
	}
	s := c.streams[b.id]
	if s != nil && s.headed {
		return s.takeTrailer(b)
	}
	return c.role.takeHead(s, b)
}

func (c *conn) endBlock() {
	c.account.Keep(-int64(c.block.paid))
	c.block = block{}
}

// decode puts the block's fields in header. Every block must be decoded, since it changes the table.
func (c *conn) decode(s *section, header *message.Header, allowed uint8) error {
	s.header, s.allowed, s.room, s.length = header, allowed, c.settings.HeaderBytes, -1
	if c.block.selfDependent {
		s.fault = violation("the stream depends on itself")
	}
	err := c.decoder.decode(c.block.text, s, 2*oversize*c.settings.HeaderBytes) // Huffman codes grow by less than that
	c.effort += (c.decoder.copied + s.count) / bytesPerFrame
	s.end()
	return err
}

// skipBlock returns verdict, unless the block cannot be decoded.
func (c *conn) skipBlock(verdict error) error {
	if err := c.decode(&section{}, nil, 0); err != nil {
		return err
	}
	return verdict
}

func (s *Stream) takeTrailer(b *block) error {
	if s.received {
		return s.conn.skipBlock(streamError(s.id, http2.ErrCodeStreamClosed, nil))
	}
	var fields section
	if err := s.conn.decode(&fields, &s.trailer, ofTrailer); err != nil {
		return err
	}
	if fields.fault == nil && !b.endsStream {
		fields.fault = message.Malformed("trailers do not end the stream")
	}
	if fields.fault != nil {
		s.trailer.Reset()
		return streamError(s.id, http2.ErrCodeProtocol, fields.fault)
	}
	s.account.Charge(s.trailer.Excess())
	return s.takeEnd()
}
