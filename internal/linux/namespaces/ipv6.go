package namespaces

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
)

// HasIPv6 is false if the kernel was built without IPv6 or booted with ipv6.disable=1.
var HasIPv6 = sync.OnceValue(func() bool {
	_, err := os.Stat("/proc/sys/net/ipv6")
	return err == nil
})

// CheckFamilies refuses an IPv6 address where the kernel has no IPv6.
func CheckFamilies(addresses ...netip.Addr) error {
	at := slices.IndexFunc(addresses, netip.Addr.Is6)
	if at < 0 || HasIPv6() {
		return nil
	}
	return fmt.Errorf("%s needs IPv6, which this node's kernel lacks; boot the node without ipv6.disable=1, or use IPv4 alone",
		addresses[at])
}

// Usable returns the prefixes of the families that the kernel has.
func Usable(prefixes []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(prefixes), func(p netip.Prefix) bool { return CheckFamilies(p.Addr()) != nil })
}
