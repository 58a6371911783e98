package egress

import (
	"net/netip"
	"slices"

	"github.com/weftnet/weft/egress/internal/plan"
)

// When spec.replicas is lowered, the egress IPs past it retire: their buckets go to the others at once, and
// they stay for the connections that began with them. Their holders say when those have ended.

// findRetiring chooses the egress IPs that stay. None does if the user has withdrawn an address, or all of them.
func (r *Round) findRetiring(g *gateway) {
	d := r.previous(g.storeName())
	p := d.Gateway
	if p == nil || g.blocked || g.ipCount == 0 || p.VPC != g.vpc.Name || p.Outside.Subnet != g.external.subnet.Name {
		return
	}
	withdrawn := func(egressIP plan.EgressIP) bool {
		listed := func(entry []netip.Addr) bool { return slices.Contains(egressIP.External, entry[0]) }
		return len(g.external.fixed) > 0 && !slices.ContainsFunc(g.external.fixed, listed)
	}
	if slices.ContainsFunc(p.EgressIPs, withdrawn) {
		return
	}
	for _, egressIP := range p.EgressIPs {
		report := d.Reports[d.Reports.Holder(egressIP.Index)]
		drained := report != nil && slices.Contains(report.Drained, egressIP.Index)
		if egressIP.Index >= g.ipCount && (egressIP.Retiring && !drained || slices.Contains(p.Buckets, egressIP.Index)) {
			egressIP.Home, egressIP.Retiring = "", true
			g.retiring = append(g.retiring, egressIP)
		}
	}
}

// indexes lists the egress IPs that need addresses.
func (g *gateway) indexes() (indexes []int) {
	for index := range min(g.ipCount, maxEgressIPs) {
		indexes = append(indexes, index)
	}
	for _, egressIP := range g.retiring {
		indexes = append(indexes, egressIP.Index)
	}
	return indexes
}

// stillGranted returns the retiring egress IPs that have kept their external addresses.
func (g *gateway) stillGranted(grant Grant) []plan.EgressIP {
	return slices.DeleteFunc(slices.Clone(g.retiring), func(egressIP plan.EgressIP) bool {
		record, _ := grant(g.claimName(g.external, egressIP.Index))
		return record == nil || !slices.Equal(record.Addrs(), egressIP.External)
	})
}

func serving(egressIPs []plan.EgressIP) []plan.EgressIP {
	return slices.DeleteFunc(slices.Clone(egressIPs), func(egressIP plan.EgressIP) bool { return egressIP.Retiring })
}
