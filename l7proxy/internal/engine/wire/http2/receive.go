package http2

import (
	"time"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

var (
	errProtocol    error = http2.ConnectionError(http2.ErrCodeProtocol)
	errFlowControl error = http2.ConnectionError(http2.ErrCodeFlowControl)
	errBodyLength        = message.Malformed("the body differs from its Content-Length")
)

// dispatch needs the lock, as does all that it calls.
func (c *conn) dispatch(frame http2.Frame) error {
	switch f := frame.(type) {
	case *http2.DataFrame:
		return c.takeData(f)
	case *http2.HeadersFrame:
		c.block.begin(f)
		c.decoder.SetEmitEnabled(true)
		return c.takeFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.ContinuationFrame:
		if len(f.HeaderBlockFragment()) < maxFrame/16 && !f.HeadersEnded() {
			if err := c.countIdleFrame(); err != nil {
				return err
			}
		}
		return c.takeFragment(f.HeaderBlockFragment(), f.HeadersEnded())
	case *http2.WindowUpdateFrame:
		return c.takeWindow(f.StreamID, int(f.Increment))
	}
	if err := c.takeControl(frame); err != nil {
		return err
	}
	return c.countIdleFrame()
}

func (c *conn) takeControl(frame http2.Frame) error {
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		return c.takeSettings(f)
	case *http2.PingFrame:
		if !f.IsAck() {
			return c.framer.WritePing(true, f.Data)
		}
	case *http2.RSTStreamFrame:
		if c.isIdle(f.StreamID) {
			return errProtocol
		}
		if s := c.streams[f.StreamID]; s != nil {
			if s.premature && f.ErrCode == http2.ErrCodeRefusedStream && s.id/2 >= c.peerStreams {
				s.end(ErrUnprocessed)
			}
			s.end(&ResetError{Code: f.ErrCode})
			s.notify()
		}
	case *http2.PriorityFrame:
		if f.StreamDep == f.StreamID {
			return streamError(f.StreamID, http2.ErrCodeProtocol, nil)
		}
	case *http2.GoAwayFrame:
		c.role.goneAway(f.LastStreamID)
	case *http2.PushPromiseFrame:
		return errProtocol
	}
	return nil
}

func (c *conn) takeSettings(f *http2.SettingsFrame) error {
	if f.IsAck() {
		return nil
	}
	if !c.greeted {
		c.greeted = true
		c.setReadDeadline(time.Time{})
	}
	window := c.peerWindow
	err := f.ForeachSetting(func(s http2.Setting) error {
		switch s.ID {
		case http2.SettingInitialWindowSize:
			window = int(s.Val)
		case http2.SettingMaxConcurrentStreams:
			c.peerStreams = s.Val
		case http2.SettingHeaderTableSize:
			c.encoder.SetMaxDynamicTableSize(s.Val)
		}
		return s.Valid()
	})
	if err != nil {
		return err
	}
	for _, s := range c.streams {
		s.sendWindow += window - c.peerWindow
		if s.sendWindow > maxWindow {
			return errFlowControl
		}
		s.changed.Broadcast()
	}
	c.peerWindow = window
	return c.framer.WriteSettingsAck()
}

func (c *conn) takeWindow(id uint32, increment int) error {
	if id == 0 {
		c.sendWindow += increment
		if c.sendWindow > maxWindow {
			return errFlowControl
		}
		c.wakeNext()
		return nil
	}
	if c.isIdle(id) {
		return errProtocol
	}
	if s := c.streams[id]; s != nil {
		s.sendWindow += increment
		if s.sendWindow > maxWindow {
			return streamError(id, http2.ErrCodeFlowControl, nil)
		}
		s.changed.Broadcast()
	}
	return nil
}

func (c *conn) takeData(f *http2.DataFrame) error {
	id, data := f.StreamID, f.Data()
	if c.isIdle(id) {
		return errProtocol
	}
	c.unrenewed += int(f.Length)
	if c.unrenewed >= c.settings.ConnectionWindow/4 {
		c.grant(0, c.unrenewed)
		c.unrenewed = 0
	}
	if len(data) > 0 {
		c.countUsefulFrame()
	} else if !f.StreamEnded() {
		if err := c.countIdleFrame(); err != nil {
			return err
		}
	}
	s := c.streams[id]
	switch {
	case s == nil && id <= c.lastReset:
		return nil
	case s == nil, s.received:
		return streamError(id, http2.ErrCodeStreamClosed, nil)
	case !s.headed:
		return streamError(id, http2.ErrCodeProtocol, message.Malformed("data before the head"))
	case int(f.Length) > s.receiveWindow:
		return streamError(id, http2.ErrCodeFlowControl, nil)
	case s.left >= 0 && int64(len(data)) > s.left:
		return streamError(id, http2.ErrCodeProtocol, errBodyLength)
	case s.account.WasShed():
		return streamError(id, http2.ErrCodeEnhanceYourCalm, errCancelled)
	}
	s.receiveWindow -= int(f.Length)
	s.renew(int(f.Length) - len(data)) // padding
	if s.left >= 0 {
		s.left -= int64(len(data))
	}
	if s.readErr == nil {
		s.inbox.write(data, s.account)
		s.changed.Broadcast()
	}
	if f.StreamEnded() {
		return s.takeEnd()
	}
	return nil
}

// takeFragment decodes a block that is too large as well, without keeping it, so that only its stream fails.
func (c *conn) takeFragment(fragment []byte, last bool) error {
	b := &c.block
	b.wireBytes += len(fragment)
	if b.wireBytes > b.wireLimit() {
		return http2.ConnectionError(http2.ErrCodeEnhanceYourCalm)
	}
	// The framer and the decoder keep what they have grown to. Until the block ends, so do its fields.
	if held := 3 * b.wireBytes; held > connectionCost/2+b.paid {
		c.Account.Keep(int64(held - b.paid))
		b.paid = held
	}
	_, err := c.decoder.Write(fragment)
	if err == nil && last {
		err = c.decoder.Close()
	}
	if err != nil {
		return http2.ConnectionError(http2.ErrCodeCompression)
	}
	c.decoder.SetEmitEnabled(!b.tooLarge())
	if !last {
		return nil
	}
	defer b.end()
	if b.timed {
		c.setReadDeadline(time.Time{})
	}
	s := c.streams[b.id]
	if s != nil && s.headed {
		return s.takeTrailer(b)
	}
	return c.role.takeHead(s, b)
}

func (s *Stream) takeTrailer(b *block) error {
	if s.received {
		return streamError(s.id, http2.ErrCodeStreamClosed, nil)
	}
	if err := b.parseTrailer(&s.trailer); err != nil {
		return streamError(s.id, http2.ErrCodeProtocol, err)
	}
	s.account.Charge(s.trailer.Excess())
	return s.takeEnd()
}

func (s *Stream) takeEnd() error {
	if s.left > 0 {
		return streamError(s.id, http2.ErrCodeProtocol, errBodyLength)
	}
	s.received = true
	s.settle()
	s.changed.Broadcast()
	return nil
}
