package trace

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn/inspect"
	"github.com/weftnet/weft/ovn/northbound"
)

// The kinds of object that a path names.
const (
	kindPod     = "Pod"
	kindNode    = "Node"
	kindService = "Service"
	kindSubnet  = "Subnet"
	kindVpc     = "Vpc"
	kindGateway = "VpcEgressGateway"
	kindPolicy  = "NetworkPolicy"
	// kindVpcPorts, with a Vpc's name, is on the rows of the nodes' ports into it. It is no object of the user's.
	kindVpcPorts = "VpcPorts"
)

// port is a logical port, with its text parsed.
type port struct {
	inspect.Binding
	object problem.Ref
	vpc    string
	// mac is the first of the port's.
	mac string
	// macs gives the MAC that answers for each address.
	macs  map[netip.Addr]string
	addrs []netip.Addr
	// networks are a router port's.
	networks []netip.Prefix
}

func newPort(b inspect.Binding) *port {
	p := &port{Binding: b, object: parseRef(b.Object), macs: map[netip.Addr]string{}}
	for _, entry := range b.Addresses {
		mac, rest, _ := strings.Cut(entry, " ")
		p.mac = cmp.Or(p.mac, mac)
		for word := range strings.FieldsSeq(rest) {
			if prefix, err := netip.ParsePrefix(word); err == nil {
				p.networks = append(p.networks, prefix)
				word = prefix.Addr().String()
			}
			if addr, err := netip.ParseAddr(word); err == nil {
				p.macs[addr] = mac
				p.addrs = append(p.addrs, addr)
			}
		}
	}
	return p
}

// parseRef undoes problem.Ref.String.
func parseRef(text string) problem.Ref {
	switch parts := strings.Split(text, "/"); len(parts) {
	case 2:
		return problem.Ref{Kind: parts[0], Name: parts[1]}
	case 3:
		return problem.Ref{Kind: parts[0], Namespace: parts[1], Name: parts[2]}
	default:
		return problem.Ref{}
	}
}

func (p *port) has(addr netip.Addr) bool { return p.macs[addr] != "" }

func (p *port) faces(addr netip.Addr) bool { return ipnet.Covers(p.networks, addr) }

// topology indexes the southbound database's ports.
type topology struct {
	ports   []*port // by name
	byName  map[string]*port
	byAddr  map[netip.Addr][]*port
	byRef   map[problem.Ref]*port // pods and nodes
	byKeys  map[[2]int]*port
	uplinks map[inspect.Datapath]*port // the router port that a switch's pods have as their gateway
	tunnels map[string]netip.Addr
}

func newTopology(southbound *inspect.Snapshot) *topology {
	t := &topology{
		byName: map[string]*port{}, byAddr: map[netip.Addr][]*port{}, byRef: map[problem.Ref]*port{}, byKeys: map[[2]int]*port{},
		uplinks: map[inspect.Datapath]*port{}, tunnels: southbound.Tunnels,
	}
	for _, binding := range southbound.Bindings {
		t.ports = append(t.ports, newPort(binding))
	}
	slices.SortFunc(t.ports, func(a, b *port) int { return cmp.Compare(a.Name, b.Name) })
	for _, p := range t.ports {
		t.byName[p.Name] = p
		t.byKeys[[2]int{p.Datapath.Key, p.Key}] = p
		for _, addr := range p.addrs {
			t.byAddr[addr] = append(t.byAddr[addr], p)
		}
		if p.object.Kind == kindPod || p.object.Kind == kindNode {
			t.byRef[p.object] = p
		}
	}
	for _, p := range t.ports {
		peer := t.byName[p.Peer]
		if peer == nil || p.Datapath.Router {
			continue
		}
		// A switch may have several router ports, such as egress gateways'. The Subnet's own wins.
		if t.uplinks[p.Datapath] == nil || peer.Name == northbound.SubnetPort(p.Datapath.Name) {
			t.uplinks[p.Datapath] = peer
		}
	}
	for _, p := range t.ports {
		if p.Datapath.Router {
			p.vpc = p.Datapath.Name
		} else if uplink := t.uplinks[p.Datapath]; uplink != nil {
			p.vpc = uplink.Datapath.Name
		}
	}
	return t
}

// portWith returns the switch port that has an address in a VPC, or nil.
func (t *topology) portWith(vpc string, addr netip.Addr) *port {
	for _, p := range t.byAddr[addr] {
		if p.vpc == vpc && !p.Datapath.Router {
			return p
		}
	}
	return nil
}

// neighbourMAC returns the MAC that answers for an address on a switch, or "".
func (t *topology) neighbourMAC(logicalSwitch inspect.Datapath, addr netip.Addr) string {
	for _, p := range t.byAddr[addr] {
		if peer := t.byName[p.Peer]; p.Datapath == logicalSwitch || peer != nil && peer.Datapath == logicalSwitch {
			return p.macs[addr]
		}
	}
	return ""
}

func (t *topology) nodePort(node string) *port {
	return t.byRef[problem.Ref{Kind: kindNode, Name: node}]
}

func datapathRef(d inspect.Datapath) problem.Ref {
	if d.Router {
		return problem.Ref{Kind: kindVpc, Name: d.Name}
	}
	return problem.Ref{Kind: kindSubnet, Name: d.Name}
}
