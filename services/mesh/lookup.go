package mesh

import (
	"net/netip"

	programs "github.com/weftnet/weft/bpf/mesh"
)

// Routed reports whether the proxy takes the TCP connections that a namespace's pods in a VPC make to an address.
func (m *Mesh) Routed(vpc, namespace string, address netip.AddrPort) (routed bool, err error) {
	err = m.locked(false, func() (err error) {
		routed, err = m.programs.Routed(programs.Audience{VPC: vpc, Namespace: namespace}, address)
		return err
	})
	return routed, err
}
