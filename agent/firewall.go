package agent

import (
	"context"
	"net/netip"

	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/internal/kube/nodeview"
	"github.com/weftnet/weft/internal/linux/firewall"
	"github.com/weftnet/weft/internal/network"
)

func startFirewall(ctx context.Context, sup *supervisor.Supervisor, view *nodeview.View, keeper *firewall.Keeper) {
	view.NotifyModel(keeper.Wake)
	sup.Advise(ctx, "host firewall", keeper.Changed(), func(ctx context.Context) error {
		var pods []netip.Prefix
		for _, subnet := range view.Networks().Vpcs[network.DefaultVpc].Subnets {
			pods = append(pods, subnet.Prefixes()...)
		}
		return keeper.Sync(ctx, pods)
	})
}
