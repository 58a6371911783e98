package datapath

import "github.com/weftnet/weft/ovn/vswitch"

// OwnsBridge reports whether Weft made the bridge for itself alone, which excludes OVN's integration bridge.
func OwnsBridge(bridge vswitch.Bridge) bool {
	return bridge.ExternalIDs[ownerKey] != "" || bridge.ExternalIDs[providerKey] != ""
}

// OwnsPort reports whether Weft added the port.
func OwnsPort(port vswitch.Port) bool { return ours(port) || isProviderPort(port) }
