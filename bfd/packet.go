package bfd

import (
	"encoding/binary"
	"errors"
	"time"
)

// The layout of a Control packet (RFC 5880, section 4.1).
const (
	version      = 1
	versionShift = 5
	stateShift   = 6
	headerLength = 24

	flagPoll       = 0x20
	flagFinal      = 0x10
	flagAuth       = 0x04
	flagDemand     = 0x02
	flagMultipoint = 0x01
)

// packet is a Control packet.
type packet struct {
	state               State
	diagnostic          Diagnostic
	poll, final, demand bool
	multiplier          uint8
	myDiscriminator     uint32
	yourDiscriminator   uint32
	minTX, minRX        time.Duration
	// signed is the whole packet as received, if it has an authentication section.
	signed []byte
}

var errMalformed = errors.New("not a valid BFD Control packet")

// decode applies those checks of RFC 5880, section 6.8.6 that need no session.
func decode(data []byte) (packet, error) {
	if len(data) < headerLength || data[0]>>versionShift != version {
		return packet{}, errMalformed
	}
	flags, length := data[1], int(data[3])
	p := packet{
		state:             State(flags >> stateShift),
		diagnostic:        Diagnostic(data[0] & (1<<versionShift - 1)),
		poll:              flags&flagPoll != 0,
		final:             flags&flagFinal != 0,
		demand:            flags&flagDemand != 0,
		multiplier:        data[2],
		myDiscriminator:   binary.BigEndian.Uint32(data[4:]),
		yourDiscriminator: binary.BigEndian.Uint32(data[8:]),
		minTX:             time.Duration(binary.BigEndian.Uint32(data[12:])) * time.Microsecond,
		minRX:             time.Duration(binary.BigEndian.Uint32(data[16:])) * time.Microsecond,
	}
	const shortestAuthSection = 2
	switch {
	case length < headerLength, length > len(data),
		flags&flagAuth != 0 && length < headerLength+shortestAuthSection,
		p.multiplier == 0, flags&flagMultipoint != 0, p.myDiscriminator == 0,
		p.yourDiscriminator == 0 && p.state != Down && p.state != AdminDown:
		return packet{}, errMalformed
	case flags&flagAuth != 0:
		p.signed = data[:length]
	}
	return p, nil
}

// encode returns the packet without an authentication section.
func (p packet) encode() []byte {
	flags := byte(p.state)<<stateShift | flagIf(p.poll, flagPoll) | flagIf(p.final, flagFinal) | flagIf(p.demand, flagDemand)
	data := append(make([]byte, 0, signedLength), version<<versionShift|byte(p.diagnostic), flags, p.multiplier, headerLength)
	const noEcho = 0
	minTX, minRX := uint32(p.minTX.Microseconds()), uint32(p.minRX.Microseconds())
	for _, word := range []uint32{p.myDiscriminator, p.yourDiscriminator, minTX, minRX, noEcho} {
		data = binary.BigEndian.AppendUint32(data, word)
	}
	return data
}

func flagIf(set bool, flag byte) byte {
	if set {
		return flag
	}
	return 0
}
