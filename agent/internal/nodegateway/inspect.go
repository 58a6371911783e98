package nodegateway

import (
	"net/netip"

	"github.com/vishvananda/netns"
)

// Masquerades reports whether the node has its rule for a prefix with natOutgoing.
func Masquerades(ns netns.NsHandle, prefix netip.Prefix) bool {
	return masqueradeChain.Holds(ns, "natOutgoing "+prefix.String())
}
