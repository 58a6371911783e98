package network

import (
	"net/netip"
	"slices"
)

// maxHiddenClients bounds what one VPC takes of a node's map.
const maxHiddenClients = 1024

// unroutable are the sources that a pod would not answer through its router.
var unroutable = []netip.Prefix{
	netip.MustParsePrefix("0.0.0.0/8"), netip.MustParsePrefix("127.0.0.0/8"),
	netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("224.0.0.0/3"),
	netip.MustParsePrefix("::/80"), netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("ff00::/8"),
}

// HiddenClients returns the addresses that mean something else inside a custom VPC, so that its pods must not see an outside
// client by one of them. known is false if there is no such Vpc, or the list is too long. Its pods then see no client.
func (m *Model) HiddenClients(vpc string) (prefixes []netip.Prefix, known bool) {
	start := m.Vpcs[vpc]
	if start == nil {
		return nil, false
	}
	joined := m.reachable(start, map[*Vpc]bool{})
	prefixes = slices.Concat(unroutable, m.Config.Reserved, m.Config.ServiceCIDR, start.Inside(m.Config), prefixesOf(joined...))
	for _, p := range start.Peerings {
		prefixes = append(prefixes, p.Local...)
	}
	prefixes = Build(setOf(prefixes)).Prefixes()
	return prefixes, len(prefixes) <= maxHiddenClients
}
