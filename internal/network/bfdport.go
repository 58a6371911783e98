package network

import (
	"cmp"
	"crypto/sha256"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// defaultBFDCandidates is how many nodes may host a bfdPort that has no selector.
const defaultBFDCandidates = 3

// BFDPort is the address in a VPC at which its BFD sessions end.
type BFDPort struct {
	// Name is that of the logical port.
	Name  string
	Addrs []netip.Addr
	// nodes is nil where any node will do.
	nodes labels.Selector
}

func (r *resolver) resolveBFDPort(v *Vpc) {
	spec, report := v.Object.Spec.BFDPort, r.report("Vpc", v.Name)
	if spec == nil || !spec.Enabled {
		return
	}
	const field, reason = "spec.bfdPort.ip", "InvalidBfdPort"
	addrs, err := ParseAddrPair(spec.IP)
	if err != nil {
		report.Invalid(field, reason, "%v; 10.255.255.255 is customary", err)
		return
	}
	for _, addr := range addrs {
		contains := func(p netip.Prefix) bool { return p.Contains(addr) }
		if at := slices.IndexFunc(v.Subnets, func(s *Subnet) bool { return slices.ContainsFunc(s.Prefixes(), contains) }); at >= 0 {
			report.Invalid(field, reason, "%s is in Subnet %q; choose an address that nothing else uses", addr, v.Subnets[at].Name)
			return
		}
		if !addr.IsGlobalUnicast() || slices.ContainsFunc(r.model.Config.Reserved, contains) {
			report.Invalid(field, reason, "%s is reserved or cannot be routed; choose a private unicast address", addr)
			return
		}
	}
	port := &BFDPort{Name: "bfd@" + v.Name, Addrs: addrs}
	if spec.NodeSelector != nil {
		port.nodes, err = metav1.LabelSelectorAsSelector(spec.NodeSelector)
		if err != nil {
			report.Invalid("spec.bfdPort.nodeSelector", reason, "%v", err)
			return
		}
	}
	v.BFDPort = port
}

// Candidates returns the nodes that may host the port, in order of preference.
// The order differs from port to port, which spreads them over the cluster.
func (p *BFDPort) Candidates(nodes []*corev1.Node) []*corev1.Node {
	ranks := map[string]string{}
	var candidates []*corev1.Node
	for _, node := range nodes {
		if p.nodes == nil || p.nodes.Matches(labels.Set(node.Labels)) {
			rank := sha256.Sum256([]byte(p.Name + " " + node.Name))
			ranks[node.Name], candidates = string(rank[:]), append(candidates, node)
		}
	}
	slices.SortFunc(candidates, func(a, b *corev1.Node) int { return cmp.Compare(ranks[a.Name], ranks[b.Name]) })
	if p.nodes == nil {
		return candidates[:min(len(candidates), defaultBFDCandidates)]
	}
	return candidates
}
