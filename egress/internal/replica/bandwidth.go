package replica

import (
	"errors"

	"github.com/google/nftables"
	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/nft"
	"github.com/weftnet/weft/internal/linux/shaper"
	"github.com/weftnet/weft/internal/linux/veth"
	"github.com/weftnet/weft/internal/network/bitrate"
)

// capForwarded puts forwarded packets, and no others, under the caps. So no
// tenant's packet is spared, and the replica's own never wait behind one.
func (b *ruleBuilder) capForwarded(f firewall) {
	if f.capped {
		rule := b.chain("bandwidth", nftables.ChainTypeFilter, nftables.ChainHookForward, 1, nftables.ChainPolicyAccept)
		rule(nft.SetPriority(shaper.Data))
	}
}

// ensureCaps shapes each direction on the interface by which it leaves. A kernel that cannot makes the replica ineligible.
func (s *namespace) ensureCaps(bandwidth bitrate.Caps) error {
	var errs []error
	for name, rate := range map[string]bitrate.Rate{insideLink: bandwidth.Ingress, outsideLink: bandwidth.Egress} {
		link, err := findLink(s.links, name)
		if link != nil {
			err = shaper.Set(s.ns, link, uint64(rate))
		}
		if errors.Is(err, shaper.ErrNoModules) {
			return plan.Fault{Reason: "BandwidthNotCapped", Message: "spec.bandwidth: " + err.Error(), Lasting: true}
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Queues returns the state of the caps, by direction. It is for any goroutine, and nil if the replica has gone.
func (r *Replica) Queues() map[string]shaper.Queue {
	ns, err := netns.GetFromPath(r.config.Path)
	if err != nil {
		return nil
	}
	defer ns.Close()
	handle, err := veth.Dial(ns)
	if err != nil {
		return nil
	}
	defer handle.Close()
	queues, _ := shaper.Read(handle) // Apply reports a failure.
	return map[string]shaper.Queue{"ingress": queues.Of(handle, insideLink), "egress": queues.Of(handle, outsideLink)}
}
