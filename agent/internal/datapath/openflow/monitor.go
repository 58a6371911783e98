// Package openflow follows the rules of OVN's integration bridge, and reads
// from them what the flow cache must know: where each port sits, which logical
// switches and routers are joined, and where a rule looks at more than a flow.
//
// The rules are what Open vSwitch really does, whoever asked for them, so no
// other source has to agree with them.
//
// It writes one kind of rule: the override of a next hop that has moved before OVN knows it.
// It uses Open vSwitch's management socket for that bridge.
package openflow

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
)

// From OpenFlow 1.5, sections 7.1 and 7.3.5.17.
const (
	version      = 6
	headerLength = 8

	typeHello            = 0
	typeError            = 1
	typeEchoRequest      = 2
	typeEchoReply        = 3
	typeMultipartRequest = 18
	typeMultipartReply   = 19

	multipartFlowMonitor = 16
	multipartMore        = 1
	multipartLength      = 8

	anyPortOrGroup = 0xffffffff

	monitorXID = 1
)

var be = binary.BigEndian

// Watch calls apply with all of a bridge's rules, and then with each batch of
// changes. It returns when ctx ends or the connection fails.
func Watch(ctx context.Context, socket string, apply func([]Update)) error {
	conn, hangUp, err := connect(ctx, socket, monitorRequest())
	if err != nil {
		return err
	}
	defer hangUp()

	reader := bufio.NewReaderSize(conn, 1<<18)
	var batch []Update
	for complete := false; ; {
		kind, xid, body, err := readMessage(reader)
		if err != nil {
			return err
		}
		switch {
		case kind == typeError:
			return fmt.Errorf("the switch refuses an OpenFlow 1.5 flow monitor, with error %x", body[:min(12, len(body))])
		case kind == typeEchoRequest:
			_, err = conn.Write(message(typeEchoReply, xid, body))
		case kind == typeMultipartReply && len(body) >= multipartLength && be.Uint16(body) == multipartFlowMonitor:
			batch, err = appendUpdates(batch, body[multipartLength:])
			if !complete && xid == monitorXID && be.Uint16(body[2:])&multipartMore == 0 && err == nil {
				apply(batch)
				batch, complete = nil, true
			}
		}
		if err != nil {
			return err
		}
		if complete && len(batch) > 0 && reader.Buffered() == 0 {
			apply(batch)
			batch = nil
		}
	}
}

// connect greets the switch and sends requests. The connection ends with ctx, or with hangUp.
func connect(ctx context.Context, socket string, requests []byte) (conn net.Conn, hangUp func(), err error) {
	conn, err = new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	hangUp = func() {
		stop()
		conn.Close()
	}
	if _, err := conn.Write(append(message(typeHello, 0, nil), requests...)); err != nil {
		hangUp()
		return nil, nil, err
	}
	return conn, hangUp, nil
}

func message(kind uint8, xid uint32, body []byte) []byte {
	m := be.AppendUint16([]byte{version, kind}, uint16(headerLength+len(body)))
	return append(be.AppendUint32(m, xid), body...)
}

func monitorRequest() []byte {
	const (
		everything = 0x1f // initial rules, additions, removals and changes, with instructions
		allTables  = 0xff
		add        = 0
	)
	body := append(be.AppendUint16(nil, multipartFlowMonitor), make([]byte, multipartLength-2)...)
	body = be.AppendUint32(be.AppendUint32(be.AppendUint32(body, monitorXID), anyPortOrGroup), anyPortOrGroup)
	body = append(be.AppendUint16(body, everything), allTables, add)
	emptyMatch := []byte{0, 1, 0, 4, 0, 0, 0, 0}
	return message(typeMultipartRequest, monitorXID, append(body, emptyMatch...))
}

func readMessage(r io.Reader) (kind uint8, xid uint32, body []byte, err error) {
	var header [headerLength]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return 0, 0, nil, err
	}
	length := int(be.Uint16(header[2:]))
	if length < headerLength {
		return 0, 0, nil, errMalformed
	}
	body = make([]byte, length-headerLength)
	_, err = io.ReadFull(r, body)
	return header[1], be.Uint32(header[4:]), body, err
}

var errMalformed = errors.New("malformed OpenFlow message")
