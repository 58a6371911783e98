package http2

import (
	"encoding/binary"
	"slices"

	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

var (
	errProtocol    error = http2.ConnectionError(http2.ErrCodeProtocol)
	errFlowControl error = http2.ConnectionError(http2.ErrCodeFlowControl)
	errCalm        error = http2.ConnectionError(http2.ErrCodeEnhanceYourCalm)
	errBodyLength        = message.Malformed("the body differs from its Content-Length")
)

// dispatch needs the lock, as does all that it calls.
func (c *conn) dispatch(f *frame) error {
	switch f.kind {
	case http2.FrameData:
		return c.takeData(f)
	case http2.FrameHeaders:
		return c.takeHeaders(f)
	case http2.FrameContinuation:
		return c.takeContinuation(f)
	case http2.FrameWindowUpdate:
		return c.takeWindow(f.id, int(uint31(f.payload)))
	}
	if err := c.takeControl(f); err != nil {
		return err
	}
	return c.countIdleFrame()
}

func (c *conn) takeControl(f *frame) error {
	switch f.kind {
	case http2.FrameSettings:
		return c.takeSettings(f)
	case http2.FramePing:
		if !f.flags.Has(http2.FlagPingAck) {
			c.sendFrame(http2.FramePing, http2.FlagPingAck, 0, f.payload)
		}
	case http2.FrameRSTStream:
		if c.isIdle(f.id) {
			return errProtocol
		}
		if s, code := c.streams[f.id], http2.ErrCode(binary.BigEndian.Uint32(f.payload)); s != nil {
			if s.premature && code == http2.ErrCodeRefusedStream && s.id/2 >= c.peerStreams {
				s.end(ErrUnprocessed)
			}
			s.end(&ResetError{Code: code})
			s.notify()
		}
	case http2.FramePriority:
		if uint31(f.payload) == f.id {
			return streamError(f.id, http2.ErrCodeProtocol, nil)
		}
	case http2.FrameGoAway:
		c.role.goneAway(uint31(f.payload))
	}
	return nil
}

func (c *conn) takeSettings(f *frame) error {
	if f.flags.Has(http2.FlagSettingsAck) {
		return nil
	}
	if !c.greeted {
		c.greeted = true
		c.setReadDeadline(0)
		c.flushed.Broadcast()
	}
	window := c.peerWindow
	for p := range slices.Chunk(f.payload, 6) {
		s := http2.Setting{ID: http2.SettingID(binary.BigEndian.Uint16(p)), Val: binary.BigEndian.Uint32(p[2:])}
		if err := s.Valid(); err != nil {
			return err
		}
		switch s.ID {
		case http2.SettingInitialWindowSize:
			window = int(s.Val)
		case http2.SettingMaxConcurrentStreams:
			c.peerStreams = s.Val
		case http2.SettingEnableConnectProtocol:
			c.peerUpgrades = s.Val == 1
		case http2.SettingHeaderTableSize:
			c.encoder.resize(int(min(s.Val, tableSize)))
		}
	}
	for _, s := range c.streams {
		s.sendWindow += window - c.peerWindow
		if s.sendWindow > maxWindow {
			return errFlowControl
		}
		s.changed.Broadcast()
	}
	c.peerWindow = window
	c.sendFrame(http2.FrameSettings, http2.FlagSettingsAck, 0, nil)
	return nil
}

func (c *conn) takeWindow(id uint32, increment int) error {
	if increment == 0 {
		return streamError(id, http2.ErrCodeProtocol, nil) // which for the connection's own window ends the connection
	}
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
	return nil // not counted as idle: a client may send one for each read of a download that has long been written
}

func (c *conn) takeData(f *frame) error {
	if err := f.unpad(0); err != nil {
		return err
	}
	id, data, last := f.id, f.payload, f.flags.Has(http2.FlagDataEndStream)
	if c.isIdle(id) {
		return errProtocol
	}
	c.unrenewed += f.length
	if c.unrenewed >= c.settings.ConnectionWindow/4 {
		c.grant(0, c.unrenewed)
		c.unrenewed = 0
	}
	s := c.streams[id]
	if s != nil && len(data) > 0 {
		c.countUsefulFrame()
	} else if len(data) == 0 && (s == nil || !last) {
		if err := c.countIdleFrame(); err != nil {
			return err
		}
	}
	switch {
	case s == nil && id <= c.lastReset:
		return nil
	case s == nil, s.received:
		return streamError(id, http2.ErrCodeStreamClosed, nil)
	case !s.headed:
		return streamError(id, http2.ErrCodeProtocol, message.Malformed("data before the head"))
	case f.length > s.receiveWindow:
		return streamError(id, http2.ErrCodeFlowControl, nil)
	case s.left >= 0 && int64(len(data)) > s.left:
		return streamError(id, http2.ErrCodeProtocol, errBodyLength)
	case s.account.WasShed():
		return streamError(id, http2.ErrCodeEnhanceYourCalm, errCancelled)
	}
	s.receiveWindow -= f.length
	s.renew(f.length - len(data)) // padding
	if s.left >= 0 {
		s.left -= int64(len(data))
	}
	if s.readErr == nil {
		s.inbox.write(data, s.account)
		s.changed.Broadcast()
	}
	if last {
		return s.takeEnd()
	}
	return nil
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
