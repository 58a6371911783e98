package egress

import (
	"net/netip"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/store"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kubeovn"
	"github.com/weftnet/weft/internal/network"
)

// A gateway that Kube-OVN ran keeps the addresses in its status. That status is
// their only record, so it stays until each has been allocated to the gateway again.

// claim asks for an egress IP's internal, external or BGP address.
func (g *gateway) claim(s addressRequest, egressIP int) controlplane.Claim {
	claim := controlplane.Claim{Name: g.claimName(s, egressIP), Subnet: s.subnet.Name, Choices: s.fixed, Pool: s.pool}
	claim.Tenant, claim.Inherited = g.object.Namespace, s.inherited
	claim.Keep = g.link == nil && len(s.fixed) > 0
	former := g.formerAddresses(s, egressIP)
	if former == nil {
		return claim
	}
	switch at := slices.IndexFunc(s.fixed, func(entry []netip.Addr) bool { return slices.Contains(entry, former[0]) }); {
	case at >= 0:
		claim.Choices, claim.Inherited = s.fixed[at:at+1], true
	case len(s.fixed) == 0:
		claim.Choices, claim.Inherited = [][]netip.Addr{former}, true
	}
	return claim
}

// formerAddresses returns nil if Kube-OVN had no such replica, or had it in another Subnet.
func (g *gateway) formerAddresses(s addressRequest, egressIP int) []netip.Addr {
	// A tenant may be able to write a status, and an inherited address comes before everyone else's.
	if !kubeovn.RanGateway(g.object) || g.labelled() {
		return nil
	}
	var entries []string
	switch s.name {
	case g.internal.name:
		entries = g.object.Status.InternalIPs
	case g.external.name:
		entries = g.object.Status.ExternalIPs
	}
	if egressIP >= len(entries) {
		return nil
	}
	addrs, err := network.ParseAddrPair(entries[egressIP])
	if err != nil {
		return nil
	}
	if _, inside := s.subnet.RangeOf(addrs[0]); !inside {
		return nil
	}
	return addrs
}

// awaitFormerPods keeps replicas from starting while one of Kube-OVN's may answer for the same addresses.
func (r *Round) awaitFormerPods(g *gateway) {
	if pod := r.FormerPods[g.object.UID]; pod != "" {
		g.blocked = true
		g.report().Unresolved("status.workload", "KubeOVNReplicaRunning",
			"Kube-OVN's pod %s still has this gateway's addresses; delete its Deployment %s",
			pod, g.object.Status.Workload.Name)
	}
}

// keepFormerStatus carries Kube-OVN's part over into status until the gateway has a plan with all of its egress IPs.
func keepFormerStatus(g *gateway, d store.Document, status *kubeovnv1.VpcEgressGatewayStatus) {
	if former := g.object.Status; kubeovn.RanGateway(g.object) && (g.blocked || len(d.Gateway.EgressIPs) < g.ipCount) {
		status.InternalIPs, status.ExternalIPs, status.Workload = former.InternalIPs, former.ExternalIPs, former.Workload
	}
}

// awaitFormerNatPod is awaitFormerPods for a VpcNatGateway.
func (r *Round) awaitFormerNatPod(g *gateway) {
	if pod := r.FormerPods[g.object.UID]; pod != "" {
		g.blocked, g.internal.inherited = true, true
		g.report().Unresolved("status.workload", "KubeOVNReplicaRunning",
			"Kube-OVN's pod %s still has this gateway's addresses; delete its StatefulSet or Deployment", pod)
	}
}

// formerEIP returns the addresses in the status of an OvnEip or an IptablesEIP, if they are still Kube-OVN's.
func formerEIP(conditions []kubeovnv1.Condition, texts ...string) (addrs []netip.Addr) {
	for _, text := range texts {
		if addr, err := network.ParseAddr(text); err == nil && kubeovn.AwaitsTakeover(conditions) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// markTakeover adds, while pending, the condition by which the next round knows that a take-over is unfinished.
func markTakeover(conditions []kubeovnv1.Condition, pending bool) []kubeovnv1.Condition {
	if !pending {
		return conditions
	}
	return append(conditions, kubeovnv1.Condition{
		Type: kubeovn.ConditionTakenOver, Status: metav1.ConditionFalse, Reason: "Processing",
		Message: "it is yet to get back the addresses that it had under Kube-OVN; see Ready",
	})
}
