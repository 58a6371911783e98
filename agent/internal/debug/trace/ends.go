package trace

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/internal/problem/suggest"
	"github.com/weftnet/weft/services/service"
)

// defaultSourcePort lies among Linux's ephemeral ports.
const defaultSourcePort = 49152

// query is a TraceRequest with its names looked up.
type query struct {
	source, destination agentapi.TraceEnd
	packet              packet
	// sender is nil for an address outside the cluster, whose packet is then meant for vpc.
	sender *port
	vpc    string
	// wantedPod is the destination, if it was named as a pod.
	wantedPod *port
	backend   string
	// gateway is set if the source is one. sender is then the node.
	gateway problem.Ref
}

// end is a pod or node, a Service, a Gateway, or a bare address.
type end struct {
	gateway problem.Ref
	port    *port
	service *corev1.Service
	addrs   []netip.Addr
}

func (e end) ref() problem.Ref {
	switch {
	case e.gateway.Kind != "":
		return e.gateway
	case e.service != nil:
		return serviceRef(e.service)
	case e.port != nil:
		return e.port.owner()
	default:
		return problem.Ref{}
	}
}

func (v *View) resolve(r agentapi.TraceRequest) (q query, err error) {
	if r.Vpc != "" && v.model.Vpcs[r.Vpc] == nil {
		return q, fmt.Errorf("there is no Vpc %q; 'weft vpc' lists them", r.Vpc)
	}
	if _, port := splitPort(r.Source); port != "" {
		return q, fmt.Errorf("the source %q has a port; give it with --source-port", r.Source)
	}
	name, portText := splitPort(r.Destination)
	from, fromErr := v.findEnd(r.Source)
	to, toErr := v.findEnd(name)
	if err := cmp.Or(fromErr, toErr); err != nil {
		return q, err
	}
	from, err = v.asSource(from)
	if err != nil {
		return q, err
	}
	src, dst, err := pairAddresses(from, to, r.IPv6)
	if err != nil {
		return q, err
	}
	protocol, number, err := choosePort(r.Protocol, portText, to.service)
	if err != nil {
		return q, err
	}
	q.packet = packet{protocol: protocol, src: netip.AddrPortFrom(src, 0), dst: netip.AddrPortFrom(dst, number), ttl: int(r.TTL)}
	if protocol != icmp {
		q.packet.src = netip.AddrPortFrom(src, cmp.Or(r.SourcePort, defaultSourcePort))
	}
	if from.port == nil {
		from.port, err = v.senderOf(q.packet, r.Vpc, to)
		if err != nil {
			return q, err
		}
	}
	q.sender, q.gateway, q.backend = from.port, from.gateway, r.Backend
	q.vpc = cmp.Or(r.Vpc, network.DefaultVpc)
	if to.ref().Kind == kindPod {
		q.wantedPod, q.vpc = to.port, cmp.Or(r.Vpc, to.port.vpc)
	}
	if q.sender != nil && q.gateway.Kind == "" {
		q.vpc = q.sender.vpc
		if r.Vpc != "" && r.Vpc != q.vpc {
			return q, fmt.Errorf("%s is in Vpc %q, not %q; leave --vpc out", from.ref(), q.vpc, r.Vpc)
		}
	}
	q.source = agentapi.TraceEnd{Object: from.ref(), Address: src, Port: q.packet.src.Port()}
	q.destination = agentapi.TraceEnd{Object: cmp.Or(to.ref(), v.Name(q.vpc, protocol, q.packet.dst)), Address: dst, Port: number}
	return q, nil
}

// asSource replaces a Gateway or a Service by what sends for it.
func (v *View) asSource(e end) (end, error) {
	switch {
	case e.gateway.Kind != "":
		return v.proxyOf(e.gateway)
	case e.service != nil:
		return v.senderBehind(e.service)
	}
	return e, nil
}

// senderOf returns the port that has a source address, or nil if that is the outside's.
func (v *View) senderOf(p packet, vpc string, to end) (*port, error) {
	within := vpc
	if to.port != nil {
		within = cmp.Or(vpc, to.port.vpc)
	}
	if vpcPort, err := v.vpcPortAt(p.src.Addr(), within, p.dst.Addr()); vpcPort != nil || err != nil {
		return vpcPort, err
	}
	return v.senderAt(p.src.Addr(), vpc)
}

func splitPort(text string) (name, port string) {
	if _, err := netip.ParseAddr(text); err == nil {
		return text, ""
	}
	name = text
	if at := strings.LastIndex(text, ":"); at > strings.LastIndex(text, "]") {
		name, port = text[:at], text[at+1:]
	}
	return name, port
}

