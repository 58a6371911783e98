package replica

import (
	"fmt"
	"slices"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// forThisKernel removes a plan's IPv6 next hops if the kernel has no IPv6, and refuses a plan that needs IPv6.
// Every plan has next hops in both families, used or not.
func (r *Replica) forThisKernel(p *plan.Plan) (*plan.Plan, error) {
	if namespaces.HasIPv6() {
		return p, nil
	}
	if err := namespaces.CheckFamilies(ipnet.Addrs(p.Outside.Prefixes)...); err != nil {
		return nil, noIPv6(fmt.Sprintf("Subnet %q", p.Outside.Subnet), err)
	}
	for _, egressIP := range p.EgressIPs {
		if err := namespaces.CheckFamilies(slices.Concat(egressIP.Internal, p.Inside.LAN)...); err != nil {
			return nil, noIPv6(fmt.Sprintf("Subnet %q", p.Inside.Subnet), err)
		}
	}
	// The copy is kept, because the watcher recognises an unchanged plan by its pointer.
	if r.given != p {
		r.given, r.ipv4Only = p, new(*p)
		r.ipv4Only.Inside.Hops = namespaces.Usable(p.Inside.Hops)
	}
	return r.ipv4Only, nil
}

func noIPv6(what string, cause error) error {
	return plan.Fault{Reason: "IPv6Unavailable", Message: fmt.Sprintf("%s: %v", what, cause), Lasting: true}
}
