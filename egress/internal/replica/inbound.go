package replica

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/nft"
)

// forwardInbound translates the destinations that f.forwards name. It adds a rule for each family and each
// number of targets that a port has, however many ports there are.
func (b *ruleBuilder) forwardInbound(f firewall) error {
	if len(f.forwards) == 0 {
		return nil
	}
	rule := b.chain("inbound", nftables.ChainTypeNAT, nftables.ChainHookPrerouting,
		*nftables.ChainPriorityNATDest, nftables.ChainPolicyAccept)
	// What a pod sends past the router is not forwarded.
	rule(nft.MarkIs(markInside), nft.Accept)
	if f.gatewayBFD {
		rule(nft.ToBFD, nft.Accept)
	}
	for _, family := range bothFamilies {
		ports, whole := forwardElements(f.forwards, family)
		for _, choices := range slices.Sorted(maps.Keys(ports)) {
			m, err := b.add(family.PortMap(), fmt.Sprintf("ports%d-%s", choices, family.Name), ports[choices])
			if err != nil {
				return err
			}
			rule(family.DestinationNATByPortMap(m, choices))
		}
		m, err := b.add(family.AddressMap(), "floating-"+family.Name, whole)
		if err != nil {
			return err
		}
		rule(family.DestinationNATByMap(m))
	}
	return nil
}

// guardForwards keeps the outside from posing as a pod that calls a forwarded address, and the way back from being a way out.
func (b *ruleBuilder) guardForwards(f firewall, rule func(...nft.Exprs)) {
	if f.public == nil {
		return
	}
	for family, answering := range b.answering.from {
		rule(arrivesOn(outsideLink), b.public.from[family], drop)
		rule(nft.MarkHas(markSteered), answering, nft.StateIn(nft.Established|nft.Related), nft.Accept)
		rule(nft.MarkHas(markSteered), answering, b.opened.to[family], nft.Accept)
		rule(nft.MarkHas(markSteered), answering, leavesBy(outsideLink), drop)
	}
}

// forwardElements returns a family's forwarded ports, by how many targets each has, and its whole addresses.
func forwardElements(forwards []plan.Forward, family nft.Family) (ports map[int][]nftables.SetElement, whole []nftables.SetElement) {
	ports = map[int][]nftables.SetElement{}
	for entrance, targets := range plan.ByEntrance(forwards) {
		switch {
		case nft.FamilyOf(entrance.Public).Name != family.Name:
		case entrance.Protocol == 0:
			whole = append(whole, nftables.SetElement{Key: entrance.Public.AsSlice(), Val: targets[0].To.AsSlice()})
		default:
			for choice, target := range targets {
				from, to := netip.AddrPortFrom(entrance.Public, entrance.Port), netip.AddrPortFrom(target.To, target.ToPort)
				ports[len(targets)] = append(ports[len(targets)], nft.PortElement(byte(entrance.Protocol), from, choice, to))
			}
		}
	}
	return ports, whole
}