// candidates returns what a name could mean, the likeliest first.
func candidates(text string) []problem.Ref {
	parts := strings.Split(text, "/")
	kinds := map[string]string{"pod": kindPod, "service": kindService, "svc": kindService, "node": kindNode, "gateway": kindProxyGateway}
	kind := kinds[strings.ToLower(parts[0])]
	either := func(namespace, name string) []problem.Ref {
		return []problem.Ref{{Kind: kindPod, Namespace: namespace, Name: name}, {Kind: kindService, Namespace: namespace, Name: name}}
	}
	switch len(parts) {
	case 1:
		return append(either(corev1.NamespaceDefault, text), problem.Ref{Kind: kindNode, Name: text})
	case 2:
		if kind == kindNode {
			return append(either(parts[0], parts[1]), problem.Ref{Kind: kind, Name: parts[1]})
		}
		return append(either(parts[0], parts[1]), problem.Ref{Kind: kind, Namespace: corev1.NamespaceDefault, Name: parts[1]})
	case 3:
		return []problem.Ref{{Kind: kind, Namespace: parts[1], Name: parts[2]}}
	default:
		return nil
	}
}

func (v *View) findEnd(text string) (end, error) {
	if addr, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil {
		addr = addr.Unmap()
		if addr.Zone() != "" || addr.IsUnspecified() || addr.IsLoopback() || addr.IsMulticast() {
			return end{}, fmt.Errorf("%s cannot be traced; give one host's own address", addr)
		}
		return end{addrs: []netip.Addr{addr}}, nil
	}
	for _, ref := range candidates(text) {
		if p := v.byRef[ref]; p != nil {
			return end{port: p, addrs: p.addrs}, nil
		}
		for _, s := range v.services {
			if ref.Kind == kindProxyGateway && gatewayOf(s) == ref {
				return end{gateway: ref, service: s, addrs: append(service.ExternalAddrs(s), service.ClusterIPs(s)...)}, nil
			}
			if serviceRef(s) != ref {
				continue
			}
			if len(service.ClusterIPs(s)) == 0 {
				return end{}, fmt.Errorf("%s has no ClusterIP; name one of its pods", ref)
			}
			return end{service: s, addrs: service.ClusterIPs(s)}, nil
		}
	}
	if closest := suggest.Closest(text, v.Ends()); closest != "" {
		return end{}, fmt.Errorf("there is no pod, Service or node %q; did you mean %s?", text, closest)
	}
	return end{}, fmt.Errorf("there is no pod, Service or node %q; "+
		"write NAMESPACE/POD, service/NAMESPACE/NAME, gateway/NAMESPACE/NAME, node/NAME or an address. "+
		"A pod needs an address first, and one on the host's network goes by its node", text)
}

// Ends returns the names of everything that can be traced, sorted.
func (v *View) Ends() (names []string) {
	for ref := range v.byRef {
		names = append(names, EndName(ref))
	}
	for _, s := range v.services {
		names = append(names, EndName(serviceRef(s)))
		if service.IsGateways(s) {
			names = append(names, EndName(gatewayOf(s)))
		}
	}
	slices.Sort(names)
	return names
}

// EndName writes a pod, a Service, a Gateway or a node as a TraceRequest takes it.
func EndName(ref problem.Ref) string {
	if ref.Kind == kindPod {
		return ref.Namespace + "/" + ref.Name
	}
	ref.Kind = strings.ToLower(ref.Kind)
	return ref.String()
}

func pairAddresses(from, to end, ipv6 bool) (src, dst netip.Addr, err error) {
	families := []netip.Addr{netip.IPv4Unspecified(), netip.IPv6Unspecified()}
	if ipv6 {
		families = families[1:]
	}
	for _, family := range families {
		if src, dst := ipnet.FirstOfFamily(from.addrs, family), ipnet.FirstOfFamily(to.addrs, family); src.IsValid() && dst.IsValid() {
			return src, dst, nil
		}
	}
	if ipv6 {
		return src, dst, fmt.Errorf("the source has %s and the destination %s; leave --ipv6 out",
			network.Join(from.addrs), network.Join(to.addrs))
	}
	return src, dst, fmt.Errorf("the source has %s and the destination %s, with no family in common; choose other ends",
		network.Join(from.addrs), network.Join(to.addrs))
}

