package conntrack

import (
	"encoding/binary"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// ErrOverrun means that events came faster than they were read, and some are lost. Reading may go on.
var ErrOverrun = unix.ENOBUFS

// Change is what happened to a connection.
type Change int

const (
	// Opened is a UDP flow's first packet, or the end of a TCP handshake.
	Opened Change = iota
	// Closed is TCP's last ACK or a reset.
	Closed
	// Expired is the end of an entry that was never Closed.
	Expired
)

// Events follows the connections that packets and timeouts open and end. What programs write to the table is left out.
// The namespace's nf_conntrack_events must be on.
type Events struct{ socket *socket }

// eventBuffer holds about 8,000 events. It takes memory only while they wait.
const eventBuffer = 4 << 20

// Listen starts following a network namespace's table.
func Listen(ns netns.NsHandle) (*Events, error) {
	const groups = 1<<(unix.NFNLGRP_CONNTRACK_NEW-1) | 1<<(unix.NFNLGRP_CONNTRACK_UPDATE-1) | 1<<(unix.NFNLGRP_CONNTRACK_DESTROY-1)
	filter, err := bpf.Assemble(eventFilter())
	if err != nil {
		return nil, err
	}
	s, err := openSocket(ns, groups, eventBuffer)
	if err != nil {
		return nil, err
	}
	if err := s.conn.SetBPF(filter); err != nil {
		s.conn.Close()
		return nil, fmt.Errorf("filter conntrack's events: %w", err)
	}
	return &Events{s}, nil
}

// eventFilter drops programs' changes, and TCP's steps on the way to being open or closed: four of a connection's seven events.
func eventFilter() []bpf.Instruction {
	const typeOffset, senderOffset, firstAttribute = 4, 12, unix.NLMSG_HDRLEN + nl.SizeofNfgenmsg
	pass, drop := bpf.RetConstant{Val: 1<<32 - 1}, bpf.RetConstant{}
	// The filter reads in network byte order what is in the host's.
	deletion := binary.BigEndian.Uint16(binary.NativeEndian.AppendUint16(nil, unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_DELETE))
	program := []bpf.Instruction{
		bpf.LoadAbsolute{Off: senderOffset, Size: 4},
		bpf.JumpIf{Val: 0, SkipTrue: 1}, drop,
		bpf.LoadAbsolute{Off: typeOffset, Size: 2},
		bpf.JumpIf{Val: uint32(deletion), SkipFalse: 1}, pass,
		bpf.LoadConstant{Dst: bpf.RegA, Val: firstAttribute},
	}
	search := bpf.ExtNetlinkAttr
	for _, kind := range []uint32{nl.CTA_PROTOINFO, nl.CTA_PROTOINFO_TCP, nl.CTA_PROTOINFO_TCP_STATE} {
		program = append(program,
			bpf.LoadConstant{Dst: bpf.RegX, Val: kind}, bpf.LoadExtension{Num: search},
			bpf.JumpIf{Val: 0, SkipFalse: 1}, pass)
		search = bpf.ExtNetlinkAttrNested
	}
	program = append(program, bpf.TAX{}, bpf.LoadIndirect{Off: unix.NLA_HDRLEN, Size: 1})
	for _, state := range []uint32{tcpEstablished, tcpTimeWait, tcpClose} {
		program = append(program, bpf.JumpIf{Val: state, SkipFalse: 1}, pass)
	}
	return append(program, drop)
}

// Read waits for an event, and then visits those that are waiting, up to limit.
func (e *Events) Read(limit int, visit func(Change, Entry)) error {
	return e.socket.drain(true, limit, func(m message) {
		switch entry, gone := m.entry(), m.kind&0xff == nl.IPCTNL_MSG_CT_DELETE; {
		case gone && (entry.Open() || entry.tcpState == tcpLastAck):
			visit(Expired, entry)
		case gone:
		case entry.tcpState == tcpTimeWait || entry.tcpState == tcpClose:
			if entry.Replied {
				visit(Closed, entry)
			}
		case entry.Open() && (entry.Protocol == unix.IPPROTO_TCP || m.flags&unix.NLM_F_CREATE != 0):
			visit(Opened, entry)
		}
	})
}

// Close ends a Read that is waiting.
func (e *Events) Close() error { return e.socket.conn.Close() }
