package ipam

import (
	"cmp"
	"time"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
)

// countInterval spaces out the changes to a Subnet's address counts, which every node's watch receives.
const countInterval = time.Second

// refusal returns why a holder has no address, or nil.
func (m *Manager) refusal(key holderKey) error {
	refusal, _ := m.refusals.Peek(key)
	failure, _ := m.storeFailures.Peek(key)
	return cmp.Or(refusal, failure)
}

func (m *Manager) answerClaim(r *memo.Reader, key holderKey) {
	if refusal := m.refusal(key); refusal != nil && key.kind == network.HolderClaim {
		m.term.Refusals.Put(r, key.name, refusal)
	}
}

// count brings Held up to date for one Subnet.
func (m *Manager) count(r *memo.Reader, subnet string) {
	_, wasOccupied := m.Held.Peek(subnet)
	occupied := m.allocator.Occupied(subnet)
	// Whether any address is in use decides which edits are allowed, so only the counts can wait.
	if occupied && wasOccupied {
		if m.countsDue[subnet].IsZero() {
			m.countsDue[subnet] = time.Now().Add(countInterval)
		}
		if wait := time.Until(m.countsDue[subnet]); wait > 0 {
			r.RunAgainIn(wait)
			return
		}
	}
	delete(m.countsDue, subnet)
	if occupied {
		m.Held.Set(subnet, m.allocator.Held(subnet))
		return
	}
	m.Held.Delete(subnet)
	if _, accepted := m.term.Networks.Subnets.Peek(subnet); !accepted {
		m.allocator.Forget(subnet)
	}
}

// annotate writes a pod's or a node's address, or the reason why it has none, into its annotations.
func (m *Manager) annotate(r *memo.Reader, key holderKey) {
	record, stored := m.term.Records.Peek(key.recordName())
	refusal := m.refusal(key)
	if refusal == nil && (!stored || keyOf(record) != key) {
		return
	}
	tell := func(resource string, object kube.Object) {
		differed := m.term.Annotate(r, resource, object, func() map[string]string { return annotationsOf(record, refusal) })
		if differed && refusal != nil {
			m.term.Announce(r, object, problem.List{{Reason: "AddressRefused", Message: refusal.Error()}})
		}
	}
	switch key.kind {
	case network.HolderPod:
		pod := m.pod(key)
		if pod != nil && network.NeedsAddress(pod) && (refusal != nil || record.PodUID == pod.UID) {
			tell("pods", pod)
		}
	case network.HolderNode:
		if node, ok := m.term.Nodes.Peek(key.name); ok {
			tell("nodes", node)
		}
	}
}

func annotationsOf(r *network.Record, refusal error) map[string]string {
	if refusal != nil {
		return map[string]string{network.AnnotationError: refusal.Error()}
	}
	return map[string]string{
		network.AnnotationError:         "",
		network.AnnotationAllocated:     "true",
		network.AnnotationRouted:        "true",
		network.AnnotationIPAddress:     network.Join(r.Addrs()),
		network.AnnotationMACAddress:    r.MAC.String(),
		network.AnnotationCIDR:          network.Join(r.Networks()),
		network.AnnotationGateway:       network.Join(r.Gateways),
		network.AnnotationLogicalSwitch: r.Subnet,
		network.AnnotationLogicalRouter: r.Vpc,
	}
}
