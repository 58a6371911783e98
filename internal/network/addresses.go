package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"go4.org/netipx"
)

// ParseAddr reads one address, without a zone.
func ParseAddr(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	if err != nil || addr.Zone() != "" || addr.Is4In6() {
		return netip.Addr{}, fmt.Errorf("%q is not an IP address; write one such as 10.0.1.5 or fd00::5", text)
	}
	return addr, nil
}

// ParsePrefix reads a prefix, or a bare address as a host prefix. Host bits are kept.
func ParsePrefix(text string) (netip.Prefix, error) {
	if !strings.Contains(text, "/") {
		if addr, err := ParseAddr(text); err == nil {
			return netip.PrefixFrom(addr, addr.BitLen()), nil
		}
	}
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil || prefix.Addr().Is4In6() {
		return netip.Prefix{}, fmt.Errorf("%q is not a prefix; write one such as 10.0.1.0/24 or fd00::/64", text)
	}
	return prefix, nil
}

// ParseAddrPair reads "v4", "v6" or both with a comma, and puts IPv4 first.
func ParseAddrPair(text string) ([]netip.Addr, error) {
	return parsePair(text, ParseAddr, func(a netip.Addr) netip.Addr { return a })
}

// ParseCIDRBlock reads one network per family, clears host bits and puts IPv4 first.
func ParseCIDRBlock(text string) ([]netip.Prefix, error) {
	if strings.TrimSpace(text) == "" {
		return nil, errors.New("is empty; write a prefix such as 10.0.1.0/24, or one per family with a comma")
	}
	return parsePair(text, parseNetwork, netip.Prefix.Addr)
}

// unusable are the ranges that cannot hold a pod's address.
var unusable = []struct {
	kind   string
	prefix netip.Prefix
}{
	{"unspecified", netip.MustParsePrefix("0.0.0.0/8")},
	{"loopback", netip.MustParsePrefix("127.0.0.0/8")},
	{"link-local", netip.MustParsePrefix("169.254.0.0/16")},
	{"multicast", netip.MustParsePrefix("224.0.0.0/4")},
	{"broadcast", netip.MustParsePrefix("255.255.255.255/32")},
	{"loopback", netip.MustParsePrefix("::/127")},
	{"IPv4-mapped", netip.MustParsePrefix("::ffff:0:0/96")},
	{"link-local", netip.MustParsePrefix("fe80::/10")},
	{"multicast", netip.MustParsePrefix("ff00::/8")},
}

func parseNetwork(text string) (netip.Prefix, error) {
	prefix, err := ParsePrefix(text)
	if err != nil {
		return prefix, err
	}
	if prefix.IsSingleIP() {
		return prefix, fmt.Errorf("%s is a single address; give a shorter prefix length", prefix)
	}
	prefix = prefix.Masked()
	for _, u := range unusable {
		if prefix.Overlaps(u.prefix) {
			return prefix, fmt.Errorf("%s overlaps the %s range %s; choose a unicast range", prefix, u.kind, u.prefix)
		}
	}
	return prefix, nil
}

func parsePair[T any](text string, parse func(string) (T, error), addr func(T) netip.Addr) ([]T, error) {
	var pair []T
	for part := range strings.SplitSeq(text, ",") {
		value, err := parse(part)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(pair, func(other T) bool { return SameFamily(addr(other), addr(value)) }) {
			return nil, fmt.Errorf("%q has two values of one family; give at most one for IPv4 and one for IPv6", text)
		}
		pair = append(pair, value)
	}
	slices.SortFunc(pair, func(a, b T) int { return addr(a).Compare(addr(b)) })
	return pair, nil
}

// ParseRange reads an address, a prefix or "first..last".
func ParseRange(text string) (netipx.IPRange, error) {
	from, to, isRange := strings.Cut(text, "..")
	if !isRange {
		if prefix, err := ParsePrefix(text); err == nil {
			return netipx.RangeOfPrefix(prefix.Masked()), nil
		}
	}
	first, errFirst := ParseAddr(from)
	last, errLast := ParseAddr(to)
	if r := netipx.IPRangeFrom(first, last); errFirst == nil && errLast == nil && r.IsValid() {
		return r, nil
	}
	return netipx.IPRange{}, fmt.Errorf("%q is not an address, a prefix or a rising range such as 10.0.1.5..10.0.1.9", text)
}

// SameFamily reports whether both addresses are IPv4 or both IPv6.
func SameFamily(a, b netip.Addr) bool { return a.Is4() == b.Is4() }

// OfFamily returns the first prefix in the family of like.
func OfFamily(prefixes []netip.Prefix, like netip.Addr) (netip.Prefix, bool) {
	for _, p := range prefixes {
		if SameFamily(p.Addr(), like) {
			return p, true
		}
	}
	return netip.Prefix{}, false
}

// FirstOverlap returns the first pair of prefixes, one from each list, that share an address.
func FirstOverlap(left, right []netip.Prefix) (l, r netip.Prefix, found bool) {
	for _, l := range left {
		for _, r := range right {
			if l.Overlaps(r) {
				return l.Masked(), r.Masked(), true
			}
		}
	}
	return l, r, false
}

// Strings formats each value.
func Strings[T fmt.Stringer](values []T) []string {
	texts := make([]string, len(values))
	for i, v := range values {
		texts[i] = v.String()
	}
	return texts
}

// Join formats values with commas between them, as Kube-OVN's dual-stack fields do.
func Join[T fmt.Stringer](values []T) string { return strings.Join(Strings(values), ",") }

// Build returns the set in b. The builder's only errors are invalid inputs, which parsing rules out.
func Build(b *netipx.IPSetBuilder) *netipx.IPSet {
	set, _ := b.IPSet()
	return set
}

// MatchFamily returns "ip4" or "ip6", as OVN's matches name addr's family.
func MatchFamily(addr netip.Addr) string {
	if addr.Is4() {
		return "ip4"
	}
	return "ip6"
}
