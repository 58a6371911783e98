package replica

import (
	"fmt"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// forThisKernel fits a plan to a kernel without IPv6. Every plan has next hops in both families, used or not.
func (r *Replica) forThisKernel(p *plan.Plan) (*plan.Plan, error) {
	if namespaces.HasIPv6() {
		return p, nil
	}
	if err := namespaces.CheckFamilies(ipnet.Addrs(p.Outside.Prefixes)...); err != nil {
		return nil, noIPv6(fmt.Sprintf("Subnet %q", p.Outside.Subnet), err)
	}
	for _, egressIP := range p.EgressIPs {
		if err := namespaces.CheckFamilies(egressIP.Internal...); err != nil {
			return nil, noIPv6(fmt.Sprintf("Subnet %q", p.Inside.Subnet), err)
		}
	}
	// The watcher knows an unchanged plan by its pointer.
	if r.given != p {
		r.given, r.fitted = p, new(*p)
		r.fitted.Inside.Hops = namespaces.Usable(p.Inside.Hops)
	}
	return r.fitted, nil
}

func noIPv6(what string, cause error) error {
	return plan.Fault{Reason: "IPv6Unavailable", Message: fmt.Sprintf("%s: %v", what, cause), Lasting: true}
}
