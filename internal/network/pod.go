package network

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/weftnet/weft/internal/problem"
)

// Annotations of pods and namespaces. Requests and results share keys, as in Kube-OVN.
const (
	AnnotationPrefix        = "ovn.kubernetes.io/"
	AnnotationLogicalSwitch = AnnotationPrefix + "logical_switch"
	AnnotationLogicalRouter = AnnotationPrefix + "logical_router"
	AnnotationIPAddress     = AnnotationPrefix + "ip_address"
	AnnotationMACAddress    = AnnotationPrefix + "mac_address"
	AnnotationIPPool        = AnnotationPrefix + "ip_pool"
	AnnotationIPFamily      = AnnotationPrefix + "ip_family"
	AnnotationRoutes        = AnnotationPrefix + "routes"
	AnnotationCIDR          = AnnotationPrefix + "cidr"
	AnnotationGateway       = AnnotationPrefix + "gateway"
	AnnotationAllocated     = AnnotationPrefix + "allocated"
	AnnotationRouted        = AnnotationPrefix + "routed"
	AnnotationExcludeIPs    = AnnotationPrefix + "exclude_ips"
	AnnotationBGP           = AnnotationPrefix + "bgp"
	// AnnotationError says why the leader gives a pod no address.
	AnnotationError = "weftnet.io/error"

	annotationPortSecurity   = AnnotationPrefix + "port_security"
	annotationNICType        = AnnotationPrefix + "pod_nic_type"
	annotationSecurityGroups = AnnotationPrefix + "security_groups"
	annotationMultusNetworks = "k8s.v1.cni.cncf.io/networks"
)

var knownPodAnnotations = []string{
	AnnotationLogicalSwitch, AnnotationLogicalRouter, AnnotationIPAddress, AnnotationMACAddress, AnnotationIPPool,
	AnnotationIPFamily, AnnotationRoutes, AnnotationCIDR, AnnotationGateway, AnnotationAllocated, AnnotationRouted, AnnotationBGP,
	AnnotationIngressRate, AnnotationEgressRate,
}

// Family narrows a dual-stack Subnet to one family. The zero value allows both.
type Family string

// The values of the ip_family annotation.
const (
	IPv4 Family = "ipv4"
	IPv6 Family = "ipv6"
)

// Allows reports whether addr is in f.
func (f Family) Allows(addr netip.Addr) bool { return f == "" || addr.Is4() == (f == IPv4) }

// PodRequest is what a pod's annotations ask for. Every field may be empty.
type PodRequest struct {
	Subnet string
	Pool   string
	// Choices lists the acceptable addresses, each with at most one per family.
	Choices [][]netip.Addr
	// ByOrdinal is true if a StatefulSet's pod N takes choice N.
	ByOrdinal bool
	MAC       net.HardwareAddr
	Family    Family
}

// AnnotationField is the Problem field of one annotation.
func AnnotationField(key string) string { return "metadata.annotations[" + key + "]" }

// ParsePodRequest reads a pod's annotations. If ok is false the pod must get no address.
func ParsePodRequest(annotations map[string]string, report problem.Reporter) (request PodRequest, ok bool) {
	ok = true
	read := func(key string, parse func(text string) error) {
		if text := strings.TrimSpace(annotations[key]); text != "" {
			if err := parse(text); err != nil {
				report.Invalid(AnnotationField(key), "InvalidAnnotation", "%v", err)
				ok = false
			}
		}
	}
	request.Subnet = strings.TrimSpace(annotations[AnnotationLogicalSwitch])
	read(AnnotationIPPool, request.parsePool)
	read(AnnotationIPAddress, func(text string) error {
		addrs, err := ParseAddrPair(text)
		request.Choices, request.ByOrdinal = [][]netip.Addr{addrs}, false
		return err
	})
	read(AnnotationMACAddress, func(text string) (err error) {
		request.MAC, err = ParsePodMAC(text)
		return err
	})
	read(AnnotationIPFamily, func(text string) error {
		request.Family = Family(strings.ToLower(text))
		if request.Family != IPv4 && request.Family != IPv6 {
			return fmt.Errorf("%q is unknown; use ipv4 or ipv6, or remove it for both", text)
		}
		return nil
	})
	read(annotationSecurityGroups, func(string) error {
		return errors.New("security groups are not enforced, so the pod is not started open; use the Subnet's acls or a NetworkPolicy")
	})
	reportUnsupportedAnnotations(annotations, report)
	return request, ok
}

func reportUnsupportedAnnotations(annotations map[string]string, report problem.Reporter) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		switch {
		case key == annotationPortSecurity && annotations[key] != "true":
			report.Unsupported(AnnotationField(key), "is not acted on: port security is on for every pod")
		case key == annotationMultusNetworks:
			report.Unsupported(AnnotationField(key), "is not acted on: Weft gives a pod one interface")
		case key == annotationNICType && annotations[key] == "veth-pair":
		case key == annotationPortSecurity, key == annotationSecurityGroups, slices.Contains(knownPodAnnotations, key):
		case strings.HasPrefix(key, AnnotationPrefix), strings.Contains(key, "."+AnnotationPrefix):
			report.Unsupported(AnnotationField(key), "is not acted on; check its spelling or remove it")
		}
	}
}

func (r *PodRequest) parsePool(text string) error {
	if _, err := ParseAddr(text); err != nil && !strings.ContainsAny(text, ",;:") {
		r.Pool = text
		return nil
	}
	r.ByOrdinal = true
	// Without semicolons, commas separate choices, unless the text is one dual-stack pair.
	separator := ";"
	if _, err := ParseAddrPair(text); err != nil && !strings.Contains(text, ";") {
		separator = ","
	}
	for part := range strings.SplitSeq(strings.TrimSuffix(text, separator), separator) {
		addrs, err := ParseAddrPair(part)
		if err != nil {
			return err
		}
		r.Choices = append(r.Choices, addrs)
	}
	return nil
}

// Placement is where a pod may get its addresses.
type Placement struct {
	Subnet *Subnet
	// Pools, if any, are all that dynamic addresses are drawn from.
	Pools []*Pool
}

// Place returns the Subnets that a pod may get, in order of preference.
func (m *Model) Place(ns Namespace, request PodRequest) ([]Placement, error) {
	name := request.Subnet
	pool := m.Pools[request.Pool]
	if request.Pool != "" {
		switch {
		case pool == nil:
			return nil, fmt.Errorf("IPPool %q does not exist or was refused; create it, or correct the annotation %s",
				request.Pool, AnnotationIPPool)
		case name != "" && name != pool.Subnet:
			return nil, fmt.Errorf("IPPool %q is in Subnet %q, not %q; remove the annotation %s",
				pool.Name, pool.Subnet, name, AnnotationLogicalSwitch)
		}
		name = pool.Subnet
	}
	subnets, err := m.subnetsNamed(name, ns)
	if err != nil {
		return nil, err
	}
	placements := make([]Placement, len(subnets))
	for i, s := range subnets {
		placements[i] = Placement{Subnet: s, Pools: []*Pool{pool}}
		if pool == nil {
			placements[i].Pools = slices.DeleteFunc(slices.Clone(m.boundPools[ns.Name]), func(p *Pool) bool { return p.Subnet != s.Name })
		}
	}
	return placements, nil
}

func (m *Model) subnetsNamed(name string, ns Namespace) ([]*Subnet, error) {
	if name == "" {
		return m.SubnetsFor(ns)
	}
	s, err := m.usable(name, ns)
	return []*Subnet{s}, err
}
