package service

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

type readiness int

const (
	down readiness = iota
	// draining endpoints terminate and still serve.
	draining
	ready
)

type endpoint struct {
	addr netip.Addr
	// group is the index of its EndpointSlice, which gives each of the Service's ports a number.
	group     int
	vpc, node string
	readiness readiness
	hints     *discoveryv1.EndpointHints
}

// group is the accepted part of one EndpointSlice.
type group struct {
	ports     []discoveryv1.EndpointPort
	endpoints []endpoint
}

// PodsOf returns the pods that an EndpointSlice names, whose records Resolve may ask for.
func PodsOf(slice *discoveryv1.EndpointSlice) (pods []string) {
	for _, e := range slice.Endpoints {
		if e.TargetRef != nil && e.TargetRef.Kind == "Pod" {
			pods = append(pods, e.TargetRef.Name)
		}
	}
	return pods
}

func (s *Service) readSlices(in Input, report problem.Reporter) []group {
	var groups []group
	for _, slice := range in.Slices {
		if slice.AddressType == discoveryv1.AddressTypeFQDN {
			report.Unsupported("", "EndpointSlice %s has addressType FQDN and is not used; "+
				"list addresses, or use a Service of type ExternalName", slice.Name)
			continue
		}
		g := group{ports: slice.Ports, endpoints: make([]endpoint, 0, len(slice.Endpoints))}
		for i, entry := range slice.Endpoints {
			if e, err := s.readEndpoint(in, entry, slice.Ports); err != nil {
				report.Invalid("", "EndpointRefused", "endpoints[%d] of EndpointSlice %s is not used: %v", i, slice.Name, err)
			} else if e.vpc != "" {
				g.endpoints = append(g.endpoints, e)
			}
		}
		groups = append(groups, g)
	}
	return groups
}

// readEndpoint trusts only the leader's record of a pod in the Service's own
// namespace, so that a hand-written EndpointSlice cannot name another VPC.
func (s *Service) readEndpoint(in Input, entry discoveryv1.Endpoint, ports []discoveryv1.EndpointPort) (endpoint, error) {
	if len(entry.Addresses) == 0 {
		return endpoint{}, errors.New("it has no address; give it one")
	}
	addr, err := network.ParseAddr(entry.Addresses[0])
	if err != nil {
		return endpoint{}, err
	}
	e := endpoint{addr: addr, vpc: s.home, readiness: s.readinessOf(entry.Conditions), hints: entry.Hints}
	if entry.NodeName != nil {
		e.node = *entry.NodeName
	}
	if ref := entry.TargetRef; ref != nil && ref.Kind == "Pod" {
		if r := in.RecordOf(ref.Name); r != nil && slices.Contains(r.Addrs(), addr) {
			if len(s.spec.Selector) == 0 && r.Vpc != s.home {
				return e, fmt.Errorf("pod %q is in Vpc %q, and a Service with no selector belongs to its namespace's; "+
					"give the Service a selector", ref.Name, r.Vpc)
			}
			e.vpc = r.Vpc
			e.node = r.Node
			return e, nil
		}
		// Its record is late or gone. The pod may be in another VPC, and its address here someone else's.
		if len(s.spec.Selector) > 0 && s.inSubnets(s.home, addr) {
			return endpoint{}, nil
		}
	}
	switch ranges := s.model.Config; {
	case !addr.IsGlobalUnicast():
		return e, fmt.Errorf("%s is a loopback, link-local or multicast address; name a host's own", addr)
	case ipnet.Covers(ranges.Reserved, addr):
		return e, fmt.Errorf("%s is in the range reserved for Weft's own ports; name a host's own address", addr)
	case e.vpc == network.DefaultVpc && ipnet.Covers(ranges.ServiceCIDR, addr):
		return e, fmt.Errorf("%s is a ClusterIP; list that Service's endpoints instead", addr)
	case e.vpc == network.DefaultVpc && s.inSubnets(e.vpc, addr) && slices.ContainsFunc(ports, isCounterStorePort):
		return e, fmt.Errorf("port %d of other namespaces' pods is kept for Weft's counter store; use another port",
			network.CounterStorePort)
	}
	return e, nil
}

func isCounterStorePort(p discoveryv1.EndpointPort) bool {
	return p.Port != nil && *p.Port == network.CounterStorePort
}

func (s *Service) readinessOf(c discoveryv1.EndpointConditions) readiness {
	switch {
	case c.Ready == nil || *c.Ready || s.spec.PublishNotReadyAddresses:
		return ready
	case (c.Serving == nil || *c.Serving) && c.Terminating != nil && *c.Terminating:
		return draining
	default:
		return down
	}
}

