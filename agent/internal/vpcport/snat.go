package vpcport

import (
	"context"
	"fmt"

	"github.com/weftnet/weft/bpf"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network"
)

// SNATInterface makes the port into a VPC or renews its lease, and says how eBPF sends Services' packets through it.
// It does not wait for the leader to connect the port.
func (p *Ports) SNATInterface(ctx context.Context, vpc string) (bpf.SNATInterface, error) {
	ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
	defer cancel()
	planned, err := p.hold(ctx, vpc)
	if err != nil {
		return bpf.SNATInterface{}, fmt.Errorf("make a port into Vpc %q: %w", vpc, err)
	}
	outer, err := veth.Open(p.NodeNS, linkName(vpc))
	if err != nil {
		return bpf.SNATInterface{}, err
	}
	defer outer.Close()
	return bpf.SNATInterface{
		Device: outer.Link.Attrs().Index, MTU: outer.Link.Attrs().MTU, Sources: ipnet.Addrs(planned.addresses),
		To: [6]byte(network.RouterMAC(switchName(vpc))), From: [6]byte(planned.mac),
	}, nil
}
