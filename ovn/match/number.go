package match

import (
	"math/big"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// notation is how a number was written. Addresses are numbers too.
type notation uint8

const (
	decimal notation = iota
	hexadecimal
	ip4Notation
	ip6Notation
	macNotation
)

// addressBits is the width that an address has whatever its value.
var addressBits = map[notation]int{ip4Notation: ip4Bits, ip6Notation: ip6Bits, macNotation: macBits}

type number struct {
	notation notation
	value    *big.Int
	mask     *big.Int // nil if there is none
}

// width is the size of the narrowest field that the number can be compared with.
func (n number) width() int {
	if n.mask != nil {
		return n.mask.BitLen()
	}
	return max(addressBits[n.notation], n.value.BitLen())
}

// scanNumber reads a value and its optional "/mask".
func scanNumber(s string) (token, *fault) {
	end := numberLength(s)
	n, err := parseNumber(s[:end])
	if err != nil {
		return token{}, err
	}
	if strings.HasPrefix(s[end:], "/") {
		start := end + 1
		end = start + numberLength(s[start:])
		n.mask, err = parseMask(n, s[start:end])
		if err != nil {
			err.offset = start
			return token{}, err
		}
	}
	return token{kind: numberToken, text: s[:end], number: n}, nil
}

// numberLength stops before "..", which separates bit positions, and before a
// colon that follows a dot, which no address has.
func numberLength(s string) int {
	dotted := false
	for i := range len(s) {
		switch {
		case s[i] == '.' && !strings.HasPrefix(s[i:], ".."):
			dotted = true
		case s[i] == ':' && !dotted:
		case span(s[i:i+1], letters+digits) == 0:
			return i
		}
	}
	return len(s)
}

func parseNumber(text string) (number, *fault) {
	shown := token{kind: numberToken, text: text}
	if text != "" && span(text, digits) == len(text) {
		value, err := strconv.ParseUint(text, 10, 64)
		switch {
		case len(text) > 1 && text[0] == '0':
			return number{}, faultAt(0, "%v has a leading zero; remove it", shown)
		case err != nil:
			return number{}, faultAt(0, "%v is too large for a decimal number; write it in hexadecimal", shown)
		}
		return number{notation: decimal, value: new(big.Int).SetUint64(value)}, nil
	}
	if hex, isHex := strings.CutPrefix(strings.ToLower(text), "0x"); isHex {
		if value, ok := new(big.Int).SetString(hex, 16); ok && value.BitLen() <= ip6Bits {
			return number{notation: hexadecimal, value: value}, nil
		}
		return number{}, faultAt(0, "%v is not a hexadecimal number of at most %d bits", shown, ip6Bits)
	}
	if mac, err := net.ParseMAC(text); err == nil && len(text) == len("00:00:00:00:00:00") && text[2] == ':' {
		return number{notation: macNotation, value: new(big.Int).SetBytes(mac)}, nil
	}
	address, err := netip.ParseAddr(text)
	if err != nil {
		return number{}, faultAt(0, "%v is not a number, an IP address or a MAC address; correct it", shown)
	}
	n := number{notation: ip6Notation, value: new(big.Int).SetBytes(address.AsSlice())}
	if address.Is4() {
		n.notation = ip4Notation
	}
	return n, nil
}

// parseMask reads a prefix length, or a mask in the notation of its value.
func parseMask(n number, text string) (*big.Int, *fault) {
	if text == "" {
		return nil, faultAt(0, `a prefix length or a mask must follow "/"`)
	}
	mask, err := parseNumber(text)
	if err != nil {
		return nil, err
	}
	isIP := n.notation == ip4Notation || n.notation == ip6Notation
	isZero := n.notation == decimal && n.value.Sign() == 0
	switch bits := addressBits[n.notation]; {
	case mask.notation == n.notation, isZero && mask.notation == hexadecimal:
		return mask.value, nil
	case !isIP || mask.notation != decimal:
		return nil, faultAt(0, "the mask is not written like its value; use one notation for both")
	case mask.value.Uint64() > uint64(bits):
		return nil, faultAt(0, "the prefix length is %s; use 0 to %d", text, bits)
	default:
		return new(big.Int).SetBytes(net.CIDRMask(int(mask.value.Int64()), bits)), nil
	}
}
