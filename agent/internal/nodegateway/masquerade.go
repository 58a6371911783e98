package nodegateway

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/weftnet/weft/internal/linux/nft"
	"github.com/weftnet/weft/internal/network"
)

// masqueradeChain comes after kube-proxy's, since the first to translate a connection wins.
var masqueradeChain = nft.Chain{
	Table: "weft-gateway", Name: "postrouting",
	Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: *nftables.ChainPriorityNATSource + 5,
}

// masqueradeRules returns:
//
//	iifname "ovn0" oifname "ovn0" masquerade
//	oifname "ovn0" return
//	ip saddr 10.16.0.0/16 masquerade
func masqueradeRules(networks []Network) []nft.Rule {
	fromPods, toPods := onGateway(expr.MetaKeyIIFNAME), onGateway(expr.MetaKeyOIFNAME)
	// A pod that calls a hostPort or NodePort is sent back to a pod, whose reply must come this way too.
	rules := append(nft.Masquerade("hairpin", slices.Concat(fromPods, toPods)),
		nft.NewRule("to pods", toPods, nft.Do(&expr.Verdict{Kind: expr.VerdictReturn})))
	for _, n := range networks {
		switch name := "natOutgoing " + n.Prefix.String(); {
		case n.Masquerade && n.Source.IsValid():
			rules = append(rules, nft.MasqueradeAs(name, nft.From(n.Prefix), n.Source)...)
		case n.Masquerade:
			rules = append(rules, nft.Masquerade(name, nft.From(n.Prefix))...)
		}
	}
	return rules
}

// onGateway matches packets whose input or output interface is ovn0.
func onGateway(key expr.MetaKey) []expr.Any {
	return nft.Interface(key, network.JoinInterface)
}
