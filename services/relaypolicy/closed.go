package relaypolicy

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/netpolicy"
)

// listedSet holds the peers that it lists, in order. A change makes another set.
type listedSet []servicemap.Peer

func (s listedSet) signature() string { return fmt.Sprint("listed ", []servicemap.Peer(s)) }

func (s listedSet) parts(_ *pass, namespaces []string) map[string][]servicemap.Peer {
	if !slices.Contains(namespaces, "") {
		return nil
	}
	return map[string][]servicemap.Peer{"": s}
}

// closure names a question about the administrator's rules, whose answer lasts as long as the networks do.
type closure struct {
	pod, subnet string
	// client is the pod's address if it calls the backend, and invalid if it is the backend.
	client  netip.Addr
	backend servicemap.Subject
}

// maxRemembered bounds the answers that pods which have gone leave behind.
const maxRemembered = 1 << 16

func (p *pass) remember(question closure, answer func() listedSet) listedSet {
	if _, known := p.closures[question]; !known {
		if len(p.closures) >= maxRemembered {
			clear(p.closures)
		}
		p.closures[question] = answer()
	}
	return p.closures[question]
}

// closedBackends returns those that the rules of a pod's own Subnet and Vpc keep it from.
func (n *namespacePass) closedBackends(pod netpolicy.End) (closed listedSet) {
	if !n.withDrops[pod.Vpc] {
		return nil
	}
	record := pod.Member.Record
	for backend := range n.backends.byClients[pod.Vpc] {
		if !network.SameFamily(backend.Address.Addr(), pod.Address) {
			continue
		}
		closed = append(closed, n.remember(closure{record.Name, record.Subnet, pod.Address, backend}, func() listedSet {
			if _, drops := n.model.ClosedFrom(record, pod.Address, network.Backend(backend)); drops {
				return listedSet{peerOf(backend)}
			}
			return nil
		})...)
	}
	slices.SortFunc(closed, func(a, b servicemap.Peer) int {
		return cmp.Or(cmp.Compare(a.Vpc, b.Vpc), a.Prefix.Compare(b.Prefix),
			cmp.Compare(a.Protocol, b.Protocol), cmp.Compare(a.Port, b.Port))
	})
	return closed
}

// closedClients returns those that the rules of a backend's VPC keep from it.
func (n *namespacePass) closedClients(pod netpolicy.End, backend servicemap.Subject) listedSet {
	if !n.withDrops[pod.Vpc] {
		return nil
	}
	record := pod.Member.Record
	return n.remember(closure{pod: record.Name, subnet: record.Subnet, backend: backend}, func() (closed listedSet) {
		for _, c := range n.model.ClosedTo(record, network.Backend(backend)) {
			peer := servicemap.Peer{Outsider: c.Who == network.Outsiders}
			if c.Who == network.OwnPods {
				peer.Vpc = pod.Vpc
			}
			for _, peer.Prefix = range c.Sources.Prefixes() {
				closed = append(closed, peer)
			}
		}
		return closed
	})
}

// closing returns the Restriction with a set of closed peers. If that does not fit, the Restriction allows nobody.
func (n *namespacePass) closing(closed listedSet) (r servicemap.Restriction) {
	if len(closed) == 0 {
		return r
	}
	r.Closed = n.open(closed)
	if r.Closed == nobody {
		r.Allowed = nobody
	}
	return r
}
