package servicehost

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/nft"
	"github.com/weftnet/weft/internal/network"
)

const genevePort, bgpPort, bfdPort, multihopBFDPort = 6081, 179, 3784, 4784

var (
	masqueradeChain = nft.Chain{
		Table: "weft-services", Name: "postrouting",
		Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: *nftables.ChainPriorityNATSource,
	}
	// Anyone who may write an EndpointSlice chooses where a Service leads. These two keep
	// relayed connections from what trusts a node's address, on this node and beyond it.
	inputChain = nft.Chain{
		Table: "weft-services-input", Name: "input",
		Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookInput, Priority: *nftables.ChainPriorityFilter,
	}
	forwardChain = nft.Chain{
		Table: "weft-services-forward", Name: "forward",
		Type: nftables.ChainTypeFilter, Hook: nftables.ChainHookForward, Priority: *nftables.ChainPriorityFilter,
	}
)

// syncChains takes the relay address of each family, and the node's addresses that OVN has a route to.
func syncChains(ns netns.NsHandle, relays, known []netip.Addr, want State) error {
	accept, drop := nft.Do(&expr.Verdict{Kind: expr.VerdictAccept}), nft.Do(&expr.Verdict{Kind: expr.VerdictDrop})
	var masquerade, guard []nft.Rule
	for _, relay := range relays {
		pair, arrives := netip.PrefixFrom(relay, relay.BitLen()-1), nft.Interface(expr.MetaKeyIIFNAME, device)
		relayed, toPods := slices.Concat(arrives, nft.From(pair)), nft.Interface(expr.MetaKeyOIFNAME, network.JoinInterface)
		rule := func(what string, parts ...[]expr.Any) nft.Rule {
			return nft.NewRule(fmt.Sprint(pair, " ", what), relayed, slices.Concat(parts...))
		}
		// By the relay address eBPF sees that a Service leads to another, and ends the loop.
		masquerade = append(masquerade, rule("to a Service", nft.Interface(expr.MetaKeyOIFNAME, device), accept))
		if own := ipnet.SameFamily(known, relay); own.IsValid() {
			asItself := slices.Concat(arrives, nft.From(ipnet.Host(relay.Next())), toPods)
			masquerade = append(masquerade, nft.MasqueradeAs(relay.Next().String(), asItself, own)...)
		}
		masquerade = append(masquerade, nft.Masquerade(pair.String(), relayed)...)
		guard = append(guard,
			rule("to pods", toPods, accept),
			rule("Geneve", nft.ToPort(unix.IPPROTO_UDP, genevePort), drop),
			rule("BGP", nft.ToPort(unix.IPPROTO_TCP, bgpPort), drop),
			rule("BFD", nft.ToPort(unix.IPPROTO_UDP, bfdPort), drop),
			rule("multihop BFD", nft.ToPort(unix.IPPROTO_UDP, multihopBFDPort), drop))
		for _, port := range want.OwnPorts {
			guard = append(guard, rule(fmt.Sprint("port ", port), nft.ToPort(unix.IPPROTO_TCP, port), drop))
		}
		for _, database := range want.Databases {
			if database.Addr().Is4() == relay.Is4() {
				guard = append(guard, rule("OVN "+database.String(),
					nft.To(ipnet.Host(database.Addr())), nft.ToPort(unix.IPPROTO_TCP, database.Port()), drop))
			}
		}
	}
	return errors.Join(inputChain.Sync(ns, guard), forwardChain.Sync(ns, guard), masqueradeChain.Sync(ns, masquerade))
}
