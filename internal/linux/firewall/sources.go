package firewall

import (
	"context"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/network"
)

// origin is a rule's condition, where that says only where a packet comes from. Its unset fields match anything.
type origin struct {
	known     bool
	source    netip.Prefix
	in, notIn string
}

// takes reports whether some packets from the prefix that come in by ovn0 match.
func (o origin) takes(prefix netip.Prefix) bool {
	return o.known && (!o.source.IsValid() || o.source.Overlaps(prefix)) &&
		(o.in == "" || o.in == network.JoinInterface) && o.notIn != network.JoinInterface
}

// legacyOrigin reads the options that iptables-save prints ahead of the target.
func legacyOrigin(words []string) origin {
	o := origin{known: true}
	for len(words) > 0 {
		switch {
		case len(words) >= 2 && words[0] == "-s":
			o.source, _ = netip.ParsePrefix(words[1])
			o.known, words = o.known && o.source.IsValid(), words[2:]
		case len(words) >= 2 && words[0] == "-i":
			o.in, words = words[1], words[2:]
		case len(words) >= 3 && words[0] == "!" && words[1] == "-i":
			o.notIn, words = words[2], words[3:]
		default:
			return origin{}
		}
	}
	return o
}

// nftOrigin reads a rule's expressions, in which each comparison follows the load of what it compares.
func nftOrigin(family byte, expressions []byte) origin {
	o := origin{known: true}
	var loaded field
	var mask []byte
	for _, element := range list(expressions) {
		expression := decode(element.Data)
		data := decode(expression[unix.NFTA_EXPR_DATA])
		switch name := expression.text(unix.NFTA_EXPR_NAME); name {
		case "meta", "payload":
			loaded, mask = loadedField(name, family, data), nil
		case "bitwise":
			mask = decode(data[unix.NFTA_BITWISE_MASK])[unix.NFTA_DATA_VALUE]
		case "cmp":
			value := decode(data[unix.NFTA_CMP_DATA])[unix.NFTA_DATA_VALUE]
			if loaded == familyField && len(value) == 1 {
				family = value[0]
			}
			o.compare(loaded, family, data.number(unix.NFTA_CMP_OP), value, mask)
		case "match":
			o.known = o.known && data.text(unix.NFTA_MATCH_NAME) == "comment"
		case "counter", "log", "immediate", "reject", "target":
		default:
			o.known = false
		}
	}
	return o
}

type field int

const (
	otherField field = iota
	familyField
	interfaceField
	sourceField
)

func (a attributes) number(kind uint16) uint32 {
	if len(a[kind]) != 4 {
		return ^uint32(0)
	}
	return binary.BigEndian.Uint32(a[kind])
}

func loadedField(name string, family byte, data attributes) field {
	sourceOffsets := map[byte]uint32{unix.NFPROTO_IPV4: 12, unix.NFPROTO_IPV6: 8}
	offset, isIP := sourceOffsets[family]
	switch {
	case name == "meta" && data.number(unix.NFTA_META_KEY) == unix.NFT_META_NFPROTO:
		return familyField
	case name == "meta" && data.number(unix.NFTA_META_KEY) == unix.NFT_META_IIFNAME:
		return interfaceField
	case name == "payload" && isIP && data.number(unix.NFTA_PAYLOAD_BASE) == unix.NFT_PAYLOAD_NETWORK_HEADER &&
		data.number(unix.NFTA_PAYLOAD_OFFSET) == offset:
		return sourceField
	default:
		return otherField
	}
}

func (o *origin) compare(loaded field, family byte, operator uint32, value, mask []byte) {
	name := strings.TrimRight(string(value), "\x00")
	switch {
	case loaded == familyField:
	case loaded == interfaceField && operator == unix.NFT_CMP_EQ:
		o.in = name
	case loaded == interfaceField && operator == unix.NFT_CMP_NEQ:
		o.notIn = name
	case loaded == sourceField && operator == unix.NFT_CMP_EQ:
		// A prefix of whole bytes is compared without a mask, and without the other bytes.
		whole, bits := make([]byte, net.IPv6len), 8*len(value)
		if family == unix.NFPROTO_IPV4 {
			whole = whole[:net.IPv4len]
		}
		copy(whole, value)
		if mask != nil {
			bits, _ = net.IPMask(mask).Size()
		}
		address, _ := netip.AddrFromSlice(whole)
		o.source = netip.PrefixFrom(address, bits)
		o.known = o.known && bits > 0
	default:
		o.known = false
	}
}

// SourceDrop is a rule that drops packets for their source address alone.
type SourceDrop struct {
	Chain  string
	Source netip.Prefix
}

// SourceDrops returns the rules that would drop packets from the prefix on their way from ovn0 into or through the node.
// Weft's own rules come behind those, and do not help.
func SourceDrops(ctx context.Context, ns netns.NsHandle, prefix netip.Prefix) (drops []SourceDrop, err error) {
	err = eachChain(ctx, ns, func(c chain) error {
		w := walker{table: c.table}
		drops = append(drops, w.sourceDrops(c.name, prefix)...)
		return w.err
	})
	return drops, err
}

func (w *walker) sourceDrops(name string, prefix netip.Prefix) (drops []SourceDrop) {
	for _, r := range w.rules(name) {
		if !r.origin.takes(prefix) {
			continue
		}
		source := r.origin.source
		switch {
		case r.action == jumps, r.action == goesTo:
			drops = append(drops, w.sourceDrops(r.target, prefix)...)
		case r.action == denies && source.IsValid():
			drops = append(drops, SourceDrop{w.table.String() + " " + name, source})
		case r.action == leaves && (!source.IsValid() || source.Bits() <= prefix.Bits()):
			return drops
		}
	}
	return drops
}

// ClosedInputs names the input chains that deny by default.
func ClosedInputs(ctx context.Context, ns netns.NsHandle) (names []string, err error) {
	err = eachChain(ctx, ns, func(c chain) error {
		found, err := c.read()
		if c.hook == input && found.denies {
			names = append(names, c.String())
		}
		return err
	})
	return names, err
}

// HasKubeProxyRules reports whether kube-proxy has left rules in any of its modes. It is false if they cannot be read.
func HasKubeProxyRules(ctx context.Context, ns netns.NsHandle) (found bool) {
	_ = eachChain(ctx, ns, func(c chain) error {
		rules, err := c.table.rules(c.name)
		found = found || strings.HasSuffix(c.table.String(), " kube-proxy") ||
			slices.ContainsFunc(rules, func(r rule) bool { return r.target == "KUBE-FORWARD" })
		return err
	})
	return found
}
