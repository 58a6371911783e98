package agent

import "context"

// startFirewall follows the features that name ports, so that a new agent closes none for a moment.
func startFirewall(ctx context.Context, n *node) error {
	const name = "host firewall"
	n.checks.Advise(name, n.reconcile(ctx, name, n.firewall.Changed(), n.firewall.Sync))
	return nil
}
