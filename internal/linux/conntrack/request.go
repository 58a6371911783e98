package conntrack

import (
	"encoding/binary"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// request is a datagram of netlink messages, which are numbered from 0.
type request struct {
	data  []byte
	count uint32
}

// Attributes of a translation, from the kernel's nfnetlink_conntrack.h.
const (
	natSource, natDestination = 6, 13
	natIPv4, natPorts         = 1, 3
	natIPv6                   = 4
	natLowestPort             = 1
)

func (r *request) create(e Entry, seconds uint32) {
	r.message(nl.IPCTNL_MSG_CT_NEW, unix.NLM_F_CREATE|unix.NLM_F_EXCL, e, func() {
		// The kernel takes the reply as it would be without translation, and then translates it.
		// An end that stays as it is gets a translation too, or on a clash the kernel would choose another port.
		r.tuple(nl.CTA_TUPLE_ORIG, e.Protocol, e.Original)
		r.tuple(nl.CTA_TUPLE_REPLY, e.Protocol, e.Original.Reverse())
		r.translation(natSource, e.Reply.Destination)
		r.translation(natDestination, e.Reply.Source)
		status := uint32(statusConfirmed | statusReplied)
		if e.Assured {
			status |= statusAssured
		}
		r.number(nl.CTA_STATUS, status)
		r.number(nl.CTA_TIMEOUT, seconds)
		r.number(nl.CTA_MARK, e.Mark)
		if e.Protocol == unix.IPPROTO_TCP {
			r.nest(nl.CTA_PROTOINFO, func() {
				r.nest(nl.CTA_PROTOINFO_TCP, func() { r.attribute(nl.CTA_PROTOINFO_TCP_STATE, tcpEstablished) })
			})
		}
	})
}

func (r *request) renew(e Entry, seconds uint32) {
	r.message(nl.IPCTNL_MSG_CT_NEW, 0, e, func() {
		r.tuple(nl.CTA_TUPLE_ORIG, e.Protocol, e.Original)
		r.number(nl.CTA_TIMEOUT, seconds)
		r.number(nl.CTA_MARK, e.Mark)
	})
}

func (r *request) get(e Entry) {
	r.message(nl.IPCTNL_MSG_CT_GET, 0, e, func() { r.tuple(nl.CTA_TUPLE_ORIG, e.Protocol, e.Original) })
}

func (r *request) deleteOriginal(e Entry) {
	r.message(nl.IPCTNL_MSG_CT_DELETE, 0, e, func() { r.tuple(nl.CTA_TUPLE_ORIG, e.Protocol, e.Original) })
}

func (r *request) deleteReply(e Entry) {
	r.message(nl.IPCTNL_MSG_CT_DELETE, 0, e, func() { r.tuple(nl.CTA_TUPLE_REPLY, e.Protocol, e.Reply) })
}

func (r *request) message(kind, flags uint16, e Entry, attributes func()) {
	order, start, family := binary.NativeEndian, len(r.data), byte(unix.AF_INET6)
	if e.Original.Source.Addr().Is4() {
		family = unix.AF_INET
	}
	r.data = order.AppendUint32(r.data, 0) // the length
	r.data = order.AppendUint16(order.AppendUint16(r.data, unix.NFNL_SUBSYS_CTNETLINK<<8|kind), unix.NLM_F_REQUEST|flags)
	r.data = order.AppendUint32(order.AppendUint32(r.data, r.count), 0)
	r.data = append(r.data, family, unix.NFNETLINK_V0, 0, 0)
	attributes()
	order.PutUint32(r.data[start:], uint32(len(r.data)-start))
	r.count++
}

func (r *request) tuple(kind uint16, protocol uint8, t Tuple) {
	source, destination := uint16(nl.CTA_IP_V6_SRC), uint16(nl.CTA_IP_V6_DST)
	if t.Source.Addr().Is4() {
		source, destination = nl.CTA_IP_V4_SRC, nl.CTA_IP_V4_DST
	}
	r.nest(kind, func() {
		r.nest(nl.CTA_TUPLE_IP, func() {
			r.attribute(source, t.Source.Addr().AsSlice()...)
			r.attribute(destination, t.Destination.Addr().AsSlice()...)
		})
		r.nest(nl.CTA_TUPLE_PROTO, func() {
			r.attribute(nl.CTA_PROTO_NUM, protocol)
			r.port(nl.CTA_PROTO_SRC_PORT, t.Source.Port())
			r.port(nl.CTA_PROTO_DST_PORT, t.Destination.Port())
		})
	})
}

// translation gives the low end of each range alone, which the kernel takes for the high end too.
func (r *request) translation(kind uint16, to netip.AddrPort) {
	family := uint16(natIPv6)
	if to.Addr().Is4() {
		family = natIPv4
	}
	r.nest(kind, func() {
		r.attribute(family, to.Addr().AsSlice()...)
		r.nest(natPorts, func() { r.port(natLowestPort, to.Port()) })
	})
}

func (r *request) port(kind, port uint16) { r.attribute(kind, byte(port>>8), byte(port)) }

func (r *request) number(kind uint16, n uint32) {
	r.attribute(kind, byte(n>>24), byte(n>>16), byte(n>>8), byte(n))
}

func (r *request) attribute(kind uint16, value ...byte) {
	r.data = binary.NativeEndian.AppendUint16(r.data, uint16(unix.NLA_HDRLEN+len(value)))
	r.data = append(binary.NativeEndian.AppendUint16(r.data, kind), value...)
	r.data = append(r.data, make([]byte, -len(value)&(unix.NLA_ALIGNTO-1))...)
}

func (r *request) nest(kind uint16, attributes func()) {
	start := len(r.data)
	r.attribute(kind | unix.NLA_F_NESTED)
	attributes()
	binary.NativeEndian.PutUint16(r.data[start:], uint16(len(r.data)-start))
}
