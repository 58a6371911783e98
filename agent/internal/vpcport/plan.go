// Package vpcport lets a node dial into a tenant's VPC.
//
// The port is made on demand. The node lists the VPCs that it wants in an
// annotation of its Node, and the leader gives each of those routers a small
// switch with a port for the node. The node's end is a network namespace per
// VPC, so equal addresses in two VPCs never meet. That namespace has no listener,
// and forwards nothing but the kubelet's probes and their replies.
//
// The leader and the node both derive the port's addresses from the node's join address,
// so there is no allocation to store.
//
// The leader's part does no I/O. The node's part touches the kernel (namespaces, links, routes and
// nftables), and reaches Open vSwitch and the API server through what its Config gives it.
package vpcport

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/network"
)

// Annotation lists, with commas, the VPCs in which a Node wants a port.
const Annotation = "weftnet.io/vpc-ports"

const (
	// The network address and the router's come before the nodes', and the broadcast address after.
	firstNode, unusable = 2, 3
	maxHostBits         = 24
	// macPrefix is locally administered. A port's MAC need be unique only among these ports.
	macPrefix = 0x06
)

// Requested returns the VPCs that a Node asks for.
func Requested(node *corev1.Node) []string {
	return slices.Compact(slices.Sorted(strings.FieldsFuncSeq(node.Annotations[Annotation], func(r rune) bool { return r == ',' })))
}

// nth returns a block's nth address with the block's length.
func nth(block netip.Prefix, n uint32) netip.Prefix {
	bytes := block.Addr().AsSlice()
	low := bytes[len(bytes)-4:]
	binary.BigEndian.PutUint32(low, binary.BigEndian.Uint32(low)+n)
	addr, _ := netip.AddrFromSlice(bytes)
	return netip.PrefixFrom(addr, block.Bits())
}

// number is a node's place in every block: the host part of its join address, wrapped to fit.
func number(ranges network.Config, join netip.Prefix) uint32 {
	hostBits := maxHostBits
	for _, reserved := range ranges.Reserved {
		hostBits = min(hostBits, reserved.Addr().BitLen()-network.ProbeBlock(reserved).Bits())
	}
	low := func(a netip.Addr) uint32 { bytes := a.As16(); return binary.BigEndian.Uint32(bytes[12:]) }
	offset := low(join.Addr()) - low(join.Masked().Addr())
	return firstNode + (offset-firstNode)%(1<<hostBits-unusable)
}

// port is one node's port into one VPC.
type port struct {
	name      string
	mac       net.HardwareAddr
	addresses []netip.Prefix
	gateways  []netip.Addr
	// probes are the sources of the kubelet's probes, which alone bypass NetworkPolicy.
	probes []netip.Addr
}

func (p port) sources() []netip.Addr { return append(ipnet.Addrs(p.addresses), p.probes...) }

// reservedIn returns the reserved ranges of the families that v's Subnets have.
func reservedIn(ranges network.Config, v *network.Vpc) []netip.Prefix {
	var used []netip.Prefix
	for _, reserved := range ranges.Reserved {
		if slices.ContainsFunc(v.Subnets, func(s *network.Subnet) bool {
			_, has := network.OfFamily(s.Prefixes(), reserved.Addr())
			return has
		}) {
			used = append(used, reserved)
		}
	}
	return used
}

// usable returns the named Vpc, or says why it can have no ports.
func usable(model *network.Model, name string) (*network.Vpc, error) {
	switch v := model.Vpcs[name]; {
	case v == nil:
		return nil, fmt.Errorf("there is no Vpc %q", name)
	case v.IsDefault():
		return nil, fmt.Errorf("the node is in %s already; dial from its own network namespace", name)
	case len(v.Subnets) == 0:
		return nil, fmt.Errorf("there is no Subnet in Vpc %q", name)
	default:
		return v, nil
	}
}

func planPort(ranges network.Config, v *network.Vpc, join *network.Record) port {
	n := number(ranges, join.Addresses[0])
	p := port{name: "node:" + v.Name + ":" + join.Node, mac: binary.BigEndian.AppendUint32(net.HardwareAddr{macPrefix, 0}, n)}
	for _, reserved := range reservedIn(ranges, v) {
		b := network.NodeBlock(reserved)
		p.addresses, p.gateways = append(p.addresses, nth(b, n)), append(p.gateways, nth(b, 1).Addr())
		p.probes = append(p.probes, nth(network.ProbeBlock(reserved), n).Addr())
	}
	return p
}

// forThisKernel leaves out IPv6 where the node lacks it, so that the VPC's IPv4 is still reached. IPv4 comes first in each list.
func (p port) forThisKernel() port {
	if !namespaces.HasIPv6() && p.gateways[0].Is4() {
		p.addresses, p.gateways, p.probes = p.addresses[:1], p.gateways[:1], p.probes[:1]
	}
	return p
}