func choosePort(protocol, text string, service *corev1.Service) (string, uint16, error) {
	protocol = strings.ToLower(protocol)
	if !slices.Contains([]string{"", tcp, udp, sctp, icmp}, protocol) {
		return "", 0, fmt.Errorf("the protocol %q is unknown; use tcp, udp, sctp or icmp", protocol)
	}
	if protocol == icmp && text != "" {
		return "", 0, errors.New("ICMP has no ports; leave the port out")
	}
	number, numberErr := strconv.ParseUint(text, 10, 16)
	if service != nil && protocol != icmp {
		ports := slices.DeleteFunc(slices.Clone(service.Spec.Ports), func(p corev1.ServicePort) bool {
			otherProtocol := protocol != "" && protocol != protocolOf(p)
			otherPort := text != "" && text != p.Name && text != strconv.Itoa(int(p.Port))
			return otherProtocol || otherPort
		})
		if len(ports) == 1 || len(ports) > 1 && text != "" {
			return protocolOf(ports[0]), uint16(ports[0].Port), nil
		}
		if numberErr != nil {
			return "", 0, fmt.Errorf("%s has the ports %s; add one of them after a colon", serviceRef(service), portList(service))
		}
	}
	switch {
	case text == "" && cmp.Or(protocol, icmp) == icmp:
		return icmp, 0, nil
	case text == "":
		return "", 0, fmt.Errorf("%s needs a port; add it to the destination, as in web:80 or [fd00::1]:80", protocol)
	case numberErr != nil || number == 0:
		return "", 0, fmt.Errorf("%q is not a port; use 1 to 65535, or the name of a Service's port", text)
	}
	return cmp.Or(protocol, tcp), uint16(number), nil
}

// senderAt returns the pod or node that has an address, or nil if it is the outside's.
func (v *View) senderAt(addr netip.Addr, vpc string) (*port, error) {
	var owners []*port
	var names []string
	for _, p := range v.byAddr[addr] {
		if v.byRef[p.object] == p && (vpc == "" || p.vpc == vpc) {
			owners = append(owners, p)
			names = append(names, fmt.Sprintf("%s in Vpc %s", p.object, p.vpc))
		}
	}
	switch {
	case len(owners) > 1:
		return nil, fmt.Errorf("%s is the address of %s; name the pod, or add --vpc", addr, strings.Join(names, " and "))
	case len(owners) == 1:
		return owners[0], nil
	}
	if own := v.model.Vpcs[cmp.Or(vpc, network.DefaultVpc)]; own != nil {
		for _, subnet := range own.Subnets {
			if _, within := subnet.RangeOf(addr); within {
				return nil, fmt.Errorf("no pod has %s, which lies in Subnet %q; name a pod that exists", addr, subnet.Name)
			}
		}
	}
	if cmp.Or(vpc, network.DefaultVpc) != network.DefaultVpc {
		return nil, nil
	}
	return v.nodePort(v.nodeAt(addr)), nil
}

// Name returns the pod, node or Service that an address stands for in a VPC, or nothing.
func (v *View) Name(vpc, protocol string, at netip.AddrPort) problem.Ref {
	if service, _ := v.serviceAt(protocol, at); service != nil {
		return serviceRef(service)
	}
	if p := v.reachable(vpc, at.Addr()); p != nil {
		return p.owner()
	}
	if node := v.nodeAt(at.Addr()); node != "" {
		return problem.Ref{Kind: kindNode, Name: node}
	}
	if forwards := v.forwardsAt(protocol, at); forwards != nil {
		return forwards[0].Rule
	}
	return problem.Ref{}
}

// reachable returns the port that has an address in a VPC or, failing that, in just one of its peers.
func (v *View) reachable(vpc string, addr netip.Addr) (found *port) {
	own := v.model.Vpcs[vpc]
	if p := v.portWith(vpc, addr); p != nil || own == nil {
		return p
	}
	for _, peering := range own.Peerings {
		if p := v.portWith(peering.Remote, addr); p != nil && found != nil {
			return nil
		} else if p != nil {
			found = p
		}
	}
	return found
}

// PortAt returns the name of the logical port that a tunnel's header addresses, or "".
func (v *View) PortAt(vni, key int) string {
	if p := v.byKeys[[2]int{vni, key}]; p != nil {
		return p.Name
	}
	return ""
}

// nodeAt returns the node that has an address, or "".
func (v *View) nodeAt(addr netip.Addr) string {
	if p := v.portWith(network.DefaultVpc, addr); p != nil && p.object.Kind == kindNode {
		return p.object.Name
	}
	for node, tunnel := range v.tunnels {
		if tunnel == addr {
			return node
		}
	}
	return v.nodeAddresses()[addr]
}

// nodeAddresses reads the nodes' own addresses from the policies that lead to them.
func (v *View) nodeAddresses() map[netip.Addr]string {
	nodes := map[netip.Addr]string{}
	for _, policy := range v.rules.Policies[network.DefaultVpc] {
		if node := originOf(policy.ExternalIDs).Object; node.Kind == kindNode {
			_, text, _ := strings.Cut(policy.Match, ".dst == ")
			if addr, err := netip.ParseAddr(text); err == nil {
				nodes[addr] = node.Name
			}
		}
	}
	return nodes
}
