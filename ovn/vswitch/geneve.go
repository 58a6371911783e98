package vswitch

import "net/netip"

// GeneveOverhead is how many bytes a tunnel that ends at an address adds to a pod's IP packet:
// the outer IP and UDP headers, Geneve with OVN's option, and the inner Ethernet header.
func GeneveOverhead(tunnel netip.Addr) int {
	const ipv4, ipv6, udp, geneve, ethernet = 20, 40, 8, 16, 14
	if tunnel.Is4() {
		return ipv4 + udp + geneve + ethernet
	}
	return ipv6 + udp + geneve + ethernet
}
