// Package conntrack reads the kernel's connection tracking table, an entry at a time, since it can be too
// large to hold. It also follows the table's changes, and writes entries. It touches only netlink and sysctls.
package conntrack

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
)

// Entry is one connection. An ICMP echo has its identifier for a source port.
type Entry struct {
	Zone     uint16
	Protocol uint8
	// Original is the first packet's ends, and Reply those of an answer.
	Original, Reply Tuple
	SourceNAT       bool
	// Assured entries are those that the kernel does not evict when the table is full.
	Assured bool
	// Replied is true once both directions have had a packet.
	Replied bool
	Mark    uint32
	// tcpState is 0 where the kernel does not give one.
	tcpState uint8
}

// Some of the kernel's TCP states, in its order.
const (
	tcpSynReceived = 2
	tcpEstablished = 3
	tcpLastAck     = 6
	tcpTimeWait    = 7
	tcpClose       = 8
)

// Open reports whether the entry is a UDP flow, or a TCP connection between its handshake and the second FIN.
func (e Entry) Open() bool {
	if e.Protocol == unix.IPPROTO_TCP {
		return e.Replied && (e.tcpState == 0 || e.tcpState > tcpSynReceived && e.tcpState < tcpLastAck)
	}
	return e.Protocol == unix.IPPROTO_UDP
}

// Tuple is the ends of one direction.
type Tuple struct{ Source, Destination netip.AddrPort }

// Reverse swaps the ends.
func (t Tuple) Reverse() Tuple { return Tuple{t.Destination, t.Source} }

// Bits of an entry's status.
const (
	statusReplied   = 1 << 1
	statusAssured   = 1 << 2
	statusConfirmed = 1 << 3
	statusSourceNAT = 1 << 4
)

// Size returns the number of entries that each network namespace may have; 0 if there is no limit, or no conntrack.
func Size(ns netns.NsHandle) (int, error) { return readSysctl(ns, "nf_conntrack_max") }

// Count returns the number of entries that a network namespace has. It costs far less than Each, which walks every namespace's.
func Count(ns netns.NsHandle) (int, error) { return readSysctl(ns, "nf_conntrack_count") }

func readSysctl(ns netns.NsHandle, name string) (size int, err error) {
	err = namespaces.Do(ns, func() error {
		text, err := os.ReadFile("/proc/sys/net/netfilter/" + name)
		if err == nil {
			size, err = strconv.Atoi(strings.TrimSpace(string(text)))
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	return size, err
}

// Each visits the entries of a network namespace, in both families and all zones.
func Each(ns netns.NsHandle, visit func(Entry)) error {
	err := namespaces.Do(ns, func() error {
		request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_CTNETLINK<<8|nl.IPCTNL_MSG_CT_GET, unix.NLM_F_DUMP)
		request.AddData(&nl.Nfgenmsg{NfgenFamily: unix.AF_UNSPEC, Version: unix.NFNETLINK_V0})
		return request.ExecuteIter(unix.NETLINK_NETFILTER, 0, func(message []byte) bool {
			visit(parse(message[min(nl.SizeofNfgenmsg, len(message)):]))
			return true
		})
	})
	if err != nil {
		return fmt.Errorf("read conntrack: %w", err)
	}
	return nil
}

func parse(data []byte) (e Entry) {
	for kind, value := range attributes(data) {
		switch kind {
		case nl.CTA_TUPLE_ORIG:
			e.Original, e.Protocol = parseTuple(value)
		case nl.CTA_TUPLE_REPLY:
			e.Reply, _ = parseTuple(value)
		case nl.CTA_STATUS:
			e.Assured, e.SourceNAT = number(value)&statusAssured != 0, number(value)&statusSourceNAT != 0
			e.Replied = number(value)&statusReplied != 0
		case nl.CTA_MARK:
			e.Mark = number(value)
		case nl.CTA_PROTOINFO:
			e.tcpState = uint8(number(find(find(value, nl.CTA_PROTOINFO_TCP), nl.CTA_PROTOINFO_TCP_STATE)))
		case nl.CTA_ZONE:
			e.Zone = uint16(number(value))
		}
	}
	return e
}

// The identifiers of ICMP echoes, among a tuple's protocol attributes.
const icmpID, icmpv6ID = 4, 7

func parseTuple(data []byte) (_ Tuple, protocol uint8) {
	var source, destination netip.Addr
	var from, to uint16
	for part, fields := range attributes(data) {
		for kind, value := range attributes(fields) {
			switch isIP := part == nl.CTA_TUPLE_IP; {
			case isIP && (kind == nl.CTA_IP_V4_SRC || kind == nl.CTA_IP_V6_SRC):
				source, _ = netip.AddrFromSlice(value)
			case isIP:
				destination, _ = netip.AddrFromSlice(value)
			case kind == nl.CTA_PROTO_NUM:
				protocol = uint8(number(value))
			case kind == nl.CTA_PROTO_SRC_PORT || kind == icmpID || kind == icmpv6ID:
				from = uint16(number(value))
			case kind == nl.CTA_PROTO_DST_PORT:
				to = uint16(number(value))
			}
		}
	}
	return Tuple{netip.AddrPortFrom(source, from), netip.AddrPortFrom(destination, to)}, protocol
}

func number(bigEndian []byte) (n uint32) {
	for _, b := range bigEndian {
		n = n<<8 | uint32(b)
	}
	return n
}

// find returns nil if there is no such attribute.
func find(data []byte, wanted uint16) []byte {
	for kind, value := range attributes(data) {
		if kind == wanted {
			return value
		}
	}
	return nil
}

// attributes yields netlink attributes without copying them, up to the first that is damaged.
func attributes(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(data) >= unix.NLA_HDRLEN {
			length, kind := int(binary.NativeEndian.Uint16(data)), binary.NativeEndian.Uint16(data[2:])
			if length < unix.NLA_HDRLEN || length > len(data) || !yield(kind&nl.NLA_TYPE_MASK, data[unix.NLA_HDRLEN:length]) {
				return
			}
			data = data[min((length+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1), len(data)):]
		}
	}
}
