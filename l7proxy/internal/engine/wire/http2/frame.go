package http2

import (
	"encoding/binary"

	"golang.org/x/net/http2"
)

const frameHeaderSize = 9

var errFrameSize error = http2.ConnectionError(http2.ErrCodeFrameSize)

// frame is one that has been read. Its payload is in the reader's buffer.
type frame struct {
	kind    http2.FrameType
	flags   http2.Flags
	id      uint32
	length  int
	payload []byte // without padding
}

func uint31(p []byte) uint32 { return binary.BigEndian.Uint32(p) & maxWindow }

func parseFrameHeader(p []byte) frame {
	return frame{length: int(binary.BigEndian.Uint32(p) >> 8), kind: http2.FrameType(p[3]), flags: http2.Flags(p[4]), id: uint31(p[5:])}
}

func appendFrameHeader(dst []byte, kind http2.FrameType, flags http2.Flags, id uint32, length int) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(length)<<8|uint32(kind))
	return binary.BigEndian.AppendUint32(append(dst, byte(flags)), id)
}

// check holds f to the size and the stream that its kind may have (RFC 9113, section 6).
func (f *frame) check() error {
	sized, placed := true, f.id != 0
	switch f.kind {
	case http2.FrameData, http2.FrameHeaders, http2.FrameContinuation:
	case http2.FramePriority:
		sized = f.length == 5
	case http2.FrameRSTStream:
		sized = f.length == 4
	case http2.FrameSettings:
		sized, placed = f.length%6 == 0 && (f.length == 0 || !f.flags.Has(http2.FlagSettingsAck)), f.id == 0
	case http2.FramePing:
		sized, placed = f.length == 8, f.id == 0
	case http2.FrameGoAway:
		sized, placed = f.length >= 8, f.id == 0
	case http2.FrameWindowUpdate:
		sized, placed = f.length == 4, true
	default:
		placed = f.kind != http2.FramePushPromise
	}
	switch {
	case !sized, f.length > maxFrame:
		return errFrameSize
	case !placed:
		return errProtocol
	}
	return nil
}

// unpad is for DATA and HEADERS. The payload must have at least kept bytes apart from its padding.
func (f *frame) unpad(kept int) error {
	padding := 0
	if f.flags.Has(http2.FlagDataPadded) {
		if len(f.payload) == 0 {
			return errFrameSize
		}
		padding, f.payload = int(f.payload[0]), f.payload[1:]
	}
	switch {
	case len(f.payload) < kept:
		return errFrameSize
	case len(f.payload)-kept < padding:
		return errProtocol
	}
	f.payload = f.payload[:len(f.payload)-padding]
	return nil
}
