package bpf

import (
	"errors"
	"maps"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bpf/internal/object"
	"github.com/weftnet/weft/bpf/internal/pinned"
	"github.com/weftnet/weft/internal/network"
)

// loopback is the ifindex of lo.
const loopback = 1

// SNATInterface is a device through which the node connects to backends on a client's behalf, from its own source addresses.
type SNATInterface struct {
	// Device is an ifindex. Packets appear on it as if received, with these MACs.
	Device   int
	To, From [6]byte
	// MTU is 0 if the kernel routes the packets next.
	MTU int
	// Sources holds the packets' source address in each family.
	Sources []netip.Addr
}

func (i SNATInterface) encode() (out object.CacheSnatInterface) {
	out.Redirect.Device = uint32(i.Device)
	out.Redirect.Flags = unix.BPF_F_INGRESS
	out.Redirect.Mtu = uint32(i.MTU)
	out.Redirect.Macs = [12]byte(slices.Concat(i.To[:], i.From[:]))
	for _, addr := range i.Sources {
		out.Source[bit[uint8](addr.Is6())] = encodeAddress(addr)
	}
	return out
}

// HostNetwork is what the Service stage must know of the node.
type HostNetwork struct {
	// ServiceDevice leads into the node's own stack, which must route its Sources and the Service range back to it.
	ServiceDevice SNATInterface
	// Interfaces are the ifindexes of the Ethernet devices that have the node's addresses, and
	// Unframed those of the devices that carry bare IP packets.
	Interfaces, Unframed []int
	// Addresses take node ports. OtherNodes are the addresses to which OVN takes pods' packets directly.
	Addresses, OtherNodes []netip.Addr
}

// SetHostNetwork serves the node's own processes and clients outside.
func (s *Services) SetHostNetwork(n HostNetwork) error {
	kinds := map[object.CacheAddress]uint8{}
	for _, addr := range n.OtherNodes {
		kinds[encodeAddress(addr)] = addressOtherNode
	}
	for _, addr := range n.Addresses {
		kinds[encodeAddress(addr)] = addressOwn
	}
	settings := object.CacheServiceSettings{Node: n.ServiceDevice.encode(), DefaultVpc: vpcID(network.DefaultVpc)}
	err := errors.Join(
		pinned.Ensure(s.maps.ServiceSettings, uint32(0), settings),
		pinned.DeleteWhere[object.CacheAddress, uint8](s.maps.NodeAddresses, func(a object.CacheAddress) bool { return kinds[a] == 0 }))
	for address, kind := range kinds {
		err = errors.Join(err, pinned.Ensure(s.maps.NodeAddresses, address, kind))
	}
	return errors.Join(err, s.cache.hookNode(n))
}

// OwnAddresses returns the Addresses that SetHostNetwork was last given, by this agent or an earlier one.
func (s *Services) OwnAddresses() (own []netip.Addr, _ error) {
	err := pinned.Each(s.maps.NodeAddresses, func(a object.CacheAddress, kind uint8) {
		if kind == addressOwn {
			own = append(own, decodeAddress(a))
		}
	})
	return own, err
}

func (c *FlowCache) hookNode(n HostNetwork) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := errors.Join(
		c.attach(forServices(egress(uint32(n.ServiceDevice.Device))), c.objects.ToServiceDevice),
		c.attach(forServices(egress(loopback)), c.objects.FromNode))
	for _, ifindex := range n.Interfaces {
		err = errors.Join(err,
			c.attach(forServices(egress(uint32(ifindex))), c.objects.FromNode),
			c.attach(forServices(ingress(uint32(ifindex))), c.objects.ToNode))
	}
	for _, ifindex := range n.Unframed {
		err = errors.Join(err,
			c.attach(forServices(egress(uint32(ifindex))), c.objects.FromNodeUnframed),
			c.attach(forServices(ingress(uint32(ifindex))), c.objects.ToNodeUnframed))
	}
	wanted := slices.Concat([]int{loopback, n.ServiceDevice.Device}, n.Interfaces, n.Unframed)
	maps.DeleteFunc(c.hooked, func(h pinned.Hook, program *ebpf.Program) bool {
		return h.Owner == pinned.Services && program != c.objects.FromDnsFilter && !slices.Contains(wanted, int(h.Ifindex))
	})
	if err != nil {
		return err
	}
	return c.links.Prune(func(h pinned.Hook) bool { return h.Owner != pinned.Services || c.hooked[h] != nil })
}

// subnetKeyBits is the length of a CacheSubnetKey between Bits and Source.
const subnetKeyBits = 8 * (4 + 8)

func encodeSubnet(vpc string, p netip.Prefix) object.CacheSubnetKey {
	return object.CacheSubnetKey{
		Bits: subnetKeyBits + mappedBits(p), Ipv6: bit[uint32](p.Addr().Is6()), Vpc: vpcID(vpc), Source: encodeAddress(p.Masked().Addr()),
	}
}

// SetUnserved lists, by VPC, the Subnets whose pods' packets go to OVN untranslated.
func (s *Services) SetUnserved(subnets map[string][]netip.Prefix) (err error) {
	wanted := map[object.CacheSubnetKey]bool{}
	for vpc, prefixes := range subnets {
		for _, p := range prefixes {
			key := encodeSubnet(vpc, p)
			wanted[key] = true
			err = errors.Join(err, s.maps.Unserved.Put(&key, uint8(1)))
		}
	}
	unwanted := func(key object.CacheSubnetKey) bool { return !wanted[key] }
	return errors.Join(err, pinned.DeleteWhere[object.CacheSubnetKey, uint8](s.maps.Unserved, unwanted))
}

// backendVpcs yields the VPCs in which backends are reached through an SNATInterface. Such backends sort last.
func (f frontend) backendVpcs(yield func(uint64) bool) {
	var last uint64
	for _, b := range slices.Backward(f.backends) {
		if b.Path <= pathNode {
			return
		}
		if b.Path != last && !yield(b.Path) {
			return
		}
		last = b.Path
	}
}

func (s *Services) backendVpcs() map[uint64]bool {
	ids := map[uint64]bool{}
	for _, f := range s.frontends {
		for id := range f.backendVpcs {
			ids[id] = true
		}
	}
	return ids
}

// VpcsToReach names the VPCs for which SetVpcInterface is wanted.
func (s *Services) VpcsToReach() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.backendVpcs() {
		if name, ok := s.vpcNames[id]; ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// NotifyVpcs has Upsert call wake, which must not block, when VpcsToReach has gained one.
func (s *Services) NotifyVpcs(wake func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.vpcWanted = wake
}

// SetVpcInterface names the node's port into a VPC. Until then, connections that need it are dropped.
func (s *Services) SetVpcInterface(vpc string, i SNATInterface) error {
	return pinned.Ensure(s.maps.VpcGates, vpcID(vpc), i.encode())
}

// PruneVpcInterfaces forgets the interfaces that no backend needs.
func (s *Services) PruneVpcInterfaces() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	needed := s.backendVpcs()
	return pinned.DeleteWhere[uint64, object.CacheSnatInterface](s.maps.VpcGates, func(id uint64) bool { return !needed[id] })
}
