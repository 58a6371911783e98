package network

import (
	"bytes"
	"fmt"
	"net"
	"slices"
)

// reservedMACPrefix marks the ports that egress gateways have on pods' Subnets. They have no
// Record, so only this keeps a pod from asking for one's MAC and receiving its traffic.
var reservedMACPrefix = net.HardwareAddr{routerMACPrefix, 'w'}

// ReservedMAC makes a MAC that no pod can have from the first four bytes of a digest.
func ReservedMAC(digest []byte) net.HardwareAddr { return slices.Concat(reservedMACPrefix, digest[:4]) }

// ParsePodMAC reads a MAC address that a pod may have.
func ParsePodMAC(text string) (net.HardwareAddr, error) {
	mac, err := ParseMAC(text)
	if bytes.HasPrefix(mac, reservedMACPrefix) {
		return nil, fmt.Errorf("MAC addresses that begin with %s are egress gateways'; ask for another", reservedMACPrefix)
	}
	return mac, err
}
