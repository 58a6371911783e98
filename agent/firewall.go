package agent

import (
	"context"
	"net/netip"

	"github.com/weftnet/weft/internal/network"
)

// startFirewall follows the features that name ports, so that a new agent closes none for a moment.
func startFirewall(ctx context.Context, n *node) error {
	const name = "host firewall"
	n.view.NotifyModel(n.firewall.Wake)
	n.checks.Advise(name, n.reconcile(ctx, name, n.firewall.Changed(), func(ctx context.Context) error {
		model, _ := n.view.Model()
		var pods []netip.Prefix
		for _, subnet := range model.Vpcs[network.DefaultVpc].Subnets {
			pods = append(pods, subnet.Prefixes()...)
		}
		return n.firewall.Sync(ctx, pods)
	}))
	return nil
}
