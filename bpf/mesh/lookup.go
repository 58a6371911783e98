package mesh

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
)

// Routed reads from the kernel whether a pod's new connection to an address would go to the proxy.
func (p *Programs) Routed(pod Audience, address netip.AddrPort) (bool, error) {
	for _, audience := range []Audience{pod, {VPC: pod.VPC}} {
		var state uint32
		err := p.objects.Services.Lookup(new(keyOf(audience.id(), address)), &state)
		if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return false, fmt.Errorf("read the routed Services: %w", err)
		}
		if err == nil && state != withdrawn {
			return true, nil
		}
	}
	return false, nil
}
