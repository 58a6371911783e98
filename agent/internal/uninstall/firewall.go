package uninstall

import (
	"context"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/internal/linux/firewall"
)

func findFirewallRules(ctx context.Context) (found []Leftover, err error) {
	chains, err := firewall.Opened(ctx, netns.None())
	for _, chain := range chains {
		remove := func(ctx context.Context) error { return firewall.Remove(ctx, netns.None(), chain) }
		found = append(found, Leftover{"firewall rules in", chain, remove})
	}
	return found, err
}
