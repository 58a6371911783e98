package agent

import (
	"context"
	"fmt"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/servicecidr"
	"github.com/weftnet/weft/internal/network"
)

// adoptServiceRanges puts the cluster's own ranges in the place of --service-cidr, before anything uses them.
// The node's routes follow later changes too. What objects are checked against does not, since all agents must agree on it.
func adoptServiceRanges(ctx context.Context, n *node) error {
	flags := n.config.ranges
	n.currentRanges.Store(&flags)
	objects, err := servicecidr.List(ctx, n.kube, n.log)
	if err != nil || len(objects) == 0 {
		return err
	}
	adopted, _ := servicecidr.Adopt(flags, objects, n.view.Subnets.List()) // The check below reports clashes.
	if !slices.Equal(adopted.ServiceCIDR, flags.ServiceCIDR) {
		n.log.Info("using the cluster's ServiceCIDR objects in place of --service-cidr", "ranges", network.Join(adopted.ServiceCIDR))
	}
	n.config.ranges = adopted
	n.view.SetRanges(adopted)
	n.currentRanges.Store(&adopted)

	watched := kube.Watch[networkingv1.ServiceCIDR](ctx, n.kube.NetworkingV1().RESTClient(), "servicecidrs", kube.Filter{})
	wake := kube.NewTrigger()
	watched.Notify(wake.Fire)
	n.checks.Advise("Service ranges", n.reconcile(ctx, "Service ranges", wake, func(context.Context) error {
		if watched.HasSynced() {
			objects = watched.List()
		}
		current, clashes := servicecidr.Adopt(flags, objects, n.view.Subnets.List())
		n.currentRanges.Store(&current)
		return clashes
	}))
	n.checks.Advise("new Service ranges", func() error {
		if current := n.currentRanges.Load().ServiceCIDR; !slices.Equal(current, adopted.ServiceCIDR) {
			return fmt.Errorf("the ranges are now %s, but Subnets and endpoints are still checked against %s; "+
				"restart the agents with 'kubectl rollout restart'", network.Join(current), network.Join(adopted.ServiceCIDR))
		}
		return nil
	})
	return nil
}