// addPorts gives ports one list of endpoints if they have the same ones, as nearly all do.
func (s *Service) addPorts(clusterIP netip.Addr, groups []group) {
	shared := map[string]map[string][]endpoint{}
	for _, entry := range s.spec.Ports {
		p := port{
			protocol: cmp.Or(entry.Protocol, corev1.ProtocolTCP), nodePort: uint16(entry.NodePort),
			clusterIP: netip.AddrPortFrom(clusterIP, uint16(entry.Port)), targets: make([]uint16, len(groups)),
		}
		// The list depends on which groups have the port, and on which of those agree about its number.
		var pattern []byte
		ranks := map[uint16]uint64{0: 0}
		for i, g := range groups {
			p.targets[i] = targetPort(g.ports, entry.Name)
			if _, seen := ranks[p.targets[i]]; !seen {
				ranks[p.targets[i]] = uint64(len(ranks))
			}
			pattern = binary.AppendUvarint(pattern, ranks[p.targets[i]])
		}
		if shared[string(pattern)] == nil {
			shared[string(pattern)] = s.endpointsOf(groups, p)
		}
		p.endpoints = shared[string(pattern)]
		s.ports = append(s.ports, p)
	}
}

func (s *Service) endpointsOf(groups []group, p port) map[string][]endpoint {
	byVpc := map[string][]endpoint{}
	for i, g := range groups {
		for _, e := range g.endpoints {
			if p.targets[i] != 0 && network.SameFamily(e.addr, p.clusterIP.Addr()) {
				e.group = i
				byVpc[e.vpc] = append(byVpc[e.vpc], e)
			}
		}
	}
	for vpc, endpoints := range byVpc {
		// An endpoint is in two slices while it moves between them. The readier copy counts.
		slices.SortStableFunc(endpoints, func(a, b endpoint) int {
			return cmp.Or(p.compare(a, b), cmp.Compare(b.readiness, a.readiness))
		})
		byVpc[vpc] = slices.CompactFunc(endpoints, func(a, b endpoint) bool { return p.compare(a, b) == 0 })
	}
	if len(byVpc) == 0 && s.home != "" {
		byVpc[s.home] = nil
	}
	return byVpc
}

// target returns where an endpoint serves the port.
func (p port) target(e endpoint) netip.AddrPort {
	return netip.AddrPortFrom(e.addr, p.targets[e.group])
}

func (p port) compare(a, b endpoint) int { return p.target(a).Compare(p.target(b)) }

func targetPort(ports []discoveryv1.EndpointPort, name string) uint16 {
	for _, p := range ports {
		if *cmp.Or(p.Name, new("")) == name && p.Port != nil && *p.Port > 0 && *p.Port <= math.MaxUint16 {
			return uint16(*p.Port)
		}
	}
	return 0
}

// filter returns the endpoints that keep accepts. If that is all of them, it returns the same list.
func filter(endpoints []endpoint, keep func(endpoint) bool) []endpoint {
	unwanted := func(e endpoint) bool { return !keep(e) }
	if !slices.ContainsFunc(endpoints, unwanted) {
		return endpoints
	}
	return slices.DeleteFunc(slices.Clone(endpoints), unwanted)
}

// serving returns the ready endpoints or, if there are none, those that drain.
func serving(endpoints []endpoint) []endpoint {
	if found := filter(endpoints, func(e endpoint) bool { return e.readiness == ready }); len(found) > 0 {
		return found
	}
	return filter(endpoints, func(e endpoint) bool { return e.readiness == draining })
}

// Locality is the node and zone where a client's packets are translated.
type Locality struct {
	Name, Zone string
	// AddressesOf returns the InternalIPs of any node.
	AddressesOf func(node string) []netip.Addr
	// IsNode reports whether any node has an address.
	IsNode func(netip.Addr) bool
}

func (l Locality) hosts(e endpoint) bool { return e.node == l.Name }

// nearest follows the hints by which Kubernetes implements trafficDistribution.
// As in kube-proxy, a kind of hint counts only if every endpoint has it and one names this node.
func (l Locality) nearest(endpoints []endpoint) []endpoint {
	if slices.ContainsFunc(endpoints, func(e endpoint) bool { return e.hints == nil }) {
		return endpoints
	}
	byNode := func(e endpoint) (hinted, here bool) {
		return len(e.hints.ForNodes) > 0, slices.Contains(e.hints.ForNodes, discoveryv1.ForNode{Name: l.Name})
	}
	byZone := func(e endpoint) (hinted, here bool) {
		return len(e.hints.ForZones) > 0, slices.Contains(e.hints.ForZones, discoveryv1.ForZone{Name: l.Zone})
	}
	for _, hint := range []func(endpoint) (bool, bool){byNode, byZone} {
		var near []endpoint
		allHinted := true
		for _, e := range endpoints {
			hinted, here := hint(e)
			allHinted = allHinted && hinted
			if here {
				near = append(near, e)
			}
		}
		if allHinted && len(near) > 0 {
			return near
		}
	}
	return endpoints
}
